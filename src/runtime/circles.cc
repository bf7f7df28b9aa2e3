#include "runtime/circles.h"

#include <algorithm>
#include <map>
#include <set>

#include "topology/graph.h"
#include "topology/placement.h"

namespace tailrace {
namespace {

/// Sources whose rows meet.
struct Meeting {
  std::set<int> sources;
  bool across_partitions = false;
};

/// No source is in two of them.
std::vector<Meeting> MeetingsIn(const Topology& topology) {
  const auto& entries = topology.entries();
  std::map<const void*, Meeting> by_place;
  for (int node = 0; node < std::ssize(entries); ++node) {
    const auto* stateful = RoleOf<Stateful>(entries[node]);
    const auto* sink = RoleOf<ExchangeSink>(entries[node]);
    Meeting* meeting = nullptr;
    if (sink && sink->exchange->plan && TracksTime(*sink->exchange->plan)) {
      meeting = &by_place[sink->exchange.get()];
      meeting->across_partitions = true;
    } else if (stateful && TracksTime(*stateful->plan) && TopicsBehind(topology, node).size() > 1) {
      meeting = &by_place[stateful];
    } else {
      continue;
    }
    const std::vector<bool> feeds = AncestorsOf(topology, node);
    for (int up = 0; up < node; ++up) {
      if (feeds[up] && RoleOf<Source>(entries[up])) meeting->sources.insert(up);
    }
  }
  std::vector<Meeting> meetings;
  for (auto& [place, meeting] : by_place) {
    std::erase_if(meetings, [&](const Meeting& other) {
      const auto is_shared = [&](int source) { return meeting.sources.contains(source); };
      if (std::ranges::none_of(other.sources, is_shared)) return false;
      meeting.sources.insert_range(other.sources);
      meeting.across_partitions |= other.across_partitions;
      return true;
    });
    meetings.push_back(meeting);
  }
  return meetings;
}

}  // namespace

std::optional<BatchOrder::Partitions> CirclesOf(Execution& execution) {
  const Topology& topology = execution.topology();
  std::vector<Meeting> meetings = MeetingsIn(topology);
  if (meetings.empty()) return std::nullopt;
  StageState& state = *execution.state();
  const auto circle_of = [&, meetings](const TopicPartition& partition) -> std::optional<int64_t> {
    for (int64_t index = 0; index < std::ssize(meetings); ++index) {
      for (const int node : meetings[index].sources) {
        const Source& source = *RoleOf<Source>(topology.entries()[node]);
        if (source.exchange ? source.topics[0] != partition.topic
                            : !state.clocks().Reads(node, partition.topic)) {
          continue;
        }
        // An internal topic is a commit behind its sources, which so cannot wait for it.
        const int64_t circle = 2 * index + (source.exchange ? 1 : 0);
        return (circle << 32) + (meetings[index].across_partitions ? 0 : partition.partition);
      }
    }
    return std::nullopt;
  };
  return BatchOrder::Partitions{circle_of, std::bind_front(&StageState::WatermarkOf, &state)};
}

}  // namespace tailrace
