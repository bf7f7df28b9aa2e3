#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "tailrace/pipeline/spec.h"
#include "tailrace/runtime/barriers.h"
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

/// Moves every stage to `where`, if that is set. Refuses, having moved none, while any is running,
/// and if there is state that would then be wrong, unless `drop_state` empties it.
arrow::Status ResetOffsets(PipelineSpec spec, const std::optional<Start>& where,
                           bool drop_state = false);

struct PipelineCut {
  Cut cut;
  /// Whether the pipeline can be restored to it.
  bool kept = false;
};

/// Makes a cut at the present ends of the pipeline's topics. If the pipeline is running, waits a
/// few seconds for it to get there.
arrow::Result<PipelineCut> CutPipeline(PipelineSpec spec);

/// The complete cuts of the pipeline's barrier group, oldest first.
arrow::Result<std::vector<PipelineCut>> ListCuts(PipelineSpec spec);

/// Returns a stopped pipeline's offsets and state to a cut: by default, the latest that it keeps.
/// Outputs stay, so those after the cut will repeat.
arrow::Result<Cut> RestoreCut(PipelineSpec spec, std::optional<int64_t> epoch);

}  // namespace tailrace
