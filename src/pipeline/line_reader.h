#pragma once

#include <cstdint>
#include <memory>
#include <stop_token>
#include <string>

#include <arrow/result.h>

#include "tailrace/record/records.h"

namespace tailrace {

/// Reads a file or a pipe as records: each line is a value, and its number is the offset. Line
/// ends, byte order marks and blank lines are dropped. Every failure is a configuration fault.
class LineReader {
 public:
  /// "-" is standard input. A line of more than `max_line_bytes` is refused.
  static arrow::Result<std::unique_ptr<LineReader>> Open(const std::string& path,
                                                         int64_t max_line_bytes);
  LineReader(const LineReader&) = delete;
  ~LineReader();

  /// The lines that have arrived, as records of `origin`: at least one, and seldom much over
  /// `kBatchBytes`. None at the end, or once `stop` is requested.
  arrow::Result<Records> Next(const TopicPartition& origin, const std::stop_token& stop = {});

  static constexpr int64_t kBatchBytes = 256 << 10;

  /// For messages: the path, or "standard input".
  const std::string& name() const { return name_; }
  bool at_end() const { return ended_ && pending_.empty(); }
  /// Whether the same path can be read again.
  bool is_regular_file() const { return is_regular_file_; }

 private:
  LineReader() = default;

  /// Waits briefly for more bytes.
  arrow::Status Fill();

  std::string name_;
  int descriptor_ = -1;
  bool is_regular_file_ = false;
  int64_t max_line_bytes_ = 0;
  std::string pending_;
  bool ended_ = false;
  int64_t line_ = 1;  // That `pending_` starts.
};

}  // namespace tailrace
