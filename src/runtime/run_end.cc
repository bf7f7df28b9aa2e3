#include "runtime/run_end.h"

#include <algorithm>

#include "tailrace/runtime/positions.h"
#include "topology/graph.h"

namespace tailrace {
namespace {

/// How often other processes' commits are looked at, while only they can end a step.
constexpr int64_t kCheckEndEveryMs = 500;

}  // namespace

RunEnd::RunEnd(Execution& execution, Cluster& cluster, Committer& committer,
               const RunnerOptions& options, const HeldPartitions& held)
    : execution_(execution),
      cluster_(cluster),
      committer_(committer),
      options_(options),
      held_(held) {}

void RunEnd::Begin(Offsets ends) {
  if (!options_.until_end) return;
  begun_ = true;
  backlog_ = std::move(ends);
  draining_ = options_.drain && execution_.state();
  const auto& entries = execution_.topology().entries();
  for (const Topology::Entry& entry : entries) {
    const auto* source = RoleOf<Source>(entry);
    if (!source || !source->exchange) continue;
    const auto writes_it = [&](const Topology::Entry& other) {
      return RoleOf<ExchangeSink>(other) &&
             RoleOf<ExchangeSink>(other)->exchange == source->exchange;
    };
    const bool ours = std::ranges::any_of(entries, writes_it);
    InternalTopics& step = internal_[ours ? source->exchange->depth : 0];
    step.names.push_back(source->topics[0]);
    step.from_other_stage = !ours;
    std::erase_if(backlog_, [&](const auto& end) { return end.first.topic == source->topics[0]; });
  }
}

bool RunEnd::IsAtBound(const TopicPartition& partition) const {
  if (!begun_) return false;
  const auto end = backlog_.find(partition);
  const auto held = held_.find(partition);
  return end == backlog_.end() ||
         (held != held_.end() && held->second.delivered.next_offset >= end->second);
}

void RunEnd::NoteCommitted(const Positions& committed) {
  const auto reached = [&](const auto& end) {
    const auto position = committed.find(end.first);
    return position != committed.end() && position->second.next_offset >= end.second;
  };
  if (std::erase_if(backlog_, reached) > 0 && backlog_.empty()) look_at_ms_ = 0;
}

bool RunEnd::Reached() const {
  bool holds_some = false;
  for (const auto& [partition, end] : backlog_) {
    const auto held = held_.find(partition);
    if (held == held_.end()) continue;
    if (held->second.read < end) return false;
    holds_some = true;
  }
  return holds_some;
}

bool RunEnd::AwaitsOtherStage() const {
  return backlog_.empty() && !draining_ && !internal_.empty() &&
         internal_.begin()->second.from_other_stage && options_.upstream_done &&
         !options_.upstream_done();
}

bool RunEnd::WantsLook(int64_t now_ms) {
  const auto is_held = [&](const auto& end) { return held_.contains(end.first); };
  if (!begun_ || done() || std::ranges::any_of(backlog_, is_held)) return false;
  if (AwaitsOtherStage()) {
    look_at_ms_ = 0;
    return false;
  }
  if (!look_at_ms_) look_at_ms_ = now_ms + kCheckEndEveryMs;
  if (now_ms < *look_at_ms_) return false;
  look_at_ms_.reset();
  return true;
}

arrow::Status RunEnd::Drain(const Positions& stored) {
  StageState& state = *execution_.state();
  if (state.is_released()) return arrow::Status::OK();
  ARROW_ASSIGN_OR_RAISE(const SavedStates states, DecodeStates(stored));
  for (const auto& [origin, saved] : states) state.clocks().Hear(origin, saved);
  if (!drain_to_) drain_to_ = state.clocks().LatestTimes();
  draining_ = !state.clocks().IsDrained(*drain_to_, states);
  if (!state.clocks().Drain(*drain_to_)) return arrow::Status::OK();
  look_at_ms_ = 0;
  state.NoteClocks();
  return arrow::Status::OK();
}

arrow::Status RunEnd::Look() {
  if (!begun_ || done()) return arrow::Status::OK();
  ARROW_ASSIGN_OR_RAISE(const auto found, committer_.Stored());
  const Positions stored = found.value_or(Positions());
  NoteCommitted(stored);
  if (backlog_.empty() && draining_) ARROW_RETURN_NOT_OK(Drain(stored));
  while (backlog_.empty() && !draining_ && !internal_.empty() && !AwaitsOtherStage()) {
    ARROW_ASSIGN_OR_RAISE(const auto topics,
                          cluster_.DescribeTopics(internal_.begin()->second.names));
    ARROW_ASSIGN_OR_RAISE(const auto lags, ReadLag(cluster_, topics, stored));
    for (const PartitionLag& lag : lags) {
      const bool is_ours =
          options_.partitions.empty() || std::ranges::contains(options_.partitions, lag.partition);
      if (lag.lag() > 0 && is_ours) backlog_[lag.partition] = lag.end_offset;
    }
    internal_.erase(internal_.begin());
  }
  return arrow::Status::OK();
}

}  // namespace tailrace
