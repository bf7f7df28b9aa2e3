#pragma once

#include <cstdint>
#include <vector>

#include <arrow/result.h>

#include "tailrace/pipeline/spec.h"
#include "tailrace/record/records.h"

namespace tailrace {

// What `check` and `preview` both ask of the lake and the brokers.

/// Adds the faults that the lake shows, and resolves the pipeline's name if the lake exists.
arrow::Status CheckLake(PipelineSpec& spec, Problems& problems);

arrow::Result<std::vector<Records>> SampleKafka(const PipelineSpec& spec, const SourceSpec& source,
                                                int64_t records);

}  // namespace tailrace
