#pragma once

#include <memory>

#include <arrow/result.h>

#include "tailrace/ops/lookup_table.h"
#include "tailrace/pipeline/spec.h"

namespace tailrace {

/// Adds the faults of the `[lookup.NAME]` sections that show without reading anything.
void CheckLookups(const PipelineSpec& spec, Problems& problems);

/// Reads each look-up table in full, and keeps it up to date for as long as it lives. One that
/// cannot be read is left out, with a fault in `problems`. Fails only on an outage. Names are in
/// lower case.
arrow::Result<Lookups> LoadLookups(const PipelineSpec& spec,
                                   const std::shared_ptr<Registry>& registry, Problems& problems);

}  // namespace tailrace
