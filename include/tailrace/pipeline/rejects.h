#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "tailrace/pipeline/spec.h"
#include "tailrace/record/records.h"

namespace tailrace {

// What a pipeline has set aside. docs/rejects.md has the rules.

/// A record as it was when a node refused it.
struct DeadLetter {
  RecordView view() const { return {key, value, timestamp_ms, offset, headers}; }

  std::string node;
  TopicPartition origin;
  /// `kNoOffset` for a row that comes from no single record.
  int64_t offset = kNoOffset;
  int64_t timestamp_ms = kNoTimestamp;
  std::optional<std::string> key;
  std::optional<std::string> value;
  std::string headers{kNoHeaders};
  std::string reason;
  std::string detail;
};

struct RejectGroup {
  std::string node;
  std::string reason;
  int64_t count = 0;
  std::vector<DeadLetter> samples;
};

struct StageRejects {
  std::string stage;
  /// One of these holds the dead letters.
  std::string table;
  std::string topic;
  /// The largest first.
  std::vector<RejectGroup> groups;
};

/// The rejects that no replay has dealt with, and up to `samples` of each group. Writes nothing.
/// Makes one attempt, so an outage is a retryable failure.
arrow::Result<std::vector<StageRejects>> ListRejects(PipelineSpec spec, int64_t samples);

/// Counts committed work only.
struct ReplayCounts {
  /// Rejects that have been through the pipeline, and are rejects no more.
  int64_t replayed = 0;
  /// Those that are dropped, because a later record has replaced or deleted their key.
  int64_t superseded = 0;
  /// Those that stay, by why.
  std::map<std::string, int64_t> kept;
  int64_t rows_out = 0;
  int64_t commits = 0;
};

/// Runs the rejects through the pipeline as it now is, exactly once, and waits out outages.
/// `counts` holds after a failure too. Once `stop` is requested it commits, and fails as Cancelled.
arrow::Status ReplayRejects(const PipelineSpec& spec, ReplayCounts& counts,
                            const std::stop_token& stop = {});

}  // namespace tailrace
