#include "duck/inputs.h"

#include <arrow/type.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "duck/evaluate.h"

namespace tailrace::duck {

std::vector<InputColumn> AllColumns(const arrow::Schema& schema) {
  std::vector<InputColumn> columns;
  columns.reserve(schema.num_fields());
  for (int field = 0; field < schema.num_fields(); ++field) {
    columns.push_back({field, schema.field(field)->name()});
  }
  return columns;
}

std::string SelectInput(int input, const std::vector<InputColumn>& columns) {
  std::vector<std::string> items;
  items.reserve(columns.size());
  for (const auto& [field, name] : columns) {
    // SQL cannot spell an empty name. This is what DuckDB calls such an Arrow field.
    items.push_back(fmt::format("c{} AS {}", field + 1,
                                name.empty() ? fmt::format("v{}", field) : QuoteName(name)));
  }
  return fmt::format("SELECT {} FROM {}({})", fmt::join(items, ", "), kInputFunction, input);
}

}  // namespace tailrace::duck
