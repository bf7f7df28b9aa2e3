#pragma once

#include <map>
#include <string>

#include "tailrace/runtime/runner.h"

namespace tailrace {

/// Adds up stages. If they `share_records`, what describes the input is not counted twice.
Metrics TotalMetrics(const std::map<std::string, Metrics>& stages, bool share_records);

}  // namespace tailrace
