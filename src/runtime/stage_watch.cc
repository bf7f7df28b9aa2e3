#include "runtime/stage_watch.h"

#include <algorithm>
#include <condition_variable>
#include <ranges>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "kafka/end_offsets.h"
#include "topology/graph.h"

namespace tailrace {
namespace {

constexpr int64_t kUpdateEveryMs = 100;
constexpr std::chrono::seconds kAskEndsEvery{2};
constexpr size_t kRecentCommits = 10;

NodeMetrics NodeMetricsOf(const Topology::Entry& entry) {
  NodeMetrics node{.name = entry.name, .kind = "operator", .parents = entry.parents};
  const auto set = [&](const char* kind, std::string target) {
    node.kind = kind;
    node.target = std::move(target);
  };
  if (const auto* source = RoleOf<Source>(entry)) {
    set(source->exchange ? "exchange" : "source",
        source->topic_pattern + fmt::to_string(fmt::join(source->topics, ", ")));
  }
  if (const auto* sink = RoleOf<TableSink>(entry)) set("table", sink->table);
  if (const auto* sink = RoleOf<TopicSink>(entry)) set("topic", sink->topic);
  if (const auto* sink = RoleOf<PassThroughSink>(entry)) set("topic", sink->topic);
  if (RoleOf<ExchangeSink>(entry)) set("exchange", "");
  if (RoleOf<Stateful>(entry)) set("state", "");
  return node;
}

std::optional<int64_t> WatermarkUs(Execution& execution, const TopicPartition& origin) {
  StageState* state = execution.state();
  if (!state || !state->clocks().Has(origin)) return std::nullopt;
  const int64_t watermark_us = state->WatermarkOf(origin);
  return watermark_us == kNoWatermark ? std::nullopt : std::optional(watermark_us);
}

}  // namespace

StageWatch::StageWatch(Execution& execution, const StageInputs& inputs, Cluster& cluster,
                       const Committer& committer, const RunnerOptions& options,
                       const HeldPartitions& held)
    : execution_(execution),
      inputs_(inputs),
      cluster_(cluster),
      committer_(committer),
      options_(options),
      held_(held) {
  for (const Topology::Entry& entry : execution.topology().entries()) {
    metrics_.nodes.push_back(NodeMetricsOf(entry));
  }
  if (options.follows_ends) {
    end_follower_ = std::jthread([this](const std::stop_token& stop) { FollowEnds(stop); });
  }
}

void StageWatch::NoteRead(const Records& records) {
  if (records.empty()) return;
  const int64_t now_ms = NowMs();
  const auto time_of = [&](int64_t index) {
    const int64_t timestamp_ms = records.columns().timestamps_ms->Value(index);
    return timestamp_ms == kNoTimestamp ? now_ms : std::min(timestamp_ms, now_ms);
  };
  const Held& held = held_.at(records.origin());
  const std::scoped_lock lock(mutex_);
  if (!inputs_.IsInternal(records.origin().topic)) metrics_.records_read += records.size();
  Trail& trail = trails_[records.origin()];
  if (trail.runs.empty() || now_ms - trail.runs.back().read_at_ms >= kUpdateEveryMs) {
    trail.runs.push_back({0, time_of(0), now_ms});
  }
  trail.runs.back().next_offset = held.read;
  trail.unread_since_ms.reset();
  if (held.read < held.end) trail.unread_since_ms = time_of(records.size() - 1);
}

void StageWatch::NoteCycle(int64_t input_buffer_bytes) {
  const std::scoped_lock lock(mutex_);
  metrics_.lag = 0;
  for (const auto& [partition, held] : held_) {
    if (inputs_.IsInternal(partition.topic)) continue;
    metrics_.lag += std::max<int64_t>(0, held.end - held.read);
  }
  const int64_t now_ms = options_.clock->SteadyMs();
  if (now_ms < update_at_ms_) return;
  update_at_ms_ = now_ms + kUpdateEveryMs;
  metrics_.input_buffer_bytes = input_buffer_bytes;
  metrics_.output_buffer_bytes = committer_.buffered_bytes();
  UpdatePartitions();
  UpdateNodes();
}

void StageWatch::NoteAssigned() {
  const std::scoped_lock lock(mutex_);
  metrics_.started = true;
  UpdatePartitions();
}

void StageWatch::NoteCommit(const Publisher::Published& published) {
  const Tally& tally = published.tally;
  const OutputMetrics output = committer_.output_metrics();
  const int64_t now_ms = NowMs();
  const std::scoped_lock lock(mutex_);
  metrics_.committed += tally;
  for (RejectSample& sample : metrics_.committed.reject_samples) {
    if (sample.committed_at_ms == 0) sample.committed_at_ms = now_ms;
  }
  ++metrics_.commits;
  metrics_.commit_ms += published.took_ms;
  for (size_t bucket = 0; bucket < kCommitBucketsMs.size(); ++bucket) {
    if (published.took_ms <= kCommitBucketsMs[bucket]) ++metrics_.commits_within[bucket];
  }
  std::vector<CommitMetrics>& recent = metrics_.recent_commits;
  if (recent.size() == kRecentCommits) recent.erase(recent.begin());
  recent.push_back({now_ms, published.took_ms, tally.records_in, tally.rows_out, tally.rejected});
  metrics_.output = output;
  if (execution_.state()) metrics_.checkpoint_bytes = execution_.state()->checkpoint_bytes();
  UpdatePartitions();
  UpdateNodes();
}

void StageWatch::NoteRestore(int64_t took_ms) {
  const std::scoped_lock lock(mutex_);
  metrics_.restore_ms += took_ms;
}

void StageWatch::NoteTime(const std::string& held_by, const std::string& windows_wait_for) {
  const std::scoped_lock lock(mutex_);
  metrics_.held_by = held_by;
  metrics_.windows_wait_for = windows_wait_for;
  metrics_.state_bytes = execution_.state()->state_bytes();
  metrics_.peak_state_bytes = execution_.state()->peak_state_bytes();
}

void StageWatch::NoteFailure() {
  const std::scoped_lock lock(mutex_);
  ++metrics_.failures;
  // They will be read again, and the oldest stays the oldest.
  for (Trail& trail : std::views::values(trails_)) {
    if (!trail.runs.empty()) trail.unread_since_ms = trail.runs.front().first_timestamp_ms;
    trail.runs.clear();
  }
}

Metrics StageWatch::Read() const {
  const std::scoped_lock lock(mutex_);
  return metrics_;
}

void StageWatch::UpdatePartitions() {
  const auto is_gone = [&](const auto& known) { return !held_.contains(known.first); };
  std::erase_if(metrics_.partitions, is_gone);
  std::erase_if(trails_, is_gone);
  for (const auto& [partition, held] : held_) {
    PartitionMetrics& metrics = metrics_.partitions[partition];
    metrics.committed_offset = held.committed.next_offset;
    metrics.end_offset = std::max({metrics.end_offset, held.end, held.read});
    metrics.watermark_us = WatermarkUs(execution_, partition);
    metrics.internal = inputs_.IsInternal(partition.topic);
    UpdateAge(partition, metrics);
  }
}

void StageWatch::UpdateAge(const TopicPartition& partition, PartitionMetrics& metrics) {
  Trail& trail = trails_[partition];
  while (!trail.runs.empty() && trail.runs.front().next_offset <= metrics.committed_offset) {
    trail.runs.pop_front();
  }
  if (metrics.lag() == 0) {
    trail.unread_since_ms.reset();
  } else if (trail.runs.empty() && !trail.unread_since_ms) {
    trail.unread_since_ms = NowMs();
  }
  metrics.oldest_uncommitted_ms =
      trail.runs.empty() ? trail.unread_since_ms : trail.runs.front().first_timestamp_ms;
}

void StageWatch::UpdateNodes() {
  for (int node = 0; node < std::ssize(metrics_.nodes); ++node) {
    metrics_.nodes[node].rows = execution_.RowsOf(node);
  }
}

/// A consumer that is paused, or held up by an outage, no longer hears where its partitions end.
void StageWatch::FollowEnds(const std::stop_token& stop) {
  std::condition_variable_any never;
  std::unique_lock lock(mutex_);
  while (!never.wait_for(lock, stop, kAskEndsEvery, [&] { return stop.stop_requested(); })) {
    const auto partitions = std::ranges::to<std::vector>(std::views::keys(metrics_.partitions));
    const auto ask = [&](const std::vector<TopicPartition>& some) {
      lock.unlock();
      const Offsets ends = kafka::ReadEndOffsets(cluster_, some, stop).ValueOr(Offsets());
      lock.lock();
      for (const auto& [partition, end] : ends) {
        const auto held = metrics_.partitions.find(partition);
        if (held == metrics_.partitions.end()) continue;
        held->second.end_offset = std::max(held->second.end_offset, end);
        UpdateAge(partition, held->second);
      }
      return ends.size() == some.size();
    };
    if (ask(partitions) || partitions.size() == 1) continue;
    // One partition without a leader fails the question for all.
    for (const TopicPartition& partition : partitions) {
      if (!stop.stop_requested()) ask({partition});
    }
  }
}

}  // namespace tailrace
