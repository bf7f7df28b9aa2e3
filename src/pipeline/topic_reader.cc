#include "pipeline/topic_reader.h"

#include <algorithm>

#include <fmt/format.h>

#include "base/count.h"
#include "base/text.h"
#include "tailrace/base/clock.h"
#include "tailrace/base/status.h"
#include "tailrace/runtime/positions.h"

namespace tailrace {
namespace {

constexpr int64_t kLookForPartitionsMs = 3000;

arrow::Result<Offsets> OffsetsOfBound(Cluster& cluster,
                                      const std::map<std::string, TopicInfo>& topics,
                                      const TopicBound& bound, Offsets offsets) {
  if (bound.place) {
    ARROW_ASSIGN_OR_RAISE(const Positions positions, ResolveStart(cluster, topics, *bound.place));
    for (auto& [partition, offset] : offsets) offset = positions.at(partition).next_offset;
  }
  for (auto& [partition, offset] : offsets) {
    const auto given = bound.offsets.find(partition.partition);
    offset = given == bound.offsets.end() ? bound.offset.value_or(offset) : given->second;
  }
  return offsets;
}

}  // namespace

arrow::Result<TopicRange> FindRange(Cluster& cluster, const std::string& topic,
                                    const RangeSpec& spec) {
  ARROW_ASSIGN_OR_RAISE(const auto topics, cluster.DescribeTopics({topic}));
  if (topics.empty()) {
    ARROW_ASSIGN_OR_RAISE(const auto known, cluster.ListTopics());
    return arrow::Status::Invalid("topic ", Quoted(topic), " does not exist.",
                                  DidYouMean(topic, known), " Check its name and the brokers");
  }
  std::vector<TopicPartition> partitions = PartitionsOf(topics);
  std::vector<int64_t> named = spec.partitions;
  for (const auto& [number, offset] : spec.first.offsets) named.push_back(number);
  for (const auto& [number, offset] : spec.end.offsets) named.push_back(number);
  for (const int64_t number : named) {
    if (number >= 0 && number < std::ssize(partitions)) continue;
    return ConfigFault(fmt::format("topic {} has no partition {}. It has {}, counted from 0",
                                   Quoted(topic), number,
                                   Count(std::ssize(partitions), "partition")));
  }
  std::erase_if(partitions, [&](const TopicPartition& partition) {
    return !spec.partitions.empty() && !std::ranges::contains(spec.partitions, partition.partition);
  });
  TopicRange range{.grows = spec.follow && spec.partitions.empty()};
  ARROW_ASSIGN_OR_RAISE(const Offsets firsts, cluster.OffsetsAt(partitions, kEarliestTime));
  ARROW_ASSIGN_OR_RAISE(range.starts, OffsetsOfBound(cluster, topics, spec.first, firsts));
  ARROW_ASSIGN_OR_RAISE(const Offsets highs, cluster.OffsetsAt(partitions, kLatestTime));
  ARROW_ASSIGN_OR_RAISE(range.ends, OffsetsOfBound(cluster, topics, spec.end, highs));
  for (const auto& [partition, start] : range.starts) {
    const int64_t high = highs.at(partition);
    if (start < firsts.at(partition) || (spec.follow && start > high)) {
      return ConfigFault(fmt::format("{} has no offset {}. Start from {} to {}",
                                     partition.ToString(), start, firsts.at(partition), high));
    }
    int64_t& end = range.ends.at(partition);
    end = spec.follow ? TopicReader::kNoEnd : std::min(end, high);
  }
  return range;
}

int64_t RecordsBetween(const Offsets& starts, const Offsets& ends) {
  int64_t count = 0;
  for (const auto& [partition, start] : starts) {
    count += std::max<int64_t>(0, ends.at(partition) - start);
  }
  return count;
}

arrow::Result<TopicReader> TopicReader::Open(const ClientOptions& client, Cluster& cluster,
                                             const std::string& group, const TopicRange& range) {
  ARROW_ASSIGN_OR_RAISE(TopicReader reader, Open(client, cluster, group, range.starts, range.ends));
  if (range.grows) reader.grow_at_ms_ = reader.heard_at_ms_ + kLookForPartitionsMs;
  return reader;
}

arrow::Status TopicReader::AddNewPartitions() {
  ARROW_ASSIGN_OR_RAISE(const auto topics, cluster_->DescribeTopics({ends_.begin()->first.topic}));
  std::vector<TopicPartition> added = PartitionsOf(topics);
  std::erase_if(added, [&](const TopicPartition& partition) { return ends_.contains(partition); });
  if (!added.empty()) {
    ARROW_ASSIGN_OR_RAISE(const Offsets starts, cluster_->OffsetsAt(added, kEarliestTime));
    ARROW_RETURN_NOT_OK(consumer_->Assign(starts));
    for (const TopicPartition& partition : added) ends_[partition] = kNoEnd;
  }
  grow_at_ms_ = SystemClock().SteadyMs() + kLookForPartitionsMs;
  return arrow::Status::OK();
}

arrow::Result<TopicReader> TopicReader::Open(const ClientOptions& client, Cluster& cluster,
                                             const std::string& group, Offsets starts,
                                             Offsets ends) {
  TopicReader reader(cluster);
  std::erase_if(ends, [&](const auto& end) { return starts.at(end.first) >= end.second; });
  std::erase_if(starts, [&](const auto& start) { return !ends.contains(start.first); });
  reader.ends_ = std::move(ends);
  if (reader.done()) return reader;
  ARROW_ASSIGN_OR_RAISE(reader.consumer_, MakeConsumer(client, {.group = group}));
  ARROW_RETURN_NOT_OK(reader.consumer_->Assign(starts));
  reader.heard_at_ms_ = SystemClock().SteadyMs();
  return reader;
}

arrow::Result<std::vector<Records>> TopicReader::Next() {
  constexpr int64_t kPollMs = 100;
  constexpr int64_t kLongSilenceMs = 3000;
  std::vector<Records> batches;
  if (done()) return batches;
  if (grow_at_ms_ && SystemClock().SteadyMs() > *grow_at_ms_) {
    ARROW_RETURN_NOT_OK(AddNewPartitions());
  }
  ARROW_ASSIGN_OR_RAISE(const Polled polled, consumer_->Poll(kPollMs));
  for (const Fetched& fetched : polled.batches) {
    const TopicPartition& origin = fetched.records.origin();
    const auto end = ends_.find(origin);
    if (end == ends_.end()) continue;
    int64_t count = fetched.records.size();
    while (count > 0 && fetched.records[count - 1].offset >= end->second) --count;
    if (count > 0) batches.push_back(fetched.records.Slice(0, count));
    if (fetched.next_offset >= end->second ||
        (fetched.at_end && end->second != kNoEnd && !waits_for_transactions_)) {
      ends_.erase(end);
      ARROW_RETURN_NOT_OK(consumer_->Unassign({origin}));
    }
  }
  // A consumer cannot tell a quiet topic from a broker that has gone.
  const int64_t now_ms = SystemClock().SteadyMs();
  if (!polled.batches.empty()) {
    heard_at_ms_ = now_ms;
  } else if (now_ms - heard_at_ms_ > kLongSilenceMs) {
    ARROW_RETURN_NOT_OK(cluster_->OffsetsAt({ends_.begin()->first}, kLatestTime));
    heard_at_ms_ = now_ms;
  }
  return batches;
}

}  // namespace tailrace
