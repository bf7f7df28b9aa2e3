#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "runtime/held.h"
#include "runtime/publisher.h"
#include "runtime/stage_inputs.h"
#include "tailrace/runtime/runner.h"

namespace tailrace {

/// Keeps a runner's metrics. The runner's thread tells it what happens; any thread may `Read`.
class StageWatch {
 public:
  /// The arguments must outlive this object.
  StageWatch(Execution& execution, const StageInputs& inputs, Cluster& cluster,
             const Committer& committer, const RunnerOptions& options, const HeldPartitions& held);

  /// Call it once the batch's partition has moved on.
  void NoteRead(const Records& records);
  void NoteCycle(int64_t input_buffer_bytes);
  void NoteAssigned();
  void NoteCommit(const Publisher::Published& published);
  void NoteRestore(int64_t took_ms);
  void NoteTime(const std::string& held_by, const std::string& windows_wait_for);
  void NoteFailure();

  /// For the runner's thread.
  int64_t commits() const { return metrics_.commits; }

  Metrics Read() const;

 private:
  /// Records that were read at about the same time.
  struct Run {
    int64_t next_offset;
    int64_t first_timestamp_ms;
    int64_t read_at_ms;
  };

  struct Trail {
    /// Those that are not committed.
    std::deque<Run> runs;
    /// Stands in for the timestamp of the first record that has not been read, if there is one.
    std::optional<int64_t> unread_since_ms;
  };

  int64_t NowMs() const { return options_.clock->WallUs() / 1000; }
  // These three need the mutex.
  void UpdatePartitions();
  void UpdateAge(const TopicPartition& partition, PartitionMetrics& metrics);
  void UpdateNodes();
  void FollowEnds(const std::stop_token& stop);

  Execution& execution_;
  const StageInputs& inputs_;
  Cluster& cluster_;
  const Committer& committer_;
  const RunnerOptions& options_;
  const HeldPartitions& held_;
  int64_t update_at_ms_ = 0;

  mutable std::mutex mutex_;  // Guards what follows.
  Metrics metrics_;
  std::map<TopicPartition, Trail> trails_;

  std::jthread end_follower_;
};

}  // namespace tailrace
