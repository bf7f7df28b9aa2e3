#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tailrace/record/records.h"
#include "tailrace/topology/tally.h"

namespace tailrace {

/// A partition that the process holds.
struct PartitionMetrics {
  int64_t committed_offset = 0;
  /// The high watermark, as last seen.
  int64_t end_offset = 0;
  /// The timestamp of the oldest record that is not committed, or if that is unknown, when it was
  /// first noticed. Unset if there is none.
  std::optional<int64_t> oldest_uncommitted_ms;
  std::optional<int64_t> watermark_us;
  /// Of a topic that the pipeline itself writes.
  bool internal = false;

  int64_t lag() const { return end_offset > committed_offset ? end_offset - committed_offset : 0; }
};

/// A node of the topology as it runs, repartitions included.
struct NodeMetrics {
  std::string name;
  /// "source", "operator", "state", "table", "topic" or "exchange".
  std::string kind;
  /// The topics or the table that it reads or writes.
  std::string target;
  std::vector<int> parents;
  /// What it has given out, or for a sink taken in, whether committed or not.
  int64_t rows = 0;
};

struct CommitMetrics {
  int64_t ended_at_ms = 0;
  int64_t took_ms = 0;
  int64_t records_in = 0;
  int64_t rows_out = 0;
  int64_t rejected = 0;
};

/// What a committer has written, and keeps in memory for later commits.
struct OutputMetrics {
  int64_t files_written = 0;
  int64_t file_bytes_written = 0;
  int64_t index_bytes = 0;
};

/// The step that an outage holds up.
enum class Wait : uint8_t {
  kNone,
  kInput,   ///< Finding, claiming or checking partitions.
  kOutput,  ///< Readying tables, topics or state.
  kCommit,
  kSchema,  ///< Decoding one partition.
};

inline constexpr std::array<int64_t, 11> kCommitBucketsMs = {10,   25,   50,   100,    250,   500,
                                                             1000, 2500, 5000, 10'000, 30'000};

struct Metrics {
  /// Work that has been committed.
  Tally committed;
  int64_t commits = 0;
  /// Cycles that failed or went back to the last commit.
  int64_t failures = 0;

  /// For a progress line: records read, whether committed or not; records not yet read; and what
  /// holds the stage up, if anything.
  int64_t records_read = 0;
  int64_t lag = 0;
  std::string waiting_for;
  /// While windows cannot close: which partition holds the watermark back, and why.
  std::string held_by;
  int64_t state_bytes = 0;
  int64_t peak_state_bytes = 0;
  int64_t checkpoint_bytes = 0;
  /// Time spent loading checkpoints.
  int64_t restore_ms = 0;

  // The rest is only known for a single stage, not for a job's total.

  /// Whether it has had its share of the partitions, which may be none.
  bool started = false;
  Wait wait = Wait::kNone;
  /// `held_by` in brief: "orders/3, which has been silent for 40 s".
  std::string windows_wait_for;
  std::map<TopicPartition, PartitionMetrics> partitions;
  std::vector<NodeMetrics> nodes;
  /// Oldest first.
  std::vector<CommitMetrics> recent_commits;
  /// How many commits took no longer than each of `kCommitBucketsMs`.
  std::array<int64_t, kCommitBucketsMs.size()> commits_within{};
  int64_t commit_ms = 0;
  /// Records that are read and not yet processed, and rows that wait for a commit.
  int64_t input_buffer_bytes = 0;
  int64_t output_buffer_bytes = 0;
  OutputMetrics output;
};

}  // namespace tailrace
