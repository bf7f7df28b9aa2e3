#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "sim/group.h"
#include "sim/world.h"
#include "tailrace/kafka/cluster.h"

namespace tailrace::sim {

struct Transaction {
  enum class State : uint8_t { kOpen, kCommitted, kAborted };

  State state = State::kOpen;
  /// The partitions that lack its marker, each with the offset of its first record there.
  std::map<TopicPartition, int64_t> unmarked;
  /// Set while it holds offsets of this group that are neither stored nor dropped.
  Group* group = nullptr;
  GroupOffsets offsets;

  bool settled() const { return state != State::kOpen && unmarked.empty() && !group; }
};

struct StoredRecord {
  explicit StoredRecord(const RecordView& record);

  RecordView view() const { return {key, value, timestamp_ms, offset, headers}; }

  std::optional<std::string> key;
  std::optional<std::string> value;
  std::string headers;
  int64_t timestamp_ms;
  int64_t offset = 0;
  std::shared_ptr<Transaction> transaction;
};

struct PartitionLog {
  /// The first offset that a committed reader cannot pass.
  int64_t StableEnd() const { return open_from.empty() ? end : *open_from.begin(); }

  /// Markers take an offset, but are not among these.
  std::vector<StoredRecord> records;
  int64_t start = 0;
  int64_t end = 0;
  /// The first offset of each transaction that has no marker yet.
  std::set<int64_t> open_from;
};

struct Topic {
  std::string id;
  bool compacted = false;
  std::vector<PartitionLog> logs;
};

/// What a Kafka cluster stores. Nothing here takes time or fails: the clients add that.
class Broker {
 public:
  explicit Broker(World& world) : world_(world) {}

  World& world() { return world_; }
  std::map<std::string, Topic>& topics() { return topics_; }
  /// Null if it does not exist.
  PartitionLog* Find(const TopicPartition& partition);
  Group& GroupOf(const std::string& name);

  void Append(const TopicPartition& partition, StoredRecord record);
  /// Aborts it unless it has ended within the timeout.
  std::shared_ptr<Transaction> Begin(int64_t timeout_ms);
  /// Decides an open transaction. Its markers and offsets follow one by one, a little later.
  void End(const std::shared_ptr<Transaction>& transaction, Transaction::State outcome);

  /// Keeps only the last record of each key in compacted topics.
  void Compact();
  void ExpireGroupOffsets();

 private:
  World& world_;
  std::map<std::string, Topic> topics_;
  std::map<std::string, Group> groups_;
};

}  // namespace tailrace::sim
