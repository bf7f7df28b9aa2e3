#include "sql/lineage.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "duck/syntax.h"

namespace tailrace::sql {
namespace {

using duck::Has;
using duck::TextOf;
using duck::Tree;

// The columns of these start with those of their first child.
constexpr std::array<std::string_view, 7> kExtendFirstChild = {
    "LOGICAL_ANY_JOIN", "LOGICAL_COMPARISON_JOIN", "LOGICAL_CROSS_PRODUCT", "LOGICAL_DELIM_JOIN",
    "LOGICAL_FILTER",   "LOGICAL_UNNEST",          "LOGICAL_WINDOW"};

bool IsFedInput(const Tree& step) {
  return TextOf(step, "name") == duck::kInputFunction && step["parameters"][0]["value"] == 0;
}

bool IsFed(const Tree& step) {
  return IsFedInput(step) ||
         (Has(step, "children") && std::ranges::any_of(step["children"], IsFed));
}

std::optional<int> FieldAt(const Lineage& lineage, size_t column) {
  return column < lineage.fields.size() ? lineage.fields[column] : std::nullopt;
}

// `fields` may stop short of the step's last column.
Lineage Follow(const Tree& step) {
  Lineage lineage;
  if (IsFedInput(step)) {
    for (const Tree& column : step["column_indexes"]) {
      const int field = column.value("index", 0) - 1;
      lineage.fields.push_back(field >= 0 ? std::optional(field) : std::nullopt);
    }
    lineage.keeps_rows = true;
    return lineage;
  }
  const std::string_view kind = TextOf(step, "type");
  if (kind == "LOGICAL_PROJECTION") {
    const Lineage child = Follow(step["children"][0]);
    for (const Tree& written : step["expressions"]) {
      // The only cast of an input's own columns is the one that gives a hugeint its type back.
      const bool is_ours = IsFedInput(step["children"][0]) && Has(written, "child");
      const Tree& expression = is_ours ? written["child"] : written;
      const bool copies = TextOf(expression, "type") == "BOUND_REF";
      lineage.fields.push_back(copies ? FieldAt(child, expression.value("index", 0))
                                      : std::nullopt);
    }
    lineage.keeps_rows = child.keeps_rows;
  } else if (kind == "LOGICAL_UNION") {
    int fed_branches = 0;
    for (const Tree& branch : step["children"]) {
      if (!IsFed(branch)) continue;
      const Lineage next = Follow(branch);
      if (++fed_branches == 1) lineage = next;
      for (size_t column = 0; column < lineage.fields.size(); ++column) {
        if (lineage.fields[column] != FieldAt(next, column)) lineage.fields[column].reset();
      }
    }
    lineage.keeps_rows &= fed_branches == 1;
  } else if (std::ranges::contains(kExtendFirstChild, kind) && !Has(step, "projection_map") &&
             !Has(step, "left_projection_map")) {
    lineage.fields = Follow(step["children"][0]).fields;
  }
  return lineage;
}

}  // namespace

arrow::Result<Lineage> LineageOf(const TracedQuery& query) {
  ARROW_ASSIGN_OR_RAISE(const Tree plan, duck::LogicalPlan(query.sql, query.inputs));
  // Without a plan nothing is certain, and DuckDB computes every column.
  Lineage lineage = Follow(plan);
  lineage.fields.resize(query.columns.size());
  return lineage;
}

}  // namespace tailrace::sql
