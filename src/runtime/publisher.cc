#include "runtime/publisher.h"

#include <utility>

#include "base/log_setup.h"
#include "base/scheduler.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

constexpr int64_t kTrimEveryMs = 10'000;

}  // namespace

Publisher::Publisher(Cluster& cluster, const StageInputs& inputs, const RunnerOptions& options,
                     Waiter& waiter)
    : cluster_(cluster),
      inputs_(inputs),
      options_(options),
      waiter_(waiter),
      trim_at_ms_(options.clock->SteadyMs() + kTrimEveryMs) {
  if (options.pool) thread_.emplace(1);
}

Publisher::~Publisher() {
  if (busy()) Await(task_, std::nullopt);
}

void Publisher::Start(std::shared_ptr<Commit> commit, StageState::Checkpoint checkpoint,
                      Published what) {
  published_ = std::move(what);
  auto publish = [this, stage = LogSource::Current(), sealed = std::move(commit),
                  checkpoint = std::move(checkpoint)]() mutable {
    const LogSource source(stage);
    const auto commit = std::move(sealed);  // Gone before the task is seen to end.
    const Positions& next = published_->next;
    const int64_t began_ms = options_.clock->SteadyMs();
    if (const auto blobs = std::move(checkpoint.blobs); !blobs.empty()) {
      ARROW_RETURN_NOT_OK(waiter_.Retry([&] { return options_.checkpoints->Write(blobs); }));
    }
    // librdkafka reads on, unawares, into a topic that was made again.
    ARROW_RETURN_NOT_OK(waiter_.Retry([&] { return inputs_.CheckTopics(next); }));
    ARROW_RETURN_NOT_OK(waiter_.Retry([&] { return commit->Publish(); }));
    published_->took_ms = options_.clock->SteadyMs() - began_ms;
    Sweep(checkpoint.garbage);
    for (const auto& [partition, position] : next) {
      if (inputs_.IsInternal(partition.topic)) untrimmed_[partition] = position.next_offset;
    }
    if (options_.clock->SteadyMs() >= trim_at_ms_) Trim();
    published_->ended_at_ms = options_.clock->SteadyMs();
    return arrow::Status::OK();
  };
  task_ = Submit(thread_ ? &*thread_ : nullptr, std::move(publish));
}

arrow::Result<std::optional<Publisher::Published>> Publisher::Reap(
    std::optional<int64_t> timeout_ms) {
  if (!busy() || !Await(task_, timeout_ms)) return std::nullopt;
  const arrow::Status status = task_.get();
  auto published = std::exchange(published_, std::nullopt);
  ARROW_RETURN_NOT_OK(status);
  return published;
}

/// What cannot be removed now is tried again with the next garbage, and after the next restore.
void Publisher::Sweep(const std::vector<std::string>& garbage) {
  if (garbage.empty()) return;
  const bool failed_before = !garbage_.empty();
  garbage_.append_range(garbage);
  const arrow::Status status = Catching([&] { return options_.checkpoints->Remove(garbage_); });
  if (status.ok()) {
    garbage_.clear();
  } else if (!failed_before) {
    Log(LogLevel::kWarning, "old checkpoints could not be removed: " + status.message());
  }
}

void Publisher::Trim() {
  trim_at_ms_ = options_.clock->SteadyMs() + kTrimEveryMs;
  if (untrimmed_.empty()) return;
  const arrow::Status status = cluster_.DeleteRecords(std::exchange(untrimmed_, {}));
  if (!status.ok() && !std::exchange(warned_of_trim_, true)) {
    Log(LogLevel::kWarning, status.message() + ". It will grow until that works");
  }
}

}  // namespace tailrace
