#pragma once

#include <cstdint>
#include <string>

#include <arrow/status.h>

#include "sim/world.h"

namespace tailrace::sim {

struct Outcome {
  std::string job;
  /// A failure says which promise was broken.
  arrow::Status verdict;
  Counts counts;
  uint64_t trace_hash = 0;
};

/// Runs one job on several processes through faults, all chosen by `seed`. Once the faults end, the
/// processes must catch up by themselves; a drained run must then leave just the model's answer.
Outcome RunHistory(uint64_t seed, bool verbose = false);

}  // namespace tailrace::sim
