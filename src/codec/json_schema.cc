#include <algorithm>
#include <map>
#include <string>

#include <arrow/extension/json.h>

#include "base/text.h"
#include "codec/json_shape.h"
#include "codec/schema_json.h"
#include "tailrace/codec/json_bridge.h"
#include "tailrace/codec/text.h"

namespace tailrace {
namespace {

using Json = nlohmann::ordered_json;

/// Other schemas, by the name that a `$ref` gives them.
using Imports = std::map<std::string, Json>;

/// `root` changes if a reference leads to another document.
arrow::Result<const Json*> FollowReferences(const Json*& root, const Json* schema,
                                            const Imports& imports = {}) {
  constexpr int kMaxHops = 32;
  for (int hops = 0; schema->contains("$ref"); ++hops) {
    const auto reference = schema->at("$ref").get<std::string>();
    if (hops == kMaxHops) {
      return arrow::Status::Invalid("$ref ", Quoted(reference), " leads round in a circle");
    }
    const std::string document = reference.substr(0, reference.find('#'));
    const Json::json_pointer pointer(
        reference.substr(std::min(document.size() + 1, reference.size())));
    if (imports.contains(document)) root = &imports.at(document);
    if ((!document.empty() && !imports.contains(document)) || !root->contains(pointer)) {
      return arrow::Status::Invalid("$ref ", Quoted(reference),
                                    " names nothing in this schema. Put its target under $defs");
    }
    schema = &root->at(pointer);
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
  const Json* document = &root;
  ARROW_ASSIGN_OR_RAISE(const Json* schema, FollowReferences(document, &root));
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
    ARROW_ASSIGN_OR_RAISE(const Json* target, FollowReferences(document, &property));
    const bool is_required = std::find(required.begin(), required.end(), name) != required.end();
    columns.push_back(ColumnOf(name, *target, is_required));
  }
  return columns;
}

/// Follows a schema to any depth.
class ShapeReader {
 public:
  explicit ShapeReader(const std::vector<SchemaImport>& imports) {
    for (const SchemaImport& import : imports) imports_[import.name] = ParseSchemaJson(import.text);
  }

  arrow::Result<JsonShape> Read(const Json* root, const Json* schema) {
    ARROW_ASSIGN_OR_RAISE(schema, FollowReferences(root, schema, imports_));
    // References can make a short schema describe a vast value.
    const bool is_spent = ++shapes_ > kMaxShapes || parents_.size() > kMaxDepth;
    if (!schema->is_object() || is_spent || std::ranges::contains(parents_, schema)) return Any();
    parents_.push_back(schema);
    auto shape = schema->contains("type") || schema->contains("properties")
                     ? ReadTyped(root, *schema)
                     : ReadChoice(root, *schema);
    parents_.pop_back();
    return shape;
  }

 private:
  using Kind = JsonShape::Kind;
  static constexpr int kMaxShapes = 20'000;
  static constexpr size_t kMaxDepth = 32;

  static JsonShape Any() { return {.type = arrow::extension::json()}; }

  arrow::Result<JsonShape> ReadTyped(const Json* root, const Json& schema) {
    const Types types = TypesOf(schema);
    if (schema.contains("type") && schema.at("type").size() != (types.has_null ? 2U : 1U)) {
      return Any();
    }
    const std::map<std::string, Kind> scalars = {{"boolean", Kind::kBoolean},
                                                 {"integer", Kind::kInteger},
                                                 {"number", Kind::kNumber},
                                                 {"string", Kind::kString}};
    JsonShape shape{.takes_null = types.has_null};
    if (scalars.contains(types.first)) {
      shape.kind = scalars.at(types.first);
      shape.type = ColumnOf("", schema, /*required=*/false)->type();
      return shape;
    }
    if (types.first == "array") {
      const bool is_uniform = schema.contains("items") && !schema.contains("prefixItems");
      shape.kind = Kind::kArray;
      ARROW_ASSIGN_OR_RAISE(shape.children.emplace_back(),
                            is_uniform ? Read(root, &schema.at("items")) : Any());
    } else {
      shape.kind = Kind::kObject;
      shape.closed = schema.value("additionalProperties", Json()) == false &&
                     !schema.contains("patternProperties");
      if (schema.contains("properties")) ARROW_RETURN_NOT_OK(ReadMembers(root, schema, shape));
    }
    SetNestedType(shape);
    return shape;
  }

  arrow::Status ReadMembers(const Json* root, const Json& schema, JsonShape& shape) {
    const Json required = schema.value("required", Json::array());
    for (const auto& [name, property] : schema.at("properties").items()) {
      ARROW_ASSIGN_OR_RAISE(JsonShape member, Read(root, &property));
      member.name = name;
      member.required = std::find(required.begin(), required.end(), name) != required.end();
      shape.children.push_back(std::move(member));
    }
    return arrow::Status::OK();
  }

  /// Generators spell an optional value as a choice between null and one schema.
  arrow::Result<JsonShape> ReadChoice(const Json* root, const Json& schema) {
    if (schema.contains("enum") && std::ranges::all_of(schema.at("enum"), &Json::is_string)) {
      return JsonShape{.kind = Kind::kString, .type = arrow::utf8(), .takes_null = false};
    }
    for (const char* keyword : {"oneOf", "anyOf", "allOf"}) {
      if (!schema.contains(keyword)) continue;
      std::vector<const Json*> others;
      for (const Json& branch : schema.at(keyword)) {
        if (!branch.contains("type") || branch.at("type") != "null") others.push_back(&branch);
      }
      if (others.size() != 1) break;
      ARROW_ASSIGN_OR_RAISE(JsonShape shape, Read(root, others[0]));
      shape.takes_null |= schema.at(keyword).size() > 1;
      return shape;
    }
    return Any();
  }

  Imports imports_;
  std::vector<const Json*> parents_;
  int shapes_ = 0;
};

}  // namespace

arrow::Result<arrow::FieldVector> ColumnsFromJsonSchema(std::string_view json_schema) {
  return ReadingSchema("the JSON Schema", [&] { return ColumnsOf(ParseSchemaJson(json_schema)); });
}

arrow::Result<JsonShape> ShapeOfJsonSchema(const SchemaText& schema) {
  return ReadingSchema("the JSON Schema", [&]() -> arrow::Result<JsonShape> {
    const Json root = ParseSchemaJson(schema.text);
    ARROW_ASSIGN_OR_RAISE(JsonShape shape, ShapeReader(schema.imports).Read(&root, &root));
    if (root.is_object()) shape.name = root.value("title", "");
    return shape;
  });
}

}  // namespace tailrace
