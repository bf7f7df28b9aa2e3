#include "tailrace/sql/view.h"

#include <utility>

#include <fmt/format.h>

#include "base/text.h"
#include "sql/joins.h"
#include "sql/planner.h"
#include "sql/streams.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

using duck::Tree;
using sql::FirstMentions;
using sql::FullName;

arrow::Result<Node> Resolve(const Tree& table, const std::map<std::string, Node>& relations,
                            std::string_view sql) {
  const std::string name = FullName(table);
  const auto fault = [&](std::string message) {
    return duck::FaultIn(table, std::move(message), {sql});
  };
  std::vector<std::string> names;
  std::vector<Node> matches;
  for (const auto& [candidate, node] : relations) {
    names.push_back(candidate);
    if (Lower(candidate) == Lower(name)) matches.push_back(node);
  }
  if (matches.empty()) {
    return fault(
        fmt::format("there is no source or view {}.{}", Quoted(name), DidYouMean(name, names)));
  }
  if (duck::Has(table, "schema_name")) {
    return fault("a name with dots needs double quotes: " + Quoted(name));
  }
  if (matches.size() > 1) {
    return fault(Quoted(name) + " is ambiguous: SQL cannot tell names apart by letter case");
  }
  return matches[0];
}

}  // namespace

arrow::Result<Node> AddView(Topology& topology, std::string name, std::string_view sql,
                            const std::map<std::string, Node>& relations, const Lookups& lookups) {
  ARROW_ASSIGN_OR_RAISE(Tree query, duck::ParseQuery(std::string(sql)));
  std::map<std::string, Node> read;
  Lookups joined;
  for (const auto& [its_name, table] : lookups) joined[Lower(its_name)] = table;
  ARROW_RETURN_NOT_OK(sql::CheckLookups(query, joined, {sql}));
  for (const Tree* table : FirstMentions(query)) {
    if (joined.contains(Lower(FullName(*table)))) continue;
    ARROW_ASSIGN_OR_RAISE(read[Lower(FullName(*table))], Resolve(*table, relations, sql));
  }
  sql::Planner planner(topology, std::move(name), sql, std::move(read), std::move(joined));
  ARROW_ASSIGN_OR_RAISE(const Node view, planner.PlanView(std::move(query)));
  topology = planner.topology();
  return view;
}

arrow::Result<std::vector<std::string>> RelationsOf(std::string_view sql) {
  ARROW_ASSIGN_OR_RAISE(const Tree query, duck::ParseQuery(std::string(sql)));
  std::vector<std::string> names;
  for (const Tree* table : FirstMentions(query)) names.push_back(FullName(*table));
  return names;
}

}  // namespace tailrace
