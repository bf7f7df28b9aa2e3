#pragma once

#include <string>

#include "tailrace/pipeline/job.h"

namespace tailrace::cli {

/// What a job has committed, as one line of JSON.
std::string SummaryJson(const JobMetrics& metrics);

/// The same, for people.
std::string SummaryText(const JobMetrics& metrics);

}  // namespace tailrace::cli
