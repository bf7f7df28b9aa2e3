#include "base/repeat_limit.h"

#include <random>

#include <fmt/format.h>
#include <gtest/gtest.h>

namespace tailrace {
namespace {

LogLine WarningLine(std::string message) { return {LogLevel::kWarning, "", std::move(message)}; }

TEST(RepeatLimit, CountsLinesThatDifferOnlyInUnquotedNumbers) {
  RepeatLimit limit;
  for (int line = 0; line < 25; ++line) {
    EXPECT_EQ(limit.Admit(WarningLine(fmt::format("offset {}", line)), 0).size(), line < 10);
    EXPECT_EQ(limit.Admit(WarningLine(fmt::format("topic \"t{}\"", line)), 0).size(), 1);
  }
  EXPECT_TRUE(limit.Admit(WarningLine("offset 25"), 59'999).empty());
  const std::vector<LogLine> lines = limit.Admit(WarningLine("offset 26"), 60'000);
  ASSERT_EQ(lines.size(), 2);
  EXPECT_EQ(lines[0].message, "left out 16 more, of which the last: offset 25");
  EXPECT_EQ(lines[1].message, "offset 26");
}

TEST(RepeatLimit, EveryLineIsWrittenOrCounted) {
  constexpr int kLines = 3000;
  for (const unsigned seed : {1U, 2U, 3U}) {
    std::mt19937 random(seed);
    RepeatLimit limit;
    int64_t now_ms = 0;
    std::vector<LogLine> written;
    for (int line = 0; line < kLines; ++line) {
      now_ms += static_cast<int64_t>(random() % 60);
      const auto kind = random() % (line % 2 == 0 ? 5 : 5000);
      written.append_range(limit.Admit(WarningLine(fmt::format("\"{}\"", kind)), now_ms));
    }
    written.append_range(limit.Expire(INT64_MAX));
    int accounted = 0;
    for (const LogLine& line : written) {
      accounted += line.message.starts_with("left out ") ? std::stoi(line.message.substr(9)) : 1;
    }
    EXPECT_EQ(accounted, kLines) << "seed " << seed;
    EXPECT_LT(written.size(), kLines / 2) << "seed " << seed;
  }
}

}  // namespace
}  // namespace tailrace
