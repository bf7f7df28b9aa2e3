#include "lake/evolve.h"

#include <algorithm>

#include <arrow/type.h>
#include <fmt/format.h>

#include "base/text.h"
#include "lake/rewrite.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"

namespace tailrace::lake {
namespace {

/// What a rewrite may expect to copy under the lock, and how often it tries to get down to that.
constexpr int64_t kLockedBytes = 4 << 20;
constexpr int kMaxRounds = 10;

Columns WithoutNewColumns(Columns columns) {
  std::erase_if(columns, [](const Column& column) { return column.id == 0; });
  for (Column& column : columns) column.children = WithoutNewColumns(std::move(column.children));
  return columns;
}

/// One attempt at a change, which is planned without the catalog's lock and checked under it.
class Attempt {
 public:
  Attempt(Catalog& catalog, const std::string& name, FixedTypes& fixed, const PartitionKeys& keys,
          int64_t max_rewrite_bytes)
      : catalog_(catalog),
        name_(name),
        fixed_(fixed),
        keys_(keys),
        max_rewrite_bytes_(max_rewrite_bytes) {}

  /// Returns whether the table, as it is, needs a change.
  arrow::Result<bool> Plan(const arrow::Schema& proposed, const TableCheck& check) {
    ARROW_ASSIGN_OR_RAISE(Transaction transaction, catalog_.Read());
    ARROW_ASSIGN_OR_RAISE(found_.table, FindTable(transaction, catalog_.data_path(), name_));
    ARROW_RETURN_NOT_OK(check(transaction, found_.table));
    Columns columns;
    if (found_.table) {
      ARROW_RETURN_NOT_OK(CheckWritable(*found_.table));
      ARROW_ASSIGN_OR_RAISE(found_.options, ReadFileOptions(transaction, *found_.table));
      columns = found_.table->columns;
    }
    plan_ = PlanSchema(columns, proposed, fixed_);
    if (found_.table && FixPartitionColumns()) plan_ = PlanSchema(columns, proposed, fixed_);
    ARROW_RETURN_NOT_OK(CheckPartitioning());
    if (!plan_.rewritten.empty()) {
      ARROW_ASSIGN_OR_RAISE(listing_, Rewrite::Listing::Read(transaction, *found_.table));
    }
    return plan_.columns != columns;
  }

  /// Does nothing if the table has changed meanwhile, or if a column turns out to be fixed.
  arrow::Status Apply() {
    ARROW_ASSIGN_OR_RAISE(bool possible, PrepareRewrite());
    // Others write while a large table is copied. That too is better copied without the lock.
    for (int round = 0; possible && copied_bytes_ > kLockedBytes && round < kMaxRounds; ++round) {
      ARROW_RETURN_NOT_OK(ListAgain());
      ARROW_ASSIGN_OR_RAISE(possible, PrepareRewrite());
    }
    if (!possible) return arrow::Status::OK();
    ARROW_ASSIGN_OR_RAISE(Transaction transaction, catalog_.Write());
    ARROW_ASSIGN_OR_RAISE(auto snapshot, Snapshot::Claim(transaction, catalog_.clock().WallUs()));
    ARROW_ASSIGN_OR_RAISE(auto table, FindTable(transaction, catalog_.data_path(), name_));
    if (table != found_.table) return arrow::Status::OK();
    if (rewrite_) {
      ARROW_ASSIGN_OR_RAISE(listing_, Rewrite::Listing::Read(transaction, *table));
      ARROW_ASSIGN_OR_RAISE(possible, PrepareRewrite());
      if (!possible) return arrow::Status::OK();
      ARROW_RETURN_NOT_OK(rewrite_->Apply(transaction, snapshot, listing_.live));
    }
    if (!table) {
      ARROW_ASSIGN_OR_RAISE(table, CreateTable(transaction, snapshot, catalog_.data_path(), name_));
    }
    ARROW_RETURN_NOT_OK(AlterTable(transaction, snapshot, *table, plan_.columns));
    if (!found_.table && !keys_.empty()) {
      ARROW_RETURN_NOT_OK(PartitionTable(transaction, snapshot, table->id, plan_.columns, keys_));
    }
    ARROW_RETURN_NOT_OK(
        snapshot.Finish(transaction, found_.table ? "Change columns" : "Create a table"));
    arrow::Status status = transaction.CommitRepeatable();
    if (rewrite_ && (status.ok() || FailureOf(status) == Failure::kRetryable)) rewrite_->Keep();
    return status;
  }

  Evolved& found() { return found_; }

 private:
  /// Returns whether the plan would have moved some value to another partition.
  bool FixPartitionColumns() {
    bool fixed_some = false;
    for (const PartitionKey& key : found_.table->partition_keys) {
      const Column& before = *FindColumn(found_.table->columns, key.column);
      if (KeepsPartitions(key, before, *FindColumn(plan_.columns, key.column))) continue;
      fixed_[before.id] =
          "the table is partitioned by the column, so it cannot widen to that. Write to a new "
          "table, declaring the column's type";
      fixed_some = true;
    }
    return fixed_some;
  }

  arrow::Status CheckPartitioning() const {
    if (keys_.empty() || plan_.columns.empty()) return arrow::Status::OK();
    if (!found_.table) return CheckPartitionKeys(keys_, plan_.columns);
    const PartitionKeys& stored = found_.table->partition_keys;
    if (stored == keys_) return arrow::Status::OK();
    return ConfigFault(fmt::format(
        "partition_by asks for ({}), but the table is {}. Nothing was changed. Leave partition_by "
        "out to write the table as it is, or write to a new one",
        PartitionKeysText(keys_),
        stored.empty() ? "not partitioned" : "partitioned by (" + PartitionKeysText(stored) + ")"));
  }

  arrow::Status ListAgain() {
    ARROW_ASSIGN_OR_RAISE(Transaction transaction, catalog_.Read());
    return Rewrite::Listing::Read(transaction, *found_.table).Value(&listing_);
  }

  /// False if some column cannot widen after all.
  arrow::Result<bool> PrepareRewrite() {
    if (plan_.rewritten.empty()) return true;
    int64_t bytes = 0;
    for (const DataFile& file : listing_.live.files) bytes += file.bytes;
    if (bytes > max_rewrite_bytes_) {
      return Refuse(plan_.rewritten, "the table is over 1 GiB",
                    "Rewrite it with `tailrace lake widen`");
    }
    if (!rewrite_) {
      Table widened = *found_.table;
      widened.columns = WithoutNewColumns(plan_.columns);
      rewrite_.emplace(catalog_, std::move(widened), found_.options);
      if (listing_.live.count() > 0) {
        Log(LogLevel::kInfo, fmt::format("table {}: rewriting {} rows to widen a column to double",
                                         Quoted(name_), listing_.live.count()));
      }
    }
    const arrow::Status status = rewrite_->Prepare(listing_).Value(&copied_bytes_);
    if (const auto column = rewrite_->unfit_column()) {
      return std::ranges::contains(plan_.rewritten, *column)
                 ? Refuse({*column}, "a stored value would change")
                 : Refuse(plan_.rewritten, "a value in another column cannot be copied");
    }
    if (status.IsNotImplemented()) return Refuse(plan_.rewritten, status.message());
    ARROW_RETURN_NOT_OK(status);
    return true;
  }

  bool Refuse(const std::vector<int64_t>& column_ids, const std::string& reason,
              std::string_view remedy = "Write to a new table, declaring the column's type") {
    for (const int64_t id : column_ids) {
      fixed_[id] = fmt::format(
          "the column cannot widen to double, because {}. {}, or keep such values with "
          "on_mismatch = \"rescue\"",
          reason, remedy);
    }
    return false;
  }

  Catalog& catalog_;
  const std::string& name_;
  FixedTypes& fixed_;
  const PartitionKeys& keys_;
  const int64_t max_rewrite_bytes_;
  Evolved found_;
  SchemaPlan plan_;
  Rewrite::Listing listing_;
  int64_t copied_bytes_ = 0;
  std::optional<Rewrite> rewrite_;
};

}  // namespace

arrow::Result<Evolved> Evolve(Catalog& catalog, const std::string& name,
                              const arrow::Schema& proposed, const TableCheck& check,
                              FixedTypes& fixed, const std::vector<std::string>& partition_by,
                              int64_t max_rewrite_bytes) {
  ARROW_ASSIGN_OR_RAISE(const PartitionKeys keys, ParsePartitionKeys(partition_by));
  // Each round changes the table, fixes a column, or finds that someone else has changed the table.
  for (;;) {
    Attempt attempt(catalog, name, fixed, keys, max_rewrite_bytes);
    ARROW_ASSIGN_OR_RAISE(const bool changes, attempt.Plan(proposed, check));
    if (!changes) return std::move(attempt.found());
    ARROW_RETURN_NOT_OK(attempt.Apply());
  }
}

arrow::Status CheckPartitionedAs(Lake& lake, const std::string& name,
                                 const std::vector<std::string>& partition_by) {
  if (partition_by.empty()) return arrow::Status::OK();
  const auto any_table = [](Transaction& /*transaction*/, const std::optional<Table>& /*found*/) {
    return arrow::Status::OK();
  };
  FixedTypes fixed;
  const auto found =
      Evolve(dynamic_cast<Catalog&>(lake), name, arrow::Schema({}), any_table, fixed, partition_by);
  return At("table " + Quoted(name), found.status());
}

}  // namespace tailrace::lake
