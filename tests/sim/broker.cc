#include "sim/broker.h"

#include <algorithm>
#include <ranges>

namespace tailrace::sim {

StoredRecord::StoredRecord(const RecordView& record)
    : key(record.key),
      value(record.value),
      headers(record.headers),
      timestamp_ms(record.timestamp_ms) {}

PartitionLog* Broker::Find(const TopicPartition& partition) {
  const auto topic = topics_.find(partition.topic);
  if (topic == topics_.end() || partition.partition >= std::ssize(topic->second.logs)) {
    return nullptr;
  }
  return &topic->second.logs[partition.partition];
}

Group& Broker::GroupOf(const std::string& name) {
  const auto count_partitions = [this](const std::string& topic) {
    return topics_.contains(topic) ? std::ssize(topics_.at(topic).logs) : 0;
  };
  return groups_.try_emplace(name, world_, count_partitions).first->second;
}

void Broker::Append(const TopicPartition& partition, StoredRecord record) {
  PartitionLog& log = *Find(partition);
  record.offset = log.end++;
  if (record.timestamp_ms == kNoTimestamp) record.timestamp_ms = world_.WallUs() / 1000;
  if (record.transaction && record.transaction->unmarked.emplace(partition, record.offset).second) {
    log.open_from.insert(record.offset);
  }
  log.records.push_back(std::move(record));
}

std::shared_ptr<Transaction> Broker::Begin(int64_t timeout_ms) {
  auto transaction = std::make_shared<Transaction>();
  world_.After(timeout_ms + world_.Between(0, 500), [this, transaction] {
    if (transaction->state == Transaction::State::kOpen) world_.Note("transaction timeout");
    End(transaction, Transaction::State::kAborted);
  });
  return transaction;
}

void Broker::End(const std::shared_ptr<Transaction>& transaction, Transaction::State outcome) {
  if (transaction->state != Transaction::State::kOpen) return;
  transaction->state = outcome;
  const auto later_ms = [&] { return world_.Between(0, world_.OneIn(50) ? 1500 : 10); };
  for (const auto& [partition, first_offset] : transaction->unmarked) {
    world_.After(later_ms(), [this, transaction, partition, first_offset] {
      PartitionLog& log = *Find(partition);
      ++log.end;
      log.open_from.erase(first_offset);
      transaction->unmarked.erase(partition);
    });
  }
  if (!transaction->group) return;
  world_.After(later_ms(), [transaction, outcome] {
    std::exchange(transaction->group, nullptr)
        ->Settle(transaction->offsets, outcome == Transaction::State::kCommitted);
  });
}

void Broker::Compact() {
  world_.Note("log compaction");
  for (Topic& topic : std::views::values(topics_)) {
    if (!topic.compacted) continue;
    for (PartitionLog& log : topic.logs) {
      const int64_t stable_end = log.StableEnd();
      std::map<std::string, int64_t> last_offsets;
      for (const StoredRecord& record : log.records) {
        const bool stands =
            !record.transaction || record.transaction->state == Transaction::State::kCommitted;
        if (record.offset < stable_end && stands) last_offsets[*record.key] = record.offset;
      }
      std::erase_if(log.records, [&](const StoredRecord& record) {
        const auto last = last_offsets.find(*record.key);
        return last != last_offsets.end() && record.offset < last->second;
      });
    }
  }
}

void Broker::ExpireGroupOffsets() {
  world_.Note("offset expiry");
  for (Group& group : std::views::values(groups_)) group.offsets().clear();
}

}  // namespace tailrace::sim
