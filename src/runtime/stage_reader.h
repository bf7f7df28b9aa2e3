#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "runtime/barrier_gate.h"
#include "runtime/held.h"
#include "runtime/job_queue.h"
#include "runtime/stage_inputs.h"
#include "runtime/stage_watch.h"
#include "tailrace/base/waiter.h"

namespace tailrace {

/// The longest wait for a job or a commit before the group is polled again.
inline constexpr int64_t kStepMs = 50;

/// Takes a stage's records from its consumer to its queue of jobs.
class StageReader {
 public:
  /// What it works with, all of which must outlive it.
  struct Parts {
    Consumer& consumer;
    Committer& committer;
    StageInputs& inputs;
    JobQueue& jobs;
    StageWatch& watch;
    HeldPartitions& held;
    BarrierGate* barriers;
    Waiter& waiter;
    Clock& clock;
    std::function<arrow::Status()> commit_all;
  };

  explicit StageReader(Parts parts) : parts_(std::move(parts)) {}

  /// Subscribes to the stage's topics, if there are new ones.
  arrow::Status FollowTopics();
  /// Fails unless each partition can be read to its end in `backlog`.
  arrow::Status CheckBacklog(const Offsets& backlog) const;

  /// Waits for records only if no job does. Takes none while the queue is full.
  arrow::Result<Polled> Poll(int64_t timeout_ms);
  /// Queues what is ours to read.
  arrow::Status Accept(std::vector<Fetched>& batches);

  /// Whether more records should be read before columns are inferred.
  bool Sampling();
  void EndSampling() { sample_until_ms_.reset(); }

  /// Holds up the partition of an entry whose decoder is waiting, and lets the others go on.
  arrow::Status Park(const JobQueue::Entry& entry);
  /// Says what a parked partition waits for.
  const Waiter& parked() const { return parked_; }

 private:
  arrow::Status Unpark();
  arrow::Status ExplainMissingOffset(const arrow::Status& failure);

  Parts parts_;
  Waiter parked_{{}, parts_.clock};
  std::vector<std::string> subscribed_;
  std::optional<int64_t> sample_until_ms_;
};

}  // namespace tailrace
