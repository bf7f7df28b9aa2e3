#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/result.h>

#include "codec/wire_schema.h"

// What the codec needs of libprotobuf's descriptors, without its headers.
namespace tailrace::protobuf {

/// Numbered as in `FieldDescriptorProto.Type`.
enum class Kind : uint8_t {
  kDouble = 1,
  kFloat,
  kInt64,
  kUint64,
  kInt32,
  kFixed64,
  kFixed32,
  kBool,
  kString,
  kGroup,
  kMessage,
  kBytes,
  kUint32,
  kEnum,
  kSfixed32,
  kSfixed64,
  kSint32,
  kSint64,
};

struct EnumType {
  struct Value {
    int32_t number;
    std::string name;  ///< `ByteBuffer::kSlackBytes` may be read from its start.
  };

  /// The first name declared for `number`, or null.
  const std::string* NameOf(int32_t number) const {
    const auto place = static_cast<size_t>(number);
    if (place < values.size() && values[place].number == number) return &values[place].name;
    const auto found = std::ranges::lower_bound(values, number, {}, &Value::number);
    return found != values.end() && found->number == number ? &found->name : nullptr;
  }

  std::string name;
  bool closed = false;
  int32_t default_number = 0;
  std::vector<Value> values;   ///< By number, without aliases.
  std::vector<Value> by_name;  ///< With them.
};

struct MessageType;

struct Field {
  std::string name;
  std::string full_name;
  std::string type_name;  ///< For messages to the user.
  uint32_t number = 0;
  Kind kind = Kind::kInt32;
  bool repeated = false;
  bool is_map = false;
  bool packed = false;
  bool has_presence = false;  ///< Never in a map's entry.
  bool required = false;
  int oneof = -1;  ///< An index into the message's `oneofs`.
  const MessageType* message = nullptr;
  const EnumType* enumeration = nullptr;
};

enum class Special : uint8_t { kNone, kMapEntry, kTimestamp, kDuration, kWrapper, kDynamic, kAny };

struct MessageType {
  std::string name;
  Special special = Special::kNone;
  std::vector<Field> fields;            ///< As declared.
  std::vector<const Field*> by_number;  ///< Ascending.
  std::vector<std::string> oneofs;
};

/// One message and all the types that it reaches. Immutable.
class Types {
 public:
  virtual ~Types() = default;

  virtual const MessageType& root() const = 0;
  virtual std::vector<int32_t> root_path() const = 0;
  /// The type that an `Any` names, if the schema declares it.
  virtual const MessageType* Find(std::string_view type_url) const = 0;

  /// Between a body and compact Protobuf JSON. `body` must have been normalised.
  virtual arrow::Result<std::string> ToJson(const MessageType& type,
                                            std::string_view body) const = 0;
  virtual arrow::Result<std::string> FromJson(const MessageType& type,
                                              std::string_view json) const = 0;
};

using TypesPtr = std::shared_ptr<const Types>;

arrow::Result<TypesPtr> ParseTypes(const SchemaText& schema, const MessageChoice& message);

/// The text of a file under `google/type` or `confluent`, which registries leave to their clients.
std::optional<std::string> BundledFile(std::string_view path);

arrow::Result<arrow::FieldVector> ColumnsOf(const MessageType& message);

/// Whether a type that Protobuf lacks is written into a `string` field, as it is in JSON.
bool GoesAsText(const arrow::DataType& type);

/// `columns` are those of the root.
std::shared_ptr<const BodyReader> CompileReader(TypesPtr types, const arrow::FieldVector& columns);

arrow::Result<std::shared_ptr<const BodyWriter>> CompileWriter(TypesPtr types,
                                                               const arrow::Schema& rows,
                                                               Spelling spelling);

}  // namespace tailrace::protobuf
