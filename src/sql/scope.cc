#include "sql/scope.h"

#include <algorithm>

#include <arrow/type.h>

#include "base/text.h"
#include "sql/trees.h"
#include "tailrace/record/metadata.h"

namespace tailrace::sql {
namespace {

using duck::Has;
using duck::TextOf;
using duck::Tree;

std::string PartOf(const Tree& reference, size_t index) {
  return Lower(reference["column_names"][index].get<std::string>());
}

void AddTables(const Tree& from, Scope::Names& tables) {
  if (TextOf(from, "type") == "JOIN") {
    AddTables(from["left"], tables);
    AddTables(from["right"], tables);
  } else {
    tables.insert(Lower(TableAlias(from)));
  }
}

}  // namespace

arrow::Result<Scope> Scope::Of(const Planner& planner, const Tree& from) {
  Scope scope;
  ARROW_ASSIGN_OR_RAISE(const auto columns, planner.ColumnsOf(duck::SelectAll(from)));
  scope.columns_ = columns->field_names();
  AddTables(from, scope.tables_);
  return scope;
}

void Scope::Add(const std::string& column) {
  std::erase_if(columns_, [&](const std::string& other) { return Lower(other) == column; });
  columns_.push_back(column);
}

bool Scope::HasColumn(std::string_view name) const {
  return IsMetadataColumn(Lower(name)) || std::ranges::contains(columns_, Lower(name), Lower);
}

std::string Scope::Spelling(const std::string& name) const {
  const auto column = std::ranges::find(columns_, Lower(name), Lower);
  return column == columns_.end() ? name : *column;
}

arrow::Result<std::vector<std::string>> Scope::Expand(const Tree& star,
                                                      const Planner& planner) const {
  if (!IsStar(star) || (Has(star, "relation_name") && tables_.size() > 1)) {
    return RefuseStar(star, planner);
  }
  for (const char* part : {"expr", "replace_list", "rename_list", "qualified_exclude_list"}) {
    if (Has(star, part)) return RefuseStar(star, planner);
  }
  std::vector<std::string> columns = columns_;
  for (const std::string excluded : star["exclude_list"]) {
    if (std::erase(columns, Spelling(excluded)) > 0) continue;
    return planner.Fault(star, "there is no column " + Quoted(excluded) + " to exclude");
  }
  return columns;
}

arrow::Status Scope::RefuseStar(const Tree& place, const Planner& planner) {
  return planner.Fault(place, "beside an aggregate, only * and * EXCLUDE work. Name the columns");
}

void Scope::AddAlias(const std::string& alias, const Tree& expression) {
  aliases_[Lower(alias)] = expression;
}

void Scope::InlineAliases(Tree& tree, const Names& parameters) const {
  if (!tree.is_structured() || IsQuery(tree)) return;
  if (!IsColumn(tree)) {
    const Names inner = ParametersIn(tree, parameters);
    for (Tree& child : tree) InlineAliases(child, inner);
    return;
  }
  const Tree* aliased = AliasedBy(tree);
  if (aliased && !HasColumn(PartOf(tree, 0)) && !IsParameter(tree, parameters)) {
    Replace(tree, *aliased);
  }
}

const Tree* Scope::AliasedBy(const Tree& tree) const {
  if (!IsColumn(tree) || tree["column_names"].size() > 1) return nullptr;
  const auto alias = aliases_.find(PartOf(tree, 0));
  return alias == aliases_.end() ? nullptr : &alias->second;
}

Tree Scope::Canonical(Tree expression) const {
  expression["alias"] = "";
  duck::Walk(expression, [&](Tree& node) {
    node.erase("query_location");
    if (!IsColumn(node)) return true;
    Tree& path = node["column_names"];
    for (size_t index = 0; index < path.size(); ++index) path[index] = PartOf(node, index);
    // Where two tables have one column, `*` calls the second `name_1`.
    if (path.size() > 1 && tables_.contains(PartOf(node, 0)) && HasColumn(PartOf(node, 1)) &&
        (tables_.size() == 1 || !HasColumn(PartOf(node, 1) + "_1"))) {
      path.erase(0);
    }
    return false;
  });
  return expression;
}

arrow::Result<std::string> Scope::Label(const Tree& canonical) {
  if (IsColumn(canonical) && canonical["column_names"].size() == 1) return PartOf(canonical, 0);
  return duck::RenderExpression(canonical);
}

Scope::Names Scope::ParametersIn(const Tree& tree, Names outer) {
  if (TextOf(tree, "class") != "LAMBDA") return outer;
  // `extra -> 'path'` parses as a lambda too.
  if (TextOf(tree["expr"], "class") == "CONSTANT") return outer;
  duck::Walk(tree["lhs"], [&](const Tree& node) {
    if (IsColumn(node)) outer.insert(PartOf(node, 0));
    return true;
  });
  return outer;
}

bool Scope::IsParameter(const Tree& tree, const Names& parameters) {
  return IsColumn(tree) && parameters.contains(PartOf(tree, 0));
}

}  // namespace tailrace::sql
