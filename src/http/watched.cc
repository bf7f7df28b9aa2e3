#include "http/watched.h"

#include <algorithm>

#include <fmt/format.h>

#include "base/text.h"
#include "tailrace/base/log.h"

namespace tailrace::http {
namespace {

constexpr size_t kHistoryPoints = 300;
constexpr size_t kRatePoints = 5;
constexpr int64_t kPointEveryMs = 900;
/// A shorter wait, as for a leader's election, leaves the process ready.
constexpr int64_t kUnreadyAfterMs = 5000;

StageHistory::Point PointOf(const Metrics& metrics, int64_t now_ms) {
  StageHistory::Point point{.at_ms = now_ms,
                            .taken = metrics.records_read,
                            .given = 0,
                            .rejected = metrics.committed.rejected,
                            .lag = LagOf(metrics),
                            .memory_bytes = metrics.state_bytes + metrics.input_buffer_bytes +
                                            metrics.output_buffer_bytes +
                                            metrics.output.index_bytes};
  for (const NodeMetrics& node : metrics.nodes) {
    if (node.kind == "exchange") (node.parents.empty() ? point.taken : point.given) += node.rows;
    if (node.kind == "table" || node.kind == "topic") point.given += node.rows;
  }
  return point;
}

double PerSecond(int64_t count, int64_t duration_ms) {
  return duration_ms > 0 ? 1000 * static_cast<double>(count) / static_cast<double>(duration_ms) : 0;
}

}  // namespace

void StageHistory::Add(const Metrics& metrics, int64_t now_ms) {
  const Point point = PointOf(metrics, now_ms);
  if (points_.empty() || point.taken < points_.back().taken || now_ms < points_.back().at_ms ||
      node_rows_.back().size() != metrics.nodes.size()) {
    *this = {};
    began_at_ms_ = unhindered_at_ms_ = now_ms;
  }
  if (metrics.wait == Wait::kNone) unhindered_at_ms_ = now_ms;
  if (!points_.empty() && now_ms - points_.back().at_ms < kPointEveryMs) return;
  points_.push_back(point);
  if (points_.size() > kHistoryPoints) points_.pop_front();
  std::vector<int64_t>& rows = node_rows_.emplace_back();
  for (const NodeMetrics& node : metrics.nodes) rows.push_back(node.rows);
  if (node_rows_.size() > kRatePoints + 1) node_rows_.pop_front();
}

const StageHistory::Point& StageHistory::Before(size_t points) const {
  return points_[points_.size() - 1 - std::min(points, points_.size() - 1)];
}

double StageHistory::Rate(int64_t Point::* count) const {
  const Point& first = Before(kRatePoints);
  return PerSecond(points_.back().*count - first.*count, points_.back().at_ms - first.at_ms);
}

double StageHistory::NodeRate(size_t node) const {
  return PerSecond(node_rows_.back()[node] - node_rows_.front()[node],
                   points_.back().at_ms - Before(kRatePoints).at_ms);
}

int64_t StageHistory::RejectedInLastMinute() const {
  // What a stage had rejected when it was first seen is as recent.
  return points_.back().rejected - (points_.size() > 60 ? Before(60).rejected : 0);
}

std::string Report::WhyUnready() const {
  // A worker must stay reachable while a connector fails, or nobody could mend it.
  if (sight.is_worker) return sight.worker_waits_for.empty() ? "" : "starting";
  for (const WatchedPipeline& pipeline : sight.pipelines) {
    if (pipeline.metrics.stages.empty()) return "starting";
    for (const auto& [name, stage] : pipeline.metrics.stages) {
      if (HistoryOf(pipeline, name).WaitedMs(now_ms) >= kUnreadyAfterMs) {
        return fmt::format("stage {} is waiting on {}", name, WaitName(stage.wait));
      }
      if (!stage.started) return "starting";
    }
  }
  return "";
}

int64_t LagOf(const Metrics& stage) {
  int64_t lag = 0;
  for (const auto& [name, partition] : stage.partitions) lag += partition.lag();
  return lag;
}

int64_t LagMs(const PartitionMetrics& partition, int64_t now_ms) {
  return std::max<int64_t>(0, now_ms - partition.oldest_uncommitted_ms.value_or(now_ms));
}

const char* WaitName(Wait wait) {
  constexpr const char* kNames[] = {"nothing", "input", "output", "commit", "schema"};
  return kNames[std::to_underlying(wait)];
}

std::string Harmless(std::string_view text) { return Printable(Redact(text)); }

}  // namespace tailrace::http
