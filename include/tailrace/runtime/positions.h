#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "tailrace/kafka/cluster.h"
#include "tailrace/kafka/consumer.h"
#include "tailrace/runtime/committer.h"
#include "tailrace/topology/topology.h"

namespace tailrace {

// Looking at and moving a stage's positions without running it. Each function makes one attempt,
// so an outage is a retryable failure.

/// The existing topics that `source` reads, less `own_topics` and, for a pattern, Kafka's own.
arrow::Result<std::map<std::string, TopicInfo>> FindTopics(
    Cluster& cluster, const Source& source, const std::vector<std::string>& own_topics = {});

/// The same for every source of `topology`, whose own sinks no pattern matches.
arrow::Result<std::map<std::string, TopicInfo>> FindTopics(
    Cluster& cluster, const Topology& topology, std::vector<std::string> own_topics = {});

/// Subscribes a consumer to those topics, for callers who poll it themselves. A runner does this.
arrow::Status Subscribe(Cluster& cluster, Consumer& consumer, const Topology& topology);

/// The positions that `start` means now, for every partition of `topics`.
arrow::Result<Positions> ResolveStart(Cluster& cluster,
                                      const std::map<std::string, TopicInfo>& topics,
                                      const Start& start);

struct PartitionLag {
  TopicPartition partition;
  std::optional<int64_t> next_offset;  ///< Unset if nothing is stored.
  int64_t start_offset = 0;
  int64_t end_offset = 0;

  int64_t lag() const { return end_offset - next_offset.value_or(start_offset); }
};

/// One entry for each partition of `topics`.
arrow::Result<std::vector<PartitionLag>> ReadLag(Cluster& cluster,
                                                 const std::map<std::string, TopicInfo>& topics,
                                                 const Positions& stored);

/// Moves a stage, and the offsets of its consumer `group`, to `where`. Refuses while the group has
/// members. `lake_id` is as in `RunnerOptions`.
arrow::Status ResetPositions(Cluster& cluster, Committer& committer, const std::string& group,
                             const std::string& lake_id,
                             const std::map<std::string, TopicInfo>& topics, const Start& where);

/// The same, to `positions` as they are, state included.
arrow::Status ResetPositions(Cluster& cluster, Committer& committer, const std::string& group,
                             const std::string& lake_id, const Positions& positions);

/// Where `ResetPositions` would move a stage that is at `stored`.
arrow::Result<Positions> ResolveReset(Cluster& cluster,
                                      const std::map<std::string, TopicInfo>& topics,
                                      const Positions& stored, const Start& where);

/// `positions` without their state, so that a stage with any stateful nodes may go on from them.
Positions WithEmptyState(Positions positions);

}  // namespace tailrace
