#pragma once

#include <cstdint>
#include <span>

#include "topology/job.h"

namespace tailrace {

/// Follows each record of a delivered job to where its rows went, and counts it in the job's tally
/// as written, filtered or rejected. `rejected_offsets` may have repeats.
void CountOutcomes(std::span<const int64_t> rejected_offsets, Job& job);

}  // namespace tailrace
