#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/record/sink.h"
#include "tailrace/topology/topology.h"
#include "topology/bad_rows.h"
#include "topology/progress.h"

namespace tailrace {

struct Exchange {
  /// The node or sink that it feeds.
  std::string node;
  /// The topic's name, after the pipeline's.
  std::string suffix;
  /// 1, and one more for each exchange that its rows have crossed before.
  int depth = 1;
  /// The node's, for a repartition. Without one, results are forwarded to a table as they are.
  std::shared_ptr<const StatefulPlan> plan;
  std::string fingerprint;
  /// What crosses, by input.
  std::vector<std::shared_ptr<arrow::Schema>> schemas;
  /// The user's sources that its rows come from.
  std::vector<Source> roots;
  /// All rows go to one partition.
  bool gathers = false;

  std::string TopicIn(const std::string& pipeline) const { return pipeline + "-" + suffix; }
};

/// One record of an internal topic: rows, or else the progress of origins.
struct Message {
  int input = 0;
  std::shared_ptr<arrow::RecordBatch> rows;
  /// Every topic behind the input, with no partitions if it is gone. Those origins that the sender
  /// does not hold show no progress.
  OriginsProgress origins;
};

arrow::Result<std::vector<Message>> ReadMessages(const Exchange& exchange, const Records& records);

/// Writes one input of an exchange. What it sends to a partition arrives in order.
class ExchangeWriter {
 public:
  /// `sink` and `outputs` must outlive the writer.
  ExchangeWriter(const ExchangeSink& sink, std::string topic, int32_t partitions, Outputs& outputs)
      : sink_(sink), topic_(std::move(topic)), partitions_(partitions), outputs_(outputs) {}

  /// Shares rows out by their keys, once enough wait to be worth a record for each partition.
  arrow::Status Add(const std::shared_ptr<arrow::RecordBatch>& rows, BadRows& bad);
  arrow::Status Flush(BadRows& bad);

  /// Sends rows that came from partition `from` to one partition, at once.
  arrow::Status Forward(const std::shared_ptr<arrow::RecordBatch>& rows, int32_t from,
                        BadRows& bad) {
    return SendRows(rows, from % partitions_, bad);
  }

  /// Tells every partition, unless it is what they were told last. Flush first.
  arrow::Status Announce(const OriginsProgress& origins);

 private:
  arrow::Status SendRows(const std::shared_ptr<arrow::RecordBatch>& rows, int32_t partition,
                         BadRows& bad);
  arrow::Result<Faults> Send(std::string_view value, int32_t partition);

  const ExchangeSink& sink_;
  std::string topic_;
  int32_t partitions_;
  Outputs& outputs_;
  arrow::RecordBatchVector waiting_;
  int64_t waiting_rows_ = 0;
  int64_t waiting_bytes_ = 0;
  OriginsProgress announced_;
};

}  // namespace tailrace
