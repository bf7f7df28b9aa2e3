#include <algorithm>
#include <stdexcept>
#include <string>

#include <arrow/extension/json.h>
#include <fmt/format.h>

#include "base/text.h"
#include "tailrace/base/status.h"
#include "tailrace/codec/json_bridge.h"
#include "tailrace/codec/json_decoder.h"
#include "tailrace/codec/text.h"

namespace tailrace {
namespace {

using Json = nlohmann::ordered_json;

arrow::Result<const Json*> FollowReferences(const Json& root, const Json* schema) {
  constexpr int kMaxHops = 32;
  for (int hops = 0; schema->contains("$ref"); ++hops) {
    const auto reference = schema->at("$ref").get<std::string>();
    if (hops == kMaxHops) {
      return arrow::Status::Invalid("$ref ", Quoted(reference), " leads round in a circle");
    }
    if (!reference.starts_with('#') || !root.contains(Json::json_pointer(reference.substr(1)))) {
      return arrow::Status::Invalid("$ref ", Quoted(reference),
                                    " names nothing in this schema. Put its target under $defs");
    }
    schema = &root.at(Json::json_pointer(reference.substr(1)));
  }
  return schema;
}

struct Types {
  std::string first;  // The first that is not null, if any.
  bool has_null = false;
};

Types TypesOf(const Json& schema) {
  Types types;
  if (!schema.contains("type")) return {.has_null = true};
  for (const Json& name : schema.at("type")) {  // A lone name iterates as itself.
    if (name == "null") {
      types.has_null = true;
    } else if (types.first.empty()) {
      types.first = name.get<std::string>();
    }
  }
  return types;
}

std::shared_ptr<arrow::Field> ColumnOf(std::string name, const Json& schema, bool required) {
  const Types types = TypesOf(schema);
  std::shared_ptr<arrow::DataType> type = arrow::utf8();
  if (types.first == "integer") {
    type = arrow::int64();
  } else if (types.first == "number") {
    type = arrow::float64();
  } else if (types.first == "boolean") {
    type = arrow::boolean();
  } else if (types.first == "object" || types.first == "array") {
    type = arrow::extension::json();
  } else if (schema.contains("contentEncoding") && schema.at("contentEncoding") == "base64") {
    type = arrow::binary();
  }
  return arrow::field(std::move(name), std::move(type), !required || types.has_null);
}

arrow::Result<arrow::FieldVector> ColumnsOf(const Json& root) {
  if (!root.is_object()) return arrow::Status::Invalid("it must be an object");
  ARROW_ASSIGN_OR_RAISE(const Json* schema, FollowReferences(root, &root));
  if (TypesOf(*schema).first != "object" && !schema->contains("properties")) {
    return arrow::FieldVector{ColumnOf(std::string(kValueColumn), *schema, /*required=*/true)};
  }
  const Json properties = schema->value("properties", Json());
  if (!properties.is_object() || properties.empty()) {
    return arrow::Status::Invalid(
        "an object needs \"properties\". List them, or infer the columns");
  }
  const Json required = schema->value("required", Json::array());
  arrow::FieldVector columns;
  for (const auto& [name, property] : properties.items()) {
    ARROW_ASSIGN_OR_RAISE(const Json* target, FollowReferences(root, &property));
    const bool is_required = std::find(required.begin(), required.end(), name) != required.end();
    columns.push_back(ColumnOf(name, *target, is_required));
  }
  return columns;
}

}  // namespace

arrow::Result<arrow::FieldVector> ColumnsFromJsonSchema(std::string_view json_schema) {
  // Copying a value recurses.
  const auto limit_depth = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth <= kJsonMaxDepth) return true;
    throw std::length_error(fmt::format("it nests more than {} deep", kJsonMaxDepth));
  };
  auto columns = Catching([&] { return ColumnsOf(Json::parse(json_schema, limit_depth)); });
  if (columns.ok()) return columns;
  return ConfigFault("the JSON Schema: " + Printable(columns.status().message()));
}

}  // namespace tailrace
