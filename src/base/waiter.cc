#include "tailrace/base/waiter.h"

#include <algorithm>

#include "tailrace/base/log.h"
#include "tailrace/base/status.h"

namespace tailrace {

arrow::Status Waiter::Retry(const std::function<arrow::Status()>& attempt) {
  constexpr int64_t kFirstBackoffMs = 20;
  constexpr int64_t kMaxBackoffMs = 500;
  const int64_t began_ms = clock_.SteadyMs();
  arrow::Status status = attempt();
  if (FailureOf(status) != Failure::kRetryable) return status;
  for (int64_t backoff_ms = kFirstBackoffMs; FailureOf(status) == Failure::kRetryable;
       backoff_ms = std::min(2 * backoff_ms, kMaxBackoffMs)) {
    if (give_up_.stop_requested()) {
      return arrow::Status::Cancelled("stopped while waiting: ", status.message());
    }
    Note(status.message(), clock_.SteadyMs() - began_ms);
    // The jitter keeps processes that failed together from retrying together.
    clock_.SleepMs(backoff_ms / 2 + clock_.WallUs() % backoff_ms);
    status = attempt();
  }
  Clear();
  return status;
}

void Waiter::Note(const std::string& reason, int64_t waited_ms) {
  constexpr int64_t kQuietMs = 1000;
  constexpr int64_t kRepeatMs = 30'000;
  const int64_t now_ms = clock_.SteadyMs();
  const std::scoped_lock lock(mutex_);
  if (reason_.empty()) log_at_ms_ = now_ms - waited_ms + kQuietMs;
  // An outage may turn into a refusal, which somebody must act on. Counts and times do not matter.
  const auto words = [](std::string text) {
    std::erase_if(text, [](char letter) { return letter >= '0' && letter <= '9'; });
    return text;
  };
  if (logged_ && words(reason) != words(reason_)) {
    log_at_ms_ = std::min(log_at_ms_, now_ms + 2 * kQuietMs);
  }
  if (now_ms >= log_at_ms_) {
    Log(LogLevel::kWarning, "waiting: " + reason);
    log_at_ms_ = now_ms + kRepeatMs;
    logged_ = true;
  }
  reason_ = reason;
}

void Waiter::Clear() {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(logged_, false)) Log(LogLevel::kInfo, "no longer waiting");
  reason_.clear();
}

std::string Waiter::reason() const {
  const std::scoped_lock lock(mutex_);
  return reason_;
}

}  // namespace tailrace
