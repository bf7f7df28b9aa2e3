#pragma once

#include <string>
#include <string_view>

#include <arrow/status.h>

#include "tailrace/base/log.h"

namespace tailrace {

/// Lines below the level are dropped. It starts as "info". A wrong word is a configuration fault.
arrow::Status ChooseLogLevel(const std::string& word);
/// "text", as it starts, or "json".
arrow::Status ChooseLogFormat(const std::string& word);
bool LogsJson();

/// Writes a line of why the process ends, whatever the level and however many there are.
void LogLastWords(std::string_view text);

/// Tells how many repeats were left out in the minutes that have ended, as the next line would.
void LogDueRepeats();
/// The same for all of them, at the end of the process.
void FlushLog();

/// Logs one of librdkafka's lines, whose level is syslog's.
void LogKafkaLine(int level, std::string_view facility, std::string_view text);

/// While it lives, its thread's lines say whose they are, as in "shop/tables".
class LogSource {
 public:
  explicit LogSource(std::string source);
  ~LogSource();
  LogSource(const LogSource&) = delete;
  LogSource& operator=(const LogSource&) = delete;

  /// This thread's, or "".
  static const std::string& Current();

 private:
  std::string before_;
};

}  // namespace tailrace
