#include "base/resident.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <string>

#include <arrow/memory_pool.h>
#include <arrow/util/io_util.h>
#include <dlfcn.h>
#include <malloc.h>

namespace tailrace {

int64_t AvailableBytes() {
  int64_t least = arrow::internal::GetTotalMemoryBytes();
  const auto heed = [&](const std::filesystem::path& file) {
    int64_t bytes = 0;
    if (std::ifstream(file) >> bytes) least = std::min(least, bytes);
  };
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (!line.starts_with("0::") && !line.contains(":memory:")) continue;
    for (std::filesystem::path group = line.substr(line.rfind(':') + 1);;
         group = group.parent_path()) {
      heed("/sys/fs/cgroup" / group.relative_path() / "memory.max");
      heed("/sys/fs/cgroup/memory" / group.relative_path() / "memory.limit_in_bytes");
      if (!group.has_relative_path()) break;
    }
  }
  return least;
}

int64_t ResidentBytes() {
  // Arrow's `GetCurrentRSS` gives far more than is resident.
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * arrow::internal::GetPageSize();
}

void PreferSystemAllocator() {
  constexpr const char* kChoice = "ARROW_DEFAULT_MEMORY_POOL";
  if (std::getenv(kChoice) != nullptr) return;
  // Arrow reads it once. It is not meant for pyarrow, or for a child process.
  setenv(kChoice, "system", /*replace=*/0);
  arrow::default_memory_pool();
  unsetenv(kChoice);
}

void ReturnFreePages() {
  // The binary has jemalloc, where 4096 means every arena. Python has glibc's.
  using Control = int(const char*, void*, size_t*, void*, size_t);
  static auto* const jemalloc = reinterpret_cast<Control*>(dlsym(RTLD_DEFAULT, "mallctl"));
  // jemalloc passes over an arena that another thread is purging.
  static std::mutex one_at_a_time;
  const std::scoped_lock lock(one_at_a_time);
  if (jemalloc) jemalloc("arena.4096.purge", nullptr, nullptr, nullptr, 0);
  malloc_trim(0);
  arrow::default_memory_pool()->ReleaseUnused();
}

}  // namespace tailrace
