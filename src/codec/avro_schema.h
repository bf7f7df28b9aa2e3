#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "base/byte_buffer.h"
#include "codec/wire_schema.h"

namespace tailrace::avro {

enum class Kind : uint8_t {
  kNull,
  kBoolean,
  kInt,
  kLong,
  kFloat,
  kDouble,
  kBytes,
  kString,
  kRecord,
  kEnum,
  kFixed,
  kArray,
  kMap,
  kUnion,
};

struct Type;

struct Field {
  std::string name;
  std::vector<std::string> aliases;
  const Type* type = nullptr;
  /// In the binary encoding. Unset if there is none, or if it does not fit the type.
  std::optional<std::string> default_value;
};

struct Type {
  Kind kind = Kind::kNull;
  /// As a union's branch is called: a full name, or else "long", "array" and so on.
  std::string name;
  std::vector<std::string> aliases;
  /// Empty unless it is known and valid here.
  std::string logical;
  /// What Kafka Connect calls it, if that says more than `logical` can.
  std::string connect_name;
  int precision = 0;
  int scale = 0;
  int size = 0;
  /// Whether no value takes any bytes, so that a record's length does not bound their number.
  bool weightless = false;
  std::vector<Field> fields;
  /// A union's branches, or the one type of an array's items or a map's values.
  std::vector<const Type*> members;
  std::vector<std::string> symbols;
  std::optional<int> default_symbol;

  bool is_named() const { return kind >= Kind::kRecord && kind <= Kind::kFixed; }
  bool is_decimal() const { return precision > 0; }
  /// For `time-millis` and `time-micros`.
  bool IsTimeOfDay(int64_t ticks) const {
    return ticks >= 0 && ticks < (kind == Kind::kInt ? 86'400'000 : 86'400'000'000);
  }
  std::optional<int> FindSymbol(std::string_view symbol) const;
  /// Among a union's branches.
  std::optional<int> FindBranch(std::string_view branch) const;
  /// Whether this is a union of several types apart from null, whose column is a struct.
  bool is_wide_union() const;
  /// For messages.
  std::string Describe() const;
};

/// Its types point at each other, so it stays where it was made.
struct Schema {
  std::deque<Type> types;
  const Type* root = nullptr;
  arrow::FieldVector columns;

  /// Whether the columns are the root's fields, and not the one column `value`.
  bool is_record() const { return root->kind == Kind::kRecord; }
};

using SchemaPtr = std::shared_ptr<const Schema>;

/// A failure is a configuration fault.
arrow::Result<SchemaPtr> Parse(const SchemaText& text);

/// Turns Avro's JSON encoding into its binary one. Returns false, perhaps after appending part of
/// it, unless `text` is a value of `type`.
bool JsonToBinary(const Type& type, std::string_view text, Spelling spelling, ByteBuffer& out);

/// The column type of what is not a record, an array, a map or a union.
std::shared_ptr<arrow::DataType> ScalarColumnType(const Type& type);
arrow::Result<arrow::FieldVector> ColumnsOf(const Type& root);

arrow::Result<std::shared_ptr<const BodyReader>> MakeReader(SchemaPtr writer, SchemaPtr reader);
arrow::Result<std::shared_ptr<const BodyWriter>> MakeWriter(SchemaPtr schema,
                                                            const arrow::Schema& rows,
                                                            Spelling spelling);

/// `parent.name`, for messages.
inline std::string PathTo(const std::string& parent, const std::string& name) {
  return parent.empty() ? name : parent + "." + name;
}

}  // namespace tailrace::avro
