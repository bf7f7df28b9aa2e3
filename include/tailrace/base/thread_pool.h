#pragma once

#include <functional>
#include <future>
#include <memory>

#include <arrow/status.h>
#include <arrow/util/type_fwd.h>

namespace tailrace {

/// Worker threads that stages share. Tasks start in the order given, so a task may wait for one
/// that was submitted before it.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  /// Waits for every task.
  ~ThreadPool();

  /// The cores that this process may use.
  static int DefaultThreads();

  int threads() const;

 private:
  friend std::shared_future<arrow::Status> Submit(ThreadPool*, std::function<arrow::Status()>);

  std::shared_ptr<arrow::internal::ThreadPool> pool_;
};

/// Runs `task` on `pool`, or before returning if `pool` is null. What it throws becomes a failure.
std::shared_future<arrow::Status> Submit(ThreadPool* pool, std::function<arrow::Status()> task);

/// Whether `task.get()` would return at once.
bool IsDone(const std::shared_future<arrow::Status>& task);

}  // namespace tailrace
