#pragma once

#include <cstdint>

#include <arrow/result.h>

#include "tailrace/base/clock.h"
#include "tailrace/base/status.h"

namespace tailrace {

/// For work that does one thing and ends: repeats `attempt`, which returns a Status or a Result,
/// through an outage of a few seconds, and then returns its failure.
template <typename Attempt>
auto RetryBriefly(Attempt&& attempt) -> decltype(attempt()) {
  constexpr int64_t kPatienceMs = 3000;
  constexpr int64_t kPauseMs = 100;
  const int64_t deadline_ms = SystemClock().SteadyMs() + kPatienceMs;
  while (true) {
    auto result = attempt();
    if (FailureOf(arrow::ToStatus(result)) != Failure::kRetryable ||
        SystemClock().SteadyMs() > deadline_ms) {
      return result;
    }
    SystemClock().SleepMs(kPauseMs);
  }
}

}  // namespace tailrace
