#pragma once

#include <memory>

#include "base/memory.h"
#include "tailrace/state/budget.h"

namespace tailrace {

/// The one budget for the state and the indexes of all jobs. It follows the memory limit.
inline std::shared_ptr<StateBudget> ProcessBudget() {
  static const auto budget = std::make_shared<StateBudget>(BytesForState);
  return budget;
}

}  // namespace tailrace
