#include "sql/trees.h"

namespace tailrace::sql {
namespace {

using duck::Has;
using duck::TextOf;
using duck::Tree;

}  // namespace

std::string ColumnName(const Tree& expression) {
  const Tree path = expression.value("column_names", Tree::array());
  return path.size() == 1 ? path[0].get<std::string>() : "";
}

std::string_view TableAlias(const Tree& item) {
  return TextOf(item, Has(item, "alias") ? "alias" : "table_name");
}

bool IsPlainTable(const Tree& item) {
  return TextOf(item, "type") == "BASE_TABLE" && !Has(item, "column_name_alias") &&
         !Has(item, "sample") && !Has(item, "at_clause");
}

bool Contains(const Tree& tree, const std::function<bool(const Tree&)>& test) {
  bool found = false;
  duck::Walk(tree, [&](const Tree& node) {
    found = found || test(node);
    return !found && !IsQuery(node);
  });
  return found;
}

std::vector<const Tree*> NodesIn(const Tree& tree, const char* key, std::string_view value) {
  std::vector<const Tree*> found;
  Contains(tree, [&](const Tree& node) {
    if (TextOf(node, key) == value) found.push_back(&node);
    return false;
  });
  return found;
}

void Replace(Tree& tree, Tree expression) {
  expression["alias"] = TextOf(tree, "alias");
  tree = std::move(expression);
}

Tree Compare(const char* type, const Tree& left, const Tree& right) {
  return {{"class", "COMPARISON"}, {"type", type}, {"alias", ""}, {"left", left}, {"right", right}};
}

std::vector<Tree> Conjuncts(const Tree& condition) {
  if (condition.is_null()) return {};
  if (TextOf(condition, "class") == "BETWEEN") {
    return {Compare("COMPARE_GREATERTHANOREQUALTO", condition["input"], condition["lower"]),
            Compare("COMPARE_LESSTHANOREQUALTO", condition["input"], condition["upper"])};
  }
  if (TextOf(condition, "type") != "CONJUNCTION_AND") return std::vector<Tree>(1, condition);
  std::vector<Tree> parts;
  for (const Tree& child : condition["children"]) parts.append_range(Conjuncts(child));
  return parts;
}

Tree AllOf(const std::vector<Tree>& conditions) {
  if (conditions.size() < 2) return conditions.empty() ? Tree() : conditions[0];
  return {{"class", "CONJUNCTION"},
          {"type", "CONJUNCTION_AND"},
          {"alias", ""},
          {"children", conditions}};
}

std::optional<Comparison> ComparisonOf(const Tree& condition) {
  const std::string_view type = TextOf(condition, "type");
  if (type == "COMPARE_LESSTHAN") return Comparison{true, false, false};
  if (type == "COMPARE_LESSTHANOREQUALTO") return Comparison{true, true, false};
  if (type == "COMPARE_EQUAL") return Comparison{false, true, false};
  if (type == "COMPARE_GREATERTHANOREQUALTO") return Comparison{false, true, true};
  if (type == "COMPARE_GREATERTHAN") return Comparison{false, false, true};
  return std::nullopt;
}

Tree CastTo(std::string_view type, Tree value) {
  return {{"class", "CAST"},
          {"type", "OPERATOR_CAST"},
          {"alias", ""},
          {"child", std::move(value)},
          {"cast_type", {{"id", type}, {"type_info", nullptr}}},
          {"try_cast", false}};
}

}  // namespace tailrace::sql
