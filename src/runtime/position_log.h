#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <arrow/result.h>

#include "tailrace/kafka/cluster.h"
#include "tailrace/kafka/consumer.h"
#include "tailrace/record/position.h"

namespace tailrace {

/// A stage's positions in a compacted topic, which unlike a group's offsets never expire. The
/// format is in docs/stored-formats.md. Each call makes one attempt.
class PositionLog {
 public:
  PositionLog(Cluster& cluster, ClientOptions client, std::string topic)
      : cluster_(cluster), client_(std::move(client)), topic_(std::move(topic)) {}

  const std::string& topic() const { return topic_; }

  /// What has been committed, or nothing for a stage that has not begun. Retryable while a
  /// transaction that wrote to the topic is open, since later commits lie hidden behind it.
  arrow::Result<std::optional<Positions>> Read();

  /// What has reached this process so far. From now on the topic is followed.
  arrow::Result<std::optional<Positions>> Peek();

  /// The first start stands, until one that `replaces` everything before it.
  arrow::Status WriteStart(const Positions& positions, bool replaces);

  /// The records that move partitions on, for the stage's producer to send.
  Records Moves(const Positions& positions) const;

  /// Takes in one record of the topic, as `Read` does.
  arrow::Status Apply(const RecordView& record);

 private:
  arrow::Result<std::unique_ptr<Consumer>> Follow(int fetch_wait_ms) const;
  /// Returns whether the last batch ended at what could be read.
  arrow::Result<std::optional<bool>> Poll(Consumer& consumer, int64_t timeout_ms);

  Cluster& cluster_;
  ClientOptions client_;
  std::string topic_;
  std::optional<Positions> positions_;
  std::unique_ptr<Consumer> follower_;
  std::string topic_id_;
  int64_t next_offset_ = 0;
};

}  // namespace tailrace
