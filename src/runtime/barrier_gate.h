#pragma once

#include <cstdint>
#include <optional>

#include <arrow/status.h>

#include "runtime/held.h"
#include "tailrace/runtime/barriers.h"
#include "tailrace/runtime/runner.h"
#include "topology/stage_state.h"

namespace tailrace {

/// `MakeCut` reads its offsets this long after it has announced them, so a runner that follows only
/// those cuts need not look for one after every poll.
inline constexpr int64_t kCutNoticeMs = 1000;

/// Holds a runner's partitions at each cut until they have all reached it.
class BarrierGate {
 public:
  /// The arguments must outlive this object. `state` may be null.
  BarrierGate(const BarrierOptions& options, Cluster& cluster, Consumer& consumer,
              HeldPartitions& held, const StageState* state, Clock& clock)
      : options_(options),
        cluster_(cluster),
        consumer_(consumer),
        held_(held),
        state_(state),
        clock_(clock),
        reader_(cluster, options.client, options.group) {}

  /// Call it between a poll and `Clamp`, so that no record is taken before the cuts that precede it
  /// are known. Retryable while one is announced.
  arrow::Status Refresh(bool has_records);

  /// Leaves of `fetched` what comes before the cut, and pauses its partition if there was more.
  arrow::Status Clamp(Fetched& fetched, Held& held);

  /// The cut that every partition has been read up to, if any.
  const Cut* Aligned() const;
  /// Goes on past that cut, which is committed.
  arrow::Status Pass();

  /// For when partitions have come, gone or been moved back.
  arrow::Status Reset();

 private:
  bool Keeps(const TopicPartition& partition, const Cut& cut) const;
  /// Nothing for a partition that runs freely.
  std::optional<int64_t> MarkerOf(const TopicPartition& partition, const Cut& cut) const;
  /// Whether a marker is past its partition's end, as in a topic that was made again.
  arrow::Result<bool> IsOutOfReach(const Cut& cut);
  arrow::Status Adopt();

  const BarrierOptions& options_;
  Cluster& cluster_;
  Consumer& consumer_;
  HeldPartitions& held_;
  const StageState* state_;
  Clock& clock_;
  CutReader reader_;
  std::optional<Cut> cut_;
  int64_t passed_epoch_ = -1;
  std::optional<int64_t> refreshed_at_ms_;
  /// When each announcement was first seen.
  std::map<int64_t, int64_t> waited_since_ms_;
};

}  // namespace tailrace
