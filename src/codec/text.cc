#include "tailrace/codec/text.h"

#include <numeric>

#include <arrow/array/util.h>
#include <arrow/record_batch.h>
#include <fmt/format.h>

#include "base/text.h"
#include "codec/conform.h"
#include "codec/encode_rows.h"
#include "codec/json_writer.h"
#include "record/types.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

class ValueDecoder final : public Decoder {
 public:
  explicit ValueDecoder(const std::shared_ptr<arrow::DataType>& type)
      : columns_(arrow::schema({arrow::field(std::string(kValueColumn), type)})),
        is_text_(type->id() == arrow::Type::STRING) {}

  std::shared_ptr<arrow::Schema> columns() const override { return columns_; }

  arrow::Result<Decoded> Decode(const Records& records,
                                const std::shared_ptr<arrow::Schema>& schema,
                                Growth /*growth*/) const override {
    Decoded decoded;
    decoded.record_of_row.reserve(records.size());
    std::shared_ptr<arrow::BinaryArray> values = records.columns().values;
    for (int32_t record = 0; record < records.size(); ++record) {
      if (values->IsNull(record)) continue;
      if (is_text_ && !IsUtf8(values->GetView(record))) {
        decoded.faults.Add(record, Reason::kMalformed,
                           "the value is not UTF-8 text. To keep any value, use format \"bytes\"");
      } else {
        decoded.record_of_row.push_back(record);
      }
    }
    if (records.empty() || std::ssize(decoded.record_of_row) < records.size()) {
      BytesBuilder kept;
      for (const int32_t record : decoded.record_of_row) kept.Append(values->GetView(record));
      values = kept.Finish();
    }
    auto column = values->data()->Copy();
    column->type = columns_->field(0)->type();
    decoded.rows = arrow::RecordBatch::Make(schema, values->length(), {std::move(column)});
    return decoded;
  }

 private:
  std::shared_ptr<arrow::Schema> columns_;
  bool is_text_;
};

bool HoldsBytes(const arrow::DataType& plain) {
  const arrow::Type::type id = plain.id();
  return arrow::is_binary_like(id) || IsJson(plain) || id == arrow::Type::FIXED_SIZE_BINARY ||
         id == arrow::Type::NA;
}

class ValueEncoder final : public Encoder {
 public:
  explicit ValueEncoder(bool is_text) : is_text_(is_text) {}

  arrow::Status Check(const arrow::Schema& schema) const override {
    const std::string_view format = is_text_ ? "text" : "bytes";
    if (schema.num_fields() != 1) {
      return ConfigFault(fmt::format(
          "format \"{}\" writes exactly one column, but there are {}. Select one, or use \"json\"",
          format, schema.num_fields()));
    }
    const arrow::Field& field = *schema.field(0);
    const auto plain = PlainType(field.type());
    const bool nested = arrow::is_nested(plain->id());
    if (is_text_ ? !nested : HoldsBytes(*plain)) return arrow::Status::OK();
    return ConfigFault(fmt::format(
        "format \"{}\" cannot write column {}, of type {}. Cast it to varchar, or use \"{}\"",
        format, Quoted(field.name()), Printable(SqlTypeName(*field.type())),
        nested ? "json" : "text"));
  }

  arrow::Result<Encoded> Encode(const Outgoing& outgoing) const override {
    ARROW_RETURN_NOT_OK(Check(*outgoing.rows->schema()));
    const auto column = outgoing.rows->column_data(0);
    if (arrow::is_binary_like(column->type->storage_id())) {
      auto bytes = column->Copy();
      bytes->type = arrow::binary();
      Encoded encoded{std::make_shared<arrow::BinaryArray>(bytes),
                      std::vector<int32_t>(column->length)};
      std::ranges::iota(encoded.row_of_value, 0);
      return encoded;
    }
    JsonWriter writer(*column, *outgoing.rows->schema()->field(0));
    return EncodeRows(
        column->length, [&](int64_t row) { return writer.IsNull(row); },
        [&](int64_t row, ByteBuffer& out) { return writer.WritePlain(row, out); });
  }

 private:
  bool is_text_;
};

}  // namespace

std::shared_ptr<Decoder> MakeTextDecoder() { return std::make_shared<ValueDecoder>(arrow::utf8()); }

std::shared_ptr<Decoder> MakeBytesDecoder() {
  return std::make_shared<ValueDecoder>(arrow::binary());
}

std::shared_ptr<Encoder> MakeTextEncoder() { return std::make_shared<ValueEncoder>(true); }

std::shared_ptr<Encoder> MakeBytesEncoder() { return std::make_shared<ValueEncoder>(false); }

}  // namespace tailrace
