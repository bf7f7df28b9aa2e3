#include <map>
#include <set>

#include <arrow/array/util.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include "base/text.h"
#include "codec/bridge_support.h"
#include "codec/conform.h"
#include "codec/protobuf_normalizer.h"
#include "tailrace/codec/protobuf.h"

namespace tailrace {
namespace {

using protobuf::Field;
using protobuf::MessageType;

/// Whether each value of `writer` reads as itself, or else makes its record bad.
bool KindWidens(const Field& writer, const Field& reader) {
  using enum protobuf::Kind;
  const auto from = writer.kind;
  const auto to = reader.kind;
  if (from == to) return true;
  if (from == kBool) return to == kInt32 || to == kInt64 || to == kUint32 || to == kUint64;
  if (from == kEnum) return to == kInt32 || to == kInt64;
  if (from == kInt32) return to == kInt64 || (to == kEnum && !reader.enumeration->closed);
  if (from == kUint32) return to == kInt64 || to == kUint64;
  return (from == kSint32 && to == kSint64) || (from == kString && to == kBytes) ||
         (from == kBytes && to == kString);
}

bool RepetitionWidens(const Field& writer, const Field& reader) {
  return reader.is_map ? writer.is_map : reader.repeated || !writer.repeated;
}

std::string Describe(const Field& field) {
  if (field.is_map) return "a map";
  return (field.repeated ? "repeated " : "") + field.type_name;
}

/// The wire does not show a field's type, so a wrong one would give wrong values and no fault.
arrow::Status CheckSharedFields(const MessageType& writer, const MessageType& reader) {
  std::vector pending{std::pair(&writer, &reader)};
  std::set seen(pending.begin(), pending.end());
  while (!pending.empty()) {
    const auto [written, read] = pending.back();
    pending.pop_back();
    std::map<int, const Field*> first_in_oneof;
    for (const Field& to : read->fields) {
      const auto found =
          std::ranges::lower_bound(written->by_number, to.number, {}, &Field::number);
      if (found == written->by_number.end() || (*found)->number != to.number) continue;
      const Field& from = **found;
      if (!KindWidens(from, to) || !RepetitionWidens(from, to)) {
        return arrow::Status::Invalid(Quoted(to.full_name), " was written as ", Describe(from),
                                      ", which cannot be read as ", Describe(to),
                                      ". Change the reading schema");
      }
      if (to.oneof >= 0) {
        const Field* first = first_in_oneof.emplace(to.oneof, &from).first->second;
        if (first != &from && (from.oneof < 0 || from.oneof != first->oneof)) {
          return arrow::Status::Invalid(
              Quoted(to.full_name), " may be written along with ", Quoted(first->name),
              ", so they cannot share a oneof. Change the reading schema");
        }
      }
      if (to.message != nullptr && seen.emplace(from.message, to.message).second) {
        pending.emplace_back(from.message, to.message);
      }
    }
  }
  return arrow::Status::OK();
}

class ProtobufSchema final : public WireSchema {
 public:
  ProtobufSchema(protobuf::TypesPtr types, arrow::FieldVector columns)
      : types_(std::move(types)), columns_(std::move(columns)) {}

  std::string name() const override { return types_->root().name; }
  const arrow::FieldVector& columns() const override { return columns_; }
  std::vector<int32_t> message_path() const override { return types_->root_path(); }

  // Fields are found by number, so one plan reads every version of the message that fits.
  arrow::Result<std::shared_ptr<const BodyReader>> Reader(const WireSchema& writer) const override {
    if (writer.name() != name()) {
      return arrow::Status::Invalid("it is a message of type ", Quoted(writer.name()), ", not ",
                                    Quoted(name()));
    }
    const auto& written = dynamic_cast<const ProtobufSchema&>(writer);
    ARROW_RETURN_NOT_OK(CheckSharedFields(written.types_->root(), types_->root()));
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
  return DeriveProtobufSchema(*PlainColumns(columns), message);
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
  const auto plain = PlainColumns(batch.schema()->fields());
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
