#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/record/sink.h"

namespace tailrace {

/// The test driver's table. It takes every proposal as it comes.
class MemoryTable : public Sink {
 public:
  MemoryTable();

  arrow::Result<std::shared_ptr<arrow::Schema>> Adopt(const arrow::Schema& proposed) override;
  arrow::Result<Faults> Write(const std::shared_ptr<arrow::RecordBatch>& rows) override;
  arrow::Result<Faults> Upsert(const std::shared_ptr<arrow::RecordBatch>& rows,
                               const Keying& keying) override;
  arrow::Status Truncate(std::optional<int64_t> sequence) override;
  arrow::Result<bool> HasRows() override;

  /// Commits or drops what was written since the last call.
  void Settle(bool commit);

  /// Appended rows come in the order written, and upserted ones in no order.
  arrow::Result<std::shared_ptr<arrow::Table>> Read() const;

 private:
  struct Cell {
    std::shared_ptr<arrow::Array> values;
    int64_t row;
  };
  using Row = std::map<std::string, Cell>;

  static std::optional<int64_t> SequenceOf(const Row& row);
  arrow::Status Replace(const std::string& key, const arrow::RecordBatch& rows, int64_t index,
                        const Keying& keying);
  void Set(const std::string& key, std::optional<Row> row);

  std::shared_ptr<arrow::Schema> schema_;
  arrow::RecordBatchVector batches_;
  size_t committed_ = 0;
  std::map<std::string, Row> keyed_;
  /// What the keys that have changed held at the last commit.
  std::map<std::string, std::optional<Row>> undo_;
  int64_t truncated_at_ = INT64_MIN;
  int64_t committed_truncated_at_ = INT64_MIN;
};

}  // namespace tailrace
