#pragma once

#include <optional>

#include "runtime/batch_order.h"
#include "topology/execution.h"

namespace tailrace {

/// Puts in one circle the partitions whose rows meet in a node that goes by time: all of those
/// behind a repartition, and otherwise those of one number. Nothing if no two can meet.
/// `execution` must outlive the result.
std::optional<BatchOrder::Partitions> CirclesOf(Execution& execution);

}  // namespace tailrace
