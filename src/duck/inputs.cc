#include "duck/inputs.h"

#include <arrow/type.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "duck/evaluate.h"
#include "record/types.h"

namespace tailrace::duck {

namespace {
constexpr std::string_view kSqlTypeTag = "tailrace.sql_type";
}  // namespace

std::shared_ptr<arrow::Field> WithHugeint(std::shared_ptr<arrow::Field> field, bool hugeint) {
  if (!hugeint || IsHugeint(*field)) return field;
  return WithTag(*field, kSqlTypeTag, "hugeint");
}

bool IsHugeint(const arrow::Field& field) {
  return TagOf(field, kSqlTypeTag) == "hugeint" && field.type()->Equals(arrow::decimal128(38, 0));
}

std::vector<InputColumn> AllColumns(const arrow::Schema& schema) {
  std::vector<InputColumn> columns;
  columns.reserve(schema.num_fields());
  for (int field = 0; field < schema.num_fields(); ++field) {
    columns.push_back({field, schema.field(field)->name(), IsHugeint(*schema.field(field))});
  }
  return columns;
}

std::string SelectInput(int input, const std::vector<InputColumn>& columns) {
  std::vector<std::string> items;
  items.reserve(columns.size());
  for (const auto& [field, name, hugeint] : columns) {
    // SQL cannot spell an empty name. This is what DuckDB calls such an Arrow field.
    items.push_back(fmt::format("c{}{} AS {}", field + 1, hugeint ? "::HUGEINT" : "",
                                name.empty() ? fmt::format("v{}", field) : QuoteName(name)));
  }
  return fmt::format("SELECT {} FROM {}({})", fmt::join(items, ", "), kInputFunction, input);
}

}  // namespace tailrace::duck
