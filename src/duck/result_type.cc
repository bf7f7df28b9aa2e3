#include "duck/result_type.h"

#include <utility>
#include <vector>

#include <arrow/extension/json.h>
#include <arrow/extension/uuid.h>
#include <arrow/type.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "duck/connection.h"
#include "duck/evaluate.h"

namespace tailrace::duck {
namespace {

// Takes over `child`.
ResultType OfChild(c::LogicalType* child) { return ResultTypeOf(TypeHandle(child).get()); }

ResultType ListOf(const ResultType& item, bool needs_cast) {
  return {arrow::list(item.type), item.exported_as + "[]", needs_cast || item.needs_cast};
}

ResultType OfStruct(c::LogicalType* type) {
  arrow::FieldVector fields;
  std::vector<std::string> declarations;
  bool needs_cast = false;
  for (c::Index index = 0; index < c::duckdb_struct_type_child_count(type); ++index) {
    const ResultType child = OfChild(c::duckdb_struct_type_child_type(type, index));
    std::string name = TakeText(c::duckdb_struct_type_child_name(type, index));
    needs_cast |= child.needs_cast || name.empty();
    if (name.empty()) name = fmt::format("v{}", index + 1);
    declarations.push_back(QuoteName(name) + " " + child.exported_as);
    fields.push_back(arrow::field(std::move(name), child.type));
  }
  return {arrow::struct_(fields), fmt::format("STRUCT({})", fmt::join(declarations, ", ")),
          needs_cast};
}

}  // namespace

ResultType ResultTypeOf(c::LogicalType* type) {
  using enum c::TypeId;
  using Unit = arrow::TimeUnit;
  switch (c::duckdb_get_type_id(type)) {
      // clang-format off
    case kBoolean:     return {arrow::boolean(), "BOOLEAN"};
    case kTinyint:     return {arrow::int8(), "TINYINT"};
    case kSmallint:    return {arrow::int16(), "SMALLINT"};
    case kInteger:     return {arrow::int32(), "INTEGER"};
    case kBigint:      return {arrow::int64(), "BIGINT"};
    case kUtinyint:    return {arrow::uint8(), "UTINYINT"};
    case kUsmallint:   return {arrow::uint16(), "USMALLINT"};
    case kUinteger:    return {arrow::uint32(), "UINTEGER"};
    case kUbigint:     return {arrow::uint64(), "UBIGINT"};
    case kFloat:       return {arrow::float32(), "FLOAT"};
    case kDouble:      return {arrow::float64(), "DOUBLE"};
    case kDate:        return {arrow::date32(), "DATE"};
    case kTime:        return {arrow::time64(Unit::MICRO), "TIME"};
    case kTimeNs:      return {arrow::time64(Unit::NANO), "TIME_NS"};
    case kTimestampS:  return {arrow::timestamp(Unit::SECOND), "TIMESTAMP_S"};
    case kTimestampMs: return {arrow::timestamp(Unit::MILLI), "TIMESTAMP_MS"};
    case kTimestamp:   return {arrow::timestamp(Unit::MICRO), "TIMESTAMP"};
    case kTimestampNs: return {arrow::timestamp(Unit::NANO), "TIMESTAMP_NS"};
    case kTimestampTz: return {arrow::timestamp(Unit::MICRO, "UTC"), "TIMESTAMPTZ"};
    case kInterval:    return {arrow::month_day_nano_interval(), "INTERVAL"};
    case kBlob:        return {arrow::binary(), "BLOB"};
    case kUuid:        return {arrow::extension::uuid(), "BLOB", true};
    case kNull:        return {arrow::int32(), "INTEGER", true};
    case kUnion:       return {arrow::extension::json(), "JSON", true};
    case kHugeint:
    case kUhugeint:    return {arrow::decimal128(38, 0), "DECIMAL(38, 0)", true, true};
    case kList:        return ListOf(OfChild(c::duckdb_list_type_child_type(type)), false);
    case kArray:       return ListOf(OfChild(c::duckdb_array_type_child_type(type)), true);
    case kStruct:      return OfStruct(type);
    // clang-format on
    case kVarchar:
      if (TakeText(c::duckdb_logical_type_get_alias(type)) == "JSON") {
        return {arrow::extension::json(), "JSON"};
      }
      return {arrow::utf8(), "VARCHAR"};
    case kDecimal: {
      const int width = c::duckdb_decimal_width(type);
      const int scale = c::duckdb_decimal_scale(type);
      return {arrow::decimal128(width, scale), fmt::format("DECIMAL({}, {})", width, scale)};
    }
    case kMap: {
      const ResultType key = OfChild(c::duckdb_map_type_key_type(type));
      const ResultType value = OfChild(c::duckdb_map_type_value_type(type));
      return {arrow::map(key.type, value.type),
              fmt::format("MAP({}, {})", key.exported_as, value.exported_as),
              key.needs_cast || value.needs_cast};
    }
  }
  // Enums, bit strings, times with a zone, unbounded integers, variants and geometries.
  return {arrow::utf8(), "VARCHAR", true};
}

}  // namespace tailrace::duck
