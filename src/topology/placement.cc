#include "topology/placement.h"

#include <algorithm>
#include <cctype>
#include <set>

#include <arrow/type.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "record/keys.h"
#include "tailrace/base/status.h"
#include "tailrace/codec/canonical_key.h"
#include "tailrace/record/metadata.h"
#include "topology/fingerprint.h"
#include "topology/graph.h"
#include "topology/stream_facts.h"
#include "topology/topic_matcher.h"

namespace tailrace {
namespace {

using Entry = Topology::Entry;
using SchemaPtr = std::shared_ptr<arrow::Schema>;

bool HasCheckpoints(const Entry& entry) {
  const auto* stateful = RoleOf<Stateful>(entry);
  return stateful && !stateful->combines;
}

std::string HashText(std::string_view text) { return fmt::format("{:016x}", HashKey(text)); }

/// What its checkpoints depend on, wherever it is placed.
std::string Fingerprint(const Topology& topology, int node) {
  const Entry& entry = topology.entries()[node];
  const StatefulPlan& plan = *RoleOf<Stateful>(entry)->plan;
  std::string text = WithoutKeywordQuotes(plan.fingerprint);
  for (int input = 0; input < std::ssize(entry.parents); ++input) {
    const SchemaPtr schema = InputSchema(plan, input, *SchemaAt(topology, entry.parents[input]));
    for (const auto& field : schema->fields()) text += "\n" + TypeMark(*field->type());
  }
  for (const auto [behind, source] : Behind<Source>(topology, node)) {
    if (!plan.timed || !source->time) continue;
    text += fmt::format("\n{} {}", Lower(source->time->column),
                        static_cast<int>(source->time->unit.value_or(arrow::TimeUnit::MILLI)));
  }
  return text;
}

/// How a stream's rows are shared among partitions.
struct Spread {
  /// The source or repartitioned node that shared them out; -1 for several.
  int origin = -1;
  bool by_source = false;
  /// 0 if it is not known.
  int32_t partitions = 0;
  /// Rows that are equal in these share a partition. None says nothing.
  std::vector<std::string> columns;

  void ForgetIfAnyIsLost() {
    if (std::ranges::contains(columns, "")) columns.clear();
  }
};

/// Where the columns of `spread` stand in `key`; nothing unless they all do.
std::vector<size_t> PlacesIn(const std::vector<std::string>& key, const Spread& spread) {
  std::vector<size_t> places;
  for (const std::string& column : spread.columns) {
    const auto found = std::ranges::find(key, column);
    if (found == key.end()) return {};
    places.push_back(found - key.begin());
  }
  return places;
}

bool MeetAlready(const StatefulPlan& plan, const std::vector<Spread>& inputs) {
  if (!plan.inputs[0].partition_by) return true;
  if (std::ranges::all_of(inputs, [](const Spread& input) { return input.partitions == 1; })) {
    return true;
  }
  const Spread& first = inputs[0];
  const std::vector<size_t> places = PlacesIn(*plan.inputs[0].partition_by, first);
  for (size_t input = 1; input < inputs.size(); ++input) {
    const Spread& other = inputs[input];
    // Counts that are not known yet are compared when the stage starts.
    const bool alike =
        other.origin == first.origin ||
        (other.by_source && first.by_source &&
         (other.partitions == first.partitions || other.partitions == 0 || first.partitions == 0));
    if (!alike || PlacesIn(*plan.inputs[input].partition_by, other) != places) return false;
  }
  return !places.empty();
}

class Placer {
 public:
  explicit Placer(const Topology& topology)
      : topology_(topology), moved_(topology.entries().size()), spreads_(moved_.size()) {}

  std::vector<Entry> Place() {
    std::vector<bool> wanted(moved_.size());
    for (int index = 0; index < std::ssize(wanted); ++index) {
      if (!IsSink(topology_.entries()[index])) continue;
      std::ranges::transform(wanted, AncestorsOf(topology_, index), wanted.begin(),
                             std::logical_or());
    }
    for (int index = 0; index < std::ssize(wanted); ++index) {
      if (wanted[index]) moved_[index] = Add(index);
    }
    while (ForwardOneTable()) {
    }
    return std::move(placed_);
  }

 private:
  int Append(Entry entry) {
    placed_.push_back(std::move(entry));
    return static_cast<int>(placed_.size()) - 1;
  }

  int Add(int index) {
    Entry entry = topology_.entries()[index];
    std::vector<Spread> inputs;
    for (int& parent : entry.parents) {
      inputs.push_back(spreads_[parent]);
      parent = moved_[parent];
    }
    if (RoleOf<Stateful>(entry)) return AddStateful(index, std::move(entry), inputs);
    if (IsSink(entry)) KeyByGroup(index, entry);
    spreads_[index] = SpreadOf(index, inputs);
    return Append(std::move(entry));
  }

  Spread SpreadOf(int index, const std::vector<Spread>& inputs) const {
    const Entry& entry = topology_.entries()[index];
    if (const auto* source = RoleOf<Source>(entry)) {
      // A pattern may come to match a topic of any size.
      if (!source->topic_pattern.empty()) return {};
      Spread spread{index, true, source->partitions};
      const SchemaPtr schema = SchemaAt(topology_, index);
      for (const std::string& name : source->partitioned_by) {
        if (schema) spread.columns.push_back(schema->field(FindColumn(*schema, name))->name());
      }
      return spread;
    }
    Spread spread = inputs[0];
    for (const Spread& other : inputs) {
      if (other.partitions != spread.partitions) spread.partitions = 0;
      if (other.origin != spread.origin || other.columns != spread.columns) spread.columns.clear();
    }
    for (std::string& column : spread.columns) {
      column = FollowColumn(topology_, index, entry.parents[0], column);
    }
    spread.ForgetIfAnyIsLost();
    return spread;
  }

  void KeyByGroup(int index, Entry& entry) const {
    if (Behind<Stateful>(topology_, index).empty()) return;
    const StreamFacts facts = topology_.FactsOf(topology_.node(index)).ValueOrDie();
    std::vector<std::string> group;
    group.reserve(facts.key.size());
    for (const std::string& column : facts.key) group.emplace_back(PayloadName(column));
    if (auto* table = std::get_if<TableSink>(&entry.role)) {
      if (facts.changing && table->key.empty()) table->key = group;
      table->key_is_group = facts.changing || !table->key.empty();
    } else if (auto* topic = std::get_if<TopicSink>(&entry.role); topic && topic->key.empty()) {
      topic->key = group;
      const SchemaPtr schema = SchemaAt(topology_, index);
      const bool as_text = group.size() == 1 && schema &&
                           !arrow::is_nested(schema->GetFieldByName(facts.key[0])->type()->id());
      topic->key_encoder = as_text ? MakeTextKeyEncoder() : MakeJsonKeyEncoder();
    }
  }

  int AddStateful(int index, Entry entry, const std::vector<Spread>& inputs) {
    auto& stateful = std::get<Stateful>(entry.role);
    stateful.placed = true;
    StatefulPlan plan = *stateful.plan;
    plan.fingerprint = Fingerprint(topology_, index);
    const std::vector<std::string> key =
        plan.inputs[0].partition_by.value_or(std::vector<std::string>());
    Spread& spread = spreads_[index];
    if (MeetAlready(plan, inputs)) {
      spread = inputs[0];
      if (!std::ranges::all_of(
              inputs, [&](const Spread& input) { return input.partitions == spread.partitions; })) {
        spread.partitions = 0;
      }
      plan.fingerprint += fmt::format("\n{}", fmt::join(TopicsBehind(topology_, index), ", "));
    } else {
      spread = {index, false, key.empty() ? 1 : 0, key};
      plan.fingerprint += plan.combiner ? "\ncombined" : "\nrepartitioned";
      entry.parents.assign(inputs.size(), Repartition(index, entry, plan));
    }
    const std::vector<size_t> places = PlacesIn(key, spread);
    plan.partition_columns.resize(key.size());
    spread.columns.clear();
    for (const size_t place : places) spread.columns.push_back(plan.partition_columns[place]);
    spread.ForgetIfAnyIsLost();
    stateful.plan = std::make_shared<StatefulPlan>(std::move(plan));
    return Append(std::move(entry));
  }

  /// Returns the source that reads it back, and makes `plan` take what that gives.
  int Repartition(int index, const Entry& entry, StatefulPlan& plan) {
    const auto exchange = NewExchange(entry, "repartition");
    exchange->plan = std::make_shared<StatefulPlan>(plan);
    exchange->fingerprint = HashText(plan.fingerprint);
    exchange->gathers = plan.inputs[0].partition_by->empty();
    for (int input = 0; input < std::ssize(entry.parents); ++input) {
      const SchemaPtr schema = SchemaAt(topology_, topology_.entries()[index].parents[input]);
      exchange->schemas.push_back(InputSchema(plan, input, *schema));
      int parent = entry.parents[input];
      if (plan.combiner) {
        StatefulPlan combiner = plan;
        combiner.output = exchange->schemas.back() = plan.combiner->output;
        combiner.instantiate = plan.combiner->instantiate;
        combiner.changing = combiner.blames_rows = false;
        parent =
            Append({entry.name + " (combiner)",
                    Stateful{std::make_shared<StatefulPlan>(std::move(combiner)), {}, true, true},
                    {parent}});
        plan.instantiate = plan.merger->instantiate;
        plan.inputs[0].columns = plan.combiner->output->field_names();
        if (plan.timed) plan.inputs[0].columns->pop_back();
      }
      Append({fmt::format("{} (input {})", entry.name, input + 1),
              ExchangeSink{exchange, input},
              {parent}});
    }
    return Append(ReaderOf(exchange, "repartition"));
  }

  /// A stateful node runs in one stage. If that is the topic stage, its tables get their rows from
  /// there; which may bring other stateful nodes into it.
  bool ForwardOneTable() {
    const Topology graph(placed_);
    std::set<int> taken;
    for (int index = 0; index < std::ssize(placed_); ++index) {
      if (!IsSink(placed_[index]) || RoleOf<TableSink>(placed_[index])) continue;
      for (const auto node : Behind<Stateful>(graph, index)) taken.insert(node.index);
    }
    const auto is_taken = [&](const auto node) { return taken.contains(node.index); };
    for (int index = 0; index < std::ssize(placed_); ++index) {
      if (!RoleOf<TableSink>(placed_[index]) ||
          std::ranges::none_of(Behind<Stateful>(graph, index), is_taken)) {
        continue;
      }
      Entry table = placed_[index];
      const auto exchange = NewExchange(table, "results");
      exchange->schemas = {SchemaAt(graph, index)};
      placed_[index] = {table.name + " (results)", ExchangeSink{exchange}, table.parents};
      table.parents = {Append(ReaderOf(exchange, "results"))};
      Append(std::move(table));
      return true;
    }
    return false;
  }

  std::shared_ptr<Exchange> NewExchange(const Entry& entry, std::string_view kind) {
    auto exchange = std::make_shared<Exchange>(entry.name, NewSuffix(entry.name, kind));
    const Topology graph(placed_);
    for (const int parent : entry.parents) {
      for (const auto [behind, source] : Behind<Source>(graph, parent)) {
        exchange->roots.append_range(source->exchange ? source->exchange->roots
                                                      : std::vector{*source});
        if (source->exchange) {
          exchange->depth = std::max(exchange->depth, source->exchange->depth + 1);
        }
      }
    }
    return exchange;
  }

  std::string NewSuffix(const std::string& name, std::string_view kind) {
    constexpr size_t kMaxNameBytes = 100;
    std::string plain;
    bool lossy = name.size() > kMaxNameBytes;
    for (const char letter : name.substr(0, kMaxNameBytes)) {
      const bool kept = std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_';
      lossy |= !kept && !std::string_view(" ()-.").contains(letter);
      if (kept || !plain.ends_with('-')) plain += kept ? letter : '-';
    }
    if (!plain.ends_with('-')) plain += '-';
    if (lossy || !suffixes_.insert(plain + std::string(kind)).second) {
      plain += HashText(name).substr(0, 8) + "-";
    }
    return plain.append(kind);
  }

  static Entry ReaderOf(const std::shared_ptr<Exchange>& exchange, std::string_view kind) {
    Source source{.topics = {exchange->suffix}, .on_bad_record = exchange->roots[0].on_bad_record};
    source.exchange = exchange;
    if (std::ranges::all_of(exchange->roots, [](const Source& root) { return !!root.start; })) {
      source.start.emplace();
    }
    return {fmt::format("{} ({})", exchange->node, kind), std::move(source)};
  }

  const Topology& topology_;
  /// By index in `topology_`.
  std::vector<int> moved_;
  std::vector<Spread> spreads_;
  std::vector<Entry> placed_;
  std::set<std::string> suffixes_;
};

}  // namespace

Topology Placed(const Topology& topology) {
  const auto is_unplaced = [](const Entry& entry) {
    return RoleOf<Stateful>(entry) && !RoleOf<Stateful>(entry)->placed;
  };
  if (std::ranges::none_of(topology.entries(), is_unplaced) || !topology.Validate().ok()) {
    return topology;
  }
  return Topology(Placer(topology).Place());
}

Topology WithExchangeTopics(const Topology& topology, const std::string& pipeline) {
  std::vector<Entry> entries = topology.entries();
  for (Entry& entry : entries) {
    auto* source = std::get_if<Source>(&entry.role);
    if (source && source->exchange) source->topics = {source->exchange->TopicIn(pipeline)};
  }
  return Topology(std::move(entries));
}

std::vector<std::shared_ptr<const Exchange>> ExchangesOf(const Topology& topology) {
  std::vector<std::shared_ptr<const Exchange>> exchanges;
  for (const Entry& entry : topology.entries()) {
    const auto exchange = RoleOf<Source>(entry)         ? RoleOf<Source>(entry)->exchange
                          : RoleOf<ExchangeSink>(entry) ? RoleOf<ExchangeSink>(entry)->exchange
                                                        : nullptr;
    if (exchange && !std::ranges::contains(exchanges, exchange)) exchanges.push_back(exchange);
  }
  return exchanges;
}

bool KeepsState(const Topology& topology) {
  return std::ranges::any_of(topology.entries(), HasCheckpoints);
}

SchemaPtr InputSchema(const StatefulPlan& plan, int input, const arrow::Schema& schema) {
  arrow::FieldVector fields;
  for (const std::string& name : *plan.inputs[input].columns) {
    fields.push_back(schema.GetFieldByName(name));
  }
  if (plan.timed) fields.push_back(EventTimeField());
  return arrow::schema(std::move(fields));
}

bool TracksTime(const StatefulPlan& plan) {
  return plan.timed || plan.output->GetFieldByName(std::string(kEventTimeColumn));
}

std::vector<std::string> TopicsBehind(const Topology& topology, int node) {
  std::set<std::string> topics;
  for (const auto [behind, source] : Behind<Source>(topology, node))
    topics.insert_range(source->topics);
  return {topics.begin(), topics.end()};
}

PlanPrint PrintOf(const Topology& topology) {
  PlanPrint print;
  // A stage that only writes a repartition must notice the node being moved into it, or out.
  for (const auto& exchange : ExchangesOf(topology)) {
    if (exchange->plan) print[exchange->node] = "to " + exchange->fingerprint;
  }
  for (const Entry& entry : topology.entries()) {
    if (HasCheckpoints(entry))
      print[entry.name] = HashText(RoleOf<Stateful>(entry)->plan->fingerprint);
  }
  return print;
}

arrow::Status CheckStatefulSink(const Topology& topology, int index) {
  const Entry& entry = topology.entries()[index];
  const auto* table = RoleOf<TableSink>(entry);
  const auto* topic = RoleOf<TopicSink>(entry);
  if ((!table && !topic) || Behind<Stateful>(topology, index).empty()) return arrow::Status::OK();
  if (table && HighestCapture(table->table) >= 0) {
    return ConfigFault(
        "its rows have passed a stateful node, so belong to no one topic. Give the "
        "table a fixed name");
  }
  ARROW_ASSIGN_OR_RAISE(const StreamFacts facts, topology.FactsOf(topology.node(index)));
  if (!facts.changing) return arrow::Status::OK();
  for (const auto merge : Behind<Merge>(topology, index)) {
    if (topology.FactsOf(topology.node(merge.index))->changing) {
      return ConfigFault(
          "rows that replace earlier ones of their group cannot be merged with "
          "others. Give each result a sink of its own");
    }
  }
  if (!facts.lost_key.empty()) {
    return ConfigFault(fmt::format(
        "its rows replace earlier ones of their group, but the group's column {} does not reach "
        "it. Select that column as it is",
        Quoted(facts.lost_key)));
  }
  for (const std::string& column : table ? table->key : topic->key) {
    if (std::ranges::contains(facts.key, Lower(PayloadColumn(column)), Lower)) continue;
    return ConfigFault(fmt::format(
        "its rows replace earlier ones of their group, and key column {} is not one of the "
        "group's. Leave key out",
        Quoted(column)));
  }
  return arrow::Status::OK();
}

}  // namespace tailrace
