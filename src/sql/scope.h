#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/result.h>

#include "sql/planner.h"

namespace tailrace::sql {

/// What the names in one SELECT mean, as far as is needed to tell that two expressions are the
/// same.
class Scope {
 public:
  using Names = std::set<std::string>;

  /// `from` is already lowered.
  static arrow::Result<Scope> Of(const Planner& planner, const duck::Tree& from);

  /// Adds a column at the end, in place of any of that name.
  void Add(const std::string& column);
  const std::vector<std::string>& columns() const { return columns_; }
  /// Metadata columns count too.
  bool HasColumn(std::string_view name) const;
  /// `name` in the letter case of its column, if there is one.
  std::string Spelling(const std::string& name) const;

  /// The columns of `*`, which may have an EXCLUDE. Any other star is a fault.
  arrow::Result<std::vector<std::string>> Expand(const duck::Tree& star,
                                                 const Planner& planner) const;
  static arrow::Status RefuseStar(const duck::Tree& place, const Planner& planner);

  void AddAlias(const std::string& alias, const duck::Tree& expression);
  /// The expression whose alias `tree` is, or null.
  const duck::Tree* AliasedBy(const duck::Tree& tree) const;
  /// Writes out each use of an alias that no column hides.
  void InlineAliases(duck::Tree& tree, const Names& parameters = {}) const;

  /// Equal for two expressions that differ only in place, alias, letter case and needless
  /// qualifiers.
  duck::Tree Canonical(duck::Tree expression) const;
  /// A column name for a canonical expression.
  static arrow::Result<std::string> Label(const duck::Tree& canonical);

  /// The lambda parameters that the children of `tree` see, in lower case.
  static Names ParametersIn(const duck::Tree& tree, Names outer);
  static bool IsParameter(const duck::Tree& tree, const Names& parameters);

 private:
  std::vector<std::string> columns_;
  Names tables_;
  std::map<std::string, duck::Tree> aliases_;
};

}  // namespace tailrace::sql
