// What a flow knows of its nodes: how they are joined, their instances, and their watermarks.

#include <algorithm>

#include <fmt/format.h>

#include "base/text.h"
#include "tailrace/base/status.h"
#include "topology/flow.h"
#include "topology/graph.h"
#include "topology/placement.h"

namespace tailrace {
namespace {

constexpr int32_t kEveryPartition = -1;
/// Between commits, a repartition passes watermarks on after this many rows, so that the state
/// behind it does not grow with the commit interval.
constexpr int64_t kAnnounceRows = 16'000;

void KeepLeast(std::optional<Progress>& least, const std::optional<Progress>& other) {
  if (other) least = Least(least.value_or(*other), *other);
}

}  // namespace

std::vector<bool> OrderedNodes(const Topology& topology) {
  std::vector<bool> ordered;
  for (const Topology::Entry& entry : topology.entries()) {
    const auto* source = RoleOf<Source>(entry);
    ordered.push_back(RoleOf<Stateful>(entry) || RoleOf<ExchangeSink>(entry) ||
                      (source && source->exchange) ||
                      std::ranges::any_of(entry.parents, [&](int up) { return !!ordered[up]; }));
  }
  return ordered;
}

arrow::Result<std::unique_ptr<Flow>> Flow::Make(Parts parts) {
  std::unique_ptr<Flow> flow(new Flow(std::move(parts)));
  flow->nodes_ = std::vector<NodeState>(flow->parts_.topology.entries().size());
  for (int node = 0; node < std::ssize(flow->nodes_); ++node) {
    ARROW_RETURN_NOT_OK(At(Describe(flow->entry(node)), flow->Link(node)));
  }
  return flow;
}

Flow::~Flow() {
  if (parts_.budget) parts_.budget->Add(-state_bytes_);
}

bool Flow::combines(int node) const {
  const auto* stateful = RoleOf<Stateful>(entry(node));
  return stateful && stateful->combines;
}

arrow::Status Flow::Link(int index) {
  const Topology& topology = parts_.topology;
  const std::vector<int>& parents = entry(index).parents;
  NodeState& node = nodes_[index];
  node.shown = entry(index);
  node.source = parents.empty() ? RoleOf<Source>(entry(index)) : nodes_[parents[0]].source;
  for (int input = 0; input < std::ssize(parents); ++input) {
    nodes_[parents[input]].children.push_back({index, input});
  }
  const auto* sink = RoleOf<ExchangeSink>(entry(index));
  if (sink && sink->exchange->plan) {
    node.plan = sink->exchange->plan.get();
    node.shown = {sink->exchange->node, Stateful()};
    if (combines(parents[0])) {
      nodes_[parents[0]].shown = node.shown;
    } else {
      node.inputs = {sink->exchange->schemas[sink->input]};
    }
  } else if (IsSink(entry(index))) {
    if (sink) node.shown.name = sink->exchange->node;
    ARROW_ASSIGN_OR_RAISE(node.facts, topology.FactsOf(topology.node(index)));
    const std::vector<bool> feeds = AncestorsOf(topology, index);
    for (int up = 0; up < index; ++up) {
      const StatefulPlan* plan = nodes_[up].plan;
      if (feeds[up] && plan && plan->changing) nodes_[up].sinks.push_back(index);
    }
  }
  const auto* stateful = RoleOf<Stateful>(entry(index));
  if (!stateful) return arrow::Status::OK();
  node.plan = stateful->plan.get();
  const auto* source = RoleOf<Source>(entry(parents[0]));
  node.follows_exchange = source && source->exchange;
  if (node.follows_exchange) node.inputs = source->exchange->schemas;
  for (int input = 0; input < std::ssize(parents) && !node.follows_exchange; ++input) {
    ARROW_ASSIGN_OR_RAISE(const auto schema, topology.SchemaOf(topology.node(parents[input])));
    node.inputs.push_back(InputSchema(*node.plan, input, *schema));
  }
  if (stateful->combines) return arrow::Status::OK();
  node.topics = TopicsBehind(topology, index);
  for (const auto [up, read] : Behind<Source>(topology, index)) {
    if (read->topic_pattern.empty()) continue;
    return ConfigFault(fmt::format(
        "it keeps state in the partitions of {}, whose topic_pattern may come to match others. "
        "List the topics, or give the operator columns to partition by",
        Describe(entry(up))));
  }
  return arrow::Status::OK();
}

void Flow::SetHeld(std::vector<TopicPartition> held) {
  held_ = std::move(held);
  for (int node = 0; node < std::ssize(nodes_); ++node) {
    nodes_[node].writer.reset();
    nodes_[node].combined = {};
    if (combines(node)) Drop(node, kEveryPartition);
  }
}

arrow::Result<Flow::Instance*> Flow::Create(int node, int32_t partition) {
  Drop(node, partition);
  auto made = Catching([&] { return nodes_[node].plan->instantiate(partition); });
  if (made.ok() && !*made) made = ConfigFault("its operator made no processor");
  ARROW_RETURN_NOT_OK(At(Describe(nodes_[node].shown), made.status()));
  Instance& instance = nodes_[node].instances[partition];
  instance.processor = *std::move(made);
  if (nodes_[node].follows_exchange) instance.saved.heard.resize(entry(node).parents.size());
  return &instance;
}

void Flow::Drop(int node, int32_t partition) {
  const auto dropped = nodes_[node].instances.extract(partition);
  if (!dropped) return;
  state_bytes_ -= dropped.mapped().bytes;
  if (parts_.budget) parts_.budget->Add(-dropped.mapped().bytes);
}

arrow::Status Flow::Weigh(Instance& instance) {
  const int64_t bytes = instance.processor->state_bytes();
  const int64_t more = bytes - std::exchange(instance.bytes, bytes);
  state_bytes_ += more;
  peak_state_bytes_ = std::max(peak_state_bytes_, state_bytes_);
  if (!parts_.budget || parts_.budget->Add(more) || more <= 0) return arrow::Status::OK();
  std::pair<int64_t, const Topology::Entry*> largest;
  for (const NodeState& node : nodes_) {
    int64_t total = 0;
    for (const auto& [partition, each] : node.instances) total += each.bytes;
    if (total > largest.first) largest = {total, &node.shown};
  }
  return arrow::Status::OutOfMemory(fmt::format(
      "{}: its state has grown to {} MiB, and the memory limit leaves {} MiB for all state. "
      "Nothing since the last commit is kept. Raise --memory-limit, run more copies, or give it "
      "shorter windows or fewer keys",
      Describe(*largest.second), largest.first >> 20, parts_.budget->limit_bytes() >> 20));
}

arrow::Result<Flow::Instance*> Flow::InstanceFor(int node, const Place& place) {
  const int32_t partition = combines(node) ? kEveryPartition : place.origin.partition;
  const auto found = nodes_[node].instances.find(partition);
  if (found != nodes_[node].instances.end()) return &found->second;
  TAILRACE_CHECK(combines(node));
  return Create(node, partition);
}

Flow::Place Flow::PlaceOf(int node, int32_t partition) const {
  if (!nodes_[node].topics.empty()) return Untraced({nodes_[node].topics[0], partition});
  if (combines(node)) node = nodes_[node].children[0].node;
  return Untraced({RoleOf<ExchangeSink>(entry(node))->exchange->TopicIn(parts_.pipeline), -1});
}

arrow::Result<ExchangeWriter*> Flow::WriterOf(int node) {
  if (nodes_[node].writer) return &*nodes_[node].writer;
  const ExchangeSink& sink = *RoleOf<ExchangeSink>(entry(node));
  const std::string topic = sink.exchange->TopicIn(parts_.pipeline);
  if (topics_[topic] == 0) {
    return arrow::Status::Invalid("the internal topic ", Quoted(topic), " has been deleted. To go ",
                                  "on without the state, run `tailrace offsets FILE --drop-state`");
  }
  return &nodes_[node].writer.emplace(sink, topic, topics_[topic], parts_.outputs);
}

bool Flow::Reaches(int node, const std::string& topic) const {
  if (!nodes_[node].topics.empty()) return std::ranges::contains(nodes_[node].topics, topic);
  return parts_.clocks.Reads(node, topic) ||
         std::ranges::any_of(entry(node).parents, [&](int up) { return Reaches(up, topic); });
}

std::optional<Progress> Flow::ProgressAt(int node, const TopicPartition& origin) const {
  if (!nodes_[node].topics.empty()) {
    if (!Reaches(node, origin.topic)) return std::nullopt;
    const auto found = nodes_[node].instances.find(origin.partition);
    return found == nodes_[node].instances.end() ? Progress() : found->second.output;
  }
  std::optional<Progress> least = parts_.clocks.ProgressOf(node, origin);
  for (const int parent : entry(node).parents) KeepLeast(least, ProgressAt(parent, origin));
  return least;
}

Progress Flow::InputProgress(int node, int32_t partition, const Instance& instance) const {
  std::optional<Progress> least;
  for (const OriginsProgress& input : instance.saved.heard) {
    if (input.empty()) return {};
    for (const auto& [topic, partitions] : input) {
      for (const Progress& progress : partitions) KeepLeast(least, progress);
    }
  }
  for (const std::string& topic : nodes_[node].topics) {
    for (const int parent : entry(node).parents) {
      KeepLeast(least, ProgressAt(parent, {topic, partition}));
    }
  }
  return least.value_or(Progress());
}

arrow::Status Flow::AdvanceCombiner(int node) {
  std::optional<Progress> least;
  for (const TopicPartition& origin : held_) KeepLeast(least, ProgressAt(node, origin));
  if (!least) return arrow::Status::OK();
  ARROW_ASSIGN_OR_RAISE(Instance * instance, InstanceFor(node, {}));
  ARROW_RETURN_NOT_OK(AdvanceInstance(node, kEveryPartition, *instance, *least));
  nodes_[node].combined = *least;
  return arrow::Status::OK();
}

arrow::Status Flow::Advance(std::optional<int32_t> partition) {
  for (int index = 0; index < std::ssize(nodes_); ++index) {
    NodeState& node = nodes_[index];
    if (!node.plan || !TracksTime(*node.plan)) continue;
    if (combines(index)) {
      ARROW_RETURN_NOT_OK(AdvanceCombiner(index));
    } else if (IsSink(entry(index))) {
      if (node.unannounced_rows < kAnnounceRows) continue;
      ARROW_RETURN_NOT_OK(Announce(index, /*flushed=*/false));
    }
    for (auto& [number, instance] : node.instances) {
      if (number == kEveryPartition || number != partition.value_or(number)) continue;
      ARROW_RETURN_NOT_OK(
          AdvanceInstance(index, number, instance, InputProgress(index, number, instance)));
    }
  }
  return arrow::Status::OK();
}

arrow::Status Flow::Announce(int node, bool flushed) {
  nodes_[node].unannounced_rows = 0;
  ARROW_ASSIGN_OR_RAISE(ExchangeWriter * writer, WriterOf(node));
  BadRows bad(PlaceOf(node, kEveryPartition).records);
  ARROW_RETURN_NOT_OK(writer->Flush(bad));
  ARROW_RETURN_NOT_OK(Reject(node, bad));
  if (!TracksTime(*nodes_[node].plan)) return arrow::Status::OK();
  const int parent = entry(node).parents[0];
  OriginsProgress origins;
  for (const auto& [topic, partitions] : topics_) {
    if (Reaches(parent, topic)) origins[topic].resize(partitions);
  }
  // Only the least matters to the reader, and equal ones take no room in its commits.
  std::optional<Progress> least;
  std::vector<Progress*> ours;
  for (const TopicPartition& origin : held_) {
    const auto found = origins.find(origin.topic);
    if (found == origins.end() || origin.partition >= std::ssize(found->second)) continue;
    ours.push_back(&found->second[origin.partition]);
    KeepLeast(least, ProgressAt(parent, origin).value_or(Progress()));
  }
  if (!least) return arrow::Status::OK();
  // A combiner may hold rows of any time that it has not been advanced past.
  if (combines(parent) && !flushed) least = nodes_[parent].combined;
  for (Progress* progress : ours) *progress = *least;
  return writer->Announce(origins);
}

}  // namespace tailrace
