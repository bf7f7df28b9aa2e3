#pragma once

#include <cstdint>
#include <functional>
#include <future>
#include <mutex>
#include <optional>

#include <arrow/status.h>

namespace tailrace {

/// A `substitute` for the threads of every `ThreadPool`.
class Scheduler {
 public:
  virtual ~Scheduler() = default;

  virtual void Start(std::move_only_function<void()> task) = 0;
  /// Lets other tasks run until `is_done`, or for `timeout_ms` if that is set.
  virtual void Wait(const std::function<bool()>& is_done, std::optional<int64_t> timeout_ms) = 0;
};

/// Waits for a task that `Submit` returned, in a way that a scheduler can follow. Returns whether
/// it is done.
bool Await(const std::shared_future<arrow::Status>& task, std::optional<int64_t> timeout_ms);

/// Likewise, for a mutex that is held across requests to a service.
std::unique_lock<std::mutex> AwaitLock(std::mutex& mutex);

}  // namespace tailrace
