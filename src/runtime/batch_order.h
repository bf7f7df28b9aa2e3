#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "runtime/held.h"
#include "tailrace/kafka/consumer.h"

namespace tailrace {

/// Holds fetched batches, and lets them out in order of event time, as they would have come live.
/// What a partition has read ahead of the others then waits as bytes, of bounded number, rather
/// than as state.
///
/// A batch's times are not known until it is decoded. So the turn goes to the partition with the
/// least watermark, counting what its batches under way should add at its recent pace.
class BatchOrder {
 public:
  struct Partitions {
    /// Those of one circle take turns. One with none goes by itself.
    std::function<std::optional<int64_t>(const TopicPartition&)> circle_of;
    std::function<int64_t(const TopicPartition&)> watermark_of;
  };

  /// `held` must outlive this object. Call `Clear` when its keys change.
  BatchOrder(const HeldPartitions& held, Partitions partitions)
      : held_(held), partitions_(std::move(partitions)) {}

  int64_t bytes() const { return bytes_; }
  std::vector<Records> Waiting() const;

  void Push(const Fetched& fetched);

  /// Tells how a partition stands: so far `ahead` that none of it may go on, or `at_bound`, where
  /// nobody need wait for it. Returns whether enough of it waits that fetching should stop.
  bool Update(const TopicPartition& partition, bool ahead, bool at_bound);

  /// Whether a partition with records to fetch has none here, and there is room for them.
  bool IsHungry() const;

  /// The next batch, or a part of it. Nothing if the turn is of one that is not fetched yet, unless
  /// `flushing`; or depends on a batch that is under way.
  std::optional<Fetched> Next(bool flushing);
  /// For records from `Next` that have moved their watermark.
  void Done(const Records& records, int64_t rows);

  /// Drops a partition's waiting batches. Returns whether it had any.
  bool Drop(const TopicPartition& partition);
  /// These also forget what is under way.
  void Remove(const TopicPartition& partition);
  void Clear();

 private:
  struct Lane {
    const Held* held = nullptr;
    size_t circle = 0;
    std::deque<Fetched> waiting;
    int64_t bytes = 0;
    int64_t records_under_way = 0;
    int64_t watermark_us = 0;
    /// Sums over its batches, in which each counts half as much as the next.
    double records = 0;
    double rows = 0;
    double span_us = 0;
    int64_t batches_done = 0;
    int64_t last_turn = 0;
    bool ahead = false;
    bool at_bound = false;
    bool crowded = false;

    bool IsAwaited() const;
    double ExpectedWatermark() const;
  };

  struct Circle {
    int lanes = 0;
    /// The least watermarks of lanes that have a batch, and of those that are awaited.
    double here_us = 0;
    double awaited_us = 0;
  };

  Lane& LaneOf(const TopicPartition& partition);
  bool MayGo(const Lane& lane, bool flushing) const;
  Fetched TakeFrom(Lane& lane);

  const HeldPartitions& held_;
  Partitions partitions_;
  std::map<TopicPartition, Lane> lanes_;
  std::vector<Circle> circles_;
  int64_t bytes_ = 0;
  int64_t turns_ = 0;
};

}  // namespace tailrace
