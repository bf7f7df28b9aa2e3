#include "tailrace/base/thread_pool.h"

#include <arrow/util/thread_pool.h>

#include "tailrace/base/status.h"

namespace tailrace {

ThreadPool::ThreadPool(int threads)
    : pool_(arrow::internal::ThreadPool::Make(threads).ValueOrDie()) {}

ThreadPool::~ThreadPool() { pool_->WaitForIdle(); }

int ThreadPool::DefaultThreads() { return arrow::internal::ThreadPool::DefaultCapacity(); }

int ThreadPool::threads() const { return pool_->GetCapacity(); }

std::shared_future<arrow::Status> Submit(ThreadPool* pool, std::function<arrow::Status()> task) {
  std::promise<arrow::Status> promise;
  std::shared_future<arrow::Status> result = promise.get_future();
  auto run = [task = std::move(task), promise = std::move(promise)]() mutable {
    arrow::Status status = Catching(task);
    task = nullptr;  // What it captured is gone by the time that a waiter wakes.
    promise.set_value(std::move(status));
  };
  if (pool == nullptr) {
    run();
  } else {
    TAILRACE_CHECK(pool->pool_->Spawn(std::move(run)).ok());
  }
  return result;
}

bool IsDone(const std::shared_future<arrow::Status>& task) {
  return task.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace tailrace
