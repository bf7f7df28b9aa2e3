#include "runtime/time_keeper.h"

#include <algorithm>

#include "tailrace/base/log.h"

namespace tailrace {
namespace {

constexpr int64_t kSettleEveryMs = 100;
/// Unless reading waits for what is heard.
constexpr int64_t kHearEveryMs = 500;
constexpr int64_t kWatchEveryMs = 500;
constexpr int64_t kStalledMs = 5000;
/// The same cause is logged again after this.
constexpr int64_t kRemindMs = 300'000;

}  // namespace

OriginClocks::Reading TimeKeeper::ReadingOf(const TopicPartition& origin) const {
  const auto found = held_.find(origin);
  if (found == held_.end()) return {.at_bound = end_.IsAtBound(origin)};
  const Held& held = found->second;
  return {std::max(held.end, held.read) - held.delivered.next_offset,
          held.at_end && held.read < held.end, held.at_cut || end_.IsAtBound(origin)};
}

arrow::Result<std::set<TopicPartition>> TimeKeeper::ReadToEnd(
    const std::vector<TopicPartition>& origins) {
  ARROW_ASSIGN_OR_RAISE(const Offsets ends, cluster_.OffsetsAt(origins, kLatestTime));
  std::set<TopicPartition> read;
  for (const auto& [origin, end] : ends) {
    if (held_.at(origin).delivered.next_offset >= end) read.insert(origin);
  }
  return read;
}

arrow::Status TimeKeeper::Settle(bool now, bool may_hear) {
  if (held_.empty()) return arrow::Status::OK();
  const int64_t now_ms = options_.clock->SteadyMs();
  OriginClocks& clocks = state_.clocks();
  const bool is_due = now || now_ms - heard_at_ms_ >= (waits_ ? kSettleEveryMs : kHearEveryMs);
  if (may_hear && is_due && clocks.has_remote()) {
    heard_at_ms_ = now_ms;
    ARROW_ASSIGN_OR_RAISE(auto stored, committer_.Peek());
    if (!stored) stored.emplace();
    end_.NoteCommitted(*stored);
    std::erase_if(*stored, [&](const auto& position) { return !clocks.Has(position.first); });
    ARROW_ASSIGN_OR_RAISE(const SavedStates states, DecodeStates(*stored));
    for (const auto& [origin, saved] : states) clocks.Hear(origin, saved);
  }
  if (!now && now_ms < settle_at_ms_) return arrow::Status::OK();
  settle_at_ms_ = now_ms + kSettleEveryMs;
  ARROW_ASSIGN_OR_RAISE(const bool changed,
                        clocks.Settle(std::bind_front(&TimeKeeper::ReadingOf, this),
                                      std::bind_front(&TimeKeeper::ReadToEnd, this),
                                      state_.now_ms(), options_.until_end && options_.drain));
  if (changed) state_.NoteClocks();
  return arrow::Status::OK();
}

bool TimeKeeper::Pace(BatchOrder* order) {
  if (held_.empty()) return false;
  std::set<TopicPartition> ahead = state_.clocks().Ahead(
      std::bind_front(&TimeKeeper::ReadingOf, this), /*heeds_remote=*/options_.partitions.empty());
  // Ours wait for the rest of ours, and must not also wait for another process's.
  if (std::ranges::any_of(held_, [](const auto& held) { return held.second.at_cut; }))
    ahead.clear();
  bool reads_on = false;
  for (const auto& [partition, held] : held_) {
    const bool is_ahead = ahead.contains(partition);
    const auto reading =
        state_.clocks().Has(partition) ? ReadingOf(partition) : OriginClocks::Reading();
    const bool is_crowded = order && order->Update(partition, is_ahead, reading.at_bound);
    consumer_.Defer(partition, is_ahead || is_crowded);
    reads_on |= !is_ahead && reading.unread > 0;
  }
  return waits_ = !ahead.empty() && !reads_on && state_.clocks().has_remote();
}

std::vector<OriginClocks::Stall> TimeKeeper::Stalls() const {
  if (held_.empty()) return {};
  return state_.clocks().Stalls(std::bind_front(&TimeKeeper::ReadingOf, this), state_.now_ms());
}

const std::string& TimeKeeper::Watch() {
  const int64_t now_ms = options_.clock->SteadyMs();
  if (now_ms < watch_at_ms_) return held_by_;
  watch_at_ms_ = now_ms + kWatchEveryMs;
  held_by_.clear();
  windows_wait_for_.clear();
  const std::vector<OriginClocks::Stall> stalls = Stalls();
  watched_.resize(stalls.size(), {.since_ms = now_ms});
  for (size_t index = 0; index < stalls.size(); ++index) {
    const OriginClocks::Stall& stall = stalls[index];
    Watched& watched = watched_[index];
    if (std::exchange(watched.watermark_us, stall.watermark_us) != stall.watermark_us) {
      watched.since_ms = now_ms;
    }
    if (now_ms - watched.since_ms < kStalledMs) continue;
    if (held_by_.empty()) {
      held_by_ = stall.text;
      windows_wait_for_ = stall.brief;
    }
    if (stall.kind == watched.logged_kind && now_ms < watched.log_at_ms) continue;
    watched.logged_kind = stall.kind;
    watched.log_at_ms = now_ms + kRemindMs;
    Log(LogLevel::kInfo, "windows are waiting: " + stall.text);
  }
  return held_by_;
}

void TimeKeeper::LogOpenWindows() const {
  for (const OriginClocks::Stall& stall : Stalls()) {
    Log(LogLevel::kInfo,
        "open windows stay in state for the next run, or for --drain: " + stall.text);
  }
}

}  // namespace tailrace
