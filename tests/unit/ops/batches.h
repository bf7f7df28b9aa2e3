#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <arrow/array/array_base.h>
#include <arrow/json/from_string.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "record/types.h"
#include "tailrace/ops/operator.h"
#include "tailrace/record/metadata.h"

namespace tailrace::batches {

using Batch = std::shared_ptr<arrow::RecordBatch>;

/// Adds metadata to `payload`: row n has key "kn", timestamp 1000 + n and offset n.
inline Batch WithTestMetadata(const arrow::RecordBatch& payload) {
  RecordsBuilder records;
  std::vector<int32_t> record_of_row;
  for (int32_t row = 0; row < payload.num_rows(); ++row) {
    const std::string key = fmt::format("k{}", row);
    records.Append({.key = key, .value = "", .timestamp_ms = 1000 + row, .offset = row});
    record_of_row.push_back(row);
  }
  return WithMetadata(payload, records.Finish({"topic", 3}), record_of_row).ValueOrDie();
}

/// `columns` are declarations such as "id bigint"; `rows` is a JSON array of arrays.
inline Batch MakeBatch(const std::vector<std::string>& columns, const std::string& rows) {
  arrow::FieldVector fields;
  for (const auto& column : columns)
    fields.push_back(EscapeField(ParseColumn(column).ValueOrDie()));
  const auto structs = arrow::json::ArrayFromJSONString(arrow::struct_(fields), rows).ValueOrDie();
  return WithTestMetadata(*arrow::RecordBatch::FromStructArray(structs).ValueOrDie());
}

/// The one batch that `op` forwards, validated.
inline arrow::Result<Batch> Apply(const Operator& op, const Batch& batch) {
  ARROW_ASSIGN_OR_RAISE(const auto processor, op.Instantiate(0));
  arrow::RecordBatchVector forwarded;
  ARROW_RETURN_NOT_OK(processor->Process(batch, forwarded));
  if (forwarded.size() != 1) return arrow::Status::Invalid(forwarded.size(), " batches");
  ARROW_RETURN_NOT_OK(forwarded[0]->ValidateFull());
  return forwarded[0];
}

/// "a=1,2 b=x,y @0,1": the payload and then the offsets. A failure gives its message.
inline std::string Show(const arrow::Result<Batch>& batch) {
  if (!batch.ok()) return batch.status().message();
  std::vector<std::string> columns;
  for (int index = 0; index < (*batch)->num_columns(); ++index) {
    const std::string& name = (*batch)->column_name(index);
    if (IsMetadataColumn(name) && name != kOffsetColumn) continue;
    std::vector<std::string> values;
    values.reserve((*batch)->num_rows());
    for (int64_t row = 0; row < (*batch)->num_rows(); ++row) {
      values.push_back((*batch)->column(index)->GetScalar(row).ValueOrDie()->ToString());
    }
    columns.push_back(
        fmt::format("{}{}", name == kOffsetColumn ? "@" : name + "=", fmt::join(values, ",")));
  }
  return fmt::format("{}", fmt::join(columns, " "));
}

}  // namespace tailrace::batches
