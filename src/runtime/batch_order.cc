#include "runtime/batch_order.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/memory.h"
#include "tailrace/ops/stateful.h"

namespace tailrace {
namespace {

/// A turn has this many rows and fewer than twice as many, if the records allow.
constexpr double kTurnRows = 5000;
/// A partition's fetching stops above the first, and goes on below the second.
constexpr int64_t kCrowdedBytes = 2 << 20;
constexpr int64_t kRoomyBytes = 512 << 10;
/// A partition with less than this waits for no fetch, so that live results are not put off.
constexpr int64_t kLiveBytes = 64 << 10;
/// The first batch shows where a partition's time is, and the second how fast it moves.
constexpr int64_t kBatchesForPace = 2;

}  // namespace

bool BatchOrder::Lane::IsAwaited() const {
  return waiting.empty() && held->read < held->end && !held->at_end && !held->stuck &&
         !held->at_cut && !ahead && !at_bound;
}

double BatchOrder::Lane::ExpectedWatermark() const {
  const double pace_us = records > 0 ? span_us / records : 0;
  return static_cast<double>(watermark_us) + pace_us * static_cast<double>(records_under_way);
}

BatchOrder::Lane& BatchOrder::LaneOf(const TopicPartition& partition) {
  if (!lanes_.empty()) return lanes_.at(partition);
  std::map<int64_t, size_t> indexes;
  for (const auto& [name, held] : held_) {
    size_t index = circles_.size();
    if (const auto circle = partitions_.circle_of(name)) {
      index = indexes.try_emplace(*circle, index).first->second;
    }
    if (index == circles_.size()) circles_.emplace_back();
    ++circles_[index].lanes;
    lanes_[name] = {.held = &held, .circle = index, .watermark_us = partitions_.watermark_of(name)};
  }
  return lanes_.at(partition);
}

std::vector<Records> BatchOrder::Waiting() const {
  std::vector<Records> waiting;
  for (const auto& [partition, lane] : lanes_) {
    for (const Fetched& fetched : lane.waiting) waiting.push_back(fetched.records);
  }
  return waiting;
}

void BatchOrder::Push(const Fetched& fetched) {
  Lane& lane = LaneOf(fetched.records.origin());
  lane.waiting.push_back(fetched);
  lane.bytes += fetched.records.bytes();
  bytes_ += fetched.records.bytes();
}

bool BatchOrder::Update(const TopicPartition& partition, bool ahead, bool at_bound) {
  Lane& lane = LaneOf(partition);
  lane.ahead = ahead;
  lane.at_bound = at_bound;
  lane.watermark_us = partitions_.watermark_of(partition);  // An idle one's moves by itself.
  return lane.crowded = lane.bytes > (lane.crowded ? kRoomyBytes : kCrowdedBytes);
}

bool BatchOrder::IsHungry() const {
  return bytes_ <= BytesFor(MemoryUse::kOrdered) &&
         std::ranges::any_of(lanes_, [](const auto& lane) { return lane.second.IsAwaited(); });
}

bool BatchOrder::MayGo(const Lane& lane, bool flushing) const {
  if (lane.waiting.empty() || (lane.ahead && !flushing)) return false;
  const Circle& circle = circles_[lane.circle];
  if (circle.lanes == 1 || lane.at_bound) return true;
  if (lane.records_under_way > 0 && lane.batches_done < kBatchesForPace) return false;
  const double watermark_us = lane.ExpectedWatermark();
  const bool waits = !flushing && lane.bytes >= kLiveBytes;
  return watermark_us <= circle.here_us && (!waits || watermark_us <= circle.awaited_us);
}

std::optional<Fetched> BatchOrder::Next(bool flushing) {
  flushing |= bytes_ > BytesFor(MemoryUse::kOrdered);  // Nothing can afford to wait any longer.
  for (Circle& circle : circles_) {
    circle.here_us = circle.awaited_us = std::numeric_limits<double>::infinity();
  }
  for (const auto& [partition, lane] : lanes_) {
    if (lane.at_bound || (lane.ahead && !flushing)) continue;
    if (lane.waiting.empty() && !lane.IsAwaited()) continue;
    Circle& circle = circles_[lane.circle];
    double& least_us = lane.waiting.empty() ? circle.awaited_us : circle.here_us;
    least_us = std::min(least_us, lane.ExpectedWatermark());
  }
  Lane* next = nullptr;
  for (auto& [partition, lane] : lanes_) {
    if ((!next || lane.last_turn < next->last_turn) && MayGo(lane, flushing)) next = &lane;
  }
  if (!next) return std::nullopt;
  Fetched fetched = TakeFrom(*next);
  next->last_turn = ++turns_;
  next->records_under_way += fetched.records.size();
  next->bytes -= fetched.records.bytes();
  bytes_ -= fetched.records.bytes();
  return fetched;
}

Fetched BatchOrder::TakeFrom(Lane& lane) {
  Fetched& first = lane.waiting.front();
  const int64_t size = first.records.size();
  int64_t taken = size;
  if (circles_[lane.circle].lanes > 1 && first.records.bytes() >= kLiveBytes) {
    // Until one is decoded, a record may hold any number of rows.
    const double turns =
        static_cast<double>(size) * (lane.records > 0 ? lane.rows / lane.records / kTurnRows : 1);
    taken = size / std::clamp(static_cast<int64_t>(turns), int64_t{1}, size);
  }
  if (taken == size) {
    Fetched whole = std::move(first);
    lane.waiting.pop_front();
    return whole;
  }
  Fetched part{first.records.Slice(0, taken), first.records[taken].offset};
  first.records = first.records.Slice(taken, size - taken);
  return part;
}

void BatchOrder::Done(const Records& records, int64_t rows) {
  if (records.empty()) return;
  Lane& lane = LaneOf(records.origin());
  const int64_t before_us =
      std::exchange(lane.watermark_us, partitions_.watermark_of(records.origin()));
  const int64_t span_us = before_us == kNoWatermark ? 0 : lane.watermark_us - before_us;
  lane.records = lane.records / 2 + static_cast<double>(records.size());
  lane.rows = lane.rows / 2 + static_cast<double>(rows);
  lane.span_us = lane.span_us / 2 + static_cast<double>(span_us);
  lane.records_under_way -= records.size();
  ++lane.batches_done;
}

bool BatchOrder::Drop(const TopicPartition& partition) {
  Lane& lane = LaneOf(partition);
  bytes_ -= std::exchange(lane.bytes, 0);
  return !std::exchange(lane.waiting, {}).empty();
}

void BatchOrder::Remove(const TopicPartition& partition) {
  Drop(partition);
  LaneOf(partition).records_under_way = 0;
}

void BatchOrder::Clear() {
  lanes_.clear();
  circles_.clear();
  bytes_ = 0;
}

}  // namespace tailrace
