#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/codec/row_codec.h"
#include "tailrace/registry/schema_text.h"

namespace google::protobuf {
class Descriptor;
}

// The rules are in docs/protobuf.md, and the decoder and encoder in schema_codec.h. `message` is a
// full or unqualified name; without one, the schema's first message is meant.
namespace tailrace {

/// The columns of a message. A failure is a configuration fault.
arrow::Result<arrow::FieldVector> ColumnsFromProtobuf(const SchemaText& schema,
                                                      std::string_view message = {});

/// `.proto` text for rows of `columns`. A configuration fault names a column that has no field.
arrow::Result<std::string> ProtobufFromColumns(const arrow::FieldVector& columns,
                                               std::string_view message);

/// The file that declares a generated message, with its imports.
SchemaText ProtobufSchemaOf(const google::protobuf::Descriptor& message);

/// Gives equal keys equal bytes, whichever library serialised them. Threads may share one.
class ProtobufKeys {
 public:
  /// A configuration fault if the message can hold an `Any` or a group.
  static arrow::Result<ProtobufKeys> Make(const SchemaText& schema, std::string_view message = {});

  /// `key` is a bare message, without a registry's framing. Fails as Invalid if it is malformed, or
  /// has unknown fields or a map with one key twice.
  arrow::Result<std::string> Canonical(std::string_view key) const;

 private:
  struct State;

  std::shared_ptr<const State> state_;
};

namespace internal {

/// `ProtobufBridge`, with serialised messages for rows.
class ProtobufColumns {
 public:
  static arrow::Result<ProtobufColumns> Make(const SchemaText& schema, std::string_view message);

  SchemaPtr columns() const;
  arrow::Result<std::shared_ptr<arrow::RecordBatch>> ToBatch(std::vector<std::string> bodies) const;
  arrow::Result<std::shared_ptr<arrow::BinaryArray>> ToBodies(
      const arrow::RecordBatch& batch) const;

 private:
  struct State;

  std::shared_ptr<const State> state_;
};

}  // namespace internal

/// A bridge for a class that `protoc` generated. Link your program with libprotobuf.
template <typename Message>
class ProtobufBridge final : public RowBridge<Message> {
 public:
  /// A failure is a configuration fault.
  static arrow::Result<std::shared_ptr<ProtobufBridge>> Make() {
    const auto& type = *Message::descriptor();
    ARROW_ASSIGN_OR_RAISE(
        auto core, internal::ProtobufColumns::Make(ProtobufSchemaOf(type), type.full_name()));
    return std::shared_ptr<ProtobufBridge>(new ProtobufBridge(std::move(core)));
  }

  std::shared_ptr<arrow::Schema> columns() const override { return core_.columns(); }

  arrow::Result<std::shared_ptr<arrow::RecordBatch>> ToBatch(
      const std::vector<Message>& rows) const override {
    std::vector<std::string> bodies;
    bodies.reserve(rows.size());
    for (const Message& row : rows) bodies.push_back(row.SerializePartialAsString());
    return core_.ToBatch(std::move(bodies));
  }

  arrow::Result<std::vector<Message>> ToRows(const arrow::RecordBatch& batch) const override {
    ARROW_ASSIGN_OR_RAISE(const auto bodies, core_.ToBodies(batch));
    std::vector<Message> rows(bodies->length());
    for (int64_t row = 0; row < bodies->length(); ++row) {
      if (!rows[row].ParseFromString(bodies->GetView(row))) {
        return arrow::Status::Invalid("the generated class refused the row");
      }
    }
    return rows;
  }

 private:
  explicit ProtobufBridge(internal::ProtobufColumns core) : core_(std::move(core)) {}

  internal::ProtobufColumns core_;
};

}  // namespace tailrace
