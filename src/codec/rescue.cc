#include "tailrace/codec/rescue.h"

#include <arrow/array/util.h>
#include <arrow/compute/api_vector.h>
#include <arrow/datum.h>
#include <arrow/record_batch.h>
#include <arrow/util/base64.h>

#include "base/text.h"
#include "codec/column_writer.h"
#include "codec/rescued_field.h"
#include "record/types.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

using SchemaPtr = std::shared_ptr<arrow::Schema>;

std::string RescuedRecord(std::string_view value, Reason reason, std::string_view detail) {
  const bool is_text = IsUtf8(value);
  std::string json = is_text ? "{\"_raw\":" : "{\"_raw_base64\":";
  AppendJsonString(is_text ? std::string(value) : arrow::util::base64_encode(value), json);
  json += ",\"_reason\":";
  AppendJsonString(ReasonName(reason), json);
  json += ",\"_detail\":";
  AppendJsonString(Printable(detail), json);
  return json + '}';
}

arrow::Status CheckNullable(const arrow::Schema& schema) {
  for (const auto& field : schema.fields()) {
    if (field->nullable()) continue;
    return ConfigFault("a rescued record is a row of nulls, but column " + Quoted(field->name()) +
                       " is not null. Allow nulls there, or set on_bad_record = \"dead_letter\"");
  }
  return arrow::Status::OK();
}

class RescuingDecoder final : public Decoder {
 public:
  explicit RescuingDecoder(std::shared_ptr<Decoder> inner)
      : inner_(std::move(inner)),
        columns_(arrow::schema(WithRescuedLast(inner_->columns()->fields(), true),
                               inner_->columns()->metadata())),
        inner_rescues_(columns_->num_fields() == inner_->columns()->num_fields()) {}

  SchemaPtr columns() const override { return columns_; }
  bool grows() const override { return inner_->grows(); }
  bool reads_changes() const override { return inner_->reads_changes(); }

  arrow::Result<Decoded> Decode(const Records& records, const SchemaPtr& schema,
                                Growth growth) const override {
    const int place = schema->GetFieldIndex(kRescuedColumn);
    if (place < 0 || !IsJson(*schema->field(place)->type())) {
      return ConfigFault("rescued records need the column _rescued, of type json");
    }
    ARROW_RETURN_NOT_OK(CheckNullable(*schema));
    ARROW_ASSIGN_OR_RAISE(Decoded decoded, inner_->Decode(records, ForInner(schema), growth));
    if (decoded.wants_columns) return decoded;
    std::shared_ptr<arrow::BinaryArray> rescued_values;
    if (inner_rescues_) {
      const auto data = decoded.rows->column_data(place)->Copy();
      data->type = arrow::binary();
      rescued_values = std::make_shared<arrow::BinaryArray>(data);
      ARROW_ASSIGN_OR_RAISE(decoded.rows, decoded.rows->RemoveColumn(place));
    }

    const int64_t rows = decoded.rows->num_rows() + decoded.faults.size();
    ColumnWriter rescued(schema->field(place)->type());
    ColumnWriter source_rows(arrow::int64());
    rescued.Reserve(rows);
    source_rows.Reserve(rows);
    std::vector<int32_t> record_of_row;
    auto fault = decoded.faults.begin();
    for (int64_t row = 0, good = 0; row < rows; ++row) {
      if (good == std::ssize(decoded.record_of_row) ||
          (fault != decoded.faults.end() && fault->index < decoded.record_of_row[good])) {
        rescued.SetBytes(row, RescuedRecord(records[fault->index].value.value_or(""), fault->reason,
                                            decoded.faults.detail(*fault)));
        record_of_row.push_back(static_cast<int32_t>(fault++->index));
        continue;
      }
      if (rescued_values && rescued_values->IsValid(good)) {
        rescued.SetBytes(row, rescued_values->GetView(good));
      }
      source_rows.Set(row, good);
      record_of_row.push_back(decoded.record_of_row[good++]);
    }
    if (!decoded.faults.empty()) {
      EnsureKernels();
      ARROW_ASSIGN_OR_RAISE(const auto taken,
                            arrow::compute::Take(decoded.rows, source_rows.Finish(rows)));
      decoded.rows = taken.record_batch();
    }
    ARROW_ASSIGN_OR_RAISE(decoded.rows,
                          decoded.rows->AddColumn(place, schema->field(place),
                                                  arrow::MakeArray(rescued.Finish(rows))));
    decoded.record_of_row = std::move(record_of_row);
    decoded.faults = {};
    return decoded;
  }

  arrow::Result<SchemaPtr> Propose(std::span<const Records> sample,
                                   const SchemaPtr& schema) const override {
    ARROW_ASSIGN_OR_RAISE(const SchemaPtr proposed, inner_->Propose(sample, ForInner(schema)));
    return arrow::schema(WithRescuedLast(proposed->fields(), true), proposed->metadata());
  }

 private:
  SchemaPtr ForInner(const SchemaPtr& schema) const {
    const int place = schema->GetFieldIndex(kRescuedColumn);
    return inner_rescues_ || place < 0 ? schema : schema->RemoveField(place).ValueOrDie();
  }

  std::shared_ptr<Decoder> inner_;
  SchemaPtr columns_;
  bool inner_rescues_;
};

}  // namespace

arrow::Result<std::shared_ptr<Decoder>> RescueBadRecords(std::shared_ptr<Decoder> inner) {
  ARROW_RETURN_NOT_OK(CheckNullable(*inner->columns()));
  return std::make_shared<RescuingDecoder>(std::move(inner));
}

}  // namespace tailrace
