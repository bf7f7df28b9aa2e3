#pragma once

#include <memory>
#include <mutex>

#include "base/memory.h"
#include "tailrace/state/budget.h"

namespace tailrace {

/// The one budget for the state and the indexes of all jobs that run under the present limit.
inline std::shared_ptr<StateBudget> ProcessBudget() {
  static std::mutex mutex;
  static std::weak_ptr<StateBudget> shared;
  const std::scoped_lock lock(mutex);
  auto budget = shared.lock();
  if (!budget || budget->limit_bytes() != BytesForState()) {
    shared = budget = std::make_shared<StateBudget>(BytesForState());
  }
  return budget;
}

}  // namespace tailrace
