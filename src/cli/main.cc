#include <csignal>
#include <ranges>

#include "base/log_setup.h"
#include "base/resident.h"
#include "cli/verbs.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"

int main(int argc, char** argv) {
  using namespace tailrace;
  PreferSystemAllocator();
  // A closed pipe or a file size limit is then a failed write, which we can report.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);

  const arrow::Status status = Catching([&] { return cli::RunCommand(argc, argv); });
  FlushLog();
  if (status.ok()) return 0;
  const std::string message = Redact(status.message());
  for (const auto line : std::views::split(message, '\n')) {
    LogLastWords(std::string_view(line));
  }
  return FailureOf(status) == Failure::kConfig ? 2 : 1;
}
