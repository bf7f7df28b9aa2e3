#pragma once

#include <cstdint>
#include <vector>

#include <arrow/result.h>

#include "lake/table.h"

namespace tailrace::lake {

/// A live data file, as far as the choice of what to compact goes.
struct Candidate {
  int64_t id = 0;
  int64_t rows = 0;
  int64_t bytes = 0;
  int64_t deleted_rows = 0;
  /// The first and the last snapshot that added some of its rows.
  int64_t first_snapshot = 0;
  int64_t last_snapshot = 0;
  /// The snapshot that gave the table the columns that it had then.
  int64_t schema_snapshot = 0;
  /// False if it has ever had deletions, or was added from outside.
  bool can_merge = true;
  Partition partition;

  int64_t live_bytes() const;
};

/// Files of one partition that become one.
struct CompactionJob {
  /// A merge takes the place of its sources throughout the table's history. A rewrite, which drops
  /// deleted rows, does so from its own snapshot on.
  bool merges = true;
  /// Oldest first.
  std::vector<Candidate> sources;
};

struct CompactionPolicy {
  /// Leaves the fewest files, whatever that costs. Otherwise each row is rewritten only a few times
  /// in its life.
  bool thorough = false;
  /// A partition with no later rows is not expected to get many more.
  int64_t quiet_snapshot = -1;
};

/// The size below which a file is worth merging.
int64_t SmallBytes(const FileOptions& options, const CompactionPolicy& policy);

/// The live files that are smaller than `small_bytes`, or have deletions.
arrow::Result<std::vector<Candidate>> ListCandidates(Transaction& transaction, const Table& table,
                                                     int64_t small_bytes);

/// No file is in two jobs. Once they are done, more may be due.
std::vector<CompactionJob> PlanCompaction(const std::vector<Candidate>& candidates,
                                          const FileOptions& options,
                                          const CompactionPolicy& policy);

}  // namespace tailrace::lake
