#pragma once

#include <memory>

#include <arrow/status.h>
#include <arrow/type_fwd.h>

#include "tailrace/record/sink.h"
#include "tailrace/topology/tally.h"
#include "tailrace/topology/topology.h"
#include "topology/bad_rows.h"

// For sinks whose rows have passed a stateful node or an internal topic, and so belong to no
// record.

namespace tailrace {

/// `keys` as rows that delete them from a table.
arrow::Result<std::shared_ptr<arrow::RecordBatch>> AsDeletes(const arrow::RecordBatch& keys);

arrow::Status WriteResults(const TableSink& sink, const std::shared_ptr<arrow::RecordBatch>& rows,
                           Outputs& outputs, BadRows& bad, Tally& tally);

/// With `deletes`, the rows are keys, and become tombstones.
arrow::Status WriteResults(const TopicSink& sink, const StreamFacts& facts,
                           const std::shared_ptr<arrow::RecordBatch>& rows, bool deletes,
                           Outputs& outputs, BadRows& bad, Tally& tally);

}  // namespace tailrace
