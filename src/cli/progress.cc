#include "cli/progress.h"

#include <cstdio>
#include <utility>

#include <fmt/format.h>
#include <unistd.h>

#include "base/log_setup.h"
#include "base/text.h"
#include "cli/console.h"
#include "cli/signals.h"
#include "tailrace/base/log.h"

namespace tailrace::cli {
namespace {

constexpr int kRedrawMs = 250;

std::string Describe(const Metrics& metrics, int64_t records_per_second) {
  if (!metrics.waiting_for.empty()) return "waiting: " + Printable(Redact(metrics.waiting_for));
  // First, since a narrow terminal cuts the line short.
  const std::string held = metrics.held_by.empty() ? "" : Printable(Redact(metrics.held_by)) + "; ";
  return held +
         fmt::format("{} read ({}/s), {} committed, {} rejected, lag {}",
                     Count(metrics.records_read, "record"), fmt::group_digits(records_per_second),
                     fmt::group_digits(metrics.committed.records_in),
                     fmt::group_digits(metrics.committed.rejected), fmt::group_digits(metrics.lag));
}

}  // namespace

ProgressLine::ProgressLine(const PipelineJob& job) {
  if (isatty(STDERR_FILENO) == 0 || LogsJson()) return;
  SetLogHandler([this](LogLevel level, std::string_view message) {
    constexpr const char* kLabels[] = {"debug: ", "", "warning: ", "error: "};
    const std::scoped_lock lock(mutex_);
    Draw(fmt::format("{}{}\n", kLabels[std::to_underlying(level)], message));
  });
  painter_ = std::jthread([this, &job](const std::stop_token& done) {
    int64_t read_before = 0;
    int64_t before_ms = SystemClock().SteadyMs();
    while (!SleepUnlessStopped(done, kRedrawMs)) {
      const Metrics metrics = job.metrics().total;
      const int64_t now_ms = SystemClock().SteadyMs();
      const int64_t read = metrics.records_read - std::exchange(read_before, metrics.records_read);
      std::string line = Describe(metrics, read * 1000 / (now_ms - before_ms));
      before_ms = now_ms;
      const std::scoped_lock lock(mutex_);
      line_ = std::move(line);
      Draw("");
    }
  });
}

ProgressLine::~ProgressLine() {
  if (!painter_.joinable()) return;
  painter_ = {};
  SetLogHandler(nullptr);
  line_.clear();
  Draw("");
}

void ProgressLine::Draw(const std::string& above) {
  // Wrapping is off for the line itself, or a narrow terminal would fill with copies of it.
  std::fputs(fmt::format("\r\x1b[K{}\x1b[?7l{}\x1b[?7h", above, line_).c_str(), stderr);
}

}  // namespace tailrace::cli
