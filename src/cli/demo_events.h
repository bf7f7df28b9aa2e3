#pragma once

#include <cstdint>

#include "tailrace/record/records.h"

namespace tailrace::cli {

/// Made-up shop events as JSON, keyed by user, with the ids `first_id` onwards.
Records DemoEvents(const TopicPartition& origin, int64_t first_id, int64_t count);

}  // namespace tailrace::cli
