#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tailrace/base/log.h"

namespace tailrace {

struct LogLine {
  LogLevel level;
  std::string source;
  std::string message;
};

/// Lets through a few lines of each kind a minute, and then says how many more there were. Lines
/// are of a kind if they differ only in numbers outside quotes.
class RepeatLimit {
 public:
  static constexpr int64_t kLinesPerWindow = 10;
  static constexpr int64_t kWindowMs = 60'000;

  /// Returns what to write: the counts that are due, and `line` unless it is one too many.
  std::vector<LogLine> Admit(LogLine line, int64_t now_ms);

  /// Forgets the kinds whose minute has ended by `now_ms`, and returns their counts.
  std::vector<LogLine> Expire(int64_t now_ms);

 private:
  struct Kind {
    int64_t ends_at_ms = 0;
    int64_t lines = 0;
    LogLine last;
  };

  std::map<std::string, Kind> kinds_;
};

}  // namespace tailrace
