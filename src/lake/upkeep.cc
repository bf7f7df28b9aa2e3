#include "tailrace/lake/upkeep.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include <fmt/format.h>

#include "base/text.h"
#include "lake/compaction.h"
#include "lake/expiry.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

using namespace std::chrono_literals;
using lake::Duration;
using Time = std::chrono::steady_clock::time_point;

/// A table is looked at after some commits, or this long after one. Each look lists its files, so
/// one with many waits for more commits.
constexpr Duration kLookWithin = 30s;
constexpr int64_t kMinCommitsPerLook = 4;
constexpr int64_t kFilesPerCommit = 64;
/// A partition that has had no rows for this long is tidied up.
constexpr Duration kQuietAfter = 1h;
constexpr Duration kRetryAfter = 5s;

Time Now() { return std::chrono::steady_clock::now(); }

}  // namespace

class LakeUpkeep::Worker {
 public:
  Worker(const std::shared_ptr<Lake>& lake, LakeOptions options)
      : watched_(std::dynamic_pointer_cast<lake::Catalog>(lake)), options_(std::move(options)) {
    TAILRACE_CHECK(watched_ != nullptr);
    if (options_.compact) {
      watched_->Listen([this](const std::set<int64_t>& tables) { NoteCommit(tables); });
    }
    thread_ = std::jthread([this](const std::stop_token& stop) { Run(stop); });
  }

  ~Worker() { watched_->Listen(nullptr); }

  void Finish(const std::stop_token& stop) {
    const std::stop_callback forward(
        stop, [source = thread_.get_stop_source()]() mutable { source.request_stop(); });
    {
      const std::scoped_lock lock(mutex_);
      finishing_ = true;
    }
    changed_.notify_one();
    if (thread_.joinable()) thread_.join();
  }

  UpkeepMetrics metrics() {
    const std::scoped_lock lock(mutex_);
    UpkeepMetrics metrics{shown_counts_, failures_};
    for (const auto& [id, watch] : watches_) metrics.table_files += watch.files;
    return metrics;
  }

 private:
  struct Watch {
    int64_t files = 0;
    /// Since the last look.
    int64_t commits = 0;
    int64_t commits_per_look = 1;
    Time look_at = Time::max();
    /// After a failure, no commit brings a look forward.
    bool failing = false;
  };

  void NoteCommit(const std::set<int64_t>& tables) {
    const std::scoped_lock lock(mutex_);
    for (const int64_t id : tables) {
      Watch& watch = watches_[id];
      const bool enough = ++watch.commits >= watch.commits_per_look && !watch.failing;
      const Time look_at = enough ? Time() : Now() + kLookWithin;
      if (look_at >= watch.look_at || watch.failing) continue;
      watch.look_at = look_at;
      woken_ = true;
    }
    if (woken_) changed_.notify_one();
  }

  void Run(const std::stop_token& stop) {
    Time sweep_at = Now();
    for (bool last_round = false; !last_round && !stop.stop_requested();) {
      std::vector<int64_t> due;
      {
        std::unique_lock lock(mutex_);
        Time wake_at = sweep_at;
        for (const auto& [id, watch] : watches_) wake_at = std::min(wake_at, watch.look_at);
        changed_.wait_until(lock, stop, wake_at, [&] { return woken_ || finishing_; });
        woken_ = false;
        last_round = finishing_;
        for (auto& [id, watch] : watches_) {
          if (watch.look_at > Now() && !(last_round && watch.commits > 0)) continue;
          due.push_back(id);
          watch.commits = 0;
          watch.look_at = Time::max();
        }
      }
      for (const int64_t id : due) {
        if (!stop.stop_requested()) Look(id, stop);
      }
      if (!stop.stop_requested() && (last_round || sweep_at <= Now())) {
        const bool passing = FailureOf(Report(Sweep(stop))) == Failure::kRetryable;
        sweep_at = Now() + (passing ? std::min(kRetryAfter, SweepEvery()) : SweepEvery());
      }
      const std::scoped_lock lock(mutex_);
      shown_counts_ = counts_;
    }
  }

  void Look(int64_t table_id, const std::stop_token& stop) {
    const auto round = Catching([&] { return Compact(table_id, stop); });
    const std::scoped_lock lock(mutex_);
    Watch& watch = watches_[table_id];
    watch.failing = !Report(round.status()).ok();
    if (watch.failing) {
      const bool passing = FailureOf(round.status()) == Failure::kRetryable;
      watch.look_at = Now() + (passing ? kRetryAfter : Duration(10min));
      return;
    }
    watch.files = round->files;
    watch.commits_per_look = std::max(kMinCommitsPerLook, round->files / kFilesPerCommit);
    // Small files may be left, which are worth merging once they have gone quiet.
    const Duration wait = round->overtaken > 0 ? kRetryAfter : kQuietAfter + 2min;
    if (round->candidates > 1) watch.look_at = std::min(watch.look_at, Now() + wait);
  }

  arrow::Result<lake::CompactionRound> Compact(int64_t table_id, const std::stop_token& stop) {
    ARROW_RETURN_NOT_OK(Connect());
    if (Now() >= policy_until_) {
      ARROW_ASSIGN_OR_RAISE(policy_.quiet_snapshot, lake::SnapshotOfAge(*catalog_, kQuietAfter));
      policy_until_ = Now() + 1min;
    }
    // A long backlog takes several jobs, whose outputs may then be worth merging too.
    for (;;) {
      ARROW_ASSIGN_OR_RAISE(const auto round, lake::CompactTable(*catalog_, table_id, policy_,
                                                                 owner_, stop, counts_));
      if (round.done < 2 || HasNewCommits(table_id)) return round;
    }
  }

  /// If so, the other tables get their turn first.
  bool HasNewCommits(int64_t table_id) {
    const std::scoped_lock lock(mutex_);
    return watches_[table_id].commits > 0;
  }

  arrow::Status Sweep(const std::stop_token& stop) {
    return Catching([&] {
      ARROW_RETURN_NOT_OK(Connect());
      if (options_.keep_snapshots) {
        ARROW_RETURN_NOT_OK(
            lake::ExpireSnapshots(*catalog_, *options_.keep_snapshots, stop, counts_));
      }
      return lake::DeleteOldFiles(*catalog_, options_.keep_old_files, stop, counts_);
    });
  }

  Duration SweepEvery() const {
    const Duration shortest = std::min(options_.keep_snapshots.value_or(Duration::max()),
                                       options_.keep_old_files.value_or(Duration::max()));
    return std::clamp<Duration>(shortest / 10, 500ms, 5min);
  }

  arrow::Status Connect() {
    if (catalog_) return arrow::Status::OK();
    ARROW_ASSIGN_OR_RAISE(catalog_,
                          lake::Catalog::Open(options_, /*create=*/false, watched_->clock()));
    if (!catalog_) return Retryable("the lake is gone");
    catalog_->TakeTurnsWith(*watched_);
    return arrow::Status::OK();
  }

  /// The pipeline itself reports outages.
  arrow::Status Report(const arrow::Status& status) {
    if (status.ok() || status.IsCancelled() || FailureOf(status) == Failure::kRetryable)
      return status;
    ++failures_;
    if (std::exchange(last_failure_, status.message()) != status.message()) {
      Log(LogLevel::kWarning, fmt::format("upkeep will try again later: {}", status.message()));
    }
    return status;
  }

  const std::shared_ptr<lake::Catalog> watched_;
  const LakeOptions options_;
  const std::string owner_ = NewUuid();

  // The thread's own.
  std::shared_ptr<lake::Catalog> catalog_;
  lake::CompactionPolicy policy_;
  Time policy_until_;
  UpkeepCounts counts_;
  std::string last_failure_;

  std::atomic<int64_t> failures_ = 0;

  std::mutex mutex_;  // Guards what follows.
  std::condition_variable_any changed_;
  /// By table id.
  std::map<int64_t, Watch> watches_;
  UpkeepCounts shown_counts_;
  bool woken_ = false;
  bool finishing_ = false;

  std::jthread thread_;
};

LakeUpkeep::LakeUpkeep(const std::shared_ptr<Lake>& lake, LakeOptions options)
    : worker_(std::make_unique<Worker>(lake, std::move(options))) {}

LakeUpkeep::~LakeUpkeep() = default;

UpkeepMetrics LakeUpkeep::metrics() const { return worker_->metrics(); }

void LakeUpkeep::Finish(const std::stop_token& stop) { worker_->Finish(stop); }

}  // namespace tailrace
