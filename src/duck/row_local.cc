#include "duck/row_local.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <string>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "tailrace/base/status.h"

namespace tailrace::duck {
namespace {

template <size_t kSize>
using Names = std::array<std::string_view, kSize>;

constexpr Names<13> kRowExpressions = {
    "BETWEEN",  "CASE",     "CAST",   "COLLATE",  "COLUMN_REF", "COMPARISON", "CONJUNCTION",
    "CONSTANT", "FUNCTION", "LAMBDA", "OPERATOR", "STAR",       "SUBQUERY"};
constexpr Names<4> kPlainTables = {"EMPTY", "EXPRESSION_LIST", "JOIN", "SUBQUERY"};
constexpr Names<5> kTableFunctions = {"unnest", "json_each", "json_tree", "range",
                                      "generate_series"};
constexpr Names<2> kUnnests = {"unnest", "unlist"};
// These change or describe the database, or the statement as we rewrote it.
constexpr Names<8> kNotAboutRows = {"current_query", "currval",  "json_serialize_plan",
                                    "nextval",       "setseed",  "sleep_ms",
                                    "stats",         "write_log"};

struct Catalog {
  std::set<std::string> aggregates;
  std::multimap<std::string, std::string> macros;
};

arrow::Result<Catalog> ReadCatalog() {
  ARROW_ASSIGN_OR_RAISE(const Connection connection, Connection::Open());
  ARROW_ASSIGN_OR_RAISE(
      const auto rows,
      connection.Texts("SELECT DISTINCT lower(function_name), macro_definition FROM "
                       "duckdb_functions() WHERE function_type IN ('aggregate', 'macro')",
                       2));
  Catalog catalog;
  for (const auto& row : rows) {
    if (row[1].empty()) {
      catalog.aggregates.insert(row[0]);
    } else {
      catalog.macros.emplace(row[0], row[1]);
    }
  }
  return catalog;
}

const arrow::Result<Catalog>& TheCatalog() {
  static const arrow::Result<Catalog> catalog = ReadCatalog();
  return catalog;
}

enum class Place : uint8_t { kScalar, kSelectList, kSubquery };

class Checker {
 public:
  explicit Checker(UserText user) : user_(user) {}

  arrow::Status Visit(const Tree& tree, Place place) {
    if (!tree.is_structured()) return arrow::Status::OK();
    if (Has(tree, "sample")) return Refuse(tree, "SAMPLE");
    if (tree.contains("cte_map")) {
      place = Place::kSubquery;
    } else if (tree.contains("class")) {
      ARROW_RETURN_NOT_OK(CheckExpression(tree, place));
    } else if (tree.contains("sample")) {
      ARROW_RETURN_NOT_OK(CheckTable(tree));
      if (tree.contains("function")) return Visit(tree["function"]["children"], place);
    }
    for (const Tree& child : tree) ARROW_RETURN_NOT_OK(Visit(child, place));
    return arrow::Status::OK();
  }

 private:
  arrow::Status Fault(const Tree& tree, const std::string& message) const {
    return FaultIn(macro_call_ ? *macro_call_ : tree, message, user_);
  }

  std::string InMacro(std::string_view construct) const {
    if (!macro_call_) return std::string(construct);
    return fmt::format("{}(), which uses {},", macros_.front(), construct);
  }

  arrow::Status Refuse(const Tree& tree, std::string_view construct) const {
    return CannotStream(macro_call_ ? *macro_call_ : tree, InMacro(construct), user_);
  }

  arrow::Status CheckExpression(const Tree& expression, Place place) {
    const std::string_view kind = TextOf(expression, "class");
    if (kind == "FUNCTION") return CheckCall(expression, place);
    if (kind == "PARAMETER") return Fault(expression, "a parameter has no value here; write one");
    if (kind == "STAR" && place == Place::kScalar) {
      return Fault(expression, "* and COLUMNS work only in a view; name the columns");
    }
    if (place == Place::kSubquery || std::ranges::contains(kRowExpressions, kind)) {
      return arrow::Status::OK();
    }
    if (kind == "WINDOW") {
      return Refuse(expression, fmt::format("the window function {}()",
                                            Printable(TextOf(expression, "function_name"))));
    }
    if (kind == "POSITIONAL_REFERENCE") {
      return Fault(expression, "a positional reference is not supported; name the column");
    }
    return Fault(expression, fmt::format("the expression {} is not supported", kind));
  }

  arrow::Status CheckCall(const Tree& call, Place place) {
    const arrow::Result<Catalog>& catalog = TheCatalog();
    ARROW_RETURN_NOT_OK(catalog);
    const std::string name = Lower(TextOf(call, "function_name"));
    if (std::ranges::contains(kNotAboutRows, name)) {
      return Fault(call, InMacro(name + "()") + " is not available: it does not work on rows");
    }
    if (place != Place::kSubquery && catalog->aggregates.contains(name)) {
      return Refuse(call, fmt::format("the aggregate {}()", name == "count_star" ? "count" : name));
    }
    if (place == Place::kScalar && std::ranges::contains(kUnnests, name)) {
      return Fault(call, InMacro("unnest()") + " changes the number of rows; use it in a view");
    }
    if (std::ranges::contains(macros_, name)) return arrow::Status::OK();

    const Tree* const outer_call = macro_call_;
    if (!macro_call_) macro_call_ = &call;
    macros_.push_back(name);
    for (auto [macro, end] = catalog->macros.equal_range(name); macro != end; ++macro) {
      ARROW_ASSIGN_OR_RAISE(const Tree body, ParseQuery("SELECT " + macro->second));
      ARROW_RETURN_NOT_OK(Visit(body["select_list"], place));
    }
    macros_.pop_back();
    macro_call_ = outer_call;
    return arrow::Status::OK();
  }

  arrow::Status CheckTable(const Tree& table) const {
    const std::string_view kind = TextOf(table, "type");
    if (std::ranges::contains(kPlainTables, kind)) return arrow::Status::OK();
    if (kind == "BASE_TABLE") {
      return Refuse(table, fmt::format("a subquery over {} in an expression",
                                       Quoted(TextOf(table, "table_name"))));
    }
    if (kind == "PIVOT") {
      if (Has(table, "aggregates")) return Refuse(table, "PIVOT");
      return Fault(table,
                   "UNPIVOT is not supported; join each row to its own values instead: "
                   "FROM t, (VALUES ('a', a), ('b', b)) v(name, value)");
    }
    if (kind != "TABLE_FUNCTION") return Refuse(table, "DESCRIBE, SHOW or SUMMARIZE");
    const std::string name = TableFunctionName(table);
    if (std::ranges::contains(kTableFunctions, name)) return arrow::Status::OK();
    if (IsStreamFunction(table)) {
      return Fault(table, name + "() belongs in FROM, with a source, view or subquery first");
    }
    return Fault(table, fmt::format("{} is not available: a query reads no files, only sources, "
                                    "views and the table functions {}",
                                    InMacro("the table function " + Printable(name) + "()"),
                                    fmt::join(kTableFunctions, ", ")));
  }

  UserText user_;
  /// While a macro's body is checked: the user's call, and the names being expanded.
  const Tree* macro_call_ = nullptr;
  std::vector<std::string> macros_;
};

}  // namespace

arrow::Status CheckScalar(std::string_view text) {
  const std::string select = "SELECT ";
  const UserText user{text, select.size()};
  ARROW_ASSIGN_OR_RAISE(const Tree query, ParseQuery(select + std::string(text), user));
  const bool alone = Has(query, "select_list") && query["select_list"].size() == 1 &&
                     TextOf(query["from_table"], "type") == "EMPTY";
  if (!alone) {
    return ConfigFault("expected one expression, but found " + Quoted(text));
  }
  // Any other clause fails to parse once the text is put in brackets.
  return Checker(user).Visit(query["select_list"], Place::kScalar);
}

arrow::Result<bool> IsAggregate(const Tree& expression) {
  if (TextOf(expression, "class") != "FUNCTION") return false;
  ARROW_RETURN_NOT_OK(TheCatalog());
  return TheCatalog()->aggregates.contains(Lower(TextOf(expression, "function_name")));
}

arrow::Status CheckRowLocal(const Tree& expressions, UserText user) {
  return Checker(user).Visit(expressions, Place::kSelectList);
}

arrow::Status CheckStreamless(const Tree& table, UserText user) {
  return Checker(user).Visit(table, Place::kSubquery);
}

arrow::Status CannotStream(const Tree& tree, std::string_view construct, UserText user) {
  return FaultIn(tree,
                 fmt::format("{} cannot stream: each record is processed on its own. Write the "
                             "rows to a table and run this part of the query there.",
                             construct),
                 user);
}

}  // namespace tailrace::duck
