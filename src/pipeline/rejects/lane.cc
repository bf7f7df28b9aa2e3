#include "pipeline/rejects/lane.h"

#include <algorithm>

#include "topology/graph.h"
#include "topology/reject_names.h"

namespace tailrace::rejects {

Routes::Routes(const Topology& topology) : topology_(topology), ordered_(OrderedNodes(topology)) {
  const int count = static_cast<int>(topology.entries().size());
  ends_.resize(count);
  for (int node = 0; node < count; ++node) {
    ancestors_.push_back(AncestorsOf(topology, node));
    if (const auto* source = RoleOf<Source>(entry(node))) {
      matchers_[node] = TopicMatcher::Make(*source).ValueOr(TopicMatcher());
    }
    if (!ordered_[node] && !IsSink(entry(node))) continue;
    for (int from = 0; from <= node; ++from) {
      const auto leads_here = [&](int parent) { return !ordered_[parent] && Feeds(from, parent); };
      if (from == node || std::ranges::any_of(entry(node).parents, leads_here)) {
        ends_[from].push_back(node);
      }
    }
  }
}

std::optional<int> Routes::Find(const std::string& name) const {
  std::optional<int> sink;
  for (int node = 0; node < std::ssize(ordered_); ++node) {
    if (!IsSink(entry(node))) {
      if (entry(node).name == name) return node;
    } else if (entry(node).name == name || std::string(kSinkMark) + entry(node).name == name) {
      sink = node;
    }
  }
  return sink;
}

std::string Routes::NameOf(int node) const { return NameInRejects(topology_, entry(node)); }

std::optional<int> Routes::SourceOf(int node, const std::string& topic) const {
  for (const auto& [source, matcher] : matchers_) {
    if (Feeds(source, node) && matcher.Matches(topic)) return source;
  }
  return std::nullopt;
}

std::string Routes::TableOf(int sink, const std::string& topic) const {
  const auto source = SourceOf(sink, topic);
  return source ? matchers_.at(*source).Expand(RoleOf<TableSink>(entry(sink))->table, topic) : "";
}

arrow::Result<Lane> Lane::Make(const Routes& routes, std::optional<int> through,
                               const std::vector<int>& ends, Outputs& outputs, Waiter& waiter) {
  Lane lane;
  std::vector<Topology::Entry> entries;
  std::map<int, int> copies;
  for (int node = 0; node < std::ssize(routes.topology().entries()); ++node) {
    const bool is_behind = through && node != *through && routes.Feeds(*through, node);
    if ((through && !is_behind && !routes.Feeds(node, *through)) ||
        (ends.empty() ? is_behind : std::ranges::none_of(ends, [&](int end) {
          return routes.Feeds(node, end);
        }))) {
      continue;
    }
    Topology::Entry entry = routes.entry(node);
    // The record has been along the ways that go round the node that refused it.
    std::erase_if(entry.parents, [&](int up) { return is_behind && !routes.Feeds(*through, up); });
    for (int& parent : entry.parents) parent = copies.at(parent);
    if (RoleOf<Merge>(entry) && entry.parents.size() == 1) {
      copies[node] = entry.parents[0];
      continue;
    }
    entry.on_bad_record = BadRecordPolicy::kSkip;
    if (ends.empty() && node == through && !RoleOf<TableSink>(entry))
      entry.role = TableSink{kProbe};
    copies[node] = static_cast<int>(entries.size());
    entries.push_back(std::move(entry));
    lane.nodes_.push_back(node);
  }
  ARROW_ASSIGN_OR_RAISE(
      lane.execution_,
      Execution::Make(Topology(std::move(entries)), outputs, waiter,
                      {BadRecordPolicy::kSkip, /*max_bad_in_a_row=*/0, /*logs=*/false}, {}));
  return lane;
}

}  // namespace tailrace::rejects
