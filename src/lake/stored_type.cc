#include "lake/stored_type.h"

#include <algorithm>
#include <set>

#include <arrow/extension/json.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>
#include <fmt/format.h>

#include "base/text.h"
#include "codec/conform.h"
#include "tailrace/base/status.h"
#include "tailrace/record/sink.h"

namespace tailrace::lake {
namespace {

using arrow::TimeUnit;
using arrow::Type;

constexpr int32_t kMaxDigits = 38;

arrow::Status CheckDistinct(const arrow::FieldVector& fields) {
  std::set<std::string> names;
  for (const auto& field : fields) {
    if (names.insert(Lower(field->name())).second) continue;
    return ConfigFault(fmt::format("two fields are named {}, and names ignore case. Rename one",
                                   Quoted(field->name())));
  }
  return arrow::Status::OK();
}

TypePtr StoredDecimal(const arrow::DecimalType& type) {
  const int32_t scale = std::clamp(type.scale(), 0, kMaxDigits);
  const int64_t digits = int64_t{type.precision()} - type.scale() + scale;
  return arrow::decimal128(std::clamp<int64_t>(digits, std::max(scale, 1), kMaxDigits), scale);
}

arrow::Result<TypePtr> Stored(const TypePtr& type, int depth);

/// Parquet has no group without fields, so JSON keeps an empty struct apart from null.
arrow::Result<TypePtr> StoredStruct(const arrow::DataType& type, int depth) {
  ARROW_RETURN_NOT_OK(CheckDistinct(type.fields()));
  arrow::FieldVector fields;
  for (const auto& field : type.fields()) {
    ARROW_RETURN_NOT_OK(CheckName(field->name()));
    ARROW_ASSIGN_OR_RAISE(TypePtr stored, Stored(field->type(), depth + 1));
    if (stored) fields.push_back(arrow::field(field->name(), std::move(stored)));
  }
  return fields.empty() ? arrow::extension::json() : arrow::struct_(fields);
}

arrow::Result<TypePtr> Stored(const TypePtr& type, int depth) {
  if (depth > kMaxNesting) {
    return ConfigFault(fmt::format("it nests more than {} deep. Store it as JSON", kMaxNesting));
  }
  const Type::type id = type->id();
  if (arrow::is_decimal(id)) return StoredDecimal(static_cast<const arrow::DecimalType&>(*type));
  if (arrow::is_date(id)) return arrow::date32();
  if (arrow::is_time(id)) return arrow::time64(TimeUnit::MICRO);
  switch (id) {
    case Type::NA:
      return nullptr;
    case Type::HALF_FLOAT:
      return arrow::float32();
    case Type::FIXED_SIZE_BINARY:
      return arrow::binary();
    case Type::TIMESTAMP:
      if (static_cast<const arrow::TimestampType&>(*type).timezone().empty()) return type;
      return arrow::timestamp(TimeUnit::MICRO, "UTC");
    case Type::STRUCT:
      return StoredStruct(*type, depth);
    case Type::LIST:
    case Type::FIXED_SIZE_LIST: {
      ARROW_ASSIGN_OR_RAISE(const TypePtr item, Stored(type->field(0)->type(), depth + 1));
      return item ? arrow::list(item) : arrow::extension::json();
    }
    case Type::MAP: {
      const auto& map = static_cast<const arrow::MapType&>(*type);
      ARROW_ASSIGN_OR_RAISE(const TypePtr key, Stored(map.key_type(), depth + 1));
      ARROW_ASSIGN_OR_RAISE(const TypePtr value, Stored(map.item_type(), depth + 1));
      return key && value ? arrow::map(key, value) : arrow::extension::json();
    }
    case Type::BOOL:
    case Type::STRING:
    case Type::BINARY:
    case Type::EXTENSION:
      return type;
    default:
      if (arrow::is_numeric(id)) return type;
      return ConfigFault(fmt::format("a table cannot hold the type {}. Cast it to text or a number",
                                     Printable(type->ToString())));
  }
}

}  // namespace

arrow::Status CheckName(std::string_view name) {
  if (!name.empty() && !name.contains('\0') && IsUtf8(name)) return arrow::Status::OK();
  return ConfigFault("a name in a lake must be UTF-8 text, not empty and without NUL. Rename it");
}

arrow::Result<TypePtr> StoredType(const arrow::Field& field) {
  ARROW_RETURN_NOT_OK(CheckName(field.name()));
  const std::string folded = Lower(field.name());
  if (folded == kRowIdColumn.name || folded == kSnapshotColumn.name) {
    return ConfigFault("DuckLake keeps that name for itself. Rename it");
  }
  return Stored(PlainType(field.type()), 0);
}

bool MarksAbsence(const arrow::Field& field) {
  return field.name().starts_with(kAbsentPrefix) && field.type()->id() == Type::BOOL;
}

arrow::Status CheckFields(const arrow::Schema& schema) {
  ARROW_RETURN_NOT_OK(CheckDistinct(schema.fields()));
  size_t columns = 0;
  for (const auto& field : schema.fields()) {
    if (MarksAbsence(*field)) continue;
    ARROW_RETURN_NOT_OK(At("column " + Quoted(field->name()), StoredType(*field).status()));
    if (++columns > kMaxColumns) {
      return ConfigFault(fmt::format(
          "column {} is past the {} that a table can have. Select fewer, or nest some in a struct",
          Quoted(field->name()), kMaxColumns));
    }
  }
  return arrow::Status::OK();
}

}  // namespace tailrace::lake
