#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <stop_token>
#include <string>
#include <utility>

#include <arrow/result.h>

#include "tailrace/base/clock.h"

namespace tailrace {

/// Sits out outages, and says what is being waited for. Thread-safe.
class Waiter {
 public:
  /// Once `give_up` is requested, `Retry` returns Cancelled instead of waiting.
  explicit Waiter(std::stop_token give_up = {}, Clock& clock = SystemClock())
      : give_up_(std::move(give_up)), clock_(clock) {}

  /// Calls `attempt`, with backoff, until it returns anything but a retryable failure.
  arrow::Status Retry(const std::function<arrow::Status()>& attempt);

  /// The same, for an `attempt` that returns a Result.
  template <typename Attempt>
  auto RetryFor(Attempt&& attempt) -> decltype(attempt()) {
    decltype(attempt()) result;
    ARROW_RETURN_NOT_OK(Retry([&] { return (result = attempt()).status(); }));
    return result;
  }

  /// Records why work is held up, after an attempt that took `waited_ms`. It is logged once the
  /// wait has lasted a second, then every half minute.
  void Note(const std::string& reason, int64_t waited_ms = 0);
  /// Records that work goes on.
  void Clear();
  /// The last reason noted, or "" when nothing is being waited for.
  std::string reason() const;

 private:
  std::stop_token give_up_;
  Clock& clock_;
  mutable std::mutex mutex_;
  std::string reason_;
  int64_t log_at_ms_ = 0;
  bool logged_ = false;
};

}  // namespace tailrace
