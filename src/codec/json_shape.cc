#include "codec/json_shape.h"

#include <algorithm>
#include <charconv>
#include <map>

#include <arrow/extension/json.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>

#include "base/text.h"
#include "codec/column_fit.h"
#include "codec/schema_json.h"
#include "record/types.h"

namespace tailrace {
namespace {

using Json = nlohmann::ordered_json;
using Kind = JsonShape::Kind;
using arrow::TimeUnit;

constexpr int kMaxDecimalDigits = 38;

const std::map<std::string, JsonShape>& ConnectScalars() {
  static const auto scalars = [] {
    const auto zoned = arrow::timestamp(TimeUnit::MICRO, "UTC");
    const auto local = arrow::timestamp(TimeUnit::MICRO);
    const auto time = arrow::time64(TimeUnit::MICRO);
    return std::map<std::string, JsonShape>{
        {"boolean", {Kind::kBoolean, arrow::boolean()}},
        {"int8", {Kind::kInteger, arrow::int8()}},
        {"int16", {Kind::kInteger, arrow::int16()}},
        {"int32", {Kind::kInteger, arrow::int32()}},
        {"int64", {Kind::kInteger, arrow::int64()}},
        {"float", {Kind::kNumber, arrow::float32()}},
        {"double", {Kind::kNumber, arrow::float64()}},
        {"string", {Kind::kString, arrow::utf8()}},
        {"bytes", {Kind::kString, arrow::binary()}},
        {"org.apache.kafka.connect.data.Date", {Kind::kDays, arrow::date32()}},
        {"org.apache.kafka.connect.data.Time", {Kind::kTimeOfDay, time, 3}},
        {"org.apache.kafka.connect.data.Timestamp", {Kind::kInstant, zoned, 3}},
        {"io.debezium.time.Date", {Kind::kDays, arrow::date32()}},
        {"io.debezium.time.Time", {Kind::kTimeOfDay, time, 3}},
        {"io.debezium.time.MicroTime", {Kind::kTimeOfDay, time, 6}},
        {"io.debezium.time.NanoTime", {Kind::kTimeOfDay, time, 9}},
        {"io.debezium.time.Timestamp", {Kind::kInstant, local, 3}},
        {"io.debezium.time.MicroTimestamp", {Kind::kInstant, local, 6}},
        {"io.debezium.time.NanoTimestamp", {Kind::kInstant, arrow::timestamp(TimeUnit::NANO), 9}},
        {"io.debezium.data.VariableScaleDecimal", {Kind::kVariableDecimal, arrow::utf8()}},
        {"io.debezium.time.ZonedTimestamp", {Kind::kString, zoned}}};
  }();
  return scalars;
}

/// Connect's parameters are text. -1 for one that is not a whole number.
int Parameter(const Json& schema, const char* name) {
  const std::string text = schema.value("parameters", Json::object()).value(name, "");
  int number = -1;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

arrow::Result<JsonShape> ConnectShape(const Json& schema) {
  const auto type = schema.at("type").get<std::string>();
  const std::string name =
      schema.contains("name") && schema["name"].is_string() ? schema["name"] : "";
  if (name == "org.apache.kafka.connect.data.Decimal") {
    const int scale = Parameter(schema, "scale");
    const int digits = Parameter(schema, "connect.decimal.precision");
    if (scale < 0 || scale > kMaxDecimalDigits) {
      return arrow::Status::Invalid("a Decimal needs a scale from 0 to ", kMaxDecimalDigits);
    }
    const bool is_usable = digits >= std::max(scale, 1) && digits <= kMaxDecimalDigits;
    return JsonShape{Kind::kDecimal,
                     arrow::decimal128(is_usable ? digits : kMaxDecimalDigits, scale), scale};
  }
  if (name.contains('.') && ConnectScalars().contains(name)) return ConnectScalars().at(name);
  if (ConnectScalars().contains(type)) return ConnectScalars().at(type);
  JsonShape shape;
  if (type == "struct") {
    shape.kind = Kind::kObject;
    for (const Json& field : schema.at("fields")) {
      ARROW_ASSIGN_OR_RAISE(shape.children.emplace_back(), ConnectShape(field));
      shape.children.back().name = field.at("field").get<std::string>();
    }
  } else if (type == "array") {
    shape.kind = Kind::kArray;
    ARROW_ASSIGN_OR_RAISE(shape.children.emplace_back(), ConnectShape(schema.at("items")));
  } else if (type == "map") {
    shape.kind = Kind::kMap;
    for (const char* part : {"keys", "values"}) {
      ARROW_ASSIGN_OR_RAISE(shape.children.emplace_back(), ConnectShape(schema.at(part)));
    }
    const Kind key = shape.children[0].kind;
    if (key == Kind::kObject || key == Kind::kArray || key == Kind::kMap || key == Kind::kAny) {
      shape = {};
    }
  } else {
    return arrow::Status::Invalid(Quoted(type), " is not a type of Kafka Connect");
  }
  SetNestedType(shape);
  return shape;
}

Json DeriveProperty(const arrow::DataType& type, bool nullable) {
  const arrow::Type::type id = type.id();
  if (IsJson(type) || arrow::is_union(id) || id == arrow::Type::NA) return Json::object();
  Json schema = {{"type", "string"}};
  if (id == arrow::Type::BOOL) {
    schema["type"] = "boolean";
  } else if (arrow::is_integer(id)) {
    schema["type"] = "integer";
  } else if (arrow::is_floating(id) || arrow::is_decimal(id)) {
    schema["type"] = "number";
  } else if (id == arrow::Type::BINARY || id == arrow::Type::FIXED_SIZE_BINARY) {
    schema["contentEncoding"] = "base64";
  } else if (id == arrow::Type::MAP) {
    schema = {
        {"type", "object"},
        {"additionalProperties", DeriveProperty(*type.field(0)->type()->field(1)->type(), true)}};
  } else if (arrow::is_list(id)) {
    schema = {{"type", "array"}, {"items", DeriveProperty(*type.field(0)->type(), true)}};
  } else if (id == arrow::Type::STRUCT) {
    // Registries take a new property for compatible only if the object was closed.
    schema = {{"type", "object"}, {"properties", Json::object()}, {"additionalProperties", false}};
    for (const auto& field : type.fields()) {
      schema["properties"][field->name()] = DeriveProperty(*field->type(), field->nullable());
      if (!field->nullable()) schema["required"].push_back(field->name());
    }
  }
  if (nullable) schema["type"] = Json::array({schema["type"], "null"});
  return schema;
}

}  // namespace

const JsonShape* JsonShape::Member(std::string_view member_name) const {
  const auto found = std::ranges::find(children, member_name, &JsonShape::name);
  return found == children.end() ? nullptr : &*found;
}

arrow::Result<JsonShape> ShapeOfConnectSchema(std::string_view schema) {
  return ReadingSchema("the envelope's schema",
                       [&] { return ConnectShape(ParseSchemaJson(schema)); });
}

arrow::FieldVector ColumnsOfShape(const JsonShape& shape) {
  arrow::FieldVector columns;
  if (shape.kind != Kind::kObject) return columns;
  for (const JsonShape& member : shape.children) {
    columns.push_back(
        arrow::field(member.name, member.type, !member.required || member.takes_null));
  }
  return columns;
}

void SetNestedType(JsonShape& shape) {
  shape.type = arrow::extension::json();
  if (shape.kind == Kind::kArray) shape.type = arrow::list(shape.children[0].type);
  if (shape.kind == Kind::kMap)
    shape.type = arrow::map(shape.children[0].type, shape.children[1].type);
  arrow::FieldVector members = ColumnsOfShape(shape);
  if (members.empty() || !CheckDistinctNames(members).ok()) return;
  for (auto& member : members) member = member->WithNullable(true);
  shape.type = arrow::struct_(members);
}

std::string DeriveJsonSchema(const arrow::Schema& rows, std::string_view name) {
  Json schema = {{"$schema", "http://json-schema.org/draft-07/schema#"}, {"title", name}};
  schema.update(DeriveProperty(arrow::StructType(rows.fields()), /*nullable=*/false));
  return schema.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace tailrace
