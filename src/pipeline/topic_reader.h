#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "tailrace/kafka/cluster.h"
#include "tailrace/kafka/consumer.h"
#include "tailrace/topology/topology.h"

namespace tailrace {

/// A place in each partition of a topic: the first of these members that says something of it.
struct TopicBound {
  std::map<int32_t, int64_t> offsets;
  std::optional<int64_t> offset;
  std::optional<Start> place;
};

struct RangeSpec {
  /// By default the earliest offsets.
  TopicBound first;
  /// The first not to read; by default the present ends.
  TopicBound end;
  /// Empty takes all.
  std::vector<int64_t> partitions;
  /// Instead of `end`.
  bool follow = false;
};

struct TopicRange {
  Offsets starts;
  Offsets ends;
  /// Whether partitions that the topic gains are read too.
  bool grows = false;
};

/// The offsets that `spec` means now. Fails if the topic, or an offset to start at, does not exist.
arrow::Result<TopicRange> FindRange(Cluster& cluster, const std::string& topic,
                                    const RangeSpec& spec);

/// At most: transaction markers take offsets too.
int64_t RecordsBetween(const Offsets& starts, const Offsets& ends);

/// Reads ranges of offsets, without joining a group or committing.
class TopicReader {
 public:
  /// For `ends`: keeps reading as records arrive.
  static constexpr int64_t kNoEnd = INT64_MAX;

  /// `group` is only shown to the broker, whose access rules may ask for one. `cluster` must
  /// outlive the reader.
  static arrow::Result<TopicReader> Open(const ClientOptions& client, Cluster& cluster,
                                         const std::string& group, Offsets starts, Offsets ends);
  static arrow::Result<TopicReader> Open(const ClientOptions& client, Cluster& cluster,
                                         const std::string& group, const TopicRange& range);

  /// What has arrived, after a tenth of a second at most. Retryable if the brokers have gone.
  arrow::Result<std::vector<Records>> Next();

  /// Whether each partition has reached its end, or an open transaction before that.
  bool done() const { return ends_.empty(); }
  /// From now on, an open transaction is waited for instead.
  void WaitForTransactions() { waits_for_transactions_ = true; }

 private:
  explicit TopicReader(Cluster& cluster) : cluster_(&cluster) {}

  arrow::Status AddNewPartitions();

  Cluster* cluster_;
  std::unique_ptr<Consumer> consumer_;
  Offsets ends_;  // Of the partitions that are not done.
  int64_t heard_at_ms_ = 0;
  bool waits_for_transactions_ = false;
  std::optional<int64_t> grow_at_ms_;
};

}  // namespace tailrace
