#include "record/upsert_marks.h"

#include <algorithm>
#include <cstdlib>

#include <arrow/array/array_primitive.h>
#include <arrow/record_batch.h>
#include <arrow/type_traits.h>
#include <arrow/util/key_value_metadata.h>
#include <fmt/format.h>

#include "base/text.h"
#include "record/types.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

constexpr const char* kLatestSequenceTag = "tailrace.latest.sequence";
constexpr const char* kLatestTimeTag = "tailrace.latest.time";

/// A column in which rows need a value.
struct Need {
  std::shared_ptr<arrow::Array> values;  // Null if the batch lacks it.
  bool of_deletes;
  std::string detail;
};

}  // namespace

std::shared_ptr<arrow::RecordBatch> WithLatestChange(const arrow::RecordBatch& rows,
                                                     LatestChange latest) {
  return rows.ReplaceSchemaMetadata(
      arrow::key_value_metadata({kLatestSequenceTag, kLatestTimeTag},
                                {std::to_string(latest.sequence), std::to_string(latest.time_ms)}));
}

std::optional<LatestChange> LatestChangeOf(const arrow::RecordBatch& rows) {
  const auto& tags = rows.schema()->metadata();
  if (!tags || !tags->Contains(kLatestSequenceTag) || !tags->Contains(kLatestTimeTag))
    return std::nullopt;
  const auto number = [&](const char* tag) {
    return std::strtoll(tags->Get(tag)->c_str(), nullptr, 10);
  };
  return LatestChange{number(kLatestSequenceTag), number(kLatestTimeTag)};
}

int FindField(const arrow::Schema& schema, std::string_view name) {
  if (const int exact = schema.GetFieldIndex(name); exact >= 0) return exact;
  const std::string folded = Lower(name);
  for (int index = 0; index < schema.num_fields(); ++index) {
    if (Lower(schema.field(index)->name()) == folded) return index;
  }
  return -1;
}

bool IsMarked(const arrow::Array* marks, int64_t row) {
  return marks && static_cast<const arrow::BooleanArray&>(*marks)[row].value_or(false);
}

arrow::Status CheckKeying(const Keying& keying, const arrow::Schema& schema) {
  const auto missing = [&](std::string_view what, const std::string& name) {
    return ConfigFault(fmt::format("{} column {} is not among its columns.{} Name one that is",
                                   what, Quoted(name), DidYouMean(name, schema.field_names())));
  };
  std::vector<int> seen;
  for (const std::string& name : keying.columns) {
    const int index = FindField(schema, name);
    if (index < 0) return missing("key", name);
    if (std::ranges::contains(seen, index)) {
      return ConfigFault(fmt::format("key column {} is named twice. Remove one", Quoted(name)));
    }
    seen.push_back(index);
  }
  if (keying.order_by.empty()) return arrow::Status::OK();
  const int index = FindField(schema, keying.order_by);
  if (index < 0) return missing("order_by", keying.order_by);
  const arrow::DataType& type = *schema.field(index)->type();
  if (!arrow::is_nested(type.id()) && !IsJson(type)) return arrow::Status::OK();
  return ConfigFault(
      fmt::format("order_by column {} is {}, which has no order. Name a number, a time or text",
                  Quoted(keying.order_by), SqlTypeName(type)));
}

SortedRows SortRows(const arrow::RecordBatch& rows, const Keying& keying) {
  std::vector<Need> needs;
  const auto need = [&](const std::string& name, bool is_key) {
    const int index = FindField(*rows.schema(), name);
    const auto values = index < 0 ? nullptr : rows.column(index);
    if (values && (values->null_count() == 0 || (is_key && keying.null_is_key))) return;
    needs.emplace_back(values, is_key,
                       fmt::format("the row has no value for {} column {}.{} Every row needs one",
                                   is_key ? "key" : "order_by", Quoted(name),
                                   values ? "" : DidYouMean(name, rows.schema()->field_names())));
  };
  for (const std::string& name : keying.columns) need(name, true);
  if (!keying.order_by.empty()) need(keying.order_by, false);

  const auto delete_marks = rows.GetColumnByName(std::string(kDeleteColumn));
  SortedRows sorted;
  sorted.upserts.reserve(rows.num_rows());
  for (int32_t row = 0, count = static_cast<int32_t>(rows.num_rows()); row < count; ++row) {
    const bool deletes = IsMarked(delete_marks.get(), row);
    const auto unmet = std::ranges::find_if(needs, [&](const Need& one) {
      return (one.of_deletes || !deletes) && (!one.values || one.values->IsNull(row));
    });
    if (unmet != needs.end()) {
      sorted.faults.Add(row, Reason::kMissingValue, unmet->detail);
    } else {
      (deletes ? sorted.deletes : sorted.upserts).push_back(row);
    }
  }
  return sorted;
}

}  // namespace tailrace
