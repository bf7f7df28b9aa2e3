#include "lake/table_writer.h"

#include <algorithm>
#include <numeric>

#include <arrow/array/array_primitive.h>
#include <arrow/array/concatenate.h>
#include <arrow/compute/exec.h>
#include <arrow/record_batch.h>

#include "base/text.h"
#include "codec/frame_groups.h"
#include "lake/live_rows.h"
#include "lake/stored_type.h"
#include "ops/take.h"
#include "record/types.h"
#include "record/upsert_marks.h"
#include "tailrace/base/status.h"

namespace tailrace::lake {
namespace {

/// Several sources may take turns at one table, each with its own schema.
constexpr size_t kMaxFitters = 16;
/// What resolving one change takes, beside its row.
constexpr int64_t kBytesPerChange = 64;
/// Past this many, earlier ones are forgotten, and found again if need be.
constexpr size_t kMaxBaseless = 1 << 20;
constexpr std::string_view kNoRowToKeepFrom =
    "the event leaves out a value that was unchanged, and the table has no row for its key. Set "
    "REPLICA IDENTITY FULL on the database's table, and update the row again";

arrow::Status MixedUse() {
  return ConfigFault(
      "two sinks write to it, and their keys or order_by differ. Make them alike, or give each "
      "its own table");
}

BatchPtr SomeRows(const BatchPtr& rows, const std::vector<int32_t>& some) {
  return std::ssize(some) == rows->num_rows() ? rows : KeepRows(rows, some);
}

/// Fits `some` of `rows`, and leaves in it those that do fit.
arrow::Result<BatchPtr> FitSome(RowFitter& fitter, const BatchPtr& rows, std::vector<int32_t>& some,
                                Faults& faults) {
  Faults unfit;
  ARROW_ASSIGN_OR_RAISE(BatchPtr fitted, fitter.Fit(*SomeRows(rows, some), unfit));
  for (const auto& fault : unfit) {
    faults.Add(std::exchange(some[fault.index], -1), fault.reason, unfit.detail(fault));
  }
  if (!unfit.empty()) std::erase(some, -1);
  return fitted;
}

/// The values of a column in the upserts and then in the deletes, either of which may be null.
arrow::Result<ArrayPtr> Joined(const BatchPtr& upserts, const BatchPtr& deletes,
                               const std::string& name) {
  arrow::ArrayVector parts;
  for (const BatchPtr& rows : {upserts, deletes}) {
    if (!rows || rows->num_rows() == 0) continue;
    const int index = FindField(*rows->schema(), name);
    if (index < 0) return ConfigFault("key column " + Quoted(name) + " has no type. Cast it");
    parts.push_back(rows->column(index));
  }
  return parts.size() == 1 ? parts[0] : arrow::Concatenate(parts);
}

arrow::Result<ArrayPtr> EitherMarked(const ArrayPtr& left, const ArrayPtr& right) {
  if (!left) return right;
  EnsureKernels();
  ARROW_ASSIGN_OR_RAISE(const arrow::Datum either,
                        arrow::compute::CallFunction("or_kleene", {left, right}));
  return either.make_array();
}

/// As `ChangeBatch::order`, from the places that both had in one batch.
std::vector<int32_t> OrderOf(const std::vector<int32_t>& upserts,
                             const std::vector<int32_t>& deletes) {
  if (upserts.empty() || deletes.empty()) return {};
  std::vector<int32_t> order(upserts.size() + deletes.size());
  std::ranges::iota(order, 0);
  std::ranges::inplace_merge(order, order.begin() + std::ssize(upserts), {}, [&](size_t item) {
    return item < upserts.size() ? upserts[item] : deletes[item - upserts.size()];
  });
  return order;
}

}  // namespace

arrow::Status TableWriter::InTable(const arrow::Status& status) const {
  // An outage is the lake's, and is reported once however many tables wait for it.
  if (status.ok() || FailureOf(status) == Failure::kRetryable) return status;
  return At("table " + Quoted(name_), status);
}

void TableWriter::PartitionBy(const std::vector<std::string>& keys) {
  if (!keys.empty()) partition_by_ = keys;
}

arrow::Status TableWriter::Refresh(const arrow::Schema& proposed) {
  ARROW_ASSIGN_OR_RAISE(Evolved now,
                        Evolve(catalog_, name_, proposed, check_, fixed_, partition_by_));
  if (destination_ && destination_->table == now.table && destination_->options == now.options) {
    return arrow::Status::OK();
  }
  fitters_.clear();
  destination_ =
      now.table ? std::make_shared<Destination>(*std::move(now.table), now.options) : nullptr;
  return arrow::Status::OK();
}

arrow::Result<std::shared_ptr<arrow::Schema>> TableWriter::Adopt(const arrow::Schema& proposed) {
  ARROW_RETURN_NOT_OK(InTable(Refresh(proposed)));
  if (!destination_) return arrow::schema({});
  const auto tag = [&](const Column& column, std::shared_ptr<arrow::Field> field) {
    if (const auto why = fixed_.find(column.id); why != fixed_.end()) {
      field = WithTag(*field, kFixedTypeTag, why->second);
    }
    return column.default_sql.empty() ? field : WithTag(*field, kHasDefaultTag, "true");
  };
  return ArrowSchema(destination_->table.columns, tag);
}

arrow::Result<RowFitter*> TableWriter::FitterFor(const std::shared_ptr<arrow::Schema>& schema) {
  for (RowFitter& fitter : fitters_) {
    if (fitter.Takes(schema)) return &fitter;
  }
  ARROW_RETURN_NOT_OK(CheckFields(*schema));
  ARROW_RETURN_NOT_OK(Refresh(*schema));
  if (!destination_) return nullptr;
  ARROW_ASSIGN_OR_RAISE(auto fitter, RowFitter::Make(schema, destination_->table.columns, fixed_));
  if (fitters_.size() == kMaxFitters) fitters_.erase(fitters_.begin());
  return &fitters_.emplace_back(std::move(fitter));
}

arrow::Result<Faults> TableWriter::Append(const arrow::RecordBatch& rows) {
  appends_ |= rows.num_rows() > 0;
  if (appends_ && keying_) return MixedUse();
  ARROW_ASSIGN_OR_RAISE(RowFitter * fitter, FitterFor(rows.schema()));
  Faults faults;
  if (fitter == nullptr) {
    for (int64_t row = 0; row < rows.num_rows(); ++row) {
      faults.Add(row, Reason::kUnencodable,
                 "the row has no values, and the table has no columns yet. Declare some");
    }
  } else if (rows.num_rows() > 0) {
    ARROW_ASSIGN_OR_RAISE(const BatchPtr fitted, fitter->Fit(rows, faults));
    ARROW_RETURN_NOT_OK(pending_.Add(destination_, fitted));
    backlog_.rows += fitted->num_rows();
  }
  return faults;
}

arrow::Result<Faults> TableWriter::Write(const BatchPtr& rows) {
  auto faults = Append(*rows);
  ARROW_RETURN_NOT_OK(InTable(faults.status()));
  return faults;
}

arrow::Status TableWriter::FitUpserts(const BatchPtr& rows, std::vector<int32_t>& upserts,
                                      ChangeBatch& batch, Faults& faults) {
  std::vector<int> stored;
  for (int index = 0; index < rows->num_columns(); ++index) {
    const std::string& name = rows->column_name(index);
    if (name != kDeleteColumn && !name.starts_with(kUnchangedPrefix)) stored.push_back(index);
  }
  ARROW_ASSIGN_OR_RAISE(const BatchPtr plain, rows->SelectColumns(stored));
  ARROW_ASSIGN_OR_RAISE(RowFitter * fitter, FitterFor(plain->schema()));
  if (!fitter) return ConfigFault("the rows have no values, and the table no columns. Add some");
  ARROW_ASSIGN_OR_RAISE(batch.rows, FitSome(*fitter, plain, upserts, faults));

  batch.keeps_unknown = keying_->on_absent == OnAbsent::kKeep;
  const BatchPtr kept_rows = SomeRows(rows, upserts);
  const auto marks_of = [&](std::string_view prefix, int field) -> ArrayPtr {
    auto marks = std::dynamic_pointer_cast<arrow::BooleanArray>(
        kept_rows->GetColumnByName(std::string(prefix) + rows->column_name(field)));
    return marks && marks->true_count() > 0 ? marks : nullptr;
  };
  const bool has_marks = std::ssize(stored) < rows->num_columns() || batch.keeps_unknown;
  if (!has_marks && keying_->insert_only.empty()) return arrow::Status::OK();
  for (const Column& column : destination_->table.columns) {
    const int field = FindField(*rows->schema(), column.name);
    if (std::ranges::contains(keying_->insert_only, Lower(column.name), Lower) ||
        (field < 0 && batch.keeps_unknown)) {
      batch.keeps[column.id] = nullptr;
    } else if (field >= 0) {
      ArrayPtr marks = marks_of(kUnchangedPrefix, field);
      if (marks) {
        ARROW_ASSIGN_OR_RAISE(batch.has_placeholder, EitherMarked(batch.has_placeholder, marks));
      }
      if (const ArrayPtr absent = batch.keeps_unknown ? marks_of(kAbsentPrefix, field) : nullptr) {
        ARROW_ASSIGN_OR_RAISE(marks, EitherMarked(marks, absent));
      }
      if (marks) batch.keeps[column.id] = marks;
    }
  }
  return arrow::Status::OK();
}

arrow::Result<BatchPtr> TableWriter::FitDeletes(const BatchPtr& rows, std::vector<int32_t>& deletes,
                                                Faults& faults) {
  const auto is_known = [&](const std::string& name) {
    return FindColumn(destination_->table.columns, name) != nullptr;
  };
  if (!destination_ || !std::ranges::all_of(keying_->columns, is_known)) {
    ARROW_RETURN_NOT_OK(Refresh(arrow::Schema({})));
  }
  std::vector<std::string> names = keying_->columns;
  if (rows->schema()->GetFieldIndex(kSequenceColumn) >= 0) names.emplace_back(kSequenceColumn);
  std::vector<int> fields;
  Columns columns;
  for (const std::string& name : names) {
    const Column* column = destination_ ? FindColumn(destination_->table.columns, name) : nullptr;
    if (!column && destination_ && name == kSequenceColumn) {
      columns.push_back({.name = name, .type = "int64"});
    } else if (column) {
      columns.push_back(*column);
    } else {  // No row can have such a key.
      deletes.clear();
      return nullptr;
    }
    fields.push_back(FindField(*rows->schema(), name));
  }
  ARROW_ASSIGN_OR_RAISE(const BatchPtr keys, rows->SelectColumns(fields));
  ARROW_ASSIGN_OR_RAISE(RowFitter fitter, RowFitter::Make(keys->schema(), columns, fixed_));
  return FitSome(fitter, keys, deletes, faults);
}

arrow::Result<Faults> TableWriter::AddChanges(const BatchPtr& rows, const Keying& keying) {
  if (appends_ || (keying_ && std::tie(keying_->columns, keying_->order_by) !=
                                  std::tie(keying.columns, keying.order_by))) {
    return MixedUse();
  }
  keying_ = keying;
  auto [upserts, deletes, faults] = SortRows(*rows, keying);
  ChangeBatch batch;
  if (rows->num_rows() == 0 || !upserts.empty()) {
    ARROW_RETURN_NOT_OK(CheckKeying(keying, *rows->schema()));
    ARROW_RETURN_NOT_OK(FitUpserts(rows, upserts, batch, faults));
  }
  BatchPtr deleted;
  if (!deletes.empty()) {
    ARROW_ASSIGN_OR_RAISE(deleted, FitDeletes(rows, deletes, faults));
  }
  const int64_t count = std::ssize(upserts) + std::ssize(deletes);
  if (count == 0) return InOrder(faults);

  arrow::ArrayVector key;
  for (const std::string& name : keying.columns) {
    ARROW_ASSIGN_OR_RAISE(key.emplace_back(), Joined(batch.rows, deleted, name));
  }
  ARROW_ASSIGN_OR_RAISE(batch.keys, EncodedKeys::Encode(key, count));
  if (rows->schema()->GetFieldIndex(kSequenceColumn) >= 0) {
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr sequences,
                          Joined(batch.rows, deleted, std::string(kSequenceColumn)));
    batch.sequences = std::dynamic_pointer_cast<arrow::Int64Array>(sequences);
    if (!batch.sequences) return ConfigFault("its column __sequence is not a bigint. Drop it");
  }
  if (!batch.rows)
    batch.rows = arrow::RecordBatch::Make(arrow::schema({}), 0, arrow::ArrayVector());
  batch.order = OrderOf(upserts, deletes);
  if (batch.has_placeholder && !baseless_.empty()) {
    if (batch.order.empty()) {
      batch.order.resize(count);
      std::ranges::iota(batch.order, 0);
    }
    std::erase_if(batch.order, [&](int32_t item) {
      const bool is_baseless = item < std::ssize(upserts) &&
                               IsMarked(batch.has_placeholder.get(), item) &&
                               baseless_.contains(NameOf(batch, item));
      if (is_baseless) faults.Add(upserts[item], Reason::kMissingValue, kNoRowToKeepFrom);
      return is_baseless;
    });
    if (batch.order.empty()) return InOrder(faults);
  }
  batch.destination = destination_;
  batch.latest = LatestChangeOf(*rows);
  backlog_.rows += count;
  backlog_.change_bytes += MemoryOf(batch.rows->column_data()) + count * kBytesPerChange;
  changes_.batches.push_back(std::move(batch));
  return InOrder(faults);
}

arrow::Result<Faults> TableWriter::Upsert(const BatchPtr& rows, const Keying& keying) {
  auto faults = AddChanges(rows, keying);
  ARROW_RETURN_NOT_OK(InTable(faults.status()));
  return faults;
}

arrow::Status TableWriter::Truncate(std::optional<int64_t> sequence) {
  if (appends_) return InTable(MixedUse());
  if (!destination_) {
    // No table means no rows. The truncate is a fact, so it need not wait for a commit.
    ARROW_ASSIGN_OR_RAISE(Transaction transaction, catalog_.Write());
    ARROW_ASSIGN_OR_RAISE(const auto table, FindTable(transaction, catalog_.data_path(), name_));
    if (!table && sequence) {
      ARROW_RETURN_NOT_OK(StoreTruncate(transaction, name_, *sequence, catalog_.clock().WallUs()));
    }
    if (!table) return transaction.Commit();
  }
  ARROW_RETURN_NOT_OK(InTable(Refresh(arrow::Schema({}))));
  if (!destination_) return Stale("table " + Quoted(name_) + " has been dropped");
  changes_.truncations.emplace_back(changes_.batches.size(), sequence);
  return arrow::Status::OK();
}

std::unique_ptr<KeyedCommit> TableWriter::SealChanges(ThreadPool* pool) {
  if (changes_.batches.empty() && changes_.truncations.empty()) return nullptr;
  return std::make_unique<KeyedCommit>(catalog_, pool, destination_, keying_.value_or(Keying()),
                                       std::exchange(changes_, {}), legacy_);
}

arrow::Result<bool> TableWriter::HasRows() {
  ARROW_ASSIGN_OR_RAISE(Transaction transaction, catalog_.Read());
  ARROW_ASSIGN_OR_RAISE(const auto table, FindTable(transaction, catalog_.data_path(), name_));
  if (!table) return false;
  ARROW_ASSIGN_OR_RAISE(const LiveRows live, ListLiveRows(transaction, *table));
  return live.count() > 0;
}

void TableWriter::Forget() {
  destination_.reset();
  changes_ = {};
  if (baseless_.size() > kMaxBaseless) baseless_.clear();
  baseless_.merge(std::exchange(legacy_->baseless, {}));
  fixed_.clear();
  fitters_.clear();
}

}  // namespace tailrace::lake
