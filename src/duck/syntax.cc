#include "duck/syntax.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "base/text.h"
#include "duck/evaluate.h"
#include "tailrace/base/status.h"

namespace tailrace::duck {
namespace {

// CTEs that use each other twice double the query with each one.
constexpr size_t kMaxExpandedNodes = 200'000;

arrow::Result<std::string> Call(std::string_view function, std::string_view argument) {
  ARROW_ASSIGN_OR_RAISE(const Connection connection, Connection::Open());
  auto rows = connection.Texts(fmt::format("SELECT {}({})", function, QuoteText(argument)));
  if (!rows.ok()) return ConfigFault(rows.status().message());
  return std::move((*rows)[0][0]);
}

arrow::Result<Tree> ParseStatement(const std::string& sql, UserText user) {
  if (sql.contains('\0') || !IsUtf8(sql)) {
    return ConfigFault("SQL and column names must be UTF-8 without NUL characters");
  }
  ARROW_ASSIGN_OR_RAISE(const std::string text, Call("json_serialize_sql", sql));
  Tree parsed = Tree::parse(text, nullptr, /*allow_exceptions=*/false);
  // DuckDB writes such a number as Infinity, which is not JSON.
  if (parsed.is_discarded()) return ConfigFault("a number in the query is too large for a double");
  if (TextOf(parsed, "error_type") == "not implemented" &&
      TextOf(parsed, "error_message").starts_with("Only SELECT")) {
    return ConfigFault("expected one SELECT; PIVOT and other statements cannot stream");
  }
  if (parsed.value("error", false)) {
    const size_t position =
        Has(parsed, "position") ? std::stoull(parsed.value("position", "")) : std::string::npos;
    return FaultAt(parsed.value("error_message", ""), user.text, position - user.offset);
  }
  if (const size_t count = parsed["statements"].size(); count != 1) {
    return ConfigFault(fmt::format("expected one SELECT, but found {} statements", count));
  }
  return std::move(parsed["statements"][0]["node"]);
}

// DuckDB prints the constants 1e3, 1. and .5 as if they had other types.
void PinConstantType(Tree& constant) {
  const Tree type = constant["value"]["type"];
  Tree value = constant;
  if (TextOf(type, "id") == "DOUBLE") {
    value["value"]["type"]["id"] = "VARCHAR";
    value["value"]["value"] = fmt::format("{}", constant["value"]["value"].get<double>());
  } else if (TextOf(type, "id") != "DECIMAL") {
    return;
  }
  value["alias"] = "";
  constant.erase("value");
  constant.update({{"class", "CAST"},
                   {"type", "OPERATOR_CAST"},
                   {"child", std::move(value)},
                   {"cast_type", type},
                   {"try_cast", false}});
}

// So that the stream in `tumble(orders, ...)` is found, and a CTE expanded, like any other.
void NameToSubquery(Tree& call) {
  Tree& arguments = call["function"]["children"];
  if (arguments.empty() || TextOf(arguments[0], "class") != "COLUMN_REF") return;
  const std::vector<std::string> path = arguments[0]["column_names"];
  Tree table = TableNamed(path.back());
  table["query_location"] = arguments[0]["query_location"];
  if (path.size() > 1) table["schema_name"] = path[path.size() - 2];
  if (path.size() > 2) table["catalog_name"] = path[0];
  if (!Has(call, "alias")) call["alias"] = path.back();
  arguments[0] = {{"class", "SUBQUERY"},
                  {"type", "SUBQUERY"},
                  {"alias", ""},
                  {"subquery_type", "SCALAR"},
                  {"comparison_type", "INVALID"},
                  {"subquery", {{"node", SelectAll(std::move(table))}}}};
}

// DuckDB writes out each use of an earlier item's alias, so items that use the last twice double
// too.
bool AliasesGrowTooLarge(const Tree& items) {
  constexpr size_t kMaxAddedNodes = 20'000;
  std::map<std::string, size_t> sizes;
  size_t added = 0;
  for (const Tree& item : items) {
    size_t size = 0;
    Walk(item, [&](const Tree& node) {
      const auto alias = Has(node, "column_names")
                             ? sizes.find(Lower(node["column_names"][0].get<std::string>()))
                             : sizes.end();
      size += alias == sizes.end() ? 1 : alias->second;
      if (alias != sizes.end()) added += alias->second - 1;
      return true;
    });
    if (added > kMaxAddedNodes) return true;
    sizes[Lower(TextOf(item, "alias"))] = size;
  }
  return false;
}

// Leaves a tree without CTEs, that `Render` prints faithfully.
class Normalizer {
 public:
  explicit Normalizer(UserText user) : user_(user) {}

  arrow::Status Visit(Tree& tree) {
    if (!tree.is_structured()) return arrow::Status::OK();
    if (TextOf(tree, "class") == "CONSTANT") {
      PinConstantType(tree);
      return arrow::Status::OK();
    }
    if (TextOf(tree, "type") == "BASE_TABLE") return Expand(tree);
    if (IsStreamFunction(tree)) NameToSubquery(tree);
    if (TextOf(tree, "type") == "RECURSIVE_CTE_NODE") {
      return FaultIn(tree, "a recursive CTE cannot stream", user_);
    }
    const size_t outer_ctes = ctes_.size();
    if (Has(tree, "cte_map")) {
      for (Tree& cte : std::exchange(tree["cte_map"]["map"], Tree::array())) {
        ARROW_RETURN_NOT_OK(Visit(cte["value"]["query"]));
        ctes_.emplace_back(Lower(TextOf(cte, "key")), std::move(cte["value"]));
      }
    }
    const Tree items = Has(tree, "select_list") ? tree["select_list"] : Tree::array();
    if (AliasesGrowTooLarge(items)) {
      return FaultIn(items, "the query is too large once each use of an alias is written out",
                     user_);
    }
    for (Tree& child : tree) ARROW_RETURN_NOT_OK(Visit(child));
    for (size_t index = 0; index < items.size(); ++index) {
      ARROW_RETURN_NOT_OK(KeepName(tree["select_list"][index], items[index]));
    }
    ctes_.resize(outer_ctes);
    return arrow::Status::OK();
  }

 private:
  using Cte = std::pair<std::string, Tree>;

  arrow::Status Expand(Tree& table) {
    const auto scope = ctes_ | std::views::reverse;
    const auto cte = std::ranges::find(scope, Lower(TextOf(table, "table_name")), &Cte::first);
    if (cte == scope.end() || Has(table, "schema_name")) return arrow::Status::OK();

    Walk(cte->second, [&](const Tree&) { return ++expanded_nodes_ <= kMaxExpandedNodes; });
    if (expanded_nodes_ > kMaxExpandedNodes) {
      return FaultIn(table, "the query is too large once each use of a CTE is written out", user_);
    }
    Tree& names = table["column_name_alias"];
    const Tree& cte_names = cte->second["aliases"];
    while (names.size() < cte_names.size()) names.push_back(cte_names[names.size()]);
    ToSubquery(table, cte->second["query"]["node"]);
    return arrow::Status::OK();
  }

  UserText user_;
  std::vector<Cte> ctes_;
  size_t expanded_nodes_ = 0;
};

}  // namespace

arrow::Result<Tree> ParseQuery(const std::string& sql, UserText user) {
  ARROW_ASSIGN_OR_RAISE(Tree query, ParseStatement(sql, user));
  ARROW_RETURN_NOT_OK(Normalizer(user).Visit(query));
  return query;
}

arrow::Result<std::string> Render(const Tree& query) {
  Tree statements = {{"statements", Tree::array({Tree{{"node", query}}})}};
  // DuckDB prints the qualifier of `name.*` without quotes.
  Walk(statements, [](Tree& node) {
    if (TextOf(node, "class") == "STAR" && Has(node, "relation_name")) {
      node["relation_name"] = QuoteName(TextOf(node, "relation_name"));
    }
    return true;
  });
  return Call("json_deserialize_sql", statements.dump());
}

arrow::Result<Tree> ParseExpression(const std::string& sql) {
  ARROW_ASSIGN_OR_RAISE(Tree query, ParseQuery("SELECT " + sql, {}));
  return std::move(query["select_list"][0]);
}

arrow::Result<std::string> RenderExpression(Tree expression) {
  constexpr std::string_view kSelect = "SELECT ";
  static const Tree no_table = {{"type", "EMPTY"}};
  Tree query = SelectAll(no_table);
  expression["alias"] = "";
  query["select_list"][0] = std::move(expression);
  ARROW_ASSIGN_OR_RAISE(const std::string sql, Render(query));
  return sql.substr(kSelect.size());
}

Tree ColumnRef(const std::vector<std::string>& path) {
  return {{"class", "COLUMN_REF"}, {"type", "COLUMN_REF"}, {"alias", ""}, {"column_names", path}};
}

Tree TableNamed(std::string_view name, std::string_view alias) {
  return {{"type", "BASE_TABLE"}, {"alias", alias},
          {"sample", nullptr},    {"query_location", std::string::npos},
          {"table_name", name},   {"column_name_alias", Tree::array()}};
}

Tree SelectAll(Tree table) {
  // DuckDB has parsed whatever `table` came from, so it is running.
  static const Tree star = [] {
    Tree query = ParseStatement("SELECT *", {}).ValueOrDie();
    query["select_list"][0]["query_location"] = std::string::npos;
    return query;
  }();
  Tree query = star;
  query["from_table"] = std::move(table);
  return query;
}

arrow::Status KeepName(Tree& item, const Tree& original) {
  if (Has(original, "alias") || item == original) return arrow::Status::OK();
  bool expands = false;
  Walk(original, [&](const Tree& node) {
    expands |= TextOf(node, "class") == "STAR";
    return !node.contains("cte_map");
  });
  if (expands) return arrow::Status::OK();
  if (TextOf(original, "class") == "COLUMN_REF") {
    item["alias"] = original["column_names"].back();
    return arrow::Status::OK();
  }
  ARROW_ASSIGN_OR_RAISE(item["alias"], RenderExpression(original));
  return arrow::Status::OK();
}

void ToSubquery(Tree& table, Tree query) {
  table = {{"type", "SUBQUERY"},
           {"alias", table[Has(table, "alias") ? "alias" : "table_name"]},
           {"sample", table["sample"]},
           {"query_location", table["query_location"]},
           {"subquery", {{"node", std::move(query)}}},
           {"column_name_alias", table["column_name_alias"]}};
}

std::string_view TextOf(const Tree& tree, const char* key) {
  const auto found = tree.find(key);
  if (found == tree.end() || !found->is_string()) return "";
  return found->get_ref<const std::string&>();
}

bool Has(const Tree& tree, const char* key) {
  const auto found = tree.find(key);
  if (found == tree.end()) return false;
  return found->is_string() ? !TextOf(tree, key).empty() : !found->empty();
}

arrow::Status FaultIn(const Tree& tree, std::string message, UserText user) {
  size_t position = std::string::npos;
  Walk(tree, [&](const Tree& node) {
    const size_t own = node.value("query_location", std::string::npos);
    position = std::min(position, own);
    return own == std::string::npos;
  });
  return FaultAt(std::move(message), user.text, position - user.offset);
}

std::string TableFunctionName(const Tree& table) {
  return Lower(TextOf(table["function"], "function_name"));
}

bool IsStreamFunction(const Tree& table) {
  if (TextOf(table, "type") != "TABLE_FUNCTION") return false;
  const std::string name = TableFunctionName(table);
  return name == "tumble" || name == "hop" || name == "session" || name == "deduplicate";
}

}  // namespace tailrace::duck
