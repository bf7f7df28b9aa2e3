#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/registry/schema_text.h"

namespace tailrace {

/// What a JSON Schema, or a schema of Kafka Connect, says about one JSON value.
struct JsonShape {
  enum class Kind : uint8_t {
    kAny,
    kBoolean,
    kInteger,
    kNumber,
    kString,
    kObject,           ///< `children` are its members.
    kArray,            ///< One child.
    kMap,              ///< Two children. Written as an object, or as an array of pairs.
    kVariableDecimal,  ///< Debezium's `{scale, value}`, which becomes text.
    // Connect's logical types. `digits` is a decimal's scale, or a tick's place after the second.
    kDecimal,
    kDays,
    kTimeOfDay,
    kInstant,
  };

  Kind kind = Kind::kAny;
  /// Of the column that holds it.
  std::shared_ptr<arrow::DataType> type;
  int digits = 0;
  std::vector<JsonShape> children;
  /// An object that takes no other members.
  bool closed = false;
  bool takes_null = true;
  /// As a member. For the root, the schema's title.
  std::string name;
  bool required = false;

  const JsonShape* Member(std::string_view member_name) const;
};

/// Each failure is a configuration fault. What recurses, or is of several types, is `kAny`.
arrow::Result<JsonShape> ShapeOfJsonSchema(const SchemaText& schema);
arrow::Result<JsonShape> ShapeOfConnectSchema(std::string_view schema);

/// An object's members. None for anything else.
arrow::FieldVector ColumnsOfShape(const JsonShape& shape);

/// Sets `type` from the children of an object, an array or a map.
void SetNestedType(JsonShape& shape);

/// A JSON Schema, titled `name`, for what the JSON encoder makes of `rows`, whose types are plain.
std::string DeriveJsonSchema(const arrow::Schema& rows, std::string_view name);

}  // namespace tailrace
