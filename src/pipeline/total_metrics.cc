#include "pipeline/total_metrics.h"

#include <algorithm>

namespace tailrace {
namespace {

/// Stages that read one topic see the same records, so the one that is behind has seen no others.
void Raise(int64_t& count, int64_t other) { count = std::max(count, other); }

template <typename Key>
void Raise(std::map<Key, int64_t>& counts, const std::map<Key, int64_t>& others) {
  for (const auto& [key, other] : others) Raise(counts[key], other);
}

/// Adds what `stage` wrote, and what it read beyond `total`.
void AddOverlapping(const Tally& stage, Tally& total) {
  total += {.batches = stage.batches,
            .rows_out = stage.rows_out,
            .dead_letters = stage.dead_letters,
            .processing_ns = stage.processing_ns};
  for (const auto& [topic, counts] : stage.by_topic) {
    Tally::TopicCounts& known = total.by_topic[topic];
    total.records_in += std::max<int64_t>(0, counts.records - known.records);
    total.tombstones += std::max<int64_t>(0, counts.tombstones - known.tombstones);
    Raise(known.records, counts.records);
    Raise(known.tombstones, counts.tombstones);
  }
  for (const auto& [node_and_reason, count] : stage.rejected_by_node) {
    int64_t& known = total.rejected_by_node[node_and_reason];
    const int64_t more = std::max<int64_t>(0, count - known);
    known += more;
    total.rejected += more;
    total.rejected_by_reason[node_and_reason.second] += more;
  }
  Raise(total.ignored_fields, stage.ignored_fields);
  Raise(total.nulled_values, stage.nulled_values);
}

}  // namespace

Metrics TotalMetrics(const std::map<std::string, Metrics>& stages) {
  Metrics total;
  for (const auto& [name, stage] : stages) {
    const auto is_known = [&](const auto& read) {
      return total.committed.by_topic.contains(read.first);
    };
    if (std::ranges::any_of(stage.committed.by_topic, is_known)) {
      AddOverlapping(stage.committed, total.committed);
    } else {
      total.committed += stage.committed;
    }
    total.commits += stage.commits;
    total.failures += stage.failures;
    Raise(total.records_read, stage.records_read);
    Raise(total.lag, stage.lag);
    total.state_bytes += stage.state_bytes;
    total.peak_state_bytes += stage.peak_state_bytes;
    total.checkpoint_bytes += stage.checkpoint_bytes;
    Raise(total.restore_ms, stage.restore_ms);
    if (total.held_by.empty()) total.held_by = stage.held_by;
    if (total.waiting_for.empty()) total.waiting_for = stage.waiting_for;
  }
  return total;
}

}  // namespace tailrace
