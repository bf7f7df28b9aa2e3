#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "tailrace/pipeline/job.h"

namespace tailrace::http {

/// A pipeline, or one of a worker's connectors.
struct WatchedPipeline {
  /// Only its name is set unless the pipeline runs.
  JobMetrics metrics;
  /// "running", "paused", "stopped" or "failed".
  std::string state = "running";
  std::string failure;
};

/// All that a process runs, at one moment.
struct Sight {
  std::vector<WatchedPipeline> pipelines;
  bool is_worker = false;
  /// Why a worker cannot serve its API yet, or "".
  std::string worker_waits_for;
};

/// One stage's last few minutes.
class StageHistory {
 public:
  struct Point {
    int64_t at_ms;
    /// Both count work that is not committed, and so move smoothly.
    int64_t taken;
    int64_t given;
    int64_t rejected;
    int64_t lag;
    int64_t memory_bytes;
  };

  /// Starts afresh if the stage has.
  void Add(const Metrics& metrics, int64_t now_ms);

  /// Never empty, once something has been added.
  const std::deque<Point>& points() const { return points_; }
  int64_t began_at_ms() const { return began_at_ms_; }
  /// How long it has been waiting, if it is.
  int64_t WaitedMs(int64_t now_ms) const { return now_ms - unhindered_at_ms_; }

  /// Per second, over the last few.
  double Rate(int64_t Point::* count) const;
  double NodeRate(size_t node) const;
  int64_t RejectedInLastMinute() const;

 private:
  const Point& Before(size_t points) const;

  std::deque<Point> points_;
  /// The nodes' rows at the last few points.
  std::deque<std::vector<int64_t>> node_rows_;
  int64_t began_at_ms_ = 0;
  int64_t unhindered_at_ms_ = 0;
};

/// A sight, with a history for each of its stages.
struct Report {
  Sight sight;
  /// By pipeline and stage.
  std::map<std::pair<std::string, std::string>, StageHistory> histories;
  std::string version;
  int64_t began_at_ms = 0;
  int64_t now_ms = 0;

  const StageHistory& HistoryOf(const WatchedPipeline& pipeline, const std::string& stage) const {
    return histories.at({pipeline.metrics.name, stage});
  }

  /// Why the process is not ready, in words that anyone may read; or "".
  std::string WhyUnready() const;
};

/// Records that are not committed, over the stage's partitions.
int64_t LagOf(const Metrics& stage);
int64_t LagMs(const PartitionMetrics& partition, int64_t now_ms);
const char* WaitName(Wait wait);

/// Users' text as it may leave the process.
std::string Harmless(std::string_view text);

/// In Prometheus's text format.
std::string MetricsText(const Report& report);

/// What the status page shows. Only `with_records` has anything that came out of a record.
std::string StatusJson(const Report& report, bool with_records);

}  // namespace tailrace::http
