#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <arrow/status.h>

#include "tailrace/codec/codec.h"
#include "tailrace/record/rejects.h"
#include "tailrace/record/sink.h"
#include "tailrace/topology/tally.h"
#include "tailrace/topology/topology.h"

namespace tailrace {

/// Decides what becomes of bad records, and tells the user about the first few.
class RejectPolicy {
 public:
  /// `max_bad_in_a_row` of 0 means no limit.
  RejectPolicy(BadRecordPolicy fallback, int64_t max_bad_in_a_row, bool logs)
      : fallback_(fallback), max_bad_in_a_row_(max_bad_in_a_row), logs_(logs) {}

  /// Looks at what a source made of the next batch of a partition. Fails once too many records in
  /// a row, in the partition or in its topic, are not in the source's format.
  arrow::Status Watch(const Topology::Entry& source, const Records& input, const Decoded& decoded);

  /// Fails, skips or dead-letters what `node` refused of `source`'s records.
  arrow::Status Apply(const Source& source, const Topology::Entry& node, const Rejects& rejects,
                      Outputs& outputs, Tally& tally);

  /// The offsets of the records that it has been applied to since the last call.
  std::vector<int64_t> TakeOffsets() { return std::exchange(offsets_, {}); }

  /// Records will be read again, so must not be counted twice.
  void Rewind() {
    streaks_.clear();
    offsets_.clear();
  }

 private:
  void LogOnce(const Topology::Entry& source, const std::string& field, std::string_view what);

  BadRecordPolicy fallback_;
  int64_t max_bad_in_a_row_;
  bool logs_;
  std::vector<int64_t> offsets_;
  /// By source and origin; kAnyPartition is the topic as a whole.
  std::map<std::pair<std::string, TopicPartition>, int64_t> streaks_;
  std::map<std::pair<std::string, Reason>, int> rejects_logged_;
  std::set<std::pair<std::string, std::string>> fields_logged_;
};

}  // namespace tailrace
