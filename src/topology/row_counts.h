#pragma once

#include <cstdint>
#include <map>
#include <string_view>

#include <arrow/type_fwd.h>

#include "topology/job.h"

// A record may give several rows, of which a node refuses only some. A replay must know that.

namespace tailrace {

/// Starts the detail of such a reject.
inline constexpr std::string_view kPartlyRefusedMark = "its other rows were passed on; ";

/// How many rows each record has, by offset.
using RowCounts = std::map<int64_t, int64_t>;

RowCounts RowsIn(const arrow::RecordBatchVector& batches);
/// Of what the job has for the sink `node`.
RowCounts RowsAtSink(const Job& job, int node);

/// How many of its record's rows the reject with this detail stands for.
int64_t RowsRefused(std::string_view detail);

/// Marks the rejects that stand for fewer rows than their records `brought`.
void MarkPartlyRefused(const RowCounts& brought, Rejects& rejects);

}  // namespace tailrace
