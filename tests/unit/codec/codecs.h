#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <arrow/json/from_string.h>
#include <arrow/record_batch.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "record/types.h"
#include "tailrace/base/status.h"
#include "tailrace/codec/codec.h"
#include "tailrace/codec/json_encoder.h"

namespace tailrace::codecs {

using Batch = std::shared_ptr<arrow::RecordBatch>;
using Type = std::shared_ptr<arrow::DataType>;
/// Record values. A null is a tombstone.
using Values = std::vector<std::optional<std::string>>;
using Strings = std::vector<std::string>;

/// A failure fails the test, and unlike `ValueOrDie` lets the others run.
inline void Ok(const arrow::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename T>
T Ok(arrow::Result<T> result) {
  Ok(result.status());
  return *std::move(result);
}

MATCHER_P(IsConfigFault, text, "") {
  *result_listener << arg.ToString();
  return FailureOf(arg) == Failure::kConfig && arg.message().contains(text);
}

/// From declarations such as "id bigint".
inline arrow::FieldVector Columns(const Strings& declarations) {
  arrow::FieldVector fields;
  for (const auto& declaration : declarations) fields.push_back(Ok(ParseColumn(declaration)));
  return fields;
}

inline Strings Declarations(const arrow::Schema& schema) {
  Strings declarations;
  for (const auto& field : schema.fields()) {
    declarations.push_back(field->name() + " " + SqlTypeName(*field->type()) +
                           (field->nullable() ? "" : " not null"));
  }
  return declarations;
}

inline std::shared_ptr<arrow::Array> ArrayOf(const Type& type, const std::string& json) {
  return Ok(arrow::json::ArrayFromJSONString(type, json));
}

/// `rows` is a JSON array of arrays or objects.
inline Batch BatchOf(const arrow::FieldVector& fields, const std::string& rows) {
  return Ok(arrow::RecordBatch::FromStructArray(ArrayOf(arrow::struct_(fields), rows)));
}

/// One column, `v`.
inline Batch BatchOf(const std::shared_ptr<arrow::Array>& values) {
  return arrow::RecordBatch::Make(arrow::schema({arrow::field("v", values->type())}),
                                  values->length(), {values});
}

inline Records RecordsOf(const Values& values) {
  RecordsBuilder records;
  for (const auto& value : values) records.Append({.value = value, .offset = records.size()});
  return records.Finish({"in", 0});
}

inline Values ValuesOf(const Encoded& encoded) {
  Values values;
  for (const auto value : *encoded.values) values.emplace_back(value);
  return values;
}

inline Encoded Encode(const Encoder& encoder, const Batch& rows) {
  Ok(encoder.Check(*rows->schema()));
  return Ok(encoder.Encode({.topic = "out", .rows = rows}));
}

/// Decodes as a caller should, growing the columns if the decoder asks.
inline Decoded Decode(const Decoder& decoder, const Records& records,
                      std::shared_ptr<arrow::Schema> schema = nullptr) {
  if (!schema) schema = decoder.columns();
  Decoded decoded = Ok(decoder.Decode(records, schema, Growth::kAsk));
  if (decoded.wants_columns) {
    schema = Ok(decoder.Propose({&records, 1}, schema));
    decoded = Ok(decoder.Decode(records, schema, Growth::kSettled));
  }
  Ok(decoded.rows->ValidateFull());
  EXPECT_EQ(std::ssize(decoded.record_of_row), decoded.rows->num_rows());
  return decoded;
}

inline Decoded Decode(const Decoder& decoder, const Values& values,
                      std::shared_ptr<arrow::Schema> schema = nullptr) {
  return Decode(decoder, RecordsOf(values), std::move(schema));
}

/// Each row as a JSON object.
inline Strings RowsOf(const Batch& rows) {
  const Encoded encoded = Ok(MakeJsonEncoder()->Encode({.rows = rows}));
  EXPECT_TRUE(encoded.faults.empty());
  Strings texts;
  for (const auto value : *encoded.values) texts.emplace_back(*value);
  return texts;
}

/// Such as "2 mismatch".
inline Strings ReasonsOf(const Faults& faults) {
  Strings reasons;
  for (const auto& fault : faults) {
    reasons.push_back(std::to_string(fault.index) + " " + std::string(ReasonName(fault.reason)));
  }
  return reasons;
}

inline std::string FirstDetail(const Faults& faults) {
  return faults.empty() ? "no fault" : faults.detail(*faults.begin());
}

}  // namespace tailrace::codecs
