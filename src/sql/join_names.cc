#include "sql/join_names.h"

#include <algorithm>
#include <utility>

#include <arrow/type.h>
#include <fmt/format.h>

#include "base/text.h"
#include "sql/streams.h"
#include "sql/trees.h"
#include "tailrace/record/metadata.h"

namespace tailrace::sql {
namespace {

using duck::Has;
using duck::TextOf;
using duck::Tree;
using Names = std::vector<std::string>;

bool Same(std::string_view first, std::string_view second) { return Lower(first) == Lower(second); }

}  // namespace

arrow::Status JoinNames::AddTable(const Tree& item, const arrow::Schema& columns) {
  std::string alias(TableAlias(item));
  if (alias.empty()) alias = fmt::format("unnamed_subquery{}", aliases_.size() + 1);
  if (std::ranges::contains(aliases_, Lower(alias), Lower)) {
    return duck::FaultIn(
        item, fmt::format("two tables are called {}. Give one another name with AS", Quoted(alias)),
        user_);
  }
  for (const std::string& name : columns.field_names()) {
    if (IsHiddenColumn(name)) continue;
    star_order_.push_back(columns_.size());
    columns_.push_back({aliases_.size(), name, !IsMetadataColumn(name)});
  }
  aliases_.push_back(std::move(alias));
  return arrow::Status::OK();
}

std::vector<const JoinNames::Column*> JoinNames::Visible(const std::string& name,
                                                         Tables tables) const {
  std::vector<const Column*> found;
  for (const Column& column : columns_) {
    if (column.visible && tables.Has(column.table) && Same(column.name, name)) {
      found.push_back(&column);
    }
  }
  return found;
}

const JoinNames::Column* JoinNames::WithFlatName(const std::string& flat) const {
  const auto found =
      std::ranges::find_if(columns_, [&](const Column& column) { return Same(column.flat, flat); });
  return found == columns_.end() ? nullptr : &*found;
}

Names JoinNames::Shared(Tables left, Tables right) const {
  Names names;
  for (const Column& column : columns_) {
    if (column.visible && left.Has(column.table) && !Visible(column.name, right).empty()) {
      names.push_back(column.name);
    }
  }
  return names;
}

arrow::Result<Tree> JoinNames::Merge(const std::string& name, Tables kept, Tables merged,
                                     const Tree& place) {
  const auto first = Visible(name, kept), second = Visible(name, merged);
  if (first.size() != 1 || second.size() != 1) {
    return duck::FaultIn(
        place, fmt::format("USING needs one column {} on each side. Use ON", Quoted(name)), user_);
  }
  columns_[second[0] - columns_.data()].visible = false;
  if (merged.first < kept.first) {
    std::iter_swap(
        std::ranges::find(star_order_, static_cast<size_t>(first[0] - columns_.data())),
        std::ranges::find(star_order_, static_cast<size_t>(second[0] - columns_.data())));
  }
  return Compare("COMPARE_EQUAL", duck::ColumnRef({aliases_[first[0]->table], name}),
                 duck::ColumnRef({aliases_[second[0]->table], name}));
}

void JoinNames::Settle() {
  const auto is_plain = [&](const Column& column) {
    return column.visible && Visible(column.name, {0, aliases_.size()}).size() == 1;
  };
  for (Column& column : columns_) {
    if (is_plain(column)) column.flat = column.name;
  }
  for (Column& column : columns_) {
    if (!column.flat.empty()) continue;
    std::string flat = fmt::format("{}.{}", aliases_[column.table], column.name);
    while (WithFlatName(flat) != nullptr) flat += "_1";
    column.flat = std::move(flat);
  }
}

arrow::Status JoinNames::RewriteReference(Tree& reference, const Scope& scope) const {
  Names path = reference["column_names"];
  if (scope.shadowed.contains(Lower(path[0]))) return arrow::Status::OK();
  const size_t table = std::ranges::find(aliases_, Lower(path[0]), Lower) - aliases_.begin();
  std::vector<const Column*> found = Visible(path[0], scope.tables);
  const bool names_table = path.size() > 1 && scope.tables.Has(table);
  const auto qualified = std::ranges::find_if(columns_, [&](const Column& column) {
    return names_table && column.table == table && Same(column.name, path[1]);
  });
  if (qualified != columns_.end()) {
    path[1] = qualified->flat;
    path[0] = kAlias;
    if (!scope.qualifies) path.erase(path.begin());
  } else if (names_table && found.empty()) {
    Names known;
    for (const Column& column : columns_) {
      if (column.table == table) known.push_back(column.name);
    }
    return duck::FaultIn(reference,
                         fmt::format("{} has no column {}.{}", Quoted(path[0]), Quoted(path[1]),
                                     DidYouMean(path[1], known)),
                         user_);
  } else if (scope.in_subquery || found.empty()) {
    return arrow::Status::OK();
  } else if (found.size() == 1) {
    path[0] = found[0]->flat;
  } else if (!scope.items.contains(Lower(path[0]))) {
    return duck::FaultIn(reference,
                         fmt::format("{} is ambiguous. Write {} or {}", Quoted(path[0]),
                                     Written(found[0]->flat), Written(found[1]->flat)),
                         user_);
  }
  reference["column_names"] = path;
  return arrow::Status::OK();
}

arrow::Status JoinNames::Rewrite(Tree& tree, const Scope& scope) const {
  if (!tree.is_structured()) return arrow::Status::OK();
  const std::string_view kind = TextOf(tree, "class");
  if (kind == "COLUMN_REF") return RewriteReference(tree, scope);
  Scope inner;
  if (kind == "LAMBDA") {
    inner = scope;
    // `j -> 'path'` parses as a lambda too, but a constant has no parameters.
    duck::Walk(tree["lhs"], [&](const Tree& node) {
      if (TextOf(tree["expr"], "class") != "CONSTANT" && Has(node, "column_names") &&
          node["column_names"].size() == 1) {
        inner.shadowed.insert(Lower(node["column_names"][0].get<std::string>()));
      }
      return true;
    });
  } else if (IsQuery(tree) && Has(tree, "from_table")) {
    inner = scope;
    inner.in_subquery = true;
    duck::Walk(tree["from_table"], [&](const Tree& node) {
      if (!node.contains("class")) inner.shadowed.insert(Lower(TextOf(node, "alias")));
      return true;
    });
  }
  for (Tree& child : tree) ARROW_RETURN_NOT_OK(Rewrite(child, inner.tables.end ? inner : scope));
  return arrow::Status::OK();
}

arrow::Status JoinNames::RewriteCondition(Tree& condition, Tables tables) const {
  return Rewrite(condition, {tables});
}

// The items that a `*` stands for, not yet rewritten.
arrow::Result<Tree> JoinNames::Expand(const Tree& star) const {
  const std::string_view only = TextOf(star, "relation_name");
  Tree excluded = star.value("qualified_exclude_list", Tree::array());
  for (const Tree& name : star["exclude_list"]) excluded.push_back({{"column", name}});
  Tree replaced = star["replace_list"];
  for (Tree& entry : replaced) entry["key"] = {{"column", entry["key"]}};
  const Tree renamed = star.value("rename_list", Tree::array());

  std::set<const Tree*> used;
  Tree items = Tree::array();
  for (size_t index = 0; index < columns_.size(); ++index) {
    const Column& column = columns_[only.empty() ? star_order_[index] : index];
    const std::string& alias = aliases_[column.table];
    if (only.empty() ? !column.visible : !Same(only, alias) || IsMetadataColumn(column.name)) {
      continue;
    }
    const auto entry_in = [&](const Tree& entries) -> const Tree* {
      for (const Tree& entry : entries) {
        const Tree& key = entry.contains("key") ? entry["key"] : entry;
        if (Same(TextOf(key, "column"), column.name) &&
            (!Has(key, "table") || Same(TextOf(key, "table"), alias))) {
          return *used.insert(&entry).first;
        }
      }
      return nullptr;
    };
    if (entry_in(excluded) != nullptr) continue;
    const Tree *value = entry_in(replaced), *name = entry_in(renamed);
    Tree& item =
        items.emplace_back(value ? (*value)["value"] : duck::ColumnRef({alias, column.name}));
    item["alias"] = name ? (*name)["value"] : Tree(column.name);
  }
  if (used.size() < excluded.size() + replaced.size() + renamed.size()) {
    return duck::FaultIn(star, "EXCLUDE, REPLACE or RENAME names a column that * lacks", user_);
  }
  return items;
}

arrow::Status JoinNames::RewriteSelect(Tree& select, bool alone) {
  const auto is_ours = [&](const Tree& star) {
    return std::ranges::contains(aliases_, Lower(TextOf(star, "relation_name")), Lower);
  };
  Scope scope{{0, aliases_.size()}, /*qualifies=*/true};
  Tree items = Tree::array();
  for (const Tree& item : select["select_list"]) {
    if (IsStar(item) && !item.value("columns", false) && !Has(item, "expr") &&
        (Has(item, "relation_name") ? is_ours(item) : alone)) {
      ARROW_ASSIGN_OR_RAISE(const Tree expanded, Expand(item));
      items.insert(items.end(), expanded.begin(), expanded.end());
    } else {
      items.push_back(item);
    }
  }
  for (Tree& item : items) {
    const Tree written = item;
    ARROW_RETURN_NOT_OK(Rewrite(item, scope));
    ARROW_RETURN_NOT_OK(duck::KeepName(item, written));
    scope.items.insert(Lower(TextOf(written, "alias")));
  }
  select["select_list"] = std::move(items);
  for (const char* clause :
       {"from_table", "where_clause", "group_expressions", "having", "qualify", "modifiers"}) {
    ARROW_RETURN_NOT_OK(Rewrite(select[clause], scope));
  }

  // DuckDB expands the other stars, which is right only where no column has had to be renamed.
  const bool renames = std::ranges::any_of(columns_, [](const Column& column) {
    return column.flat != column.name && !IsMetadataColumn(column.name);
  });
  arrow::Status status;
  duck::Walk(select, [&](const Tree& node) {
    if (IsStar(node) && (!Has(node, "relation_name") || is_ours(node))) {
      if (renames || is_ours(node)) {
        status &= duck::FaultIn(
            node, "over this join, * and COLUMNS cannot stand here. Name the columns", user_);
      }
      for (const Column& column : columns_) {
        if (column.visible) needed_.insert(Lower(column.flat));
      }
    }
    return &node == &select || !IsQuery(node);
  });
  return status;
}

std::optional<std::set<size_t>> JoinNames::TablesIn(const Tree& expression) const {
  std::set<size_t> tables;
  bool sure = true;
  duck::Walk(expression, [&](const Tree& node) {
    const std::string_view kind = TextOf(node, "class");
    if (kind == "COLUMN_REF") {
      const Tree& path = node["column_names"];
      const Column* column = WithFlatName(path[path[0] == kAlias ? 1 : 0]);
      if (column != nullptr) tables.insert(column->table);
      sure &= column != nullptr;
    } else if (const Column* receiver = WithFlatName(std::string(TextOf(node, "schema")))) {
      tables.insert(receiver->table);  // `name.upper()` parses as a function in a schema.
    }
    sure &= kind != "SUBQUERY" && kind != "STAR" && TextOf(node, "function_name") != "random";
    return sure;
  });
  return sure ? std::optional(tables) : std::nullopt;
}

void JoinNames::Need(const Tree& rewritten) {
  duck::Walk(rewritten, [&](const Tree& node) {
    if (Has(node, "column_names")) {
      const Tree& path = node["column_names"];
      needed_.insert(Lower(path[path[0] == kAlias ? 1 : 0].get<std::string>()));
    }
    for (const char* part : {"schema", "catalog"}) needed_.insert(Lower(TextOf(node, part)));
    return true;
  });
}

std::vector<JoinNames::Column> JoinNames::Needed(Tables tables) const {
  std::vector<Column> needed = columns_;
  std::erase_if(needed, [&](const Column& column) {
    return !tables.Has(column.table) || !needed_.contains(Lower(column.flat));
  });
  return needed;
}

Tree JoinNames::WithOwnNames(Tree expression) const {
  duck::Walk(expression, [&](Tree& node) {
    if (Has(node, "column_names")) {
      Tree& name = node["column_names"][0];
      if (const Column* column = WithFlatName(name)) name = column->name;
    }
    return true;
  });
  return expression;
}

std::string JoinNames::Written(const std::string& flat) const {
  const Column* column = WithFlatName(flat);
  return column ? Printable(fmt::format("{}.{}", aliases_[column->table], column->name)) : flat;
}

}  // namespace tailrace::sql
