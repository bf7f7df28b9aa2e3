#include "tailrace/codec/avro.h"

#include <utility>
#include <vector>

#include <arrow/record_batch.h>
#include <arrow/type.h>

#include "codec/avro_schema.h"
#include "codec/bridge_support.h"
#include "codec/conform.h"
#include "tailrace/codec/row_codec.h"

namespace tailrace {
namespace {

class AvroSchema final : public WireSchema {
 public:
  explicit AvroSchema(avro::SchemaPtr schema) : schema_(std::move(schema)) {}

  std::string name() const override { return schema_->root->is_named() ? schema_->root->name : ""; }
  const arrow::FieldVector& columns() const override { return schema_->columns; }

  arrow::Result<std::shared_ptr<const BodyReader>> Reader(const WireSchema& writer) const override {
    return avro::MakeReader(dynamic_cast<const AvroSchema&>(writer).schema_, schema_);
  }

  arrow::Result<std::shared_ptr<const BodyWriter>> Writer(const arrow::Schema& rows,
                                                          Spelling spelling) const override {
    return avro::MakeWriter(schema_, rows, spelling);
  }

 private:
  avro::SchemaPtr schema_;
};

class AvroBridge final : public RowBridge<std::string> {
 public:
  AvroBridge(avro::SchemaPtr schema, std::shared_ptr<const BodyReader> reader)
      : schema_(std::move(schema)), reader_(std::move(reader)) {}

  std::shared_ptr<arrow::Schema> columns() const override {
    return arrow::schema(schema_->columns);
  }

  arrow::Result<std::shared_ptr<arrow::RecordBatch>> ToBatch(
      const std::vector<std::string>& rows) const override {
    // The reader needs slack after each body.
    ByteBuffer bytes;
    for (const std::string& row : rows) bytes.Append(row);
    std::vector<std::string_view> bodies;
    bodies.reserve(rows.size());
    const char* next = bytes.as<char>();
    for (const std::string& row : rows) {
      bodies.emplace_back(std::exchange(next, next + row.size()), row.size());
    }
    ColumnWriter writer(arrow::struct_(schema_->columns));
    writer.Reserve(std::ssize(rows));
    Faults faults;
    ARROW_RETURN_NOT_OK(reader_->Read(bodies, writer, faults));
    ARROW_RETURN_NOT_OK(FirstFault(faults));
    return arrow::RecordBatch::Make(columns(), std::ssize(rows),
                                    writer.Finish(std::ssize(rows))->child_data);
  }

  arrow::Result<std::vector<std::string>> ToRows(const arrow::RecordBatch& batch) const override {
    const auto plain = PlainColumns(batch.schema()->fields());
    arrow::ArrayVector columns = batch.columns();
    for (int index = 0; index < batch.num_columns(); ++index) {
      ARROW_ASSIGN_OR_RAISE(columns[index], Conform(columns[index], plain->field(index)->type()));
    }
    ARROW_ASSIGN_OR_RAISE(const auto writer, avro::MakeWriter(schema_, *plain, Spelling::kAny));
    ARROW_ASSIGN_OR_RAISE(
        const Encoded encoded,
        writer->Write(*arrow::RecordBatch::Make(plain, batch.num_rows(), columns), ""));
    ARROW_RETURN_NOT_OK(FirstFault(encoded.faults));
    std::vector<std::string> rows;
    for (const auto value : *encoded.values) rows.emplace_back(*value);
    return rows;
  }

 private:
  avro::SchemaPtr schema_;
  std::shared_ptr<const BodyReader> reader_;
};

}  // namespace

arrow::Result<std::shared_ptr<const WireSchema>> ParseAvroSchema(const SchemaText& schema) {
  ARROW_ASSIGN_OR_RAISE(auto parsed, avro::Parse(schema));
  return std::make_shared<AvroSchema>(std::move(parsed));
}

arrow::Result<std::shared_ptr<arrow::Schema>> ColumnsFromAvroSchema(const SchemaText& schema) {
  ARROW_ASSIGN_OR_RAISE(const auto parsed, avro::Parse(schema));
  return arrow::schema(parsed->columns);
}

arrow::Result<std::string> AvroSchemaFromColumns(const arrow::Schema& columns,
                                                 std::string_view name) {
  return DeriveAvroSchema(*PlainColumns(columns.fields()), name);
}

arrow::Result<std::shared_ptr<const RowBridge<std::string>>> MakeAvroBridge(
    const SchemaText& schema) {
  ARROW_ASSIGN_OR_RAISE(const auto parsed, avro::Parse(schema));
  ARROW_ASSIGN_OR_RAISE(auto reader, avro::MakeReader(parsed, parsed));
  return std::make_shared<AvroBridge>(parsed, std::move(reader));
}

}  // namespace tailrace
