#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tailrace/ops/stateful.h"

namespace tailrace {

/// How far in event time a stream has come.
struct Progress {
  int64_t watermark_us = kNoWatermark;
  /// The latest time that a drain has covered. Each node closes what rows up to it had opened, and
  /// no more, which one watermark for all could not do.
  int64_t drained_us = kNoWatermark;

  bool operator==(const Progress&) const = default;
};

inline Progress Least(const Progress& left, const Progress& right) {
  return {std::min(left.watermark_us, right.watermark_us),
          std::min(left.drained_us, right.drained_us)};
}

inline Progress Greatest(const Progress& left, const Progress& right) {
  return {std::max(left.watermark_us, right.watermark_us),
          std::max(left.drained_us, right.drained_us)};
}

/// The watermark with which a drain up to `time_us` leaves `plan`.
inline int64_t ClosedBy(const StatefulPlan& plan, int64_t time_us) {
  if (time_us == kNoWatermark) return kNoWatermark;
  return plan.closed_by ? plan.closed_by(time_us) : time_us + 1;
}

inline int64_t WatermarkFor(const StatefulPlan& plan, const Progress& progress) {
  return std::max(progress.watermark_us, ClosedBy(plan, progress.drained_us));
}

/// The progress of each origin behind one input of a repartition, by topic and partition.
using OriginsProgress = std::map<std::string, std::vector<Progress>>;

/// Neighbouring partitions with equal progress, as those of one process have.
struct ProgressRun {
  Progress progress;
  int64_t partitions = 0;
};

inline std::vector<ProgressRun> RunsOf(const std::vector<Progress>& partitions) {
  std::vector<ProgressRun> runs;
  for (const Progress& progress : partitions) {
    if (runs.empty() || runs.back().progress != progress) runs.push_back({progress});
    ++runs.back().partitions;
  }
  return runs;
}

inline arrow::Status AppendRun(const ProgressRun& run, std::vector<Progress>& partitions) {
  constexpr int64_t kMaxPartitions = 1 << 20;
  if (run.partitions < 1 || run.partitions > kMaxPartitions - std::ssize(partitions)) {
    return arrow::Status::Invalid("no topic has that number of partitions");
  }
  partitions.insert(partitions.end(), run.partitions, run.progress);
  return arrow::Status::OK();
}

}  // namespace tailrace
