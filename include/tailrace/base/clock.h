#pragma once

#include <cstdint>

namespace tailrace {

/// The seam that lets a test replace time. Thread-safe.
class Clock {
 public:
  virtual ~Clock() = default;

  /// Never goes back. Only differences mean anything.
  virtual int64_t SteadyMs() = 0;
  /// Microseconds since 1970, UTC.
  virtual int64_t WallUs() = 0;
  virtual void SleepMs(int64_t duration_ms) = 0;
};

Clock& SystemClock();

}  // namespace tailrace
