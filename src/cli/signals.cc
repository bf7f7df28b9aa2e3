#include "cli/signals.h"

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <mutex>

#include <semaphore.h>

#include "tailrace/base/clock.h"
#include "tailrace/base/log.h"

namespace tailrace::cli {
namespace {

/// `timeout` and its like signal a process and then its group, which is one request, not two.
constexpr int64_t kEchoMs = 500;

sem_t wakeups;  // Posting is one of the few things that a handler may do.
std::atomic<int> last_signal;

void Handle(int signal) {
  last_signal = signal;
  sem_post(&wakeups);
}

}  // namespace

StopOnSignal::StopOnSignal(std::function<void()> last_words) {
  sem_init(&wakeups, 0, 0);
  watcher_ = std::jthread([this, last_words = std::move(last_words)](const std::stop_token& done) {
    int64_t stopped_at_ms = 0;
    while (true) {
      if (sem_wait(&wakeups) != 0) continue;
      if (done.stop_requested()) return;
      const int64_t now_ms = SystemClock().SteadyMs();
      if (stop_.request_stop()) stopped_at_ms = now_ms;
      if (now_ms - stopped_at_ms < kEchoMs) continue;
      Log(LogLevel::kWarning, "stopped at once by a second signal");
      if (last_words) last_words();
      std::_Exit(128 + last_signal);
    }
  });
  std::signal(SIGINT, Handle);
  std::signal(SIGTERM, Handle);
}

// The handlers stay, so that a late signal does not spoil an exit that is under way.
StopOnSignal::~StopOnSignal() {
  watcher_.request_stop();
  sem_post(&wakeups);
}

bool SleepUnlessStopped(const std::stop_token& stop, int duration_ms) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, std::chrono::milliseconds(duration_ms),
                                         [] { return false; });
  return stop.stop_requested();
}

}  // namespace tailrace::cli
