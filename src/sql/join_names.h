#pragma once

#include <cstddef>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "duck/syntax.h"

namespace tailrace::sql {

/// Gives the columns of a join's tables names that differ, so that one table can hold them all, and
/// rewrites expressions to use those. Every failure is a configuration fault.
class JoinNames {
 public:
  /// What the rewritten SELECT calls that one table.
  static constexpr const char* kAlias = "(join)";

  struct Column {
    size_t table;
    std::string name;
    /// Whether `*`, and its name alone, find it. Not so for metadata, or once USING has merged it.
    bool visible;
    /// Its own name if that is enough, or else `table.name`. Set by `Settle`.
    std::string flat;
  };

  /// Tables by number, from `first` to before `end`.
  struct Tables {
    size_t first = 0;
    size_t end = 0;

    bool Has(size_t table) const { return table >= first && table < end; }
  };

  explicit JoinNames(duck::UserText user) : user_(user) {}

  /// Adds the next table. `item` is its place in FROM.
  arrow::Status AddTable(const duck::Tree& item, const arrow::Schema& columns);
  /// The visible names that both have.
  std::vector<std::string> Shared(Tables left, Tables right) const;
  /// For `USING (name)`: hides the column of `merged`, and returns that it equals that of `kept`.
  arrow::Result<duck::Tree> Merge(const std::string& name, Tables kept, Tables merged,
                                  const duck::Tree& place);
  /// Follows the last `AddTable` and `Merge`.
  void Settle();

  /// Rewrites a condition on `tables` to read unqualified flat names.
  arrow::Status RewriteCondition(duck::Tree& condition, Tables tables) const;
  /// Rewrites all clauses of `select` to read the table `kAlias`. `alone` says that FROM has no
  /// other, and its place there must be empty for now.
  arrow::Status RewriteSelect(duck::Tree& select, bool alone);

  /// The tables that a rewritten expression reads; nothing unless it is sure to read only these.
  std::optional<std::set<size_t>> TablesIn(const duck::Tree& expression) const;
  /// Notes that the joined table must have the columns that `rewritten` may read.
  void Need(const duck::Tree& rewritten);
  /// Those of `tables`, in order.
  std::vector<Column> Needed(Tables tables) const;
  /// Gives a rewritten expression on one table that table's own names.
  duck::Tree WithOwnNames(duck::Tree expression) const;

  /// How a user would write a column of the joined table.
  std::string Written(const std::string& flat) const;
  const std::string& alias(size_t table) const { return aliases_[table]; }

 private:
  struct Scope {
    Tables tables;
    bool qualifies = false;
    /// In lower case: names that a lambda or a subquery has given to something else.
    std::set<std::string> shadowed;
    /// In lower case: names that may be the select list's.
    std::set<std::string> items;
    bool in_subquery = false;
  };

  std::vector<const Column*> Visible(const std::string& name, Tables tables) const;
  const Column* WithFlatName(const std::string& flat) const;
  arrow::Status Rewrite(duck::Tree& tree, const Scope& scope) const;
  arrow::Status RewriteReference(duck::Tree& reference, const Scope& scope) const;
  arrow::Result<duck::Tree> Expand(const duck::Tree& star) const;

  duck::UserText user_;
  std::vector<std::string> aliases_;
  std::vector<Column> columns_;
  /// Indexes of those, as `*` gives them: a merged column stands where its first part does.
  std::vector<size_t> star_order_;
  std::set<std::string> needed_;  // Flat names in lower case.
};

}  // namespace tailrace::sql
