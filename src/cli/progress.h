#pragma once

#include <mutex>
#include <string>
#include <thread>

#include "tailrace/pipeline/job.h"

namespace tailrace::cli {

/// While it lives, and if standard error is a terminal, keeps a line about `job` below the log.
class ProgressLine {
 public:
  explicit ProgressLine(const PipelineJob& job);
  ~ProgressLine();

 private:
  /// Writes `above`, then `line_`, over the line that is there.
  void Draw(const std::string& above);

  std::mutex mutex_;
  std::string line_;
  std::jthread painter_;
};

}  // namespace tailrace::cli
