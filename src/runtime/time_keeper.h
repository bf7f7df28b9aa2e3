#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include <arrow/status.h>

#include "runtime/batch_order.h"
#include "runtime/held.h"
#include "runtime/run_end.h"
#include "tailrace/runtime/runner.h"
#include "topology/stage_state.h"

namespace tailrace {

/// What event time asks of a runner between batches: hearing other processes, finding idle
/// partitions, putting off those that run ahead, and saying why windows do not close.
class TimeKeeper {
 public:
  /// The arguments must outlive this object.
  TimeKeeper(StageState& state, Cluster& cluster, Consumer& consumer, Committer& committer,
             const RunnerOptions& options, const HeldPartitions& held, RunEnd& end)
      : state_(state),
        cluster_(cluster),
        consumer_(consumer),
        committer_(committer),
        options_(options),
        held_(held),
        end_(end) {}

  /// Moves watermarks, if it is time to or `now`; the next commit has what that closes. Hearing
  /// other processes asks the committer. One attempt.
  arrow::Status Settle(bool now, bool may_hear);

  /// Puts off partitions that are far ahead, or have enough waiting in `order`, which may be null.
  /// Returns whether all reading waits for another process, which may wait for our next commit.
  bool Pace(BatchOrder* order);

  /// What has held a watermark still for some seconds, or "". It is logged too.
  const std::string& Watch();
  /// The same in brief.
  const std::string& windows_wait_for() const { return windows_wait_for_; }

  /// For the end of a run that leaves windows open.
  void LogOpenWindows() const;

 private:
  struct Watched {
    int64_t watermark_us = kNoWatermark;
    int64_t since_ms = 0;
    std::string logged_kind;
    int64_t log_at_ms = 0;
  };

  OriginClocks::Reading ReadingOf(const TopicPartition& origin) const;
  arrow::Result<std::set<TopicPartition>> ReadToEnd(const std::vector<TopicPartition>& origins);
  std::vector<OriginClocks::Stall> Stalls() const;

  StageState& state_;
  Cluster& cluster_;
  Consumer& consumer_;
  Committer& committer_;
  const RunnerOptions& options_;
  const HeldPartitions& held_;
  RunEnd& end_;
  int64_t settle_at_ms_ = 0;
  int64_t heard_at_ms_ = 0;
  int64_t watch_at_ms_ = 0;
  bool waits_ = false;
  std::vector<Watched> watched_;
  std::string held_by_;
  std::string windows_wait_for_;
};

}  // namespace tailrace
