#include "sql/tracing.h"

#include <algorithm>
#include <set>
#include <utility>

#include <arrow/type.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "duck/evaluate.h"
#include "duck/row_local.h"
#include "sql/streams.h"
#include "sql/trees.h"
#include "tailrace/base/status.h"
#include "tailrace/record/metadata.h"

namespace tailrace::sql {
namespace {

using duck::ColumnRef;
using duck::Has;
using duck::ParseExpression;
using duck::TextOf;
using duck::Tree;
using Names = std::vector<std::string>;

// Hidden columns have names of their own, since a query may give its own columns any other.
constexpr std::string_view kHiddenSuffix = " (metadata)";
static_assert(duck::kRowColumn.ends_with(kHiddenSuffix));

std::string HiddenName(std::string_view name) { return Lower(name).append(kHiddenSuffix); }

arrow::Status Reserved() {
  return ConfigFault(fmt::format("column names that end in \"{}\" are reserved", kHiddenSuffix));
}

std::string Joined(const Names& names, std::string (*quote)(std::string_view)) {
  Names quoted;
  for (const std::string& name : names) quoted.push_back(quote(name));
  return fmt::format("{}", fmt::join(quoted, ", "));
}

// The metadata columns that `tree` may refer to.
Names NamedMetadata(const Tree& tree) {
  std::set<std::string> names;
  duck::Walk(tree, [&](const Tree& node) {
    if (Has(node, "column_names")) {
      names.insert(Lower(node["column_names"].back().get<std::string>()));
    }
    names.insert(Lower(TextOf(node, "schema")));
    return true;
  });
  std::erase_if(names, [](const std::string& name) { return !IsMetadataColumn(name); });
  return {names.begin(), names.end()};
}

std::vector<duck::InputColumn> PayloadColumns(const arrow::Schema& schema) {
  auto columns = duck::AllColumns(schema);
  std::erase_if(columns, [](const auto& column) { return IsMetadataColumn(column.name); });
  return columns;
}

// Whether a FROM clause has a table called `alias`.
bool HasTable(const Tree& table, std::string_view alias) {
  if (TextOf(table, "type") != "JOIN") return Lower(TextOf(table, "alias")) == Lower(alias);
  return HasTable(table["left"], alias) || HasTable(table["right"], alias);
}

class Rewriter {
 public:
  Rewriter(const std::vector<Relation>& relations, const Names& metadata)
      : relations_(relations), metadata_(metadata) {
    for (const std::string& name : metadata) hidden_.push_back(HiddenName(name));
    hidden_.emplace_back(duck::kRowColumn);
    for (const Relation& relation : relations) inputs_.push_back(relation.schema);
  }

  arrow::Result<TracedQuery> Trace(Tree query) {
    ARROW_RETURN_NOT_OK(RewriteQuery(query));
    ARROW_ASSIGN_OR_RAISE(const std::string sql, duck::Render(query));
    // As a subquery, its repeated names are made distinct.
    TracedQuery traced{fmt::format("SELECT * FROM ({})", sql), inputs_};
    ARROW_ASSIGN_OR_RAISE(traced.columns, duck::Describe(traced.sql, inputs_));
    traced.visible_columns = static_cast<int>(traced.columns.size() - hidden_.size());
    return traced;
  }

 private:
  // What the expressions of one SELECT can see of its stream.
  struct Scope {
    std::string alias;
    Names columns;
    /// In lower case: those columns, and every name that nested queries and lambdas give.
    std::set<std::string> taken;
    /// Whether a nested query has given `alias` to a table of its own.
    bool shadowed = false;
  };

  // Afterwards the hidden columns are the query's last.
  arrow::Status RewriteQuery(Tree& query) {
    if (TextOf(query, "type") == "SELECT_NODE") return RewriteSelect(query);
    ARROW_RETURN_NOT_OK(RewriteQuery(query["left"]));
    ARROW_RETURN_NOT_OK(RewriteQuery(query["right"]));
    if (TextOf(query, "setop_type") != "UNION_BY_NAME") return arrow::Status::OK();
    ARROW_ASSIGN_OR_RAISE(Tree outer,
                          duck::ParseQuery(fmt::format("SELECT * EXCLUDE ({0}), {0} FROM u",
                                                       Joined(hidden_, duck::QuoteName))));
    duck::ToSubquery(outer["from_table"], std::move(query));
    query = std::move(outer);
    return arrow::Status::OK();
  }

  arrow::Status RewriteSelect(Tree& select) {
    Tree& place = StreamOf(select["from_table"]);
    // Set aside while this SELECT's own expressions are walked.
    Tree stream = std::exchange(place, nullptr);
    if (TextOf(stream, "type") == "BASE_TABLE") {
      ARROW_RETURN_NOT_OK(ReadInput(stream));
    } else {
      ARROW_RETURN_NOT_OK(RewriteQuery(stream["subquery"]["node"]));
    }
    const Tree items = select["select_list"];
    ARROW_ASSIGN_OR_RAISE(const Scope scope, ScopeOf(select, stream));
    ARROW_RETURN_NOT_OK(RewriteNames(select, scope));
    for (size_t index = 0; index < items.size(); ++index) {
      ARROW_RETURN_NOT_OK(duck::KeepName(select["select_list"][index], items[index]));
    }
    place = std::move(stream);

    ARROW_RETURN_NOT_OK(SpellOutRenamingColumns(select));
    for (const char* clause : {"select_list", "where_clause"}) {
      ARROW_RETURN_NOT_OK(HideFromStars(select[clause], select["from_table"], scope));
    }
    for (const std::string& name : hidden_) select["select_list"].push_back(ColumnRef({name}));
    return arrow::Status::OK();
  }

  arrow::Status ReadInput(Tree& table) const {
    const auto relation = std::ranges::find(relations_, Lower(TextOf(table, "table_name")),
                                            [](const Relation& each) { return Lower(each.name); });
    TAILRACE_CHECK(relation != relations_.end());
    auto columns = PayloadColumns(*relation->schema);
    for (const auto& column : columns) {
      if (std::ranges::contains(hidden_, Lower(column.name))) return Reserved();
    }
    for (const std::string& name : metadata_) {
      const int field = relation->schema->GetFieldIndex(name);
      if (field < 0) {
        return ConfigFault(fmt::format("{} has no {}: an operator before this view dropped it",
                                       Quoted(relation->name), name));
      }
      columns.push_back({field, HiddenName(name)});
    }
    columns.push_back({duck::kRowField, std::string(duck::kRowColumn)});
    const int input = static_cast<int>(relation - relations_.begin());
    ARROW_ASSIGN_OR_RAISE(Tree read, duck::ParseQuery(duck::SelectInput(input, columns), {}));
    duck::ToSubquery(table, std::move(read));
    return arrow::Status::OK();
  }

  // The names that `SELECT item FROM from` gives, hidden ones included.
  arrow::Result<Names> NamesOf(const Tree& item, const Tree& from) const {
    ARROW_ASSIGN_OR_RAISE(Tree query, duck::ParseQuery("SELECT 1"));
    query["select_list"][0] = item;
    query["from_table"] = from;
    ARROW_ASSIGN_OR_RAISE(const std::string sql, duck::Render(query));
    ARROW_ASSIGN_OR_RAISE(const auto columns, duck::Describe(sql, inputs_));
    Names names;
    for (const auto& column : columns) names.push_back(column.name);
    return names;
  }

  bool IsHidden(const std::string& name) const { return std::ranges::contains(hidden_, name); }

  arrow::Result<Scope> ScopeOf(const Tree& select, const Tree& stream) const {
    Scope scope{Has(stream, "alias") ? stream["alias"].get<std::string>() : "unnamed_subquery"};
    bool names_row = false;
    duck::Walk(select, [&](const Tree& node) {
      const Tree none = Tree::array();
      const Tree path = node.value("column_names", none);
      names_row |= path.size() == 1 && Lower(path[0].get<std::string>()) == Lower(scope.alias);
      for (const Tree& name : node.value("column_name_alias", none)) {
        scope.taken.insert(Lower(name.get<std::string>()));
      }
      if (&node != &select && Has(node, "select_list")) {
        for (const Tree& item : node["select_list"]) {
          scope.taken.insert(Lower(TextOf(item, "alias")));
        }
      }
      return true;
    });
    if (!names_row && metadata_.empty()) return scope;
    ARROW_ASSIGN_OR_RAISE(const Tree star, ParseExpression("*"));
    ARROW_ASSIGN_OR_RAISE(scope.columns, NamesOf(star, stream));
    std::erase_if(scope.columns, [&](const std::string& name) { return IsHidden(name); });
    for (const std::string& name : scope.columns) scope.taken.insert(Lower(name));
    return scope;
  }

  // Points metadata names at the hidden columns, and keeps those out of the row as a struct.
  arrow::Status RewriteNames(Tree& tree, const Scope& scope) const {
    if (!tree.is_structured()) return arrow::Status::OK();
    if (IsColumn(tree)) return RewriteName(tree, scope);
    if (TextOf(tree, "class") == "LAMBDA") {
      Scope inner = scope;
      duck::Walk(tree["lhs"], [&](const Tree& node) {
        // `j -> 'path'` parses as a lambda too, and a metadata column is nobody's parameter.
        if (!Has(node, "column_names")) return true;
        const std::string name = Lower(node["column_names"][0].get<std::string>());
        if (name == Lower(scope.alias) && node["column_names"].size() == 1) {
          inner.taken.insert(name);
        }
        return true;
      });
      ARROW_RETURN_NOT_OK(RewriteNames(tree["lhs"], inner));
      return RewriteNames(tree["expr"], inner);
    }
    if (Has(tree, "from_table") && !scope.shadowed && HasTable(tree["from_table"], scope.alias)) {
      Scope inner = scope;
      inner.shadowed = true;
      return RewriteNames(tree, inner);
    }
    // `__key.decode()` parses as a function in a schema.
    if (IsMetadata(TextOf(tree, "schema"), scope)) {
      tree["schema"] = HiddenName(TextOf(tree, "schema"));
    }
    for (Tree& child : tree) ARROW_RETURN_NOT_OK(RewriteNames(child, scope));
    return arrow::Status::OK();
  }

  static bool IsMetadata(std::string_view name, const Scope& scope) {
    return IsMetadataColumn(Lower(name)) && !scope.taken.contains(Lower(name));
  }

  static arrow::Status RewriteName(Tree& reference, const Scope& scope) {
    Names path = reference["column_names"];
    const bool from_stream = !scope.shadowed && Lower(path[0]) == Lower(scope.alias);
    if (path.size() == (from_stream ? 2 : 1) && IsMetadata(path.back(), scope)) {
      reference["column_names"].back() = HiddenName(path.back());
    } else if (from_stream && path.size() == 1 && !scope.taken.contains(Lower(path[0]))) {
      Names fields;
      for (const std::string& column : scope.columns) {
        fields.push_back(
            fmt::format("{1} := {0}.{1}", duck::QuoteName(scope.alias), duck::QuoteName(column)));
      }
      const Tree alias = reference["alias"];
      ARROW_ASSIGN_OR_RAISE(
          reference, ParseExpression(fmt::format("struct_pack({})", fmt::join(fields, ", "))));
      reference["alias"] = alias;
    }
    return arrow::Status::OK();
  }

  // The stars of one SELECT, outermost first.
  static std::vector<Tree*> StarsIn(Tree& tree) {
    std::vector<Tree*> stars;
    duck::Walk(tree, [&](Tree& node) {
      if (IsStar(node)) stars.push_back(&node);
      return !IsQuery(node);
    });
    return stars;
  }

  // `COLUMNS('regex')` or `COLUMNS([...])`, which cannot take EXCLUDE.
  static bool PicksByValue(Tree& star) {
    return Has(star, "expr") && StarsIn(star["expr"]).empty();
  }

  static arrow::Status Pick(Tree& star, const Names& names) {
    if (names.empty()) return ConfigFault("COLUMNS matches no column");
    return ParseExpression("[" + Joined(names, duck::QuoteText) + "]").Value(&star["expr"]);
  }

  // `COLUMNS('(.*)') AS 'x_\1'` needs its regex, so it becomes one item for each column.
  arrow::Status SpellOutRenamingColumns(Tree& select) const {
    Tree items = Tree::array();
    for (Tree& item : select["select_list"]) {
      const std::vector<Tree*> stars = StarsIn(item);
      if (!TextOf(item, "alias").contains('\\') || stars.empty() || !PicksByValue(*stars[0])) {
        items.push_back(item);
        continue;
      }
      Tree star = *stars[0];
      star["alias"] = "";
      ARROW_ASSIGN_OR_RAISE(const Names picked, NamesOf(star, select["from_table"]));
      star["alias"] = item["alias"];
      ARROW_ASSIGN_OR_RAISE(const Names renamed, NamesOf(star, select["from_table"]));
      for (size_t index = 0; index < picked.size(); ++index) {
        if (IsHidden(picked[index])) continue;
        Tree& one = items.emplace_back(item);
        one["alias"] = renamed[index];
        for (Tree* each : StarsIn(one)) ARROW_RETURN_NOT_OK(Pick(*each, {picked[index]}));
      }
    }
    select["select_list"] = std::move(items);
    return arrow::Status::OK();
  }

  arrow::Status HideFromStars(Tree& clause, const Tree& from, const Scope& scope) const {
    for (Tree* star : StarsIn(clause)) {
      if (PicksByValue(*star)) {
        Tree bare = *star;
        bare["alias"] = "";
        ARROW_ASSIGN_OR_RAISE(Names names, NamesOf(bare, from));
        std::erase_if(names, [&](const std::string& name) { return IsHidden(name); });
        ARROW_RETURN_NOT_OK(Pick(*star, names));
      } else if (!Has(*star, "expr") &&
                 (!Has(*star, "relation_name") ||
                  Lower(TextOf(*star, "relation_name")) == Lower(scope.alias))) {
        for (const std::string& name : hidden_) (*star)["exclude_list"].push_back(name);
      }
    }
    return arrow::Status::OK();
  }

  const std::vector<Relation>& relations_;
  Names metadata_;
  Names hidden_;
  duck::Inputs inputs_;
};

// What DuckDB says of the text as the user wrote it, over relations with plain `metadata` columns.
arrow::Status BindAsWritten(std::string_view sql, const std::vector<Relation>& relations,
                            const Names& metadata) {
  Names definitions;
  duck::Inputs inputs;
  for (const auto& [name, schema] : relations) {
    auto columns = duck::AllColumns(*schema);
    std::erase_if(columns, [&](const auto& column) {
      return IsMetadataColumn(column.name) && !std::ranges::contains(metadata, column.name);
    });
    definitions.push_back(fmt::format("{} AS ({})", duck::QuoteName(name),
                                      duck::SelectInput(static_cast<int>(inputs.size()), columns)));
    inputs.push_back(schema);
  }
  const std::string start = fmt::format("WITH {} FROM (", fmt::join(definitions, ", "));
  sql = sql.substr(0, sql.find_last_not_of("; \t\r\n") + 1);
  const std::string whole = fmt::format("{}{}\n)", start, sql);
  if (!duck::ParseQuery(whole).ok()) return arrow::Status::OK();
  return duck::Describe(whole, inputs, {sql, start.size()}).status();
}

std::string FirstLine(const arrow::Status& status) {
  return status.message().substr(0, status.message().find('\n'));
}

}  // namespace

arrow::Result<TracedQuery> Trace(const ViewQuery& query, const std::vector<Relation>& relations) {
  if (Lower(query.sql).contains(fmt::format("{}\"", kHiddenSuffix))) return Reserved();
  const Names metadata = NamedMetadata(query.tree);
  auto traced = Rewriter(relations, metadata).Trace(query.tree);
  if (traced.ok()) return traced;

  // Only the rewritten query can see metadata through a subquery, so the two may fail differently.
  const std::string reason = FirstLine(traced.status());
  const arrow::Status as_written =
      query.sql.empty() ? arrow::Status::OK() : BindAsWritten(query.sql, relations, metadata);
  if (!as_written.ok() && (metadata.empty() || FirstLine(as_written) == reason)) return as_written;
  // As in `SELECT (SELECT sum(amount)) FROM orders`.
  if (reason.contains("GROUP BY clause")) {
    return duck::CannotStream(nullptr, "an aggregate of the stream's columns in a subquery", {});
  }
  return ConfigFault(reason);
}

arrow::Status WithPlace(const arrow::Status& fault, const ViewQuery& query,
                        const std::vector<Relation>& relations) {
  const arrow::Status as_written = BindAsWritten(query.sql, relations, NamedMetadata(query.tree));
  return !as_written.ok() && FirstLine(as_written) == fault.message() ? as_written : fault;
}

}  // namespace tailrace::sql
