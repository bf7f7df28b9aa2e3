#pragma once

#include <string>

#include "tailrace/pipeline/job.h"

namespace tailrace {

/// What a job has committed, as one line of JSON.
std::string SummaryJson(const JobMetrics& metrics);

}  // namespace tailrace
