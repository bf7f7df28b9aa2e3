#include "tailrace/lake/admin.h"

#include <algorithm>

#include <arrow/type.h>
#include <fmt/format.h>

#include "base/text.h"
#include "lake/compaction.h"
#include "lake/evolve.h"
#include "lake/expiry.h"
#include "lake/live_rows.h"
#include "lake/location.h"
#include "lake/stored_type.h"
#include "record/types.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

using lake::Column;
using lake::Columns;
using lake::SqlRow;
using lake::SqlRows;
using lake::Transaction;

constexpr int kLatestSnapshots = 5;
/// A table that is being written always has something left to merge.
constexpr int kMaxCompactionRounds = 5;

struct NamedTable {
  int64_t id;
  std::string name;
};

/// Those that are `wanted`, or else all, by name.
arrow::Result<std::vector<NamedTable>> FindTables(Transaction& transaction,
                                                  const std::vector<std::string>& wanted) {
  ARROW_ASSIGN_OR_RAISE(
      const SqlRows rows,
      transaction.Query("SELECT table_id, schema_name, table_name FROM ducklake_table t JOIN "
                        "ducklake_schema s USING (schema_id) WHERE t.end_snapshot IS NULL AND "
                        "s.end_snapshot IS NULL"));
  std::vector<NamedTable> all;
  std::vector<std::string> names;
  for (const SqlRow& row : rows) {
    names.push_back((row[1].text() == "main" ? "" : row[1].text() + ".") + row[2].text());
    all.push_back({row[0].integer(), names.back()});
  }
  std::ranges::sort(all, {}, &NamedTable::name);
  if (wanted.empty()) return all;
  std::vector<NamedTable> chosen;
  for (const std::string& name : wanted) {
    const auto found =
        std::ranges::find(all, Lower(name), [](const auto& table) { return Lower(table.name); });
    if (found == all.end()) {
      return ConfigFault(fmt::format("the lake has no table {}.{} `tailrace lake show` lists them",
                                     Quoted(name), DidYouMean(name, names)));
    }
    chosen.push_back(*found);
  }
  return chosen;
}

arrow::Result<TableReport> Describe(Transaction& transaction, const lake::Table& table,
                                    const std::string& name) {
  ARROW_ASSIGN_OR_RAISE(const lake::LiveRows live, lake::ListLiveRows(transaction, table));
  TableReport report{.name = name,
                     .partition_by = lake::PartitionKeysText(table.partition_keys),
                     .rows = live.count(),
                     .files = std::ssize(live.files)};
  for (const Column& column : table.columns) {
    report.columns.emplace_back(column.name, lake::TypeText(column));
  }
  for (const lake::DataFile& file : live.files) {
    report.bytes += file.bytes;
    report.deleted_rows +=
        (file.delete_file ? file.delete_file->rows : 0) + std::ssize(file.inlined_deletions);
  }
  return report;
}

/// A name may itself hold dots. Null if there is no such column.
Column* FindByPath(Columns& columns, const std::string& path) {
  for (Column& column : columns) {
    if (Lower(column.name) == Lower(path)) return &column;
  }
  for (Column& column : columns) {
    if (!Lower(path).starts_with(Lower(column.name) + ".")) continue;
    if (Column* found = FindByPath(column.children, path.substr(column.name.size() + 1)))
      return found;
  }
  return nullptr;
}

}  // namespace

arrow::Result<LakeAdmin> LakeAdmin::Open(const LakeOptions& options, Clock& clock) {
  ARROW_ASSIGN_OR_RAISE(auto catalog, lake::Catalog::Open(options, /*create=*/false, clock));
  if (!catalog) {
    return ConfigFault(fmt::format("there is no lake at \"{}\". Check the catalog",
                                   Printable(lake::Locate(options)->shown)));
  }
  catalog->IgnorePause();
  return LakeAdmin(std::move(catalog), options);
}

arrow::Result<LakeReport> LakeAdmin::Show(const std::vector<std::string>& tables) const {
  ARROW_ASSIGN_OR_RAISE(Transaction transaction, catalog_->Read());
  LakeReport report{catalog_->data_path()};
  ARROW_ASSIGN_OR_RAISE(const auto paused_us, lake::PausedSinceUs(transaction));
  report.paused_since = paused_us.transform(lake::TimeText);
  ARROW_ASSIGN_OR_RAISE(const auto named, FindTables(transaction, tables));
  for (const auto& [id, name] : named) {
    ARROW_ASSIGN_OR_RAISE(const auto table, lake::FindTable(transaction, report.data, id));
    ARROW_ASSIGN_OR_RAISE(report.tables.emplace_back(), Describe(transaction, *table, name));
  }
  ARROW_ASSIGN_OR_RAISE(
      const SqlRows counts,
      transaction.Query("SELECT (SELECT count(*) FROM ducklake_snapshot), (SELECT count(*) FROM "
                        "ducklake_files_scheduled_for_deletion)"));
  report.snapshots = counts[0][0].integer();
  report.files_to_delete = counts[0][1].integer();
  ARROW_ASSIGN_OR_RAISE(
      const SqlRows latest,
      transaction.Query("SELECT snapshot_id, snapshot_time, changes_made, commit_message FROM "
                        "ducklake_snapshot LEFT JOIN ducklake_snapshot_changes USING (snapshot_id) "
                        "ORDER BY snapshot_id DESC LIMIT ?",
                        kLatestSnapshots));
  for (const SqlRow& row : latest) {
    report.latest_snapshots.push_back(
        {row[0].integer(), row[1].text(), row[2].text(), row[3].text()});
  }
  return report;
}

arrow::Status LakeAdmin::Compact(const std::vector<std::string>& tables, UpkeepCounts& counts,
                                 const std::stop_token& stop) const {
  std::vector<NamedTable> named;
  {
    ARROW_ASSIGN_OR_RAISE(Transaction transaction, catalog_->Read());
    ARROW_ASSIGN_OR_RAISE(named, FindTables(transaction, tables));
  }
  arrow::Status first_failure;
  for (const NamedTable& table : named) {
    for (int rounds = 0; rounds < kMaxCompactionRounds; ++rounds) {
      const auto round =
          lake::CompactTable(*catalog_, table.id, {.thorough = true}, "", stop, counts);
      if (round.status().IsCancelled() || FailureOf(round.status()) == Failure::kRetryable) {
        return round.status();
      }
      first_failure &= round.status();
      if (!round.ok() || round->done + round->overtaken == 0) break;
    }
  }
  ARROW_RETURN_NOT_OK(first_failure);
  return lake::DeleteOldFiles(*catalog_, options_.keep_old_files, stop, counts);
}

arrow::Result<bool> LakeAdmin::Expire(UpkeepCounts& counts, const std::stop_token& stop) const {
  std::optional<lake::Duration> keep = options_.keep_snapshots;
  if (!keep) {
    ARROW_ASSIGN_OR_RAISE(keep, lake::ReadInterval(*catalog_, "expire_older_than"));
  }
  if (keep) ARROW_RETURN_NOT_OK(lake::ExpireSnapshots(*catalog_, *keep, stop, counts));
  ARROW_RETURN_NOT_OK(lake::DeleteOldFiles(*catalog_, options_.keep_old_files, stop, counts));
  return keep.has_value();
}

arrow::Result<std::string> LakeAdmin::Widen(const std::string& table, const std::string& column,
                                            const std::string& type) const {
  ARROW_ASSIGN_OR_RAISE(const auto field, ParseColumn("value " + type));
  ARROW_ASSIGN_OR_RAISE(const lake::TypePtr stored, lake::StoredType(*field));
  const Column wanted = lake::NewColumn("", *stored);
  std::optional<lake::Table> found;
  {
    ARROW_ASSIGN_OR_RAISE(Transaction transaction, catalog_->Read());
    ARROW_RETURN_NOT_OK(FindTables(transaction, {table}));
    ARROW_ASSIGN_OR_RAISE(found, lake::FindTable(transaction, catalog_->data_path(), table));
  }
  if (!found) return ConfigFault("Tailrace changes only the tables of the schema main");
  const std::string place = fmt::format("table {} column {}", Quoted(table), Quoted(column));
  ARROW_RETURN_NOT_OK(At("table " + Quoted(table), lake::CheckWritable(*found)));
  Columns columns = found->columns;
  Column* changed = FindByPath(columns, column);
  if (changed == nullptr) {
    return ConfigFault(
        fmt::format("table {} has no column {}. `tailrace lake show TABLE` lists them",
                    Quoted(table), Quoted(column)));
  }
  const Column before = *changed;
  const bool plain = before.is_leaf() && wanted.is_leaf() && field->nullable();
  if (plain) changed->type = wanted.type;
  const auto proposed = lake::ArrowSchema(columns);
  lake::FixedTypes fixed;
  if (!plain || lake::PlanSchema(found->columns, *proposed, fixed).columns != columns) {
    return ConfigFault(fmt::format(
        "{} is {}, which cannot widen to {}. Nothing was changed. An integer widens to a larger "
        "one, decimal(38,0) or double, and a float to double",
        place, lake::TypeText(before), Printable(type)));
  }
  const auto same_table = [&](Transaction& /*transaction*/, const std::optional<lake::Table>& now) {
    if (now && now->id == found->id) return arrow::Status::OK();
    return arrow::Status::Invalid("the table has just been dropped or renamed");
  };
  fixed.clear();
  ARROW_RETURN_NOT_OK(At(
      place, lake::Evolve(*catalog_, table, *proposed, same_table, fixed, {}, INT64_MAX).status()));
  if (const auto why = fixed.find(before.id); why != fixed.end()) {
    return arrow::Status::Invalid(place, ": ", why->second, ". Nothing was changed");
  }
  return lake::TypeText(before);
}

arrow::Result<bool> LakeAdmin::SetPaused(bool paused) const {
  // Taking the lock waits for any commit that is under way.
  ARROW_ASSIGN_OR_RAISE(Transaction transaction, catalog_->Write());
  ARROW_ASSIGN_OR_RAISE(const auto since_us, lake::PausedSinceUs(transaction));
  if (since_us.has_value() == paused) return false;
  ARROW_RETURN_NOT_OK(
      transaction.Run("UPDATE tailrace_metadata SET paused_since = ?",
                      paused ? lake::TimeText(catalog_->clock().WallUs()) : lake::SqlValue()));
  ARROW_RETURN_NOT_OK(transaction.CommitRepeatable());
  return true;
}

}  // namespace tailrace
