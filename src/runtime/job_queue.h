#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <string>

#include <arrow/result.h>

#include "tailrace/base/thread_pool.h"
#include "tailrace/kafka/consumer.h"
#include "topology/execution.h"

namespace tailrace {

/// Batches between the consumer and the committer. They are decoded and processed on the pool, a
/// few at a time, and leave in the order they came. One thread calls it.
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

  JobQueue(Execution& execution, ThreadPool* pool);
  ~JobQueue() { Clear(); }

  bool empty() const { return entries_.empty(); }
  bool full() const { return bytes_ >= max_bytes_; }
  int64_t bytes() const { return bytes_; }

  void Push(const Fetched& fetched);

  /// The first entry once its task has ended well, which it waits up to `timeout_ms` for. Else
  /// null.
  arrow::Result<Entry*> Ready(int64_t timeout_ms);
  void Pop();

  /// For a first entry that wants columns: see `Execution::Evolve`.
  arrow::Status Evolve(const std::function<arrow::Status()>& commit);

  /// Drops one partition's entries.
  void Remove(const TopicPartition& partition);
  void Clear();

 private:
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
};

}  // namespace tailrace
