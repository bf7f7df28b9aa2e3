#pragma once

// Reading and building parts of DuckDB's syntax trees.

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "duck/syntax.h"

namespace tailrace::sql {

inline bool IsQuery(const duck::Tree& node) { return node.contains("cte_map"); }
inline bool IsColumn(const duck::Tree& node) { return duck::TextOf(node, "class") == "COLUMN_REF"; }
inline bool IsStar(const duck::Tree& node) { return duck::TextOf(node, "class") == "STAR"; }

/// The unqualified name that `expression` is, or "".
std::string ColumnName(const duck::Tree& expression);

/// What the rest of its query calls a FROM item.
std::string_view TableAlias(const duck::Tree& item);

/// Whether a FROM item is just a name, with no sample, time travel or names for its columns.
bool IsPlainTable(const duck::Tree& item);

/// Whether `test` holds for any part of `tree` outside its subqueries.
bool Contains(const duck::Tree& tree, const std::function<bool(const duck::Tree&)>& test);

/// The parts of `tree`, outside its subqueries, whose `key` is `value`.
std::vector<const duck::Tree*> NodesIn(const duck::Tree& tree, const char* key,
                                       std::string_view value);

/// Puts `expression` in the place of `tree`, under its alias.
void Replace(duck::Tree& tree, duck::Tree expression);

/// The parts of a condition that AND joins, with each BETWEEN as two. None for a null tree.
std::vector<duck::Tree> Conjuncts(const duck::Tree& condition);

/// The reverse.
duck::Tree AllOf(const std::vector<duck::Tree>& conditions);

/// `left - right` is below, at or above zero, as far as each is allowed.
struct Comparison {
  bool below, equal, above;
};

/// Nothing unless `condition` is one of `<`, `<=`, `=`, `>=` and `>`.
std::optional<Comparison> ComparisonOf(const duck::Tree& condition);

/// `type` is DuckDB's, as in "COMPARE_EQUAL".
duck::Tree Compare(const char* type, const duck::Tree& left, const duck::Tree& right);
duck::Tree CastTo(std::string_view type, duck::Tree value);

}  // namespace tailrace::sql
