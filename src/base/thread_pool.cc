#include "tailrace/base/thread_pool.h"

#include <arrow/util/thread_pool.h>

#include "base/scheduler.h"
#include "base/substitute.h"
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
  } else if (auto* scheduler = substitute<Scheduler>) {
    scheduler->Start(std::move(run));
  } else {
    TAILRACE_CHECK(pool->pool_->Spawn(std::move(run)).ok());
  }
  return result;
}

bool Await(const std::shared_future<arrow::Status>& task, std::optional<int64_t> timeout_ms) {
  if (auto* scheduler = substitute<Scheduler>) {
    scheduler->Wait([&] { return IsDone(task); }, timeout_ms);
  } else if (timeout_ms) {
    task.wait_for(std::chrono::milliseconds(*timeout_ms));
  } else {
    task.wait();
  }
  return IsDone(task);
}

std::unique_lock<std::mutex> AwaitLock(std::mutex& mutex) {
  auto* scheduler = substitute<Scheduler>;
  if (scheduler == nullptr) return std::unique_lock(mutex);
  scheduler->Wait([&] { return mutex.try_lock(); }, std::nullopt);
  return {mutex, std::adopt_lock};
}

bool IsDone(const std::shared_future<arrow::Status>& task) {
  return task.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace tailrace
