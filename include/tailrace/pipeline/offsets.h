#pragma once

#include <string>
#include <vector>

#include <arrow/result.h>

#include "tailrace/pipeline/spec.h"
#include "tailrace/runtime/positions.h"

namespace tailrace {

// For a pipeline without faults. Each makes one attempt, so an outage is a retryable failure.

struct StageOffsets {
  std::string stage;
  std::string group;
  std::vector<PartitionLag> partitions;
};

/// Each stage's committed positions and lag. Writes nothing.
arrow::Result<std::vector<StageOffsets>> ReadOffsets(PipelineSpec spec);

/// Moves every stage to `where`. Refuses, having moved none, while any is running.
arrow::Status ResetOffsets(PipelineSpec spec, const Start& where);

}  // namespace tailrace
