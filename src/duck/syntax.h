#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <arrow/result.h>
#include <nlohmann/json.hpp>

#include "duck/connection.h"

namespace tailrace::duck {

/// A node of DuckDB's syntax tree, as `json_serialize_sql` writes it.
using Tree = nlohmann::json;

/// Parses exactly one SELECT into a query node. Each use of a CTE becomes a subquery, so every
/// table name that remains is a relation's. A failure is a configuration fault.
arrow::Result<Tree> ParseQuery(const std::string& sql, UserText user);
inline arrow::Result<Tree> ParseQuery(const std::string& sql) { return ParseQuery(sql, {sql}); }

/// SQL for a query node.
arrow::Result<std::string> Render(const Tree& query);

/// Parses one expression of our own making.
arrow::Result<Tree> ParseExpression(const std::string& sql);
/// SQL for an expression, without its alias.
arrow::Result<std::string> RenderExpression(Tree expression);

Tree ColumnRef(const std::vector<std::string>& path);
/// A FROM item that reads the relation `name`.
Tree TableNamed(std::string_view name, std::string_view alias = {});
/// `SELECT * FROM table`.
Tree SelectAll(Tree table);

/// Gives `item` of a select list, which was `original`, the column name that `original` had.
arrow::Status KeepName(Tree& item, const Tree& original);

/// Puts `query` in the place of the table that `table` names, under the same name and aliases.
void ToSubquery(Tree& table, Tree query);

/// The string `key` of `tree`, or "" if it has none.
std::string_view TextOf(const Tree& tree, const char* key);
/// Whether `key` of `tree` is there and is neither null nor empty.
bool Has(const Tree& tree, const char* key);

/// A configuration fault that points at `tree`, or at its first part with a known place.
arrow::Status FaultIn(const Tree& tree, std::string message, UserText user);

/// Calls `visit` on each object in `tree`, parents first, and enters those for which it is true.
template <typename MaybeConstTree, typename Visit>
void Walk(MaybeConstTree& tree, const Visit& visit) {
  if (!tree.is_structured() || (tree.is_object() && !visit(tree))) return;
  for (auto& child : tree) Walk(child, visit);
}

/// The name of the function that a `TABLE_FUNCTION` calls, in lower case.
std::string TableFunctionName(const Tree& table);

/// Whether a FROM item calls `tumble`, `hop`, `session` or `deduplicate`. `ParseQuery` makes the
/// first argument of those a subquery, if it was a name.
bool IsStreamFunction(const Tree& table);

}  // namespace tailrace::duck
