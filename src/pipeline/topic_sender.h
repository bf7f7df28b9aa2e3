#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/kafka/cluster.h"
#include "tailrace/kafka/producer.h"
#include "tailrace/pipeline/spec.h"

namespace tailrace {

/// Sends a topic the records that numbered items give, and knows how far it has come. Each call
/// waits out an outage of a few seconds.
class TopicSender {
 public:
  struct Progress {
    int64_t last_item = 0;
    int64_t items = 0;
    int64_t records = 0;
    int64_t bytes = 0;
  };

  /// `item` is "line" or "row". `partitions` are for a new topic; -1 takes the broker's default.
  static arrow::Result<TopicSender> Open(const ClientOptions& client, std::string topic,
                                         int32_t partitions, std::string item);

  /// Finds the size limit, which an existing topic may have changed. Call it first.
  arrow::Status Describe();
  int64_t max_record_bytes() const { return max_record_bytes_; }

  arrow::Status CreateIfMissing();
  /// Queues the records of `items` more items, the last of which has the number `last_item`.
  arrow::Status Send(const Records& records, int64_t items, int64_t last_item);
  /// Waits until the brokers have all that is queued.
  arrow::Status Confirm();

  const Progress& sent() const { return sent_; }
  /// For work that ended early.
  std::string WhatWasSent() const;

 private:
  TopicSender() = default;

  arrow::Status DescribeOnce();

  std::string topic_;
  int32_t partitions_ = -1;
  std::string item_;
  std::unique_ptr<Cluster> cluster_;
  std::unique_ptr<Producer> producer_;
  bool topic_exists_ = false;
  int64_t max_record_bytes_ = 0;
  Progress offered_;
  Progress sent_;
};

/// Why `record` is too large for a topic, if it is.
std::optional<std::string> WhyTooLarge(const RecordView& record, int64_t max_record_bytes);

/// Members are named after the keywords in docs/python.md.
struct SendSpec : KafkaSpec, SinkSpec {
  std::optional<int64_t> partitions;
};

/// Writes rows to a topic as a sink would. Each failure ends with what was sent. Not thread-safe.
class RowSender {
 public:
  /// Refuses columns that the format cannot hold, having changed nothing.
  static arrow::Result<std::unique_ptr<RowSender>> Open(
      const SendSpec& spec, const std::shared_ptr<arrow::Schema>& schema);

  /// Fails if `Send` would find a bad row, given these after all that it has or was to check.
  arrow::Status Check(const std::shared_ptr<arrow::RecordBatch>& rows);
  /// Sends nothing of a batch that has a bad row.
  arrow::Status Send(const std::shared_ptr<arrow::RecordBatch>& rows);
  /// Returns the number of rows, once the brokers have them all.
  arrow::Result<int64_t> Finish();
  /// For a caller that stops early: waits for what is queued, and says what was sent.
  std::string Stop();

 private:
  explicit RowSender(TopicSender sender) : sender_(std::move(sender)) {}

  arrow::Result<Records> Encode(const TopicSink& sink, std::shared_ptr<arrow::RecordBatch> rows,
                                int64_t first_row) const;
  arrow::Status WithWhatWasSent(const arrow::Status& status);

  TopicSender sender_;
  TopicSink sink_;
  /// Registers no schema.
  TopicSink rehearsal_;
  int64_t checked_ = 0;
  int64_t offered_ = 0;
};

}  // namespace tailrace
