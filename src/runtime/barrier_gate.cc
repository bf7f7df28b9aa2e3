#include "runtime/barrier_gate.h"

#include <algorithm>
#include <span>

#include <fmt/format.h>

#include "base/text.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

/// Whoever announced a cut and has not published it after this long is taken to have died.
constexpr int64_t kAbandonedMs = 10'000;

}  // namespace

arrow::Status BarrierGate::Refresh(bool has_records) {
  const int64_t now_ms = clock_.SteadyMs();
  const bool is_fresh = refreshed_at_ms_ && now_ms - *refreshed_at_ms_ < kCutNoticeMs / 2;
  if (!is_fresh || (has_records && options_.required)) {
    refreshed_at_ms_.reset();
    ARROW_ASSIGN_OR_RAISE(const bool exists, reader_.CatchUp());
    if (!exists && options_.required) {
      return ConfigFault(fmt::format(
          "barrier group {} is read from topic {}, which does not exist. Check the brokers, or "
          "make a first cut with `tailrace cut FILE`",
          Quoted(options_.group), Quoted(kBarrierTopic)));
    }
    for (const auto& [epoch, stamped_ms] : reader_.announced()) {
      const int64_t since_ms = waited_since_ms_.try_emplace(epoch, now_ms).first->second;
      const bool is_old = clock_.WallUs() / 1000 - stamped_ms > 6 * kAbandonedMs;
      if (is_old || now_ms - since_ms > kAbandonedMs) continue;
      return Retryable(fmt::format("cut {} is announced, and not yet published", epoch));
    }
    refreshed_at_ms_ = now_ms;
  }
  return cut_ ? arrow::Status::OK() : Adopt();
}

bool BarrierGate::Keeps(const TopicPartition& partition, const Cut& cut) const {
  return state_ && state_->Keeps(partition, cut.epoch);
}

std::optional<int64_t> BarrierGate::MarkerOf(const TopicPartition& partition,
                                             const Cut& cut) const {
  const auto marker = cut.markers.find(partition);
  if (marker == cut.markers.end() || Keeps(partition, cut)) return std::nullopt;
  return marker->second;
}

arrow::Result<bool> BarrierGate::IsOutOfReach(const Cut& cut) {
  std::vector<TopicPartition> doubtful;
  for (const auto& [partition, held] : held_) {
    if (MarkerOf(partition, cut).value_or(0) > held.end) doubtful.push_back(partition);
  }
  if (doubtful.empty()) return false;
  ARROW_ASSIGN_OR_RAISE(const Offsets ends, cluster_.OffsetsAt(doubtful, kLatestTime));
  return std::ranges::any_of(
      ends, [&](const auto& end) { return cut.markers.at(end.first) > end.second; });
}

arrow::Status BarrierGate::Adopt() {
  const auto& cuts = reader_.cuts();
  for (auto next = cuts.upper_bound(passed_epoch_); next != cuts.end() && !held_.empty(); ++next) {
    bool concerns_us = false;
    bool is_passed = false;
    for (const auto& [partition, held] : held_) {
      const auto marker = MarkerOf(partition, next->second);
      concerns_us |= marker.has_value();
      is_passed |= marker && held.read > *marker;
    }
    if (concerns_us && !is_passed) {
      ARROW_ASSIGN_OR_RAISE(const bool out_of_reach, IsOutOfReach(next->second));
      if (!out_of_reach) {
        cut_ = next->second;
        break;
      }
    }
    passed_epoch_ = next->first;
  }
  return arrow::Status::OK();
}

arrow::Status BarrierGate::Clamp(Fetched& fetched, Held& held) {
  const TopicPartition partition = fetched.records.origin();
  if (!cut_) return arrow::Status::OK();
  std::optional<int64_t> marker = MarkerOf(partition, *cut_);
  // One that is past this cut already must still not run past the next.
  const auto& cuts = reader_.cuts();
  for (auto later = cuts.upper_bound(cut_->epoch); !marker && later != cuts.end(); ++later) {
    marker = MarkerOf(partition, later->second);
    if (marker < held.read) marker.reset();
  }
  if (!marker || fetched.next_offset <= *marker) return arrow::Status::OK();
  if (!fetched.records.empty()) {
    const std::span offsets(fetched.records.columns().offsets->raw_values(),
                            fetched.records.size());
    fetched.records =
        fetched.records.Slice(0, std::ranges::lower_bound(offsets, *marker) - offsets.begin());
  }
  fetched.next_offset = *marker;
  fetched.at_end = false;
  held.at_cut = true;
  return consumer_.Pause(partition);
}

const Cut* BarrierGate::Aligned() const {
  if (!cut_) return nullptr;
  for (const auto& [partition, held] : held_) {
    if (held.read < MarkerOf(partition, *cut_).value_or(0)) return nullptr;
  }
  return &*cut_;
}

arrow::Status BarrierGate::Pass() {
  const Cut cut = *cut_;
  ARROW_RETURN_NOT_OK(Reset());
  passed_epoch_ = cut.epoch;
  if (!options_.on_cut) return arrow::Status::OK();
  return Catching([&] {
    options_.on_cut(cut);
    return arrow::Status::OK();
  });
}

arrow::Status BarrierGate::Reset() {
  cut_.reset();
  // A state says which cuts it has; without one, only this process knows which have fired.
  if (state_) passed_epoch_ = -1;
  Offsets paused;
  for (auto& [partition, held] : held_) {
    if (std::exchange(held.at_cut, false)) paused[partition] = held.read;
  }
  return consumer_.Seek(paused);
}

}  // namespace tailrace
