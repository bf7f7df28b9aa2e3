#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "tailrace/ops/stateful.h"

namespace tailrace {

/// Drops a row if one with the same `keys` was kept less than `within` before it, in event time.
/// Null is a key like any other. Of rows with one time, the lowest partition and offset comes
/// first.
///
/// A row is passed on once the watermark has passed it, so that the order of arrival does not
/// decide which is kept.
StatefulOperator Deduplicate(std::vector<std::string> keys, std::chrono::microseconds within);

}  // namespace tailrace
