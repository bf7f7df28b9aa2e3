#include "base/memory.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include <fmt/format.h>

#include "base/resident.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

using Holds = MemoryLimit::Holds;

constexpr int64_t kMiB = 1 << 20;
/// The code, clients and threads of a running job, and what of that comes only after its planning.
constexpr int64_t kRunningBytes = 64 * kMiB;
constexpr int64_t kStartingBytes = 24 * kMiB;
/// With less for its buffers, a stage's single batches would outweigh them.
constexpr int64_t kLeastStageBytes = 16 * kMiB;
/// Beyond this, more does state or an index more good.
constexpr int64_t kAmpleStageBytes = 4096 * kMiB;
constexpr int64_t kLeastRoomBytes = 64 * kMiB;

struct Share {
  int64_t full_bytes;
  /// It gets at most one in so many of its stage's bytes.
  int64_t one_in;
};

/// The shares leave room for what each turns into. Above all, a fetch takes some twenty times its
/// size once it is inflated and librdkafka has an entry for each record, and two are held at once.
constexpr Share ShareOf(MemoryUse use) {
  switch (use) {
      // clang-format off
    case MemoryUse::kFetch:     return {4 * kMiB, 256};
    case MemoryUse::kPutOff:    return {1024 * kMiB, 8};
    case MemoryUse::kOrdered:   return {64 * kMiB, 4};
    case MemoryUse::kJobs:      return {2048 * kMiB, 32};
    case MemoryUse::kProduced:  return {128 * kMiB, 8};
    case MemoryUse::kRows:      return {64 * kMiB, 4};
    case MemoryUse::kRowGroup:  return {32 * kMiB, 16};
    case MemoryUse::kEncoding:  return {64 * kMiB, 16};
    case MemoryUse::kFiles:     return {2048 * kMiB, 8};
    case MemoryUse::kChanges:   return {256 * kMiB, 8};
    case MemoryUse::kDeletions: return {32 * kMiB, 32};
      // clang-format on
  }
  std::unreachable();
}

constexpr int64_t BufferEighths(Holds holds) {
  return holds == Holds::kNothing ? 8 : holds == Holds::kIndex ? 4 : 2;
}

/// The limits of the jobs that are running, and what follows from them.
class Ledger {
 public:
  /// Never destroyed, since a Python thread's job may outlive the program's static objects.
  static Ledger& Get() {
    static auto* const ledger = new Ledger();
    return *ledger;
  }

  int64_t stage_bytes() const { return stage_bytes_; }
  int64_t state_bytes() const { return state_bytes_; }

  void Add(const MemoryLimit* job, int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    claims_[job] = {bytes > 0 ? bytes : AvailableBytes(), /*is_given=*/bytes > 0};
    Divide();
    watcher_ = std::jthread([this](const std::stop_token& stop) { Watch(stop); });
  }

  void Remove(const MemoryLimit* job) {
    const std::scoped_lock lock(mutex_);
    claims_.erase(job);
    if (claims_.empty()) {
      watcher_ = {};
      base_bytes_ = kRunningBytes;
    }
    Divide();
  }

  arrow::Status ShareOut(const MemoryLimit* job, int64_t stages, Holds holds) {
    const std::scoped_lock lock(mutex_);
    // Look-up tables, and a Python program's own data. Other jobs' buffers would count twice.
    if (Total().stages == 0) {
      ReturnFreePages();
      base_bytes_ = std::max(kRunningBytes, ResidentBytes() + kStartingBytes);
    }
    Claim& claim = claims_.at(job);
    claim.stages = stages;
    claim.holds = holds;
    const Claim total = Total();
    const int64_t least_bytes = base_bytes_ + LeastRoomBytes(total);
    if (total.is_given && total.limit_bytes < least_bytes) {
      claim = {claim.limit_bytes, claim.is_given};
      return ConfigFault(fmt::format(
          "the memory limit of {} MiB is too small: the process takes {} MiB before it reads a "
          "record, and needs {} MiB more for {}. Nothing was read. Raise --memory-limit to {}MiB "
          "or more",
          total.limit_bytes / kMiB, base_bytes_ / kMiB, LeastRoomBytes(total) / kMiB,
          total.stages > stages ? "this pipeline and those that it runs already" : "this pipeline",
          (least_bytes + kMiB - 1) / kMiB));
    }
    Divide();
    return arrow::Status::OK();
  }

 private:
  struct Claim {
    int64_t limit_bytes = INT64_MAX;
    bool is_given = false;
    int64_t stages = 0;
    Holds holds = Holds::kNothing;
  };

  static int64_t LeastRoomBytes(const Claim& total) {
    return std::max(kLeastRoomBytes,
                    total.stages * kLeastStageBytes * 8 / BufferEighths(total.holds));
  }

  Claim Total() const {
    Claim total;
    for (const auto& [job, claim] : claims_) {
      if (claim.limit_bytes < total.limit_bytes) total.is_given = claim.is_given;
      total.limit_bytes = std::min(total.limit_bytes, claim.limit_bytes);
      total.stages += claim.stages;
      total.holds = std::max(total.holds, claim.holds);
    }
    return total;
  }

  void Divide() {
    const Claim total = Total();
    limit_bytes_ = total.limit_bytes;
    is_shared_out_ = total.stages > 0;
    room_bytes_ = std::max(total.limit_bytes - base_bytes_, LeastRoomBytes(total));
    const int64_t stages = std::max<int64_t>(1, total.stages);
    const int64_t share_bytes = room_bytes_ / 8 * BufferEighths(total.holds) / stages;
    const int64_t ample_bytes = std::min(share_bytes, kAmpleStageBytes);
    stage_bytes_ = total.holds == Holds::kNothing ? share_bytes : ample_bytes;
    // A table of state that grows is briefly held at both sizes. An index grows in small steps.
    const int64_t rest_bytes = room_bytes_ - stages * ample_bytes;
    state_bytes_ = total.holds == Holds::kIndex ? rest_bytes - room_bytes_ / 8 : rest_bytes / 2;
  }

  /// Allocators keep what each thread has freed, which adds up to far more than is ever in use at
  /// once. Taking that from them costs page faults, so it is done only near the limit.
  void Watch(const std::stop_token& stop) const {
    constexpr int64_t kFastestBytesPerMs = 4 * kMiB;
    std::mutex unshared;
    std::unique_lock lock(unshared);
    std::condition_variable_any never;
    int64_t in_use_bytes = 0;
    bool has_warned = false;
    while (!stop.stop_requested()) {
      const int64_t limit_bytes = limit_bytes_;
      const int64_t room_bytes = room_bytes_;
      int64_t resident_bytes = ResidentBytes();
      in_use_bytes = std::min(in_use_bytes, resident_bytes);
      if (resident_bytes > std::max(limit_bytes - room_bytes / 3, in_use_bytes + room_bytes / 32)) {
        ReturnFreePages();
        in_use_bytes = resident_bytes = ResidentBytes();
      }
      if (is_shared_out_ && in_use_bytes > limit_bytes && !std::exchange(has_warned, true)) {
        Log(LogLevel::kWarning,
            fmt::format("the process takes {} MiB, and its memory limit is {} MiB. Single records, "
                        "fetches or results may be too large for that. Raise --memory-limit",
                        in_use_bytes / kMiB, limit_bytes / kMiB));
      }
      const std::chrono::milliseconds wait(
          std::clamp<int64_t>((limit_bytes - resident_bytes) / kFastestBytesPerMs, 5, 5000));
      never.wait_for(lock, stop, wait, [] { return false; });
    }
  }

  std::atomic<int64_t> limit_bytes_ = INT64_MAX;
  /// Until then, a limit that is too small is about to be refused.
  std::atomic<bool> is_shared_out_ = false;
  /// What the limit leaves above the base, and what each stage's buffers and all state get of that.
  std::atomic<int64_t> room_bytes_ = INT64_MAX;
  std::atomic<int64_t> stage_bytes_ = INT64_MAX;
  std::atomic<int64_t> state_bytes_ = INT64_MAX;

  std::mutex mutex_;  // Guards what follows. The watcher never takes it.
  std::map<const MemoryLimit*, Claim> claims_;
  int64_t base_bytes_ = kRunningBytes;
  std::jthread watcher_;
};

}  // namespace

int64_t BytesFor(MemoryUse use) {
  const Share share = ShareOf(use);
  return std::min(share.full_bytes, Ledger::Get().stage_bytes() / share.one_in);
}

int64_t BytesForState() { return Ledger::Get().state_bytes(); }

MemoryLimit::MemoryLimit(int64_t bytes) { Ledger::Get().Add(this, bytes); }

MemoryLimit::~MemoryLimit() { Ledger::Get().Remove(this); }

arrow::Status MemoryLimit::ShareOut(int64_t stages, Holds holds) {
  return Ledger::Get().ShareOut(this, stages, holds);
}

}  // namespace tailrace
