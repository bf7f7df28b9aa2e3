#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/result.h>

#include "topology/progress.h"

namespace tailrace {

/// The blobs that hold one processor's state: a full checkpoint, and each one since.
struct Chain {
  /// The files `WRITER-first` to `WRITER-last`. Each restore starts a new writer.
  struct Run {
    std::string writer;
    int64_t first = 0;
    int64_t last = 0;
  };

  std::vector<Run> runs;
  /// What restoring it costs, in bytes.
  int64_t weight = 0;

  std::vector<std::string> NamesIn(const std::string& folder) const;
};

/// One source's event time in one partition.
struct OriginTime {
  Progress progress;
  int64_t latest_us = kNoWatermark;
};

struct SavedNode {
  Chain chain;
  int64_t watermark_us = kNoWatermark;
  /// Of its topics, when its rows were shared out.
  int32_t partitions = 0;
  /// By input, for a node that follows a repartition.
  std::vector<OriginsProgress> heard;
};

/// A fingerprint for each stateful node of a stage, by name.
using PlanPrint = std::map<std::string, std::string>;

/// What `Position::state` holds, as JSON. docs/stored-formats.md has the format.
struct SavedState {
  /// Unset in a partition that no plan has read yet.
  std::optional<PlanPrint> plan;
  /// Lets a commit that changes nothing else still move, and so fence, a position.
  int64_t serial = 0;
  /// By source.
  std::map<std::string, OriginTime> times;
  /// When the last record was read, by the wall clock.
  int64_t moved_at_ms = 0;
  bool idle = false;
  /// By name. A node's is in the first of its topics.
  std::map<std::string, SavedNode> nodes;
  /// The blob that lists the partition's kept cuts, if there are any.
  std::string cuts;

  std::string Encode() const;
  /// Empty text is the state of a stage with no stateful node.
  static arrow::Result<SavedState> Decode(std::string_view text);
};

}  // namespace tailrace
