#include "tailrace/record/metadata.h"

#include <algorithm>

#include <arrow/array/util.h>
#include <arrow/compute/api_vector.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>

#include "base/text.h"
#include "record/types.h"
#include "tailrace/record/sink.h"

namespace tailrace {
namespace {

constexpr std::string_view kEscape = "__payload_";
constexpr std::string_view kPayloadNameTag = "krabka.payload.name";

bool NeedsEscape(std::string_view field_name) {
  if (!field_name.starts_with('_')) return false;
  const std::string folded = Lower(field_name);
  std::string_view name = folded;
  while (name.starts_with(kEscape)) name.remove_prefix(kEscape.size());
  return IsMetadataColumn(name) || name == kRescuedColumn || name == kDeleteColumn ||
         name == kSequenceColumn || name.starts_with(kAbsentPrefix);
}

std::vector<int> PayloadIndexes(const arrow::Schema& schema) {
  std::vector<int> indexes;
  for (int index = 0; index < schema.num_fields(); ++index) {
    if (!IsMetadataColumn(schema.field(index)->name())) indexes.push_back(index);
  }
  return indexes;
}

}  // namespace

const arrow::FieldVector& MetadataFields() {
  static const arrow::FieldVector fields = {
      arrow::field(std::string(kKeyColumn), arrow::binary()),
      arrow::field(std::string(kTimestampColumn), arrow::int64()),
      arrow::field(std::string(kPartitionColumn), arrow::int32()),
      arrow::field(std::string(kOffsetColumn), arrow::int64()),
      arrow::field(std::string(kHeadersColumn), arrow::binary())};
  return fields;
}

const arrow::FieldVector& HiddenFields() {
  static const arrow::FieldVector fields = {
      arrow::field(std::string(kEventTimeColumn), arrow::int64()),
      arrow::field(std::string(kWatermarkColumn), arrow::int64()),
      arrow::field(std::string(kChangeColumn), arrow::int64())};
  return fields;
}

bool IsHiddenColumn(std::string_view name) {
  return std::ranges::contains(HiddenFields(), name, &arrow::Field::name);
}

bool IsMetadataColumn(std::string_view name) {
  return std::ranges::contains(MetadataFields(), name, &arrow::Field::name) || IsHiddenColumn(name);
}

std::string PayloadColumn(std::string_view field_name) {
  return std::string(NeedsEscape(field_name) ? kEscape : "").append(field_name);
}

std::string_view PayloadName(std::string_view column_name) {
  const bool escaped = column_name.starts_with(kEscape) && NeedsEscape(column_name);
  return escaped ? column_name.substr(kEscape.size()) : column_name;
}

std::shared_ptr<arrow::Field> EscapeField(const std::shared_ptr<arrow::Field>& field) {
  if (!NeedsEscape(field->name())) return field;
  return WithTag(*field, kPayloadNameTag, field->name())->WithName(PayloadColumn(field->name()));
}

std::shared_ptr<arrow::Schema> WithMetadata(const arrow::Schema& payload) {
  arrow::FieldVector fields = payload.fields();
  fields.append_range(MetadataFields());
  return arrow::schema(std::move(fields), payload.metadata());
}

arrow::Result<std::shared_ptr<arrow::RecordBatch>> WithMetadata(
    const arrow::RecordBatch& payload, const Records& records,
    std::span<const int32_t> record_of_row) {
  const int64_t rows = payload.num_rows();
  const bool one_row_each =
      rows == records.size() &&
      std::ranges::adjacent_find(record_of_row, std::greater_equal()) == record_of_row.end();
  const arrow::Int32Array indexes(rows, arrow::Buffer::Wrap(record_of_row.data(), rows));
  arrow::ArrayVector columns = payload.columns();
  const auto add = [&](std::shared_ptr<arrow::Array> column) -> arrow::Status {
    if (!one_row_each) {
      EnsureKernels();
      ARROW_ASSIGN_OR_RAISE(column, arrow::compute::Take(*column, indexes));
    }
    columns.push_back(std::move(column));
    return arrow::Status::OK();
  };
  ARROW_RETURN_NOT_OK(add(records.columns().keys));
  ARROW_RETURN_NOT_OK(add(records.columns().timestamps_ms));
  ARROW_ASSIGN_OR_RAISE(
      columns.emplace_back(),
      arrow::MakeArrayFromScalar(arrow::Int32Scalar(records.origin().partition), rows));
  ARROW_RETURN_NOT_OK(add(records.columns().offsets));
  ARROW_RETURN_NOT_OK(add(records.columns().headers));
  return arrow::RecordBatch::Make(WithMetadata(*payload.schema()), rows, std::move(columns));
}

std::shared_ptr<arrow::RecordBatch> WithoutMetadata(const arrow::RecordBatch& batch) {
  return batch.SelectColumns(PayloadIndexes(*batch.schema())).ValueOrDie();
}

std::shared_ptr<arrow::Schema> WithoutMetadata(const arrow::Schema& schema) {
  arrow::FieldVector fields;
  for (const int index : PayloadIndexes(schema)) fields.push_back(schema.field(index));
  return arrow::schema(std::move(fields), schema.metadata());
}

std::shared_ptr<arrow::RecordBatch> WithPayloadNames(const arrow::RecordBatch& payload) {
  arrow::FieldVector fields = payload.schema()->fields();
  for (auto& field : fields) {
    const std::string name(PayloadName(field->name()));
    if (name != field->name()) field = WithTag(*field, kPayloadNameTag, "")->WithName(name);
  }
  return arrow::RecordBatch::Make(arrow::schema(std::move(fields), payload.schema()->metadata()),
                                  payload.num_rows(), payload.column_data());
}

}  // namespace tailrace
