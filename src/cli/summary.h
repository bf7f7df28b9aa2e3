#pragma once

#include <string>

#include "pipeline/summary_json.h"

namespace tailrace::cli {

/// What a job has committed, for people.
std::string SummaryText(const JobMetrics& metrics);

}  // namespace tailrace::cli
