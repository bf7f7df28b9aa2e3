#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <utility>

namespace tailrace {

/// The memory that the state of a process's stages may take between them. Thread-safe.
class StateBudget {
 public:
  explicit StateBudget(int64_t limit_bytes) : limit_bytes_([=] { return limit_bytes; }) {}
  /// For a limit that changes.
  explicit StateBudget(std::function<int64_t()> limit_bytes)
      : limit_bytes_(std::move(limit_bytes)) {}

  int64_t limit_bytes() const { return limit_bytes_(); }

  /// Counts `bytes` more, or fewer, and returns whether all still fits.
  bool Add(int64_t bytes) { return (used_bytes_ += bytes) <= limit_bytes(); }

 private:
  std::function<int64_t()> limit_bytes_;
  std::atomic<int64_t> used_bytes_ = 0;
};

}  // namespace tailrace
