#include "cli/demo_events.h"

#include <array>
#include <random>

#include <fmt/chrono.h>
#include <fmt/format.h>

namespace tailrace::cli {

Records DemoEvents(const TopicPartition& origin, int64_t first_id, int64_t count) {
  using namespace std::chrono;
  constexpr std::array kTypes = {"view", "view", "view", "search", "add_to_cart", "purchase"};
  constexpr std::array kCountries = {"BR", "DE", "GB", "IN", "JP", "KE", "NZ", "US"};
  constexpr sys_days kFirstDay = 2026y / January / 1;
  constexpr milliseconds kGap{250};

  std::mt19937_64 random(first_id);
  RecordsBuilder builder;
  for (int64_t id = first_id; id < first_id + count; ++id) {
    const std::string user = fmt::format("u{:04}", random() % 5000);
    const std::string_view type = kTypes[random() % kTypes.size()];
    const char* country = kCountries[random() % kCountries.size()];
    const uint64_t cents = 199 + random() % 20'000;
    const std::string value = fmt::format(
        R"({{"id":{},"ts":"{:%FT%T}Z","user_id":"{}","type":"{}","country":"{}","amount":{},)"
        R"("mobile":{}}})",
        id, kFirstDay + id * kGap, user, type, country,
        type == "purchase" ? fmt::format("{}.{:02}", cents / 100, cents % 100) : "null",
        random() % 3 != 0);
    builder.Append({.key = user, .value = value});
  }
  return builder.Finish(origin);
}

}  // namespace tailrace::cli
