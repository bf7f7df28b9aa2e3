#pragma once

#include <vector>

#include <arrow/status.h>

#include "sim/broker.h"
#include "sim/jobs.h"
#include "tailrace/lake/lake.h"

namespace tailrace::sim {

/// Fails unless the sink holds just the model's rows, and the rejects name just the bad and the
/// late events, once each. `lake` is null for a job without one.
arrow::Status Judge(const Job& job, const std::vector<Event>& events, Broker& broker, Lake* lake);

}  // namespace tailrace::sim
