#include "topology/memory_table.h"

#include <algorithm>

#include <arrow/array/array_primitive.h>
#include <arrow/array/concatenate.h>
#include <arrow/compute/exec.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/table.h>

#include "codec/conform.h"
#include "record/keys.h"
#include "record/types.h"
#include "record/upsert_marks.h"

namespace tailrace {
namespace {

using ArrayPtr = std::shared_ptr<arrow::Array>;
using BatchPtr = std::shared_ptr<arrow::RecordBatch>;

bool IsMark(const std::string& name) {
  return name == kDeleteColumn || name.starts_with(kAbsentPrefix);
}

/// Null `values` stand for `length` nulls.
arrow::Result<ArrayPtr> AsType(ArrayPtr values, int64_t length, const arrow::Field& field) {
  if (!values) values = std::make_shared<arrow::NullArray>(length);
  return values->type()->Equals(field.type()) ? values : Conform(values, field.type());
}

}  // namespace

MemoryTable::MemoryTable() : schema_(arrow::schema(arrow::FieldVector())) {}

arrow::Result<std::shared_ptr<arrow::Schema>> MemoryTable::Adopt(const arrow::Schema& proposed) {
  arrow::FieldVector fields = schema_->fields();
  for (const auto& field : proposed.fields()) {
    if (IsMark(field->name())) continue;
    const int index = schema_->GetFieldIndex(field->name());
    (index < 0 ? fields.emplace_back() : fields[index]) = field;
  }
  return schema_ = arrow::schema(std::move(fields));
}

arrow::Result<Faults> MemoryTable::Write(const BatchPtr& rows) {
  ARROW_RETURN_NOT_OK(Adopt(*rows->schema()));
  if (rows->num_rows() > 0) batches_.push_back(rows);
  return Faults();
}

arrow::Result<Faults> MemoryTable::Upsert(const BatchPtr& rows, const Keying& keying) {
  if (rows->num_rows() == 0) ARROW_RETURN_NOT_OK(CheckKeying(keying, *rows->schema()));
  ARROW_RETURN_NOT_OK(Adopt(*rows->schema()));
  SortedRows sorted = SortRows(*rows, keying);
  std::vector<int32_t> good;
  std::ranges::merge(sorted.upserts, sorted.deletes, std::back_inserter(good));
  if (good.empty()) return std::move(sorted.faults);
  arrow::ArrayVector columns;
  for (const std::string& name : keying.columns) {
    columns.push_back(rows->column(FindField(*rows->schema(), name)));
  }
  ARROW_ASSIGN_OR_RAISE(const auto keys, EncodedKeys::Encode(columns, rows->num_rows()));
  for (const int32_t row : good) {
    ARROW_RETURN_NOT_OK(Replace(std::string(keys[row]), *rows, row, keying));
  }
  return std::move(sorted.faults);
}

arrow::Status MemoryTable::Replace(const std::string& key, const arrow::RecordBatch& rows,
                                   int64_t index, const Keying& keying) {
  const auto is_marked = [&](std::string_view prefix, const std::string& name) {
    return IsMarked(rows.GetColumnByName(std::string(prefix) + name).get(), index);
  };
  Row row;
  for (int column = 0; column < rows.num_columns(); ++column) {
    if (!IsMark(rows.column_name(column))) {
      row[rows.column_name(column)] = {rows.column(column), index};
    }
  }
  if (SequenceOf(row).value_or(INT64_MAX) < truncated_at_) return arrow::Status::OK();
  const bool deletes = is_marked(kDeleteColumn, "");
  const auto stored = keyed_.find(key);
  if (deletes || stored == keyed_.end()) {
    Set(key, deletes ? std::nullopt : std::optional(std::move(row)));
    return arrow::Status::OK();
  }
  if (!keying.order_by.empty()) {
    const std::string& name = rows.column_name(FindField(*rows.schema(), keying.order_by));
    const Cell& old = stored->second.at(name);
    EnsureKernels();
    ARROW_ASSIGN_OR_RAISE(const arrow::Datum loses,
                          arrow::compute::CallFunction("less", {row[name].values->Slice(index, 1),
                                                                old.values->Slice(old.row, 1)}));
    if (IsMarked(loses.make_array().get(), 0)) return arrow::Status::OK();
  }
  for (const auto& [name, cell] : stored->second) {
    const bool is_absent = !row.contains(name) || is_marked(kAbsentPrefix, name);
    if ((is_absent && keying.on_absent == OnAbsent::kKeep) || is_marked(kUnchangedPrefix, name) ||
        std::ranges::contains(keying.insert_only, name)) {
      row[name] = cell;
    }
  }
  Set(key, std::move(row));
  return arrow::Status::OK();
}

void MemoryTable::Set(const std::string& key, std::optional<Row> row) {
  auto old = keyed_.extract(key);
  undo_.try_emplace(key, old ? std::optional(std::move(old.mapped())) : std::nullopt);
  if (row) keyed_[key] = *std::move(row);
}

std::optional<int64_t> MemoryTable::SequenceOf(const Row& row) {
  const auto cell = row.find(std::string(kSequenceColumn));
  if (cell == row.end()) return std::nullopt;
  return static_cast<const arrow::Int64Array&>(*cell->second.values)[cell->second.row];
}

arrow::Status MemoryTable::Truncate(std::optional<int64_t> sequence) {
  truncated_at_ = std::max(truncated_at_, sequence.value_or(INT64_MIN));
  for (auto next = keyed_.begin(); next != keyed_.end();) {
    const auto& [key, row] = *next++;
    if (!sequence || SequenceOf(row) <= sequence) Set(std::string(key), std::nullopt);
  }
  return arrow::Status::OK();
}

arrow::Result<bool> MemoryTable::HasRows() { return committed_ > 0 || !keyed_.empty(); }

void MemoryTable::Settle(bool commit) {
  if (commit) {
    committed_ = batches_.size();
    committed_truncated_at_ = truncated_at_;
  } else {
    for (auto& [key, row] : std::exchange(undo_, {})) Set(key, std::move(row));
  }
  undo_.clear();
  batches_.resize(committed_);
  truncated_at_ = committed_truncated_at_;
}

arrow::Result<std::shared_ptr<arrow::Table>> MemoryTable::Read() const {
  arrow::RecordBatchVector parts;
  ARROW_ASSIGN_OR_RAISE(parts.emplace_back(), EmptyBatch(schema_));
  for (const BatchPtr& batch : batches_) {
    arrow::ArrayVector columns;
    for (const auto& field : schema_->fields()) {
      ARROW_ASSIGN_OR_RAISE(columns.emplace_back(), AsType(batch->GetColumnByName(field->name()),
                                                           batch->num_rows(), *field));
    }
    parts.push_back(arrow::RecordBatch::Make(schema_, batch->num_rows(), std::move(columns)));
  }
  if (keyed_.empty()) return arrow::Table::FromRecordBatches(parts);
  arrow::ArrayVector columns;
  for (const auto& field : schema_->fields()) {
    arrow::ArrayVector values;
    for (const auto& [key, row] : keyed_) {
      const auto cell = row.find(field->name());
      const auto one =
          cell == row.end() ? nullptr : cell->second.values->Slice(cell->second.row, 1);
      ARROW_ASSIGN_OR_RAISE(values.emplace_back(), AsType(one, 1, *field));
    }
    ARROW_ASSIGN_OR_RAISE(columns.emplace_back(), arrow::Concatenate(values));
  }
  parts.push_back(arrow::RecordBatch::Make(schema_, std::ssize(keyed_), std::move(columns)));
  return arrow::Table::FromRecordBatches(parts);
}

}  // namespace tailrace
