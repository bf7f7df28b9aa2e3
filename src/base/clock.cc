#include "tailrace/base/clock.h"

#include <chrono>
#include <thread>

#include "base/substitute.h"

namespace tailrace {
namespace {

class RealClock : public Clock {
 public:
  int64_t SteadyMs() override {
    return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
  }

  int64_t WallUs() override {
    return std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1);
  }

  void SleepMs(int64_t duration_ms) override {
    std::this_thread::sleep_for(std::chrono::milliseconds(duration_ms));
  }
};

}  // namespace

Clock& SystemClock() {
  static RealClock clock;
  return substitute<Clock> ? *substitute<Clock> : clock;
}

}  // namespace tailrace
