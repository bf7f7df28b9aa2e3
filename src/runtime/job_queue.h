#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <string>

#include <arrow/result.h>

#include "runtime/batch_order.h"
#include "tailrace/base/thread_pool.h"
#include "tailrace/kafka/consumer.h"
#include "topology/execution.h"

namespace tailrace {

/// Batches between the consumer and the committer. They are decoded and processed on the pool, a
/// few at a time, and leave in the order they came; or, where partitions meet in a window or a
/// join, in order of event time. One thread calls it.
class JobQueue {
 public:
  struct Entry {
    Job job;
    int64_t next_offset;
    int64_t bytes;
    std::shared_future<arrow::Status> task;  ///< Invalid until it is started.
    /// What its decoder is waiting for, such as a schema. If anything, the job has no results.
    std::string waiting_for;
  };

  JobQueue(Execution& execution, ThreadPool* pool, const HeldPartitions& held);
  ~JobQueue() { Clear(); }

  /// Whether there is no job. Batches may still wait for their turn.
  bool empty() const { return entries_.empty(); }
  /// Whether to take no more records for now.
  bool full() const;
  int64_t bytes() const { return bytes_ + (order_ ? order_->bytes() : 0); }
  /// Null if the order of partitions does not matter.
  BatchOrder* order() { return order_ ? &*order_ : nullptr; }

  /// Call `Refill` after the last.
  void Push(const Fetched& fetched);
  /// Makes jobs of the batches whose turn has come.
  void Refill();
  /// Until the next `Push`, no batch waits for any that is not here. So `empty` means none is left.
  void Flush();

  /// The first entry once its task has ended well, which it waits up to `timeout_ms` for. Else
  /// null.
  arrow::Result<Entry*> Ready(int64_t timeout_ms);
  void Pop();

  /// For a first entry that wants columns: see `Execution::Evolve`.
  arrow::Status Evolve(const std::function<arrow::Status()>& commit);

  /// Drops one partition's entries.
  void Remove(const TopicPartition& partition);
  /// Needed whenever the held partitions change.
  void Clear();

 private:
  void Add(const Fetched& fetched);
  arrow::Status StartMore();
  /// Waits for every task, and forgets what they did.
  void Stop();
  void SplitFirst();

  Execution& execution_;
  ThreadPool* pool_;
  /// Decoded rows can be far larger than their records, so their number is bounded too.
  size_t max_started_;
  int64_t max_bytes_;
  std::deque<std::unique_ptr<Entry>> entries_;
  size_t started_ = 0;
  int64_t bytes_ = 0;
  std::optional<BatchOrder> order_;
  bool flushing_ = false;
};

}  // namespace tailrace
