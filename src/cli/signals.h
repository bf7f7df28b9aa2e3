#pragma once

#include <functional>
#include <stop_token>
#include <thread>

namespace tailrace::cli {

/// While it lives, SIGINT or SIGTERM requests a stop, and a second signal ends the process at once.
/// One at a time.
class StopOnSignal {
 public:
  /// `last_words` is called, on another thread, before a second signal ends the process.
  explicit StopOnSignal(std::function<void()> last_words = nullptr);
  ~StopOnSignal();

  std::stop_token token() const { return stop_.get_token(); }

 private:
  std::stop_source stop_;
  std::jthread watcher_;
};

/// Sleeps until `stop` is requested, which it returns, or for `duration_ms`.
bool SleepUnlessStopped(const std::stop_token& stop, int duration_ms);

}  // namespace tailrace::cli
