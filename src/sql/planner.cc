#include "sql/planner.h"

#include <algorithm>

#include <arrow/array/data.h>
#include <arrow/record_batch.h>
#include <fmt/format.h>

#include "base/text.h"
#include "ops/transform.h"
#include "sql/aggregates.h"
#include "sql/joins.h"
#include "sql/ranking.h"
#include "sql/stateless_plan.h"
#include "sql/stream_functions.h"
#include "sql/streams.h"
#include "sql/tracing.h"
#include "sql/trees.h"
#include "tailrace/base/status.h"
#include "tailrace/record/metadata.h"
#include "topology/graph.h"

namespace tailrace::sql {
namespace {

using duck::Has;
using duck::TextOf;
using duck::Tree;

/// Marks the fault of needing a node's columns before they are known.
class UnknownColumns final : public arrow::StatusDetail {
 public:
  const char* type_id() const override { return "tailrace::sql::UnknownColumns"; }
  std::string ToString() const override { return ""; }
};

// The operator that gives the query's rows for the batches of relation `fed`.
std::shared_ptr<Operator> Branch(std::shared_ptr<const ViewQuery> query,
                                 std::vector<Relation> relations, size_t fed) {
  std::swap(relations[0], relations[fed]);
  return MakeTransformOperator([query = std::move(query), relations = std::move(relations)](
                                   const std::shared_ptr<arrow::Schema>& input) {
    std::vector<Relation> current = relations;
    current[0].schema = input;
    auto plan = PlanStateless(*query, current);
    const auto& first = relations[0].schema;
    if (plan.ok() || !first || first->Equals(*input)) return plan;
    return arrow::Result<Transform>(
        At(fmt::format("the columns of {} have changed, and no longer fit the query. Declare them, "
                       "or name those that the query needs",
                       Quoted(relations[0].name)),
           plan.status()));
  });
}

// A part of a select list whose values compare otherwise than their text does.
const Tree* FindOwnOrdering(const Tree& query) {
  const Tree* found = nullptr;
  const auto look = [&](const Tree& node) {
    const bool is_enum =
        Has(node, "cast_type") && Lower(TextOf(node["cast_type"]["type_info"], "name")) == "enum";
    if (is_enum || TextOf(node, "class") == "COLLATE") found = &node;
    return TextOf(node, "class") != "COMPARISON";
  };
  duck::Walk(query, [&](const Tree& node) {
    if (node.contains("select_list")) duck::Walk(node["select_list"], look);
    return true;
  });
  return found;
}

std::shared_ptr<Operator> RequireEventTime() {
  using Batch = std::shared_ptr<arrow::RecordBatch>;
  return MakeTransformOperator([](const std::shared_ptr<arrow::Schema>& input) {
    const int time = input->GetFieldIndex(kEventTimeColumn);
    const auto check = [time](const Batch& batch) -> arrow::Result<Batch> {
      if (time < 0 || batch->column_data(time)->GetNullCount() == 0) return batch;
      return arrow::Status::Invalid("its event time is null or implausible, so it has no window");
    };
    return Transform{input, check, CopiesOfAll(*input)};
  });
}

}  // namespace

Planner::Planner(Topology topology, std::string view, std::string_view sql,
                 std::map<std::string, Node> relations, Lookups lookups)
    : topology_(std::move(topology)),
      view_(std::move(view)),
      sql_(sql),
      relations_(std::move(relations)),
      lookups_(std::move(lookups)) {}

arrow::Result<Node> Planner::PlanView(Tree query) {
  const Planner before = *this;
  const Tree written = query;
  const arrow::Status lowered = LowerQuery(query);
  const bool as_written = lowered.ok() && query == written;
  auto view = lowered.ok() ? AddLast(std::move(query), as_written) : lowered;
  if (view.ok() || as_written) return view;

  *this = before;
  std::vector<Relation> read;
  for (const auto& [name, node] : relations_) {
    ARROW_ASSIGN_OR_RAISE(auto schema, topology_.SchemaOf(node));
    if (!schema && dynamic_cast<const UnknownColumns*>(view.status().detail().get()) != nullptr) {
      // A pipeline plans again once it has sampled its sources.
      const auto refuse = [message = view.status().message()](const auto& /*input*/) {
        return arrow::Result<Transform>(ConfigFault(message));
      };
      return topology_.AddOperator(view_, MakeTransformOperator(refuse), node);
    }
    if (schema) read.push_back({name, std::move(schema)});
  }
  for (const auto& [name, table] : lookups_) read.push_back({name, table->schema()});
  return WithPlace(ConfigFault(view.status().message()), {std::string(sql_), written}, read);
}

arrow::Result<Node> Planner::AddLast(Tree query, bool as_written) {
  const auto is_exposed = [this](const Tree* table) {
    const auto relation = relations_.find(Lower(FullName(*table)));
    return relation != relations_.end() && MayHaveNullBounds(relation->second.index);
  };
  if (std::ranges::none_of(FirstMentions(query), is_exposed)) {
    return AddStateless(view_, std::move(query), as_written);
  }
  ARROW_ASSIGN_OR_RAISE(const Stream rows, Plan(std::move(query), "rows"));
  return topology_.AddOperator(view_, RequireEventTime(), rows.node);
}

bool Planner::MayHaveNullBounds(int index) const {
  if (window_entries_.empty() || index < window_entries_.front()) return false;
  const Topology::Entry& entry = topology_.entries()[index];
  if (RoleOf<Stateful>(entry)) return false;
  return std::ranges::contains(window_entries_, index) ||
         std::ranges::any_of(entry.parents, [this](int up) { return MayHaveNullBounds(up); });
}

arrow::Result<Stream> Planner::Plan(Tree query, std::string_view kind) {
  ARROW_RETURN_NOT_OK(LowerQuery(query));
  if (const Tree* lost = FindOwnOrdering(query)) {
    return Fault(*lost,
                 "COLLATE and ENUM are not supported in a column that goes into state, which would "
                 "compare it as plain text. Use lower(), strip_accents() or CASE");
  }
  std::string name = NameFor(kind);
  ARROW_ASSIGN_OR_RAISE(const Node node, AddStateless(name, std::move(query), false));
  return Register(std::move(name), node);
}

arrow::Result<Stream> Planner::PlanTable(Tree table, std::string_view kind) {
  ARROW_RETURN_NOT_OK(LowerTable(table));
  if (!IsPlainTable(table)) {
    return Plan(duck::SelectAll(std::move(table)), kind);
  }
  const std::string name(TextOf(table, "table_name"));
  return StreamOf(name, relations_.at(Lower(name)));
}

arrow::Result<std::shared_ptr<arrow::Schema>> Planner::ColumnsOf(Tree query) const {
  Planner scratch = *this;
  ARROW_ASSIGN_OR_RAISE(const Stream stream, scratch.Plan(std::move(query), "columns"));
  return WithoutMetadata(*stream.schema);
}

arrow::Status Planner::LowerQuery(Tree& query) {
  const std::string_view kind = TextOf(query, "type");
  if (kind == "SET_OPERATION_NODE") {
    ARROW_RETURN_NOT_OK(LowerQuery(query["left"]));
    return LowerQuery(query["right"]);
  }
  if (kind != "SELECT_NODE" || !ReadsStream(query["from_table"])) return arrow::Status::OK();
  const auto known = std::ranges::find(lowered_, query, &std::pair<Tree, Tree>::first);
  if (known != lowered_.end()) {
    query = known->second;
    return arrow::Status::OK();
  }
  Tree written = query;
  ARROW_RETURN_NOT_OK(LowerSelect(query));
  if (query != written) lowered_.emplace_back(std::move(written), query);
  return arrow::Status::OK();
}

arrow::Status Planner::LowerSelect(Tree& select) {
  ARROW_RETURN_NOT_OK(LowerJoins(*this, select));
  ARROW_ASSIGN_OR_RAISE(const bool grouped, IsGrouped(select));
  ARROW_RETURN_NOT_OK(grouped ? LowerAggregate(*this, select) : LowerTable(select["from_table"]));
  ARROW_RETURN_NOT_OK(LowerRanking(*this, select));
  return LowerDistinct(*this, select);
}

arrow::Status Planner::LowerTable(Tree& table) {
  if (!ReadsStream(table)) return arrow::Status::OK();
  const std::string_view kind = TextOf(table, "type");
  if (kind == "SUBQUERY") return LowerQuery(table["subquery"]["node"]);
  if (kind == "JOIN") {
    ARROW_RETURN_NOT_OK(LowerTable(table["left"]));
    return LowerTable(table["right"]);
  }
  return duck::IsStreamFunction(table) ? LowerStreamFunction(*this, table) : arrow::Status::OK();
}

arrow::Result<Stream> Planner::AddOperator(std::string_view kind, std::shared_ptr<Operator> op,
                                           const Stream& parent) {
  ARROW_RETURN_NOT_OK(op->OutputSchema(parent.schema));
  const std::string name = NameFor(kind);
  return Register(name, topology_.AddOperator(name, std::move(op), parent.node));
}

arrow::Result<Stream> Planner::AddStateful(std::string_view kind, const StatefulOperator& op,
                                           const std::vector<Stream>& parents) {
  std::vector<Node> nodes;
  nodes.reserve(parents.size());
  for (const Stream& parent : parents) nodes.push_back(parent.node);
  const std::string name = NameFor(kind);
  const Node node = topology_.AddStateful(name, op, nodes);
  ARROW_RETURN_NOT_OK(RoleOf<Stateful>(topology_.entries()[node.index])->fault);
  return Register(name, node);
}

arrow::Result<Stream> Planner::AddWindows(const Window& window, const Stream& parent) {
  ARROW_ASSIGN_OR_RAISE(Stream stream, AddOperator("windows", AssignWindows(window), parent));
  window_entries_.push_back(stream.node.index);
  return stream;
}

arrow::Result<Stream> Planner::WithoutNullBounds(const Stream& stream) {
  if (!MayHaveNullBounds(stream.node.index)) return stream;
  return AddOperator("times", RequireEventTime(), stream);
}

std::optional<WindowBound> Planner::BoundOf(const Stream& stream, const std::string& column) const {
  return stream.facts.timed ? BoundOf(stream.node.index, column) : std::nullopt;
}

std::optional<WindowBound> Planner::BoundOf(int index, const std::string& column) const {
  const Topology::Entry& entry = topology_.entries()[index];
  // A source's tags are some other pipeline's.
  if (entry.parents.empty()) return std::nullopt;
  const int parent = entry.parents[0];
  if (RoleOf<Merge>(entry)) {
    const auto bound = BoundOf(parent, column);
    const auto agrees = [&](int other) { return BoundOf(other, column) == bound; };
    return std::ranges::all_of(entry.parents, agrees) ? bound : std::nullopt;
  }
  if (const auto* op = RoleOf<std::shared_ptr<Operator>>(entry)) {
    const auto input = SchemaAt(topology_, parent);
    if (!input) return std::nullopt;
    const std::string origin = (*op)->CopiedFrom(input, column);
    if (!origin.empty()) return BoundOf(parent, origin);
  }
  const auto schema = SchemaAt(topology_, index);
  const auto field = schema ? schema->GetFieldByName(column) : nullptr;
  return field ? WindowBoundOf(*field) : std::nullopt;
}

arrow::Status Planner::Fault(const Tree& tree, std::string message) const {
  return duck::FaultIn(tree, std::move(message), user());
}

std::string Planner::NameFor(std::string_view kind) {
  const int count = ++kind_counts_[std::string(kind)];
  return fmt::format("{} ({}{})", view_, kind, count == 1 ? "" : fmt::format(" {}", count));
}

arrow::Result<Stream> Planner::Register(std::string name, Node node) {
  if (!relations_.emplace(Lower(name), node).second) {
    return ConfigFault(fmt::format("this view needs the name {}. Rename that one", Quoted(name)));
  }
  return StreamOf(std::move(name), node);
}

arrow::Result<Stream> Planner::StreamOf(std::string name, Node node) const {
  Stream stream{std::move(name), node};
  ARROW_ASSIGN_OR_RAISE(stream.schema, topology_.SchemaOf(node));
  if (!stream.schema) {
    return arrow::Status::Invalid(
               "a query that keeps state needs its input's columns before it runs. Declare them")
        .WithDetail(std::make_shared<UnknownColumns>());
  }
  ARROW_ASSIGN_OR_RAISE(stream.facts, topology_.FactsOf(node));
  return stream;
}

// A later result finds the row that it replaces by its key, so a key must keep to one row.
arrow::Status Planner::CheckChanging(const Tree& query, Node read) const {
  ARROW_ASSIGN_OR_RAISE(const StreamFacts facts, topology_.FactsOf(read));
  const Tree* multiplier = nullptr;
  duck::Walk(query, [&](const Tree& node) {
    const std::string_view kind = TextOf(node, "type");
    const std::string_view function = TextOf(node, "function_name");
    if (kind == "SET_OPERATION_NODE" || kind == "JOIN" || function == "unnest" ||
        function == "unlist") {
      multiplier = &node;
    }
    return TextOf(node, "class") != "SUBQUERY";
  });
  if (!facts.changing || multiplier == nullptr) return arrow::Status::OK();
  return Fault(*multiplier,
               "results that change need one row for each key, so UNION ALL, JOIN and unnest "
               "cannot follow them. Use those before the GROUP BY, or add a window");
}

arrow::Result<Node> Planner::AddStateless(const std::string& name, Tree tree, bool as_written) {
  const auto query =
      std::make_shared<const ViewQuery>(std::string(as_written ? sql_ : ""), std::move(tree));
  ARROW_RETURN_NOT_OK(CheckStateless(query->tree, sql_));

  const std::vector<const Tree*> tables = FirstMentions(query->tree);
  std::vector<Node> nodes;
  std::vector<Relation> read;
  for (const Tree* table : tables) {
    nodes.push_back(relations_.at(Lower(FullName(*table))));
    ARROW_ASSIGN_OR_RAISE(auto schema, topology_.SchemaOf(nodes.back()));
    if (!schema && tables.size() > 1) {
      return Fault(*table, fmt::format("a UNION ALL of several sources or views needs the columns "
                                       "of {} before it runs; declare them",
                                       Quoted(FullName(*table))));
    }
    if (schema) ARROW_RETURN_NOT_OK(CheckChanging(query->tree, nodes.back()));
    read.push_back({FullName(*table), std::move(schema)});
  }

  std::vector<std::shared_ptr<Operator>> branches;
  for (size_t fed = 0; fed < read.size(); ++fed) {
    branches.push_back(Branch(query, read, fed));
    ARROW_RETURN_NOT_OK(branches.back()->OutputSchema(read[fed].schema));
  }
  if (branches.size() == 1) return topology_.AddOperator(name, branches[0], nodes[0]);
  for (size_t fed = 0; fed < read.size(); ++fed) {
    nodes[fed] = topology_.AddOperator(fmt::format("{} (from {})", name, read[fed].name),
                                       branches[fed], nodes[fed]);
  }
  return topology_.AddMerge(name, nodes);
}

}  // namespace tailrace::sql
