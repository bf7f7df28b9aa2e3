#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

namespace tailrace {

/// A bad record, with as much of it as is worth showing.
struct RejectSample {
  std::string node;
  std::string topic;
  int32_t partition = 0;
  /// Negative for a row that belongs to no record.
  int64_t offset = 0;
  std::string reason;
  std::string detail;
  /// Their first bytes.
  std::string key;
  std::string value;
  int64_t value_bytes = 0;
  int64_t committed_at_ms = 0;
};

/// What became of some records.
struct Tally {
  int64_t batches = 0;
  int64_t records_in = 0;
  /// Rows written to tables and topics, tombstones included and dead letters not.
  int64_t rows_out = 0;
  /// Bad records, whether dead-lettered or skipped; once for each node that refused one.
  int64_t rejected = 0;
  int64_t dead_letters = 0;
  /// Tombstones among `records_in`.
  int64_t tombstones = 0;
  /// Time spent decoding, in operators and encoding records, over all threads.
  int64_t processing_ns = 0;
  std::map<std::string, int64_t> rejected_by_reason;
  /// By field name. Past 1,000 names the rest are counted under "".
  std::map<std::string, int64_t> ignored_fields;
  std::map<std::string, int64_t> nulled_values;

  /// These tell what two stages have both seen, so that it can be counted once.
  struct TopicCounts {
    int64_t records = 0;
    int64_t tombstones = 0;
  };
  std::map<std::string, TopicCounts> by_topic;
  /// By node, as messages describe it, and reason.
  std::map<std::pair<std::string, std::string>, int64_t> rejected_by_node;

  /// Within one stage, each of `records_in` is one of these: refused by some node; or else it has
  /// reached a sink or a stateful node; or else nothing came of it.
  int64_t records_rejected = 0;
  int64_t records_written = 0;
  int64_t records_filtered = 0;
  /// The last few, oldest first.
  std::vector<RejectSample> reject_samples;

  Tally& operator+=(const Tally& other);
};

}  // namespace tailrace
