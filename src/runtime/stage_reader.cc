#include "runtime/stage_reader.h"

#include <algorithm>
#include <ranges>

#include <fmt/format.h>

#include "tailrace/base/status.h"

namespace tailrace {
namespace {

/// The longest that records are gathered before columns are inferred from them.
constexpr int64_t kSampleMs = 500;
/// How long a partition rests whose decoder is waiting for something.
constexpr int64_t kParkMs = 500;

}  // namespace

arrow::Status StageReader::FollowTopics() {
  const std::vector<std::string> topics = parts_.inputs.topic_names();
  if (std::ranges::includes(subscribed_, topics)) return arrow::Status::OK();
  ARROW_RETURN_NOT_OK(parts_.consumer.Subscribe(topics));
  subscribed_ = topics;
  return arrow::Status::OK();
}

arrow::Status StageReader::CheckBacklog(const Offsets& backlog) const {
  const std::vector<std::string> topics = parts_.inputs.topic_names();
  for (const auto& [partition, end] : backlog) {
    if (!std::ranges::contains(topics, partition.topic)) {
      return arrow::Status::Invalid(partition.ToString(), " was deleted before it was read to ",
                                    "its end. What was committed stands. Run again to go on ",
                                    "with the other topics");
    }
    const auto held = parts_.held.find(partition);
    if (held == parts_.held.end() || !held->second.at_end || held->second.read >= end) continue;
    return Retryable(fmt::format("{} has an open transaction at offset {}, before its end",
                                 partition.ToString(), held->second.read));
  }
  return arrow::Status::OK();
}

arrow::Result<Polled> StageReader::Poll(int64_t timeout_ms) {
  ARROW_RETURN_NOT_OK(Unpark());
  if (parts_.jobs.full()) {
    ARROW_ASSIGN_OR_RAISE(auto rebalance, parts_.consumer.PollGroup());
    return Polled{.rebalance = std::move(rebalance)};
  }
  if (!parts_.jobs.empty()) timeout_ms = sample_until_ms_ ? std::min(timeout_ms, kStepMs) : 0;
  auto polled = parts_.consumer.Poll(timeout_ms);
  if (!polled.status().IsIndexError()) return polled;
  return ExplainMissingOffset(polled.status());
}

/// Either check can say what happened. If neither does, the offset is there again.
arrow::Status StageReader::ExplainMissingOffset(const arrow::Status& failure) {
  Positions read = PositionsOf(parts_.held, &Held::committed);
  for (auto& [partition, position] : read) position.next_offset = parts_.held.at(partition).read;
  Waiter& waiter = parts_.waiter;
  ARROW_RETURN_NOT_OK(waiter.Retry([&] { return parts_.inputs.CheckTopics(read); }));
  ARROW_RETURN_NOT_OK(parts_.commit_all());
  // Unless another copy has taken over and read on.
  ARROW_ASSIGN_OR_RAISE(const auto stored,
                        waiter.RetryFor([&] { return parts_.committer.Stored(); }));
  const auto is_behind = [&](const auto& ours) {
    return stored && stored->contains(ours.first) &&
           stored->at(ours.first).next_offset > ours.second.next_offset;
  };
  if (std::ranges::none_of(read, is_behind)) {
    ARROW_RETURN_NOT_OK(waiter.Retry([&] { return parts_.inputs.CheckRange(read); }));
  }
  return Fenced(failure.message());
}

arrow::Status StageReader::Accept(std::vector<Fetched>& batches) {
  BarrierGate* barriers = parts_.barriers;
  if (barriers) {
    ARROW_RETURN_NOT_OK(parts_.waiter.Retry([&] { return barriers->Refresh(!batches.empty()); }));
  }
  for (Fetched& fetched : batches) {
    const auto found = parts_.held.find(fetched.records.origin());
    if (found == parts_.held.end()) continue;
    Held& held = found->second;
    if (held.parked_until_ms || held.at_cut) continue;
    if (barriers) ARROW_RETURN_NOT_OK(barriers->Clamp(fetched, held));
    if (fetched.next_offset > held.read) parts_.jobs.Push(fetched);
    held.read = std::max(held.read, fetched.next_offset);
    held.end = parts_.consumer.EndOffset(found->first).value_or(held.end);
    held.at_end = fetched.at_end;
    parts_.watch.NoteRead(fetched.records);
  }
  parts_.jobs.Refill();
  parts_.watch.NoteCycle(parts_.jobs.bytes());
  return arrow::Status::OK();
}

bool StageReader::Sampling() {
  if (!sample_until_ms_) sample_until_ms_ = parts_.clock.SteadyMs() + kSampleMs;
  const auto behind = [](const Held& held) { return !held.at_end && held.read < held.end; };
  return !parts_.jobs.full() && parts_.clock.SteadyMs() < *sample_until_ms_ &&
         std::ranges::any_of(std::views::values(parts_.held), behind);
}

arrow::Status StageReader::Park(const JobQueue::Entry& entry) {
  const TopicPartition partition = entry.job.input.origin();
  parked_.Note(partition.ToString() + ": " + entry.waiting_for);
  Held& held = parts_.held.at(partition);
  held.read = held.delivered.next_offset;
  held.at_end = false;
  held.stuck = true;
  held.at_cut = false;
  held.parked_until_ms = parts_.clock.SteadyMs() + kParkMs;
  parts_.jobs.Remove(partition);
  return parts_.consumer.Pause(partition);
}

arrow::Status StageReader::Unpark() {
  Offsets rested;
  for (auto& [partition, held] : parts_.held) {
    if (!held.parked_until_ms || parts_.clock.SteadyMs() < *held.parked_until_ms) continue;
    held.parked_until_ms.reset();
    rested[partition] = held.read;
  }
  if (std::ranges::none_of(std::views::values(parts_.held), &Held::stuck)) parked_.Clear();
  return parts_.consumer.Seek(rested);
}

}  // namespace tailrace
