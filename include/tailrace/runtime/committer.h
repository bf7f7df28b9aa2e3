#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "tailrace/record/position.h"
#include "tailrace/record/sink.h"
#include "tailrace/runtime/metrics.h"

namespace tailrace {

/// Outputs and positions that have been sealed together.
class Commit {
 public:
  /// Unless it was or may have been published, removes what it wrote.
  virtual ~Commit() = default;

  /// Makes it all visible at once, or none of it. May run on another thread than the committer's.
  /// After a retryable failure, call it again.
  virtual arrow::Status Publish() = 0;
};

/// Makes one stage's outputs, rejects and positions durable together. The runner's thread calls
/// it. At most one commit is unpublished at a time, and while it is, only the methods of `Outputs`
/// (if `writes_during_commit`), `wants_commit` and `buffered_bytes` are called.
///
/// Outside `Outputs`, a retryable failure has changed nothing, and the call is repeated.
class Committer : public Outputs {
 public:
  /// The stored positions, or nothing for a stage that has not begun. Changes nothing.
  virtual arrow::Result<std::optional<Positions>> Stored() = 0;

  /// The same, but it may be out of date, and does not wait for another process's commit. It is
  /// called several times a second while event time is shared with other processes.
  virtual arrow::Result<std::optional<Positions>> Peek() { return Stored(); }

  /// Stores where a new stage starts. Does nothing if some process already has.
  virtual arrow::Status Begin(const Positions& start) = 0;

  /// Replaces a stopped stage's positions, fences any process that is left, and forgets which
  /// tables the old positions belonged to.
  virtual arrow::Status Reset(const Positions& positions) = 0;

  /// Takes over partitions from their earlier owners, and returns their positions. One that has
  /// none stored gets its position in `beginnings`.
  virtual arrow::Result<Positions> Claim(const Positions& beginnings) = 0;

  /// Seals everything written since the last seal, with the claimed positions that have moved.
  /// Returns quickly: the slow work is in `Publish`.
  virtual arrow::Result<std::unique_ptr<Commit>> Seal(const Positions& next) = 0;

  /// Drops everything written since the last seal and whatever is cached about the outputs, and
  /// returns the committed positions. Claims stay as they are.
  virtual arrow::Result<Positions> Rewind() = 0;

  /// Whether enough has been written that a commit should not wait for its time.
  virtual bool wants_commit() const = 0;

  /// Whether outputs may be added while a commit is being published.
  virtual bool writes_during_commit() const = 0;

  /// Whether a commit stores the consumer group's offsets too. If not, the runner copies them.
  virtual bool commits_group_offsets() const = 0;

  /// Whether a commit fails once another process has claimed its partitions. State needs that.
  virtual bool fences() const { return true; }

  /// The topics that it keeps for itself, which no `topic_pattern` may match.
  virtual std::vector<std::string> own_topics() const { return {}; }

  /// The memory that outputs take while they wait to be sealed.
  virtual int64_t buffered_bytes() const { return 0; }
  virtual OutputMetrics output_metrics() const { return {}; }

  /// The usual time between commits.
  virtual int64_t default_commit_every_ms() const = 0;
};

}  // namespace tailrace
