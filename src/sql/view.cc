#include "tailrace/sql/view.h"

#include <algorithm>
#include <memory>
#include <set>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "ops/transform.h"
#include "sql/stateless_plan.h"
#include "sql/streams.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

using duck::TextOf;
using duck::Tree;

// With its qualifiers, which are most likely the start of a name with dots.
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
  for (const Tree* table : sql::RelationsIn(query)) {
    // A qualified name is kept even if it repeats a quoted one, so that it is refused.
    if (seen.insert(Lower(FullName(*table))).second || duck::Has(*table, "schema_name")) {
      tables.push_back(table);
    }
  }
  return tables;
}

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

// The operator that gives the query's rows for the batches of relation `fed`.
std::shared_ptr<Operator> Branch(std::shared_ptr<const sql::ViewQuery> query,
                                 std::vector<sql::Relation> relations, size_t fed) {
  std::swap(relations[0], relations[fed]);
  return MakeTransformOperator([query = std::move(query), relations = std::move(relations)](
                                   const std::shared_ptr<arrow::Schema>& input) {
    std::vector<sql::Relation> current = relations;
    current[0].schema = input;
    auto plan = sql::PlanStateless(*query, current);
    const auto& first = relations[0].schema;
    if (plan.ok() || !first || first->Equals(*input)) return plan;
    return arrow::Result<Transform>(
        At(fmt::format("the columns of {} have changed, and no longer fit the query. Declare them, "
                       "or name those that the query needs",
                       Quoted(relations[0].name)),
           plan.status()));
  });
}

}  // namespace

arrow::Result<Node> AddView(Topology& topology, std::string name, std::string_view sql,
                            const std::map<std::string, Node>& relations) {
  const auto query = std::make_shared<sql::ViewQuery>(std::string(sql));
  ARROW_ASSIGN_OR_RAISE(query->tree, duck::ParseQuery(query->sql));
  ARROW_RETURN_NOT_OK(sql::CheckStateless(query->tree, sql));

  const std::vector<const Tree*> tables = FirstMentions(query->tree);
  std::vector<Node> nodes;
  std::vector<sql::Relation> read;
  for (const Tree* table : tables) {
    ARROW_ASSIGN_OR_RAISE(nodes.emplace_back(), Resolve(*table, relations, sql));
    ARROW_ASSIGN_OR_RAISE(auto schema, topology.SchemaOf(nodes.back()));
    if (!schema && tables.size() > 1) {
      return duck::FaultIn(*table,
                           fmt::format("a UNION ALL of several sources or views needs the columns "
                                       "of {} before it runs; declare them",
                                       Quoted(FullName(*table))),
                           {sql});
    }
    read.push_back({FullName(*table), std::move(schema)});
  }

  std::vector<std::shared_ptr<Operator>> branches;
  for (size_t fed = 0; fed < read.size(); ++fed) {
    branches.push_back(Branch(query, read, fed));
    ARROW_RETURN_NOT_OK(branches.back()->OutputSchema(read[fed].schema));
  }
  if (branches.size() == 1) return topology.AddOperator(std::move(name), branches[0], nodes[0]);
  for (size_t fed = 0; fed < read.size(); ++fed) {
    nodes[fed] = topology.AddOperator(fmt::format("{} (from {})", name, read[fed].name),
                                      branches[fed], nodes[fed]);
  }
  return topology.AddMerge(std::move(name), nodes);
}

arrow::Result<std::vector<std::string>> RelationsOf(std::string_view sql) {
  ARROW_ASSIGN_OR_RAISE(const Tree query, duck::ParseQuery(std::string(sql)));
  std::vector<std::string> names;
  for (const Tree* table : FirstMentions(query)) names.push_back(FullName(*table));
  return names;
}

}  // namespace tailrace
