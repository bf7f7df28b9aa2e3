#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

namespace tailrace {

/// An operator's instance for one logical partition: one partition number, across all topics.
///
/// Batches are immutable and shared. They hold the payload, then the metadata columns. Keep those
/// in what you forward: they give an output its key, timestamp and headers, and `__offset` traces
/// a row that fails later to its record.
///
/// What it remembers is lost in a restart, and it may see a batch twice. One whose results depend
/// on earlier batches must be a `StatefulProcessor`.
class Processor {
 public:
  virtual ~Processor() = default;

  /// Appends any number of batches to `forward`.
  ///
  /// On a failure or an exception, what it forwarded is dropped and it is called again on halves of
  /// the batch, until the rows that fail are found and set aside. A retryable failure or a
  /// configuration fault is not blamed on a row: nothing is sent or committed.
  virtual arrow::Status Process(const std::shared_ptr<arrow::RecordBatch>& batch,
                                arrow::RecordBatchVector& forward) = 0;

  /// Called once, when the partition is given up.
  virtual void Release() {}
};

/// The recipe for a node of a topology. Immutable, so threads share one.
class Operator {
 public:
  virtual ~Operator() = default;

  virtual arrow::Result<std::unique_ptr<Processor>> Instantiate(int32_t partition) const = 0;

  /// The schema that batches of `input` give, metadata columns included, or null if only running
  /// can tell. A configuration fault if the operator cannot take `input`.
  virtual arrow::Result<std::shared_ptr<arrow::Schema>> OutputSchema(
      const std::shared_ptr<arrow::Schema>& /*input*/) const {
    return nullptr;
  }

  /// The column of `input` whose value, in the row that each output row came from, `column` has
  /// unchanged; or "". It is how keys, partitioning and the time column are followed downstream.
  virtual std::string CopiedFrom(const std::shared_ptr<arrow::Schema>& /*input*/,
                                 const std::string& /*column*/) const {
    return "";
  }

  /// Whether one processor may be given several batches at once, from several threads. That lets a
  /// hot partition use every core. Otherwise it gets them one at a time, in order.
  virtual bool concurrent() const { return false; }
};

/// An operator over your own processors. `make` is called once per logical partition.
std::shared_ptr<Operator> MakeOperator(
    std::function<std::unique_ptr<Processor>(int32_t partition)> make);

}  // namespace tailrace
