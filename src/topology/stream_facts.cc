#include "topology/stream_facts.h"

#include <algorithm>

#include <arrow/type.h>
#include <fmt/format.h>

#include "base/text.h"
#include "tailrace/base/status.h"
#include "tailrace/record/metadata.h"
#include "topology/graph.h"
#include "topology/placement.h"
#include "topology/table_feed.h"

namespace tailrace {
namespace {

using SchemaPtr = std::shared_ptr<arrow::Schema>;

bool HasTime(const SchemaPtr& schema) {
  return schema && schema->GetFieldByName(std::string(kEventTimeColumn));
}

StreamFacts FactsAt(const Topology& topology, int node) {
  const Topology::Entry& entry = topology.entries()[node];
  if (const auto* source = RoleOf<Source>(entry)) {
    if (!source->time) return {};
    const std::string& name = source->time->column;
    const SchemaPtr schema = SchemaAt(topology, node);
    const int index = schema ? FindColumn(*schema, name) : -1;
    return {true, name.empty() ? std::string(kTimestampColumn)
                  : index < 0  ? name
                               : schema->field(index)->name()};
  }
  if (const auto* stateful = RoleOf<Stateful>(entry)) {
    const StatefulPlan& plan = *stateful->plan;
    return {HasTime(plan.output), plan.time_column, plan.changing, plan.key};
  }
  StreamFacts facts = FactsAt(topology, entry.parents[0]);
  for (size_t other = 1; other < entry.parents.size(); ++other) {
    const StreamFacts more = FactsAt(topology, entry.parents[other]);
    facts.timed &= more.timed;
    facts.changing |= more.changing;
    if (more.time_column != facts.time_column) facts.time_column.clear();
    facts.key.clear();
  }
  const SchemaPtr schema = SchemaAt(topology, node);
  facts.timed &= !schema || HasTime(schema);
  facts.time_column = FollowColumn(topology, node, entry.parents[0], facts.time_column);
  for (std::string& column : facts.key) {
    std::string followed = FollowColumn(topology, node, entry.parents[0], column);
    if (followed.empty()) facts.lost_key = column;
    column = std::move(followed);
  }
  // Part of a final result's key still says where it belongs.
  std::erase(facts.key, "");
  if (facts.changing && !facts.lost_key.empty()) facts.key.clear();
  return facts;
}

arrow::Status CheckTimed(const Topology& topology, int parent) {
  if (FactsAt(topology, parent).timed) return arrow::Status::OK();
  for (const auto [node, source] : Behind<Source>(topology, parent)) {
    if (source->time) continue;
    return ConfigFault(fmt::format(
        "it goes by event time, so {} needs max_delay: how far out of order its rows may come. Add "
        "max_delay = \"5s\", say",
        Describe(topology.entries()[node])));
  }
  return ConfigFault(fmt::format("it goes by event time, which the rows of {} no longer have",
                                 Describe(topology.entries()[parent])));
}

arrow::Status CompleteInput(StatefulPlan::Input& input, const arrow::Schema& schema) {
  if (!input.columns) {
    input.columns = schema.field_names();
    std::erase_if(*input.columns, IsHiddenColumn);
  }
  for (const std::string& column : *input.columns) {
    if (schema.GetFieldIndex(column) >= 0) continue;
    return ConfigFault(fmt::format("the input has no column {}.{}", Quoted(column),
                                   DidYouMean(column, schema.field_names())));
  }
  for (const std::string& column : input.partition_by.value_or(*input.columns)) {
    if (std::ranges::contains(*input.columns, column)) continue;
    return ConfigFault("it is partitioned by " + Quoted(column) + ", which it does not read");
  }
  return arrow::Status::OK();
}

}  // namespace

int FindColumn(const arrow::Schema& schema, const std::string& name) {
  const std::vector<std::string> names = schema.field_names();
  auto found = std::ranges::find(names, Lower(PayloadColumn(name)), Lower);
  if (found == names.end()) found = std::ranges::find(names, name);
  return found == names.end() ? -1 : static_cast<int>(found - names.begin());
}

std::string FollowColumn(const Topology& topology, int node, int parent,
                         const std::string& column) {
  const auto* op = RoleOf<std::shared_ptr<Operator>>(topology.entries()[node]);
  if (!op || column.empty()) return column;
  const SchemaPtr input = SchemaAt(topology, parent);
  const SchemaPtr output = SchemaAt(topology, node);
  if (!input || !output) return "";
  if (IsMetadataColumn(column)) return output->GetFieldByName(column) ? column : "";
  for (const auto& field : output->fields()) {
    if ((*op)->CopiedFrom(input, field->name()) == column) return field->name();
  }
  return "";
}

arrow::Result<StreamFacts> Topology::FactsOf(Node node) const {
  ARROW_RETURN_NOT_OK(SchemaOf(node));
  return FactsAt(*this, node.index);
}

arrow::Result<StatefulPlan> PlanStateful(const Topology& topology, const StatefulOperator& op,
                                         const std::vector<Node>& parents) {
  if (!op) return ConfigFault("the operator is null");
  if (parents.empty()) return ConfigFault("give it a parent");
  std::vector<SchemaPtr> schemas;
  for (const Node parent : parents) {
    ARROW_ASSIGN_OR_RAISE(schemas.emplace_back(), topology.SchemaOf(parent));
    const std::string place = Describe(topology.entries()[parent.index]);
    if (!schemas.back()) {
      return ConfigFault(fmt::format(
          "it keeps state, so needs the columns of {} before it runs. Declare them", place));
    }
    ARROW_RETURN_NOT_OK(RefuseChangeStreams(topology, parent.index));
    if (FactsAt(topology, parent.index).changing) {
      return ConfigFault(fmt::format(
          "the results of {} change, and it could not take an earlier one back. Give that a "
          "window, or compute this from the source",
          place));
    }
  }
  auto planned = Catching([&] { return op(schemas); });
  if (!planned.ok()) return ConfigFault(planned.status().message());
  StatefulPlan plan = *std::move(planned);
  if (plan.inputs.empty()) plan.inputs.resize(parents.size());
  if (plan.inputs.size() != parents.size() || !plan.output || !plan.instantiate) {
    return ConfigFault("its plan needs an input for each parent, an output and `instantiate`");
  }
  for (size_t input = 0; input < parents.size(); ++input) {
    ARROW_RETURN_NOT_OK(CompleteInput(plan.inputs[input], *schemas[input]));
    if (TracksTime(plan)) ARROW_RETURN_NOT_OK(CheckTimed(topology, parents[input].index));
    const auto width = [](const auto& key) { return key.size(); };
    if (plan.inputs[input].partition_by.transform(width) !=
        plan.inputs[0].partition_by.transform(width)) {
      return ConfigFault("its inputs must all be partitioned by as many columns");
    }
  }
  for (const std::string& column : plan.key) {
    if (plan.output->GetFieldIndex(column) >= 0) continue;
    return ConfigFault("its key column " + Quoted(column) + " is not in its output");
  }
  if (!plan.combiner != !plan.merger || (plan.combiner && parents.size() > 1)) {
    return ConfigFault("a combiner needs a merger, and just one input");
  }
  return plan;
}

}  // namespace tailrace
