#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/time_text.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"
#include "tailrace/base/waiter.h"

namespace tailrace {
namespace {

using testing::ElementsAre;

class FakeClock : public Clock {
 public:
  int64_t SteadyMs() override { return now_ms_; }
  int64_t WallUs() override { return now_ms_ * 1000; }
  void SleepMs(int64_t duration_ms) override { now_ms_ += duration_ms; }

 private:
  int64_t now_ms_ = 0;
};

class Logging : public testing::Test {
 protected:
  void SetUp() override {
    SetLogHandler([this](LogLevel, std::string_view line) { lines_.emplace_back(line); });
  }
  void TearDown() override { SetLogHandler(nullptr); }

  std::vector<std::string> lines_;
};

TEST_F(Logging, AWaitIsToldAfterASecondThenEveryHalfMinute) {
  FakeClock clock;
  Waiter waiter({}, clock);
  const auto down_until = [&](int64_t end_ms) {
    return waiter.Retry(
        [&] { return clock.SteadyMs() < end_ms ? Retryable("down") : arrow::Status::OK(); });
  };
  EXPECT_TRUE(down_until(100).ok());
  EXPECT_THAT(lines_, ElementsAre());
  EXPECT_TRUE(down_until(40'000).ok());
  EXPECT_THAT(lines_, ElementsAre("waiting: down", "waiting: down", "no longer waiting"));
}

TEST_F(Logging, ANewCauseOfAWaitIsToldWithinSeconds) {
  FakeClock clock;
  Waiter waiter({}, clock);
  const auto attempt = [&] {
    if (clock.SteadyMs() < 5000) return Retryable("down");
    if (clock.SteadyMs() >= 20'000) return arrow::Status::OK();
    return Retryable("refused at " + std::to_string(clock.SteadyMs()));
  };
  EXPECT_TRUE(waiter.Retry(attempt).ok());
  EXPECT_THAT(lines_, ElementsAre("waiting: down", testing::StartsWith("waiting: refused"),
                                  "no longer waiting"));
}

TEST_F(Logging, SecretsAndControlCharactersNeverShow) {
  RegisterSecret("hunter2-secret");
  Log(LogLevel::kInfo, "a hunter2-secret\nforged \x1b[31m");
  ASSERT_EQ(lines_.size(), 1);
  EXPECT_THAT(lines_[0], testing::StartsWith("a ***"));
  EXPECT_EQ(lines_[0].find_first_of("\n\x1b"), std::string::npos);
}

TEST(Waiter, StopsAtAnyOtherFailureOrWhenToldTo) {
  std::stop_source give_up;
  Waiter waiter(give_up.get_token());
  EXPECT_EQ(FailureOf(At("here", waiter.Retry([] { return Fenced("no"); }))), Failure::kFenced);
  give_up.request_stop();
  EXPECT_TRUE(waiter.Retry([] { return Retryable("down"); }).IsCancelled());
}

TEST(ParseTimestamp, TakesRfc3339AndNothingLooser) {
  const std::pair<const char*, std::optional<int64_t>> cases[] = {
      {"1970-01-01T00:00:01Z", 1},
      {"2024-02-29t12:00:00z", 1'709'208'000},
      {"2024-02-29 12:00:00-05:30", 1'709'227'800},
      {"2023-02-29T12:00:00Z", std::nullopt},
      {"2023-02-29T12:00:00Z", std::nullopt},
      {"1969-12-31T23:59:59", -1},
      {"1969-12-31T24:00:00", std::nullopt},
      {"1969-12-31T12:00", std::nullopt},
      {"1969-12-31T12:00:00.", std::nullopt},
      {"1969-12-31T12:00:00+25:00", std::nullopt},
      {"1969-12-31T12:00:00 ", std::nullopt}};
  LastDate last;
  for (const auto& [text, want] : cases) {
    EXPECT_EQ(ParseTimestamp(text, last).transform([](ParsedTime time) { return time.seconds; }),
              want)
        << text;
  }
}

}  // namespace
}  // namespace tailrace
