#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/type_fwd.h>

#include "tailrace/record/records.h"
#include "tailrace/record/rejects.h"

namespace tailrace {

/// Gathers the rows that one node refuses, and traces them to the records that they came from.
class BadRows {
 public:
  explicit BadRows(Records input) : input_(std::move(input)) {}

  const Records& input() const { return input_; }

  void AddRecord(int64_t index, Reason reason, std::string_view detail);
  /// An output record, whose offset names its input.
  void AddOutput(const RecordView& output, Reason reason, std::string_view detail);
  /// A row, whose `__offset` names its input.
  void AddRow(const arrow::RecordBatch& batch, int64_t row, Reason reason, std::string_view detail);

  /// One reject per record, however many of its rows were bad. What cannot be traced is kept as it
  /// was when it failed (a row as JSON), without an offset.
  std::vector<Rejects> Finish(const std::string& node);

 private:
  void AddUntraced(RecordView record, Reason reason, std::string_view detail);

  Records input_;
  Faults traced_;
  Faults untraced_;
  std::unique_ptr<RecordsBuilder> untraced_records_;
};

}  // namespace tailrace
