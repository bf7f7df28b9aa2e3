#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "tailrace/kafka/client_options.h"
#include "tailrace/record/records.h"

namespace tailrace {

struct TopicInfo {
  std::string id;  ///< Empty where the broker has no ids.
  int32_t partitions = 0;
};

/// What a topic asks of the records that are sent to it.
struct TopicRules {
  int64_t max_message_bytes = 1'048'588;
  /// It is compacted.
  bool needs_keys = false;
  /// How far a timestamp may be from the present.
  int64_t max_ahead_ms = INT64_MAX;
  int64_t max_behind_ms = INT64_MAX;

  bool TakesTime(int64_t timestamp_ms, int64_t now_ms) const {
    return timestamp_ms <= 0 ||
           (timestamp_ms - now_ms <= max_ahead_ms && now_ms - timestamp_ms <= max_behind_ms);
  }
};

using Offsets = std::map<TopicPartition, int64_t>;

struct GroupOffset {
  int64_t next_offset = 0;
  std::string metadata;
};

using GroupOffsets = std::map<TopicPartition, GroupOffset>;

/// For `OffsetsAt`: the first offset kept, and the high watermark.
inline constexpr int64_t kEarliestTime = -2;
inline constexpr int64_t kLatestTime = -1;

/// Questions and orders for a Kafka cluster. Thread-safe. Each call makes one attempt of a few
/// seconds at most; an unreachable broker is a retryable failure.
class Cluster {
 public:
  virtual ~Cluster() = default;

  virtual arrow::Result<std::vector<std::string>> ListTopics() = 0;
  /// Topics that do not exist are left out.
  virtual arrow::Result<std::map<std::string, TopicInfo>> DescribeTopics(
      const std::vector<std::string>& topics) = 0;
  /// The first offset stamped at or after `time_ms`, or the high watermark if there is none.
  virtual arrow::Result<Offsets> OffsetsAt(const std::vector<TopicPartition>& partitions,
                                           int64_t time_ms) = 0;

  /// What `group` has committed for `partitions`, or for any if there are none. Retryable while a
  /// transaction that would change it is open.
  virtual arrow::Result<GroupOffsets> ReadGroup(const std::string& group,
                                                const std::vector<TopicPartition>& partitions) = 0;
  /// The group must have no members.
  virtual arrow::Status WriteGroup(const std::string& group, const GroupOffsets& offsets) = 0;
  /// The client id of each member.
  virtual arrow::Result<std::vector<std::string>> MembersOf(const std::string& group) = 0;
  arrow::Result<int> CountMembers(const std::string& group);

  /// Does nothing if the topic exists. A count of -1 takes the broker's default.
  virtual arrow::Status CreateTopic(const std::string& topic, int32_t partitions,
                                    const std::map<std::string, std::string>& settings,
                                    int32_t replicas = -1) = 0;
  /// Deletes each partition's records before its offset.
  virtual arrow::Status DeleteRecords(const Offsets& before) = 0;
  /// Kafka's defaults if we may not ask.
  virtual arrow::Result<TopicRules> RulesOf(const std::string& topic) = 0;
};

/// Connects in the background. A failure is a configuration fault.
arrow::Result<std::unique_ptr<Cluster>> MakeCluster(const ClientOptions& options);

/// Every partition of `topics`.
std::vector<TopicPartition> PartitionsOf(const std::map<std::string, TopicInfo>& topics);

}  // namespace tailrace
