#include <arrow/array/util.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include "base/text.h"
#include "codec/conform.h"
#include "codec/protobuf_normalizer.h"
#include "tailrace/codec/protobuf.h"

namespace tailrace {
namespace {

class ProtobufSchema final : public WireSchema {
 public:
  ProtobufSchema(protobuf::TypesPtr types, arrow::FieldVector columns)
      : types_(std::move(types)), columns_(std::move(columns)) {}

  std::string name() const override { return types_->root().name; }
  const arrow::FieldVector& columns() const override { return columns_; }
  std::vector<int32_t> message_path() const override { return types_->root_path(); }

  // Fields are found by number, so the writer's version of the message makes no difference.
  arrow::Result<std::shared_ptr<const BodyReader>> Reader(const WireSchema& writer) const override {
    if (writer.name() != name()) {
      return arrow::Status::Invalid("it is a message of type ", Quoted(writer.name()), ", not ",
                                    Quoted(name()));
    }
    return protobuf::CompileReader(types_, columns_);
  }

  arrow::Result<std::shared_ptr<const BodyWriter>> Writer(const arrow::Schema& rows,
                                                          Spelling spelling) const override {
    return protobuf::CompileWriter(types_, rows, spelling);
  }

 private:
  protobuf::TypesPtr types_;
  arrow::FieldVector columns_;
};

/// Puts readable slack after `bytes`, and returns them as they were.
std::string_view Pad(std::string& bytes) {
  const size_t size = bytes.size();
  bytes.append(ByteBuffer::kSlackBytes, '\0');
  return {bytes.data(), size};
}

arrow::Status FirstFault(const Faults& faults) {
  return faults.empty() ? arrow::Status::OK()
                        : arrow::Status::Invalid(faults.detail(*faults.begin()));
}

arrow::FieldVector PlainColumns(const arrow::FieldVector& columns) {
  arrow::FieldVector plain;
  for (const auto& column : columns) plain.push_back(column->WithType(PlainType(column->type())));
  return plain;
}

}  // namespace

arrow::Result<std::shared_ptr<const WireSchema>> ParseProtobufSchema(const SchemaText& schema,
                                                                     const MessageChoice& message) {
  ARROW_ASSIGN_OR_RAISE(auto types, protobuf::ParseTypes(schema, message));
  ARROW_ASSIGN_OR_RAISE(auto columns, protobuf::ColumnsOf(types->root()));
  return std::make_shared<ProtobufSchema>(std::move(types), std::move(columns));
}

arrow::Result<arrow::FieldVector> ColumnsFromProtobuf(const SchemaText& schema,
                                                      std::string_view message) {
  ARROW_ASSIGN_OR_RAISE(const auto parsed, ParseProtobufSchema(schema, {std::string(message)}));
  return parsed->columns();
}

arrow::Result<std::string> ProtobufFromColumns(const arrow::FieldVector& columns,
                                               std::string_view message) {
  return DeriveProtobufSchema(arrow::Schema(PlainColumns(columns)), message);
}

struct ProtobufKeys::State {
  protobuf::TypesPtr types;
};

arrow::Result<ProtobufKeys> ProtobufKeys::Make(const SchemaText& schema, std::string_view message) {
  ARROW_ASSIGN_OR_RAISE(auto types, protobuf::ParseTypes(schema, {std::string(message)}));
  ARROW_RETURN_NOT_OK(protobuf::CheckKeyType(types->root()));
  ProtobufKeys keys;
  keys.state_ = std::make_shared<State>(std::move(types));
  return keys;
}

arrow::Result<std::string> ProtobufKeys::Canonical(std::string_view key) const {
  if (key.starts_with('\0') || key.starts_with('\1')) {
    return arrow::Status::Invalid("the key starts with a registry's framing. Pass what follows it");
  }
  std::string copy(key);
  protobuf::Flaw flaw;
  protobuf::Normalizer normalizer(Spelling::kCanonical);
  const auto canonical = normalizer.Run(state_->types->root(), Pad(copy), 0, flaw);
  if (!canonical) return arrow::Status::Invalid("the key has no canonical form: ", flaw.detail);
  return std::string(*canonical);
}

namespace internal {

struct ProtobufColumns::State {
  std::shared_ptr<const WireSchema> schema;
  std::shared_ptr<const BodyReader> reader;
  SchemaPtr columns;
};

arrow::Result<ProtobufColumns> ProtobufColumns::Make(const SchemaText& schema,
                                                     std::string_view message) {
  State state;
  ARROW_ASSIGN_OR_RAISE(state.schema, ParseProtobufSchema(schema, {std::string(message)}));
  ARROW_ASSIGN_OR_RAISE(state.reader, state.schema->Reader(*state.schema));
  state.columns = arrow::schema(state.schema->columns());
  ProtobufColumns columns;
  columns.state_ = std::make_shared<State>(std::move(state));
  return columns;
}

SchemaPtr ProtobufColumns::columns() const { return state_->columns; }

arrow::Result<std::shared_ptr<arrow::RecordBatch>> ProtobufColumns::ToBatch(
    std::vector<std::string> bodies) const {
  std::vector<std::string_view> views;
  views.reserve(bodies.size());
  for (std::string& body : bodies) views.push_back(Pad(body));
  const int64_t rows = std::ssize(views);
  ColumnWriter writer(arrow::struct_(state_->columns->fields()));
  writer.Reserve(rows);
  Faults faults;
  ARROW_RETURN_NOT_OK(state_->reader->Read(views, writer, faults));
  ARROW_RETURN_NOT_OK(FirstFault(faults));
  return arrow::RecordBatch::Make(state_->columns, rows, writer.Finish(rows)->child_data);
}

arrow::Result<std::shared_ptr<arrow::BinaryArray>> ProtobufColumns::ToBodies(
    const arrow::RecordBatch& batch) const {
  const auto plain = arrow::schema(PlainColumns(batch.schema()->fields()));
  ARROW_ASSIGN_OR_RAISE(const auto writer, state_->schema->Writer(*plain, Spelling::kAny));
  arrow::ArrayVector columns = batch.columns();
  for (int index = 0; index < batch.num_columns(); ++index) {
    ARROW_ASSIGN_OR_RAISE(columns[index], Conform(columns[index], plain->field(index)->type()));
  }
  ARROW_ASSIGN_OR_RAISE(
      const Encoded encoded,
      writer->Write(*arrow::RecordBatch::Make(plain, batch.num_rows(), columns), ""));
  ARROW_RETURN_NOT_OK(FirstFault(encoded.faults));
  return encoded.values;
}

}  // namespace internal
}  // namespace tailrace
