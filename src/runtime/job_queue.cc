#include "runtime/job_queue.h"

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

#include "base/memory.h"
#include "runtime/circles.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

constexpr int64_t kBytesPerThread = 2 << 20;
/// A lone job below this takes less time than waking a thread for it.
constexpr int64_t kInlineBytes = 64 << 10;

}  // namespace

JobQueue::JobQueue(Execution& execution, ThreadPool* pool, const HeldPartitions& held)
    : execution_(execution),
      pool_(pool),
      max_started_(pool ? 2 * pool->threads() : 1),
      max_bytes_(kBytesPerThread * std::max(2, pool ? pool->threads() : 1)) {
  if (auto circles = CirclesOf(execution)) order_.emplace(held, *std::move(circles));
}

bool JobQueue::full() const {
  const int64_t max_bytes = std::min(max_bytes_, BytesFor(MemoryUse::kJobs));
  if (bytes_ >= max_bytes) return true;
  return !empty() && bytes() >= max_bytes && !order_->IsHungry();
}

void JobQueue::Push(const Fetched& fetched) {
  flushing_ = false;
  if (order_) {
    order_->Push(fetched);
  } else {
    Add(fetched);
  }
}

void JobQueue::Refill() {
  while (order_ && entries_.size() < max_started_) {
    const std::optional<Fetched> next = order_->Next(flushing_);
    if (!next) break;
    Add(*next);
  }
}

void JobQueue::Flush() {
  flushing_ = true;
  Refill();
}

void JobQueue::Add(const Fetched& fetched) {
  const int64_t bytes = fetched.records.bytes();
  entries_.push_back(
      std::make_unique<Entry>(Job{.input = fetched.records}, fetched.next_offset, bytes));
  bytes_ += bytes;
}

arrow::Status JobQueue::StartMore() {
  for (; started_ < std::min(entries_.size(), max_started_); ++started_) {
    Entry& entry = *entries_[started_];
    Job& job = entry.job;
    ARROW_RETURN_NOT_OK(execution_.Bind(job));
    std::shared_future<arrow::Status> turn;
    for (size_t earlier = 0; earlier < started_ && !execution_.concurrent(); ++earlier) {
      if (entries_[earlier]->job.input.origin().partition == job.input.origin().partition) {
        turn = entries_[earlier]->task;
      }
    }
    entry.task = Submit(bytes() < kInlineBytes ? nullptr : pool_, [this, &entry, &job, turn] {
      const arrow::Status decoded = execution_.Decode(job);
      entry.waiting_for = FailureOf(decoded) == Failure::kRetryable ? decoded.message() : "";
      // Whatever held the earlier job up is dealt with first, and then this one starts again.
      if (turn.valid()) ARROW_RETURN_NOT_OK(turn.get());
      ARROW_RETURN_NOT_OK(decoded);
      return job.wants_columns() ? arrow::Status::Cancelled("") : execution_.Process(job);
    });
  }
  return arrow::Status::OK();
}

arrow::Result<JobQueue::Entry*> JobQueue::Ready(int64_t timeout_ms) {
  ARROW_RETURN_NOT_OK(StartMore());
  if (entries_.empty()) return nullptr;
  Entry& first = *entries_.front();
  if (first.task.wait_for(std::chrono::milliseconds(timeout_ms)) != std::future_status::ready) {
    return nullptr;
  }
  const arrow::Status status = first.task.get();
  if (status.IsCapacityError() && first.job.input.size() > 1) {
    SplitFirst();
    return Ready(timeout_ms);
  }
  const bool wants_columns = status.IsCancelled() && first.job.wants_columns();
  if (status.ok() || wants_columns || !first.waiting_for.empty()) return &first;
  return status;
}

void JobQueue::Pop() {
  const Entry& first = *entries_.front();
  if (order_) order_->Done(first.job.input, DecodedRows(first.job));
  bytes_ -= first.bytes;
  entries_.pop_front();
  --started_;
  Refill();
}

void JobQueue::Stop() {
  for (size_t index = 0; index < started_; ++index) std::exchange(entries_[index]->task, {}).wait();
  started_ = 0;
}

void JobQueue::SplitFirst() {
  Stop();
  Entry& second = *entries_.front();
  const Records input = second.job.input;
  const int64_t half = input.size() / 2;
  entries_.push_front(std::make_unique<Entry>(
      Job{.input = input.Slice(0, half), .growth = second.job.growth}, input[half].offset, 0));
  second.job.input = input.Slice(half, input.size() - half);
}

arrow::Status JobQueue::Evolve(const std::function<arrow::Status()>& commit) {
  Stop();
  std::vector<Job*> jobs;
  jobs.reserve(entries_.size());
  for (const auto& entry : entries_) jobs.push_back(&entry->job);
  std::deque<Job> waiting;
  for (const Records& records : order_ ? order_->Waiting() : std::vector<Records>()) {
    jobs.push_back(&waiting.emplace_back(Job{.input = records}));
  }
  for (Job* job : jobs) ARROW_RETURN_NOT_OK(execution_.Bind(*job));
  return execution_.Evolve(jobs, commit);
}

void JobQueue::Remove(const TopicPartition& partition) {
  Stop();
  std::erase_if(entries_, [&](const auto& entry) {
    const bool removed = entry->job.input.origin() == partition;
    if (removed) bytes_ -= entry->bytes;
    return removed;
  });
  if (order_) order_->Remove(partition);
  Refill();
}

void JobQueue::Clear() {
  Stop();
  entries_.clear();
  if (order_) order_->Clear();
  bytes_ = 0;
}

}  // namespace tailrace
