#include "lake/column.h"

#include <algorithm>

#include <arrow/extension/json.h>
#include <arrow/extension/uuid.h>
#include <arrow/type.h>

#include "base/text.h"
#include "record/types.h"

namespace tailrace::lake {
namespace {

struct NamedType {
  std::string_view name;
  TypePtr type;
};

const std::vector<NamedType>& NamedTypes() {
  using arrow::TimeUnit;
  static const std::vector<NamedType> types = {
      {"int64", arrow::int64()},
      {"varchar", arrow::utf8()},
      {"float64", arrow::float64()},
      {"boolean", arrow::boolean()},
      {"int8", arrow::int8()},
      {"int16", arrow::int16()},
      {"int32", arrow::int32()},
      {"uint8", arrow::uint8()},
      {"uint16", arrow::uint16()},
      {"uint32", arrow::uint32()},
      {"uint64", arrow::uint64()},
      {"float32", arrow::float32()},
      {"blob", arrow::binary()},
      {"json", arrow::extension::json()},
      {"uuid", arrow::extension::uuid()},
      {"date", arrow::date32()},
      {"time", arrow::time64(TimeUnit::MICRO)},
      {"timestamp", arrow::timestamp(TimeUnit::MICRO)},
      {"timestamp_us", arrow::timestamp(TimeUnit::MICRO)},
      {"timestamp_s", arrow::timestamp(TimeUnit::SECOND)},
      {"timestamp_ms", arrow::timestamp(TimeUnit::MILLI)},
      {"timestamp_ns", arrow::timestamp(TimeUnit::NANO)},
      {"timestamptz", arrow::timestamp(TimeUnit::MICRO, "UTC")}};
  return types;
}

TypePtr LeafType(const std::string& name) {
  if (name.starts_with("decimal(")) {
    const auto parsed = ParseColumn("value " + name);
    return parsed.ok() ? (*parsed)->type() : nullptr;
  }
  const auto named = std::ranges::find(NamedTypes(), name, &NamedType::name);
  return named == NamedTypes().end() ? nullptr : named->type;
}

std::shared_ptr<arrow::Field> ArrowField(const Column& column, const Decorator& decorate) {
  TypePtr type = ArrowType(column, decorate);
  if (!type) return nullptr;
  auto field = arrow::field(column.name, std::move(type), column.nullable);
  return decorate ? decorate(column, std::move(field)) : field;
}

}  // namespace

TypePtr ArrowType(const Column& column, const Decorator& decorate) {
  if (column.is_leaf()) return LeafType(column.type);
  arrow::FieldVector fields;
  for (const Column& child : column.children) {
    if (!fields.emplace_back(ArrowField(child, decorate))) return nullptr;
  }
  if (column.type == "struct") return arrow::struct_(fields);
  if (column.type == "list" && fields.size() == 1) return arrow::list(fields[0]->WithName("item"));
  if (column.type == "map" && fields.size() == 2) {
    return std::make_shared<arrow::MapType>(fields[0]->WithNullable(false), fields[1]);
  }
  return nullptr;
}

std::shared_ptr<arrow::Schema> ArrowSchema(const Columns& columns, const Decorator& decorate) {
  arrow::FieldVector fields;
  for (const Column& column : columns) {
    if (auto field = ArrowField(column, decorate)) fields.push_back(std::move(field));
  }
  return arrow::schema(std::move(fields));
}

std::string TypeText(const Column& column) {
  if (const TypePtr type = ArrowType(column)) return Printable(SqlTypeName(*type));
  for (const Column& child : column.children) {
    if (!ArrowType(child)) return column.type + " of " + TypeText(child);
  }
  return Printable(column.type);
}

Column NewColumn(std::string name, const arrow::DataType& type) {
  Column column{.name = std::move(name)};
  switch (type.id()) {
    case arrow::Type::STRUCT:
      column.type = "struct";
      for (const auto& field : type.fields()) {
        column.children.push_back(NewColumn(field->name(), *field->type()));
      }
      break;
    case arrow::Type::LIST:
      column.type = "list";
      column.children = {NewColumn("element", *type.field(0)->type())};
      break;
    case arrow::Type::MAP: {
      const auto& map = static_cast<const arrow::MapType&>(type);
      column.type = "map";
      column.children = {NewColumn("key", *map.key_type()), NewColumn("value", *map.item_type())};
      break;
    }
    case arrow::Type::DECIMAL128:
      column.type = SqlTypeName(type);
      break;
    default:
      column.type = std::ranges::find_if(NamedTypes(), [&](const NamedType& named) {
                      return named.type->Equals(type);
                    })->name;
  }
  return column;
}

const Column* FindColumn(const Columns& columns, std::string_view name) {
  const std::string folded = Lower(name);
  const auto found = std::ranges::find_if(columns, [&](const Column& column) {
    return column.name.size() == folded.size() && Lower(column.name) == folded;
  });
  return found == columns.end() ? nullptr : &*found;
}

std::vector<const Column*> Leaves(const Columns& columns) {
  std::vector<const Column*> leaves;
  for (const Column& column : columns) {
    if (column.is_leaf()) leaves.push_back(&column);
    leaves.append_range(Leaves(column.children));
  }
  return leaves;
}

bool OnlyAdds(const Columns& before, const Columns& after) {
  size_t kept = 0;
  for (const Column& now : after) {
    if (kept == before.size() || before[kept].id != now.id) {
      if (!now.may_be_absent()) return false;
      continue;
    }
    const Column& old = before[kept++];
    if (old.name != now.name || old.type != now.type || old.nullable != now.nullable ||
        old.default_sql != now.default_sql || !OnlyAdds(old.children, now.children)) {
      return false;
    }
  }
  return kept == before.size();
}

}  // namespace tailrace::lake
