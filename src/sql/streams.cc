#include "sql/streams.h"

#include <algorithm>
#include <set>
#include <string>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "duck/row_local.h"

namespace tailrace::sql {
namespace {

using duck::CannotStream;
using duck::Has;
using duck::TextOf;
using duck::Tree;
using duck::UserText;

arrow::Status CheckQuery(const Tree& query, UserText user);

arrow::Status CheckTable(const Tree& table, UserText user);

// A stream may be joined to constants or to its own row, if each result needs a row of the stream.
arrow::Status CheckJoin(const Tree& join, UserText user) {
  ARROW_RETURN_NOT_OK(CheckTable(join["left"], user));
  ARROW_RETURN_NOT_OK(CheckTable(join["right"], user));
  const bool on_left = ReadsStream(join["left"]);
  if (on_left && ReadsStream(join["right"])) {
    return CannotStream(join["right"], "a join of two streams", user);
  }
  const std::string match(TextOf(join, "ref_type"));
  if (match != "REGULAR" && match != "NATURAL" && match != "CROSS") {
    return CannotStream(join["right"], "the " + match + " join", user);
  }
  const std::string kind(TextOf(join, "join_type"));
  const bool keeps_left = kind == "LEFT" || kind == "SEMI" || kind == "ANTI";
  if (kind != "INNER" && !(on_left ? keeps_left : kind == "RIGHT")) {
    return CannotStream(join["right"], "this " + kind + " join", user);
  }
  return duck::CheckRowLocal(join["condition"], user);
}

arrow::Status CheckTable(const Tree& table, UserText user) {
  if (Has(table, "sample")) return CannotStream(table, "SAMPLE", user);
  if (Has(table, "at_clause")) return CannotStream(table, "time travel with AT", user);
  const std::string_view kind = TextOf(table, "type");
  if (kind == "BASE_TABLE") return arrow::Status::OK();
  if (ReadsStream(table)) {
    if (kind == "JOIN") return CheckJoin(table, user);
    if (kind == "SUBQUERY") return CheckQuery(table["subquery"]["node"], user);
  }
  return duck::CheckStreamless(table, user);
}

arrow::Status CheckSelect(const Tree& select, UserText user) {
  ARROW_RETURN_NOT_OK(CheckTable(select["from_table"], user));
  ARROW_RETURN_NOT_OK(duck::CheckRowLocal(select["select_list"], user));
  ARROW_RETURN_NOT_OK(duck::CheckRowLocal(select["where_clause"], user));
  if (Has(select, "group_sets") || TextOf(select, "aggregate_handling") != "STANDARD_HANDLING") {
    return CannotStream(select["group_expressions"], "GROUP BY", user);
  }
  if (Has(select, "having")) return CannotStream(select["having"], "HAVING", user);
  if (Has(select, "qualify")) return CannotStream(select["qualify"], "QUALIFY", user);
  if (Has(select, "sample")) return CannotStream(select["sample"], "SAMPLE", user);
  if (ReadsStream(select["from_table"])) return arrow::Status::OK();
  return duck::FaultIn(select,
                       "a SELECT with no stream in FROM cannot stream: its rows would belong to no "
                       "record. Every branch of a UNION ALL must read a source or a view.",
                       user);
}

arrow::Status CheckSetOperation(const Tree& operation, UserText user) {
  const std::string kind(TextOf(operation, "setop_type"));
  if (!kind.starts_with("UNION")) return CannotStream(operation["right"], kind, user);
  if (!operation.value("setop_all", true)) {
    return CannotStream(operation["right"], "UNION without ALL", user);
  }
  ARROW_RETURN_NOT_OK(CheckQuery(operation["left"], user));
  return CheckQuery(operation["right"], user);
}

std::string_view ModifierName(const Tree& modifier) {
  const std::string_view kind = TextOf(modifier, "type");
  if (kind == "DISTINCT_MODIFIER") return "DISTINCT";
  if (kind == "ORDER_MODIFIER") return "ORDER BY";
  return Has(modifier, "limit") ? "LIMIT" : "OFFSET";
}

arrow::Status CheckQuery(const Tree& query, UserText user) {
  const std::string_view kind = TextOf(query, "type");
  if (kind == "SELECT_NODE") {
    ARROW_RETURN_NOT_OK(CheckSelect(query, user));
  } else if (kind == "SET_OPERATION_NODE") {
    ARROW_RETURN_NOT_OK(CheckSetOperation(query, user));
  } else {
    return CannotStream(query, kind, user);
  }
  if (!Has(query, "modifiers")) return arrow::Status::OK();
  const Tree& modifier = query["modifiers"][0];
  const std::string_view name = ModifierName(modifier);
  return CannotStream(name == "DISTINCT" ? query.value("select_list", query) : modifier, name,
                      user);
}

}  // namespace

std::vector<const Tree*> RelationsIn(const Tree& tree) {
  std::vector<const Tree*> tables;
  duck::Walk(tree, [&](const Tree& node) {
    if (TextOf(node, "type") == "BASE_TABLE") tables.push_back(&node);
    return true;
  });
  std::ranges::stable_sort(
      tables, {}, [](const Tree* table) { return table->value("query_location", size_t{0}); });
  return tables;
}

std::string FullName(const Tree& table) {
  std::vector<std::string_view> parts;
  for (const char* part : {"catalog_name", "schema_name", "table_name"}) {
    if (duck::Has(table, part)) parts.push_back(TextOf(table, part));
  }
  return fmt::format("{}", fmt::join(parts, "."));
}

std::vector<const Tree*> FirstMentions(const Tree& query) {
  std::set<std::string> seen;
  std::vector<const Tree*> tables;
  for (const Tree* table : RelationsIn(query)) {
    // A qualified name is kept even if it repeats a quoted one, so that it is refused.
    if (seen.insert(Lower(FullName(*table))).second || duck::Has(*table, "schema_name")) {
      tables.push_back(table);
    }
  }
  return tables;
}

bool ReadsStream(const Tree& tree) { return !RelationsIn(tree).empty(); }

Tree& StreamOf(Tree& table) {
  if (TextOf(table, "type") != "JOIN") return table;
  return StreamOf(table[ReadsStream(table["left"]) ? "left" : "right"]);
}

arrow::Status CheckStateless(const Tree& query, std::string_view sql) {
  return CheckQuery(query, {sql});
}

}  // namespace tailrace::sql
