#include "pipeline/topic_reader.h"

#include <algorithm>

#include "tailrace/base/clock.h"

namespace tailrace {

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
  ARROW_ASSIGN_OR_RAISE(const Polled polled, consumer_->Poll(kPollMs));
  for (const Fetched& fetched : polled.batches) {
    const TopicPartition& origin = fetched.records.origin();
    const auto end = ends_.find(origin);
    if (end == ends_.end()) continue;
    int64_t count = fetched.records.size();
    while (count > 0 && fetched.records[count - 1].offset >= end->second) --count;
    if (count > 0) batches.push_back(fetched.records.Slice(0, count));
    if (fetched.next_offset >= end->second || (fetched.at_end && end->second != kNoEnd)) {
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
