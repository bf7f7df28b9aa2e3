// What libFuzzer calls: `tailrace_fuzz --target=NAME [its own flags] FOLDER|FILE...`.

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include <absl/log/globals.h>
#include <fmt/format.h>

#include "fuzz/targets.h"

namespace tailrace::fuzz {
namespace {

const Target* chosen = nullptr;

void WriteSeeds(const std::filesystem::path& folder) {
  int number = 0;
  for (const std::string& seed : chosen->seeds()) {
    std::ofstream(folder / fmt::format("seed-{}", ++number), std::ios::binary) << seed;
  }
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  const std::vector<std::string_view> arguments(*argv + 1, *argv + *argc);
  for (const Target* target : Targets()) {
    if (std::ranges::contains(arguments, fmt::format("--target={}", target->name))) chosen = target;
  }
  if (!chosen) {
    fmt::println(stderr, "Name a target:");
    for (const Target* target : Targets()) fmt::println(stderr, "  --target={}", target->name);
    std::exit(2);
  }
  // An input may name a variable, and must mean the same on every machine.
  clearenv();
  // Arrow's own allocator would hide its buffers from the sanitizer.
  setenv("ARROW_DEFAULT_MEMORY_POOL", "system", /*replace=*/1);
  // libprotobuf logs each string that is not UTF-8.
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  if (std::filesystem::is_directory(arguments.back())) WriteSeeds(arguments.back());
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  chosen->run(Input({reinterpret_cast<const char*>(bytes), size}));
  return 0;
}

}  // namespace tailrace::fuzz
