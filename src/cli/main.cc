#include <csignal>
#include <cstdio>
#include <ranges>

#include "base/text.h"
#include "cli/verbs.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"

// jemalloc reads this. librdkafka's allocation per record strides over many pages.
extern "C" {
const char* malloc_conf = "thp:always";
}

int main(int argc, char** argv) {
  using namespace tailrace;
  // A closed pipe or a file size limit is then a failed write, which we can report.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);

  const arrow::Status status = Catching([&] { return cli::RunCommand(argc, argv); });
  if (status.ok()) return 0;
  const std::string message = Redact(status.message());
  for (const auto line : std::views::split(message, '\n')) {
    std::fprintf(stderr, "tailrace: %s\n", Printable(std::string_view(line)).c_str());
  }
  return FailureOf(status) == Failure::kConfig ? 2 : 1;
}
