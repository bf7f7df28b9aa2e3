#include "topology/origin_clocks.h"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "topology/event_time.h"
#include "topology/graph.h"
#include "topology/placement.h"

namespace tailrace {
namespace {

// How many rows an origin may be ahead of the slowest. Another process's progress shows only
// with its commits, and one with nothing to read may take until it is idle.
constexpr int64_t kLeadRows = 32'000;
constexpr int64_t kLeadOverRemoteRows = 250'000;
constexpr int64_t kLeadOverQuietRows = 1'000'000;

int64_t WatermarkOf(const OriginTime& time) { return time.progress.watermark_us; }
int64_t DrainedOf(const OriginTime& time) { return time.progress.drained_us; }
int64_t LatestOf(const OriginTime& time) { return time.latest_us; }

bool Raise(int64_t& value, int64_t floor) {
  return std::exchange(value, std::max(value, floor)) < floor;
}

/// The user's sources behind `node`, across the repartitions that the stage writes itself.
void AddSourcesBehind(const Topology& topology, int node, std::set<int>& sources) {
  const auto& entries = topology.entries();
  for (const auto [index, source] : Behind<Source>(topology, node)) {
    if (source->time) sources.insert(index);
    for (int writer = 0; writer < index && source->exchange; ++writer) {
      const auto* sink = RoleOf<ExchangeSink>(entries[writer]);
      if (sink && sink->exchange == source->exchange) AddSourcesBehind(topology, writer, sources);
    }
  }
}

}  // namespace

arrow::Result<OriginClocks> OriginClocks::Make(const Topology& topology,
                                               const std::string& pipeline) {
  const auto& entries = topology.entries();
  std::map<std::string, std::set<int>> by_node;
  for (int index = 0; index < std::ssize(entries); ++index) {
    const auto* stateful = RoleOf<Stateful>(entries[index]);
    const auto* sink = RoleOf<ExchangeSink>(entries[index]);
    if (stateful && TracksTime(*stateful->plan)) {
      AddSourcesBehind(topology, index, by_node[entries[index].name]);
    } else if (sink && sink->exchange->plan && TracksTime(*sink->exchange->plan)) {
      AddSourcesBehind(topology, index, by_node[sink->exchange->node]);
    }
  }
  OriginClocks clocks;
  for (const auto& exchange : ExchangesOf(topology)) {
    clocks.internal_topics_.insert(exchange->TopicIn(pipeline));
  }
  for (const auto& [node, sources] : by_node) {
    for (const int index : sources) {
      const Source& source = *RoleOf<Source>(entries[index]);
      ARROW_ASSIGN_OR_RAISE(TopicMatcher matcher, TopicMatcher::Make(source));
      clocks.sources_.try_emplace(index, &entries[index], &*source.time, std::move(matcher), index);
      const int from = clocks.sources_.at(index).group;
      const int to = clocks.sources_.at(*sources.begin()).group;
      for (auto& [other, followed] : clocks.sources_) {
        if (followed.group == from) followed.group = to;
      }
    }
  }
  return clocks;
}

bool OriginClocks::Reads(int source, const std::string& topic) const {
  return Follows(source) && !internal_topics_.contains(topic) &&
         sources_.at(source).matcher.Matches(topic);
}

bool OriginClocks::has_remote() const {
  return std::ranges::any_of(origins_, [](const auto& entry) { return !entry.second.held; });
}

void OriginClocks::SetTopics(const TopicSizes& topics,
                             const std::map<TopicPartition, SavedState>& known) {
  std::erase_if(origins_, [&](const auto& entry) { return !topics.contains(entry.first.topic); });
  std::map<TopicPartition, Origin> added;
  for (const auto& [topic, partitions] : topics) {
    Origin fresh;
    for (const auto& [index, source] : sources_) {
      if (!Reads(index, topic)) continue;
      fresh.lanes[index];
      fresh.idle_after_ms = std::max(fresh.idle_after_ms, source.time->idle_after_ms);
    }
    for (int32_t partition = 0; partition < partitions && !fresh.lanes.empty(); ++partition) {
      const TopicPartition origin{topic, partition};
      if (origins_.contains(origin)) continue;
      const auto saved = known.find(origin);
      if (saved == known.end()) {
        added[origin] = fresh;
      } else {
        Load(origins_[origin] = fresh, saved->second);
      }
    }
  }
  const auto slowest = Slowest([](const auto&, const auto&) { return true; });
  for (auto& [name, origin] : added) {
    for (auto& [source, lane] : origin.lanes) {
      const auto found = slowest.find(sources_.at(source).group);
      if (found == slowest.end()) continue;
      lane.progress.watermark_us = lane.first_watermark_us = found->second.value;
    }
  }
  origins_.merge(added);
}

void OriginClocks::Load(Origin& origin, const SavedState& saved) const {
  for (auto& [source, lane] : origin.lanes) {
    const auto time = saved.times.find(sources_.at(source).entry->name);
    const OriginTime first{{lane.first_watermark_us}};
    lane = {time == saved.times.end() ? first : time->second, {}, 0, lane.first_watermark_us};
  }
  origin.idle = saved.idle;
  origin.moved_at_ms = saved.moved_at_ms;
}

void OriginClocks::Hear(const TopicPartition& origin, const SavedState& saved) {
  const auto found = origins_.find(origin);
  if (found != origins_.end() && !found->second.held) Load(found->second, saved);
}

void OriginClocks::Hold(const TopicPartition& origin, const SavedState& saved, int64_t now_ms) {
  const auto found = origins_.find(origin);
  if (found == origins_.end()) return;
  Load(found->second, saved);
  found->second.held = true;
  if (saved.moved_at_ms == 0) found->second.moved_at_ms = now_ms;
}

void OriginClocks::Drop(const TopicPartition& origin) {
  const auto found = origins_.find(origin);
  if (found != origins_.end()) found->second.held = false;
}

void OriginClocks::Save(const TopicPartition& origin, SavedState& saved) const {
  const auto found = origins_.find(origin);
  if (found == origins_.end()) return;
  saved.times.clear();
  for (const auto& [source, lane] : found->second.lanes) {
    saved.times[sources_.at(source).entry->name] = static_cast<const OriginTime&>(lane);
  }
  saved.idle = found->second.idle;
  saved.moved_at_ms = found->second.moved_at_ms;
}

void OriginClocks::Observe(const TopicPartition& origin, const std::map<int, int64_t>& latest_us,
                           int64_t records, int64_t now_ms) {
  const auto found = origins_.find(origin);
  if (found == origins_.end()) return;
  found->second.idle = false;
  found->second.moved_at_ms = now_ms;
  for (auto& [source, lane] : found->second.lanes) {
    const auto latest = latest_us.find(source);
    if (latest == latest_us.end() || latest->second == kNoWatermark) continue;
    Raise(lane.latest_us, latest->second);
    Raise(lane.progress.watermark_us,
          latest->second - sources_.at(source).time->max_delay_ms * 1000);
    // Small batches share an entry, so that the queue stays short while another origin is stuck.
    if (lane.batches.empty() || lane.batches.back().second >= kLeadRows / 32) {
      lane.batches.emplace_back(0, 0);
    }
    lane.batches.back() = {WatermarkOf(lane), lane.batches.back().second + records};
    lane.records += records;
  }
}

std::optional<Progress> OriginClocks::ProgressOf(int source, const TopicPartition& origin) const {
  const auto found = origins_.find(origin);
  if (found == origins_.end()) return std::nullopt;
  const auto lane = found->second.lanes.find(source);
  if (lane == found->second.lanes.end()) return std::nullopt;
  return lane->second.progress;
}

std::map<int, OriginClocks::Extreme> OriginClocks::Slowest(const Counts& counts) const {
  std::map<int, Extreme> slowest;
  for (const auto& [name, origin] : origins_) {
    if (!counts(name, origin)) continue;
    for (const auto& [source, lane] : origin.lanes) {
      Extreme& least = slowest[sources_.at(source).group];
      if (!least.origin || WatermarkOf(lane) < least.value) {
        least = {&name, source, WatermarkOf(lane)};
      }
    }
  }
  return slowest;
}

std::map<int, int64_t> OriginClocks::Most(int64_t (*of)(const OriginTime&)) const {
  std::map<int, int64_t> most;
  for (const auto& [name, origin] : origins_) {
    for (const auto& [source, lane] : origin.lanes) {
      Raise(most.try_emplace(sources_.at(source).group, kNoWatermark).first->second, of(lane));
    }
  }
  return most;
}

std::map<int, int64_t> OriginClocks::Floors(const std::set<TopicPartition>& resting) const {
  std::map<int, int64_t> floors = Most(WatermarkOf);
  const auto is_active = [&](const TopicPartition& name, const Origin& origin) {
    return origin.held ? !resting.contains(name) : !origin.idle;
  };
  for (const auto& [group, slowest] : Slowest(is_active)) floors[group] = slowest.value;
  return floors;
}

arrow::Result<bool> OriginClocks::Settle(const ReadingOf& reading, const Confirm& confirm,
                                         int64_t now_ms, bool draining) {
  std::set<TopicPartition> resting;
  for (const auto& [name, origin] : origins_) {
    if (!origin.held) continue;
    const Reading read = reading(name);
    const bool waited = now_ms - origin.moved_at_ms >= origin.idle_after_ms;
    if (read.unread == 0 && (waited || (draining && read.at_bound))) resting.insert(name);
  }
  std::map<int, int64_t> floors = Floors(resting);
  const auto would_change = [&](const TopicPartition& name) {
    const Origin& origin = origins_.at(name);
    return !origin.idle || std::ranges::any_of(origin.lanes, [&](const auto& lane) {
      return WatermarkOf(lane.second) < floors.at(sources_.at(lane.first).group);
    });
  };
  // What the consumer last heard may be old: it may be starved, or this process was frozen.
  if (std::ranges::any_of(resting, would_change)) {
    ARROW_ASSIGN_OR_RAISE(resting, confirm({resting.begin(), resting.end()}));
    floors = Floors(resting);
  }
  bool changed = Drain(Most(DrainedOf));
  for (auto& [name, origin] : origins_) {
    if (!origin.held) continue;
    changed |= std::exchange(origin.idle, resting.contains(name)) != origin.idle;
    for (auto& [source, lane] : origin.lanes) {
      const int group = sources_.at(source).group;
      if (origin.idle) changed |= Raise(lane.progress.watermark_us, floors.at(group));
    }
  }
  return changed;
}

OriginClocks::Times OriginClocks::LatestTimes() const { return Most(LatestOf); }

bool OriginClocks::Drain(const Times& times) {
  bool changed = false;
  for (auto& [name, origin] : origins_) {
    for (auto& [source, lane] : origin.lanes) {
      const auto target = times.find(sources_.at(source).group);
      if (!origin.held || target == times.end()) continue;
      changed |= Raise(lane.progress.drained_us, target->second);
    }
  }
  return changed;
}

bool OriginClocks::IsDrained(const Times& times,
                             const std::map<TopicPartition, SavedState>& committed) const {
  for (const auto& [name, origin] : origins_) {
    for (const auto& [source, lane] : origin.lanes) {
      const auto target = times.find(sources_.at(source).group);
      if (target == times.end()) continue;
      Origin stored{.lanes = {{source, {}}}};
      if (committed.contains(name)) Load(stored, committed.at(name));
      if (DrainedOf(stored.lanes.at(source)) < target->second) return false;
    }
  }
  return true;
}

std::set<TopicPartition> OriginClocks::Ahead(const ReadingOf& reading, bool heeds_remote) {
  const auto slowest = Slowest([&](const TopicPartition& name, const Origin& origin) {
    return !origin.idle && (origin.held || heeds_remote) && !reading(name).at_bound;
  });
  std::set<TopicPartition> ahead;
  for (auto& [name, origin] : origins_) {
    // Ahead for every source that reads it, or two origins could wait for each other.
    bool far = origin.held;
    for (auto& [source, lane] : origin.lanes) {
      const auto found = slowest.find(sources_.at(source).group);
      const int64_t passed_us = found == slowest.end() ? INT64_MAX : found->second.value;
      for (; !lane.batches.empty() && lane.batches.front().first <= passed_us;
           lane.batches.pop_front()) {
        lane.records -= lane.batches.front().second;
      }
      if (found == slowest.end() || lane.records <= kLeadRows) {
        far = false;
      } else if (!origins_.at(*found->second.origin).held) {
        far &= lane.records > kLeadOverRemoteRows;
      } else if (reading(*found->second.origin).unread == 0) {
        far &= lane.records > kLeadOverQuietRows;
      }
    }
    if (far) ahead.insert(name);
  }
  return ahead;
}

OriginClocks::Stall OriginClocks::Explain(const Extreme& slowest, const Reading& reading,
                                          int64_t now_ms) const {
  const Origin& origin = origins_.at(*slowest.origin);
  const bool timeless = origin.lanes.at(slowest.source).latest_us == kNoWatermark;
  std::string kind;
  std::string detail;
  const std::string name = fmt::format("{}/{}", slowest.origin->topic, slowest.origin->partition);
  std::string brief;
  if (origin.idle) {
    brief = "later records, since every partition is idle";
    kind = "every partition is idle";
    detail = ". Windows close when later rows come, or with --drain";
  } else if (!origin.held) {
    brief = name + ", which this process does not hold";
    kind = "another process holds it, or none does yet";
  } else if (reading.blocked) {
    brief = name + ", which an open transaction blocks";
    kind = "an open transaction keeps its records from being read";
  } else if (reading.unread > 0) {
    brief = name + (timeless ? ", where no record has had a valid time" : ", which is behind");
    kind = timeless ? "no record has had a valid time yet" : "it is behind";
    detail = fmt::format(", with {} to read", reading.unread);
  } else {
    brief = fmt::format("{}, which has been silent for {} s", name,
                        (now_ms - origin.moved_at_ms) / 1000);
    kind = timeless ? "it has had no record with a valid time" : "it has had no later record";
    const int64_t left_ms = origin.moved_at_ms + origin.idle_after_ms - now_ms;
    detail = fmt::format(", and will count as idle in {} s (idle_after)",
                         std::max<int64_t>(0, left_ms + 999) / 1000);
  }
  const std::string place = slowest.origin->ToString();
  const std::string at = slowest.value == kNoWatermark ? "back" : "at " + TimeText(slowest.value);
  return {slowest.value, place + kind,
          fmt::format("{} holds the watermark {}: {}{}", place, at, kind, detail), brief};
}

std::vector<OriginClocks::Stall> OriginClocks::Stalls(const ReadingOf& reading,
                                                      int64_t now_ms) const {
  const auto active = Slowest([](const auto&, const Origin& origin) { return !origin.idle; });
  const std::map<int, int64_t> drained = Most(DrainedOf);
  std::map<int, Extreme> latest;
  for (const auto& [name, origin] : origins_) {
    for (const auto& [source, lane] : origin.lanes) {
      const int group = sources_.at(source).group;
      if (lane.latest_us <= drained.at(group)) continue;
      Extreme& most = latest[group];
      if (Raise(most.value, lane.latest_us)) most = {&name, source, lane.latest_us};
    }
  }
  std::vector<Stall> stalls;
  for (auto [group, holder] : latest) {
    holder.value = WatermarkOf(origins_.at(*holder.origin).lanes.at(holder.source));
    if (active.contains(group)) holder = active.at(group);
    stalls.push_back(Explain(holder, reading(*holder.origin), now_ms));
  }
  return stalls;
}

}  // namespace tailrace
