#include "tailrace/runtime/positions.h"

#include <algorithm>
#include <ranges>

#include "base/text.h"
#include "runtime/group_marks.h"
#include "tailrace/base/status.h"
#include "topology/graph.h"
#include "topology/saved_state.h"
#include "topology/topic_matcher.h"

namespace tailrace {
namespace {

using Topics = std::map<std::string, TopicInfo>;

arrow::Status CheckStopped(Cluster& cluster, const std::string& group, std::string_view remedy) {
  ARROW_ASSIGN_OR_RAISE(const int members, cluster.CountMembers(group));
  if (members == 0) return arrow::Status::OK();
  return arrow::Status::Invalid("group ", Quoted(group), " has running members, so nothing was ",
                                "changed. ", remedy);
}

arrow::Result<Offsets> OffsetsOfGroup(Cluster& cluster, const std::string& group,
                                      const std::vector<TopicPartition>& partitions) {
  ARROW_RETURN_NOT_OK(CheckStopped(cluster, group, "Stop them before taking its offsets over"));
  ARROW_ASSIGN_OR_RAISE(const GroupOffsets committed, cluster.ReadGroup(group, partitions));
  ARROW_RETURN_NOT_OK(CheckMarks(group, committed));
  if (committed.empty()) {
    return ConfigFault("group " + Quoted(group) +
                       " has no offsets for these topics, so there is nothing to take over. Check "
                       "its name, or give another start");
  }
  // A partition that the group never committed, it never finished a record of.
  ARROW_ASSIGN_OR_RAISE(Offsets offsets, cluster.OffsetsAt(partitions, kEarliestTime));
  for (const auto& [partition, offset] : committed) offsets[partition] = offset.next_offset;
  return offsets;
}

/// Replaces the `earliest` positions by the stored ones, as far as those still exist.
arrow::Status KeepAvailable(Cluster& cluster, const Topics& topics, const Positions& stored,
                            Positions& earliest) {
  ARROW_ASSIGN_OR_RAISE(const Offsets ends, cluster.OffsetsAt(PartitionsOf(topics), kLatestTime));
  for (auto [partition, position] : stored) {
    const Position& first = earliest.try_emplace(partition, position).first->second;
    if (position.topic_id != first.topic_id || !ends.contains(partition)) continue;
    position.next_offset = std::clamp(position.next_offset, first.next_offset, ends.at(partition));
    earliest[partition] = position;
  }
  return arrow::Status::OK();
}

}  // namespace

arrow::Result<Topics> FindTopics(Cluster& cluster, const Source& source,
                                 const std::vector<std::string>& own_topics) {
  if (source.topic_pattern.empty()) return cluster.DescribeTopics(source.topics);
  ARROW_ASSIGN_OR_RAISE(const TopicMatcher matcher, TopicMatcher::Make(source));
  ARROW_ASSIGN_OR_RAISE(std::vector<std::string> names, cluster.ListTopics());
  std::erase_if(names, [&](const std::string& name) {
    return name.starts_with("__") || std::ranges::contains(own_topics, name) ||
           !matcher.Matches(name);
  });
  return cluster.DescribeTopics(names);
}

arrow::Result<Topics> FindTopics(Cluster& cluster, const Topology& topology,
                                 std::vector<std::string> own_topics) {
  own_topics.append_range(SinkTopics(topology));
  Topics topics;
  for (const Topology::Entry& entry : topology.entries()) {
    const auto* source = RoleOf<Source>(entry);
    if (!source) continue;
    ARROW_ASSIGN_OR_RAISE(Topics found, FindTopics(cluster, *source, own_topics));
    topics.merge(found);
  }
  return topics;
}

arrow::Status Subscribe(Cluster& cluster, Consumer& consumer, const Topology& topology) {
  ARROW_ASSIGN_OR_RAISE(const Topics topics, FindTopics(cluster, topology));
  return consumer.Subscribe(std::ranges::to<std::vector>(std::views::keys(topics)));
}

arrow::Result<Positions> ResolveStart(Cluster& cluster, const Topics& topics, const Start& start) {
  const std::vector<TopicPartition> partitions = PartitionsOf(topics);
  Positions positions;
  if (partitions.empty()) return positions;
  const int64_t time_ms = start.kind == Start::Kind::kTime     ? std::max<int64_t>(0, start.time_ms)
                          : start.kind == Start::Kind::kLatest ? kLatestTime
                                                               : kEarliestTime;
  ARROW_ASSIGN_OR_RAISE(const Offsets offsets,
                        start.kind == Start::Kind::kGroup
                            ? OffsetsOfGroup(cluster, start.group, partitions)
                            : cluster.OffsetsAt(partitions, time_ms));
  for (const auto& [partition, offset] : offsets) {
    positions[partition] = {offset, topics.at(partition.topic).id};
  }
  return positions;
}

arrow::Result<std::vector<PartitionLag>> ReadLag(Cluster& cluster, const Topics& topics,
                                                 const Positions& stored) {
  const std::vector<TopicPartition> partitions = PartitionsOf(topics);
  ARROW_ASSIGN_OR_RAISE(const Offsets starts, cluster.OffsetsAt(partitions, kEarliestTime));
  ARROW_ASSIGN_OR_RAISE(const Offsets ends, cluster.OffsetsAt(partitions, kLatestTime));
  std::vector<PartitionLag> lags;
  for (const TopicPartition& partition : partitions) {
    PartitionLag& lag =
        lags.emplace_back(partition, std::nullopt, starts.at(partition), ends.at(partition));
    const auto position = stored.find(partition);
    if (position != stored.end()) lag.next_offset = position->second.next_offset;
  }
  return lags;
}

arrow::Result<Positions> ResolveReset(Cluster& cluster, const Topics& topics,
                                      const Positions& stored, const Start& where) {
  ARROW_ASSIGN_OR_RAISE(Positions positions, ResolveStart(cluster, topics, where));
  if (where.kind == Start::Kind::kAvailable) {
    ARROW_RETURN_NOT_OK(KeepAvailable(cluster, topics, stored, positions));
  }
  return positions;
}

Positions WithEmptyState(Positions positions) {
  for (auto& [partition, position] : positions) position.state = SavedState().Encode();
  return positions;
}

arrow::Status ResetPositions(Cluster& cluster, Committer& committer, const std::string& group,
                             const std::string& lake_id, const Topics& topics, const Start& where) {
  std::optional<Positions> stored;
  if (where.kind == Start::Kind::kAvailable) {
    ARROW_ASSIGN_OR_RAISE(stored, committer.Stored());
  }
  ARROW_ASSIGN_OR_RAISE(const Positions positions,
                        ResolveReset(cluster, topics, stored.value_or(Positions()), where));
  return ResetPositions(cluster, committer, group, lake_id, positions);
}

arrow::Status ResetPositions(Cluster& cluster, Committer& committer, const std::string& group,
                             const std::string& lake_id, const Positions& positions) {
  ARROW_RETURN_NOT_OK(CheckStopped(cluster, group, "Stop every copy of the pipeline first"));
  // Offsets in topics that the stage no longer reads would still claim the group for their lake.
  ARROW_ASSIGN_OR_RAISE(const GroupOffsets before, cluster.ReadGroup(group, {}));
  ARROW_RETURN_NOT_OK(CheckMarks(group, before));
  Positions mirrored = positions;
  for (const auto& [partition, offset] : before)
    mirrored.try_emplace(partition, offset.next_offset);
  ARROW_RETURN_NOT_OK(committer.Reset(positions));
  return cluster.WriteGroup(group, MarkedOffsets(mirrored, lake_id));
}

}  // namespace tailrace
