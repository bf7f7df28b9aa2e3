#pragma once

#include <map>
#include <string>

#include "tailrace/runtime/runner.h"

namespace tailrace {

/// Adds up stages, counting once the records and rejects that several have seen.
Metrics TotalMetrics(const std::map<std::string, Metrics>& stages);

}  // namespace tailrace
