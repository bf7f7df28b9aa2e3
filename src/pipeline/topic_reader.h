#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "tailrace/kafka/cluster.h"
#include "tailrace/kafka/consumer.h"

namespace tailrace {

/// Reads ranges of offsets, without joining a group or committing.
class TopicReader {
 public:
  /// For `ends`: keeps reading as records arrive.
  static constexpr int64_t kNoEnd = INT64_MAX;

  /// `group` is only shown to the broker, whose access rules may ask for one. `cluster` must
  /// outlive the reader.
  static arrow::Result<TopicReader> Open(const ClientOptions& client, Cluster& cluster,
                                         const std::string& group, Offsets starts, Offsets ends);

  /// What has arrived, after a tenth of a second at most. Retryable if the brokers have gone.
  arrow::Result<std::vector<Records>> Next();

  /// Whether each partition has reached its end, or an open transaction before that.
  bool done() const { return ends_.empty(); }

 private:
  explicit TopicReader(Cluster& cluster) : cluster_(&cluster) {}

  Cluster* cluster_;
  std::unique_ptr<Consumer> consumer_;
  Offsets ends_;  // Of the partitions that are not done.
  int64_t heard_at_ms_ = 0;
};

}  // namespace tailrace
