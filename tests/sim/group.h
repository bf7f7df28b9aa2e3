#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "sim/world.h"
#include "tailrace/kafka/consumer.h"

namespace tailrace::sim {

/// A consumer, as its background thread and its group's coordinator see it.
struct Member {
  Process* process;
  bool eager;
  int64_t session_ms;
  int64_t heartbeat_ms;

  // The client's side.
  std::vector<std::string> topics;
  std::set<TopicPartition> owned;
  /// For the application to answer, in order.
  std::deque<Rebalance> unanswered;
  int64_t generation = -1;
  bool wants_to_join = false;
  bool has_lost = false;
  bool closed = false;

  // The coordinator's. An id of 0 is not in the group.
  int64_t id = 0;
  int64_t heard_at_ms = 0;
  bool joined = false;
  std::set<TopicPartition> target;
};

/// Kafka's classic group protocol, eager and cooperative, and a group's offsets.
class Group {
 public:
  using CountPartitions = std::function<int64_t(const std::string& topic)>;

  Group(World& world, CountPartitions count_partitions)
      : world_(world), count_partitions_(std::move(count_partitions)) {}

  /// Starts its heartbeats.
  void Add(const std::shared_ptr<Member>& member);
  /// Does what a member's background thread does next, if it can reach the coordinator.
  void Step(Member& member);
  int64_t size() const;

  /// Kafka checks that a commit comes from the present generation, not that it owns the partitions.
  bool Vouches(int64_t member_id, int64_t generation) const;

  GroupOffsets& offsets() { return offsets_; }
  /// Takes offsets into a transaction.
  void Hold(const GroupOffsets& offsets);
  void Settle(const GroupOffsets& offsets, bool committed);
  /// Whether a transaction holds an offset of `partitions`, or if there are none, of any that has
  /// one stored.
  bool IsUnstable(const std::vector<TopicPartition>& partitions) const;

 private:
  void Beat(const std::shared_ptr<Member>& member);
  void Remove(Member& member);
  void Join(Member& member);
  void Sync(Member& member);
  void FinishRebalance();
  std::set<TopicPartition> Subscribed() const;

  World& world_;
  CountPartitions count_partitions_;
  std::vector<std::shared_ptr<Member>> members_;
  int64_t last_id_ = 0;
  int64_t generation_ = 0;
  bool rebalancing_ = false;
  /// All that the last rebalance shared out.
  std::set<TopicPartition> shared_;
  GroupOffsets offsets_;
  std::multiset<TopicPartition> unstable_;
};

}  // namespace tailrace::sim
