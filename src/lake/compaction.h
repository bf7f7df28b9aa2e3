#pragma once

#include <cstdint>
#include <stop_token>
#include <string>

#include <arrow/result.h>

#include "lake/catalog.h"
#include "lake/compaction_plan.h"
#include "tailrace/lake/admin.h"

namespace tailrace::lake {

struct CompactionRound {
  /// The table's, and those of them that were looked at.
  int64_t files = 0;
  int64_t candidates = 0;
  /// The jobs that were committed, and those that were dropped because their files had changed.
  int64_t done = 0;
  int64_t overtaken = 0;
};

/// Does the jobs that are due in a table, each in a snapshot of its own. The files are written
/// without the catalog's lock. If `owner` is not empty, leaves a table to any other owner who is at
/// work on it, and honours the lake's option `auto_compact`. Cancelled once `stop` is requested.
arrow::Result<CompactionRound> CompactTable(Catalog& catalog, int64_t table_id,
                                            const CompactionPolicy& policy,
                                            const std::string& owner, const std::stop_token& stop,
                                            UpkeepCounts& counts);

}  // namespace tailrace::lake
