#pragma once

#include <chrono>
#include <cstdint>
#include <memory>

#include <arrow/status.h>

#include "tailrace/ops/operator.h"

namespace tailrace {

inline constexpr const char* kWindowStartColumn = "window_start";
inline constexpr const char* kWindowEndColumn = "window_end";

/// Spans of event time, [start, end). Those of a fixed size are counted from 1970.
struct Window {
  using Duration = std::chrono::microseconds;
  enum class Kind : uint8_t { kTumble, kHop, kSession };

  /// One after another.
  static Window Tumble(Duration size) { return {Kind::kTumble, size.count(), size.count()}; }
  /// A new one every `slide`, so that they overlap.
  static Window Hop(Duration size, Duration slide) {
    return {Kind::kHop, size.count(), slide.count()};
  }
  /// For each key, from a row until `gap` has gone by without another.
  static Window Session(Duration gap) { return {Kind::kSession, gap.count(), 0}; }

  Kind kind = Kind::kTumble;
  int64_t size_us = 0;  ///< For a session, the gap.
  int64_t slide_us = 0;
  /// Whether the bounds are `timestamptz`, or `timestamp`.
  bool zoned = true;

  /// A configuration fault if a duration is out of range.
  arrow::Status Validate() const;

  /// The ends of the first and the last window that hold a time. Not for sessions.
  int64_t FirstEnd(int64_t time_us) const { return Floor(time_us - size_us) + slide_us + size_us; }
  int64_t LastEnd(int64_t time_us) const { return Floor(time_us) + size_us; }

  bool operator==(const Window&) const = default;

 private:
  int64_t Floor(int64_t time_us) const {
    const int64_t rest = time_us % slide_us;
    return time_us - rest - (rest < 0 ? slide_us : 0);
  }
};

/// Adds `window_start` and `window_end` after the payload, and gives a row once for each window
/// that holds its event time. Not for sessions. To aggregate, give `GroupBy` the window instead.
std::shared_ptr<Operator> AssignWindows(Window window);

}  // namespace tailrace
