#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "runtime/held.h"
#include "tailrace/runtime/runner.h"
#include "topology/execution.h"

namespace tailrace {

/// When a run with `until_end` is done. It goes by steps, each of which every process must have
/// committed before the next begins: the sources, the drain, then the internal topics, nearest
/// first. Only then do the ends of those hold all that the step before has sent.
class RunEnd {
 public:
  /// The arguments must outlive this object.
  RunEnd(Execution& execution, Cluster& cluster, Committer& committer, const RunnerOptions& options,
         const HeldPartitions& held);

  /// `ends` are those of the partitions that have something to read.
  void Begin(Offsets ends);

  bool done() const { return begun_ && backlog_.empty() && !draining_ && internal_.empty(); }

  /// The ends that the present step waits to see committed.
  const Offsets& backlog() const { return backlog_; }
  bool IsAtBound(const TopicPartition& partition) const;

  void NoteCommitted(const Positions& committed);

  /// Whether all of the backlog that this process holds has been read, but not committed.
  bool Reached() const;

  /// Whether it is time to commit everything and call `Look`.
  bool WantsLook(int64_t now_ms);
  /// Sees how far every process has come, and begins the next steps if it can. One attempt.
  arrow::Status Look();

 private:
  struct InternalTopics {
    std::vector<std::string> names;
    bool from_other_stage = false;
  };

  bool AwaitsOtherStage() const;
  arrow::Status Drain(const Positions& stored);

  Execution& execution_;
  Cluster& cluster_;
  Committer& committer_;
  const RunnerOptions& options_;
  const HeldPartitions& held_;
  bool begun_ = false;
  Offsets backlog_;
  bool draining_ = false;
  std::optional<OriginClocks::Times> drain_to_;
  /// Those whose step has not begun, by depth.
  std::map<int, InternalTopics> internal_;
  std::optional<int64_t> look_at_ms_;
};

}  // namespace tailrace
