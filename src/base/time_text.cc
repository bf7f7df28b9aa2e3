#include "base/time_text.h"

#include <chrono>
#include <cstring>

// Arrow's parser refuses fractions finer than the target unit, a lower-case `t` or `z`, and takes
// forms that RFC 3339 does not, such as a bare hour.

namespace tailrace {
namespace {

bool IsDigit(char letter) { return letter >= '0' && letter <= '9'; }

/// Negative unless both are digits.
int TwoDigits(const char* text) {
  return IsDigit(text[0]) && IsDigit(text[1]) ? (text[0] - '0') * 10 + (text[1] - '0') : -1;
}

struct TimeOfDay {
  int32_t seconds;
  int32_t nanos;
};

/// Removes `HH:MM:SS[.fraction]` from the front of `text`.
inline std::optional<TimeOfDay> TakeTime(std::string_view& text) {
  if (text.size() < 8 || text[2] != ':' || text[5] != ':') return std::nullopt;
  const unsigned hour = TwoDigits(&text[0]);
  const unsigned minute = TwoDigits(&text[3]);
  const unsigned second = TwoDigits(&text[6]);
  if (hour > 23 || minute > 59 || second > 59) return std::nullopt;
  TimeOfDay time{static_cast<int32_t>(hour * 3600 + minute * 60 + second), 0};
  size_t end = 8;
  if (end < text.size() && text[end] == '.') {
    constexpr int32_t kNanosPerDigit[] = {100'000'000, 10'000'000, 1'000'000, 100'000, 10'000,
                                          1'000,       100,        10,        1};
    for (++end; end < text.size() && IsDigit(text[end]); ++end) {
      if (end < 18) time.nanos += (text[end] - '0') * kNanosPerDigit[end - 9];
    }
    if (end == 9) return std::nullopt;
  }
  text.remove_prefix(end);
  return time;
}

/// Seconds east of UTC, from `Z`, `+HH`, `+HHMM` or `+HH:MM`.
std::optional<int32_t> ParseZone(std::string_view text) {
  if (text.size() == 1 && (text[0] | 0x20) == 'z') return 0;
  const bool has_minutes = text.size() == 5 || (text.size() == 6 && text[3] == ':');
  if ((text.size() != 3 && !has_minutes) || (text[0] != '+' && text[0] != '-')) return std::nullopt;
  const unsigned hours = TwoDigits(&text[1]);
  const unsigned minutes = has_minutes ? TwoDigits(&text[text.size() - 2]) : 0;
  if (hours > 23 || minutes > 59) return std::nullopt;
  return (text[0] == '-' ? -1 : 1) * static_cast<int32_t>(hours * 3600 + minutes * 60);
}

}  // namespace

std::optional<int32_t> ParseDate(std::string_view text) {
  if (text.size() != 10 || text[4] != '-' || text[7] != '-') return std::nullopt;
  const int century = TwoDigits(&text[0]);
  const int year = TwoDigits(&text[2]);
  const int month = TwoDigits(&text[5]);
  const int day = TwoDigits(&text[8]);
  if (century < 0 || year < 0 || month < 0 || day < 0) return std::nullopt;
  const auto date = std::chrono::year(century * 100 + year) / month / day;
  if (!date.ok()) return std::nullopt;
  return static_cast<int32_t>(std::chrono::sys_days(date).time_since_epoch().count());
}

std::optional<int64_t> ParseTimeOfDay(std::string_view text) {
  const auto time = TakeTime(text);
  if (!time || !text.empty()) return std::nullopt;
  return time->seconds * int64_t{1'000'000'000} + time->nanos;
}

std::optional<ParsedTime> ParseTimestamp(std::string_view text, LastDate& last) {
  if (text.size() < 19 || (text[10] != 'T' && text[10] != 't' && text[10] != ' ')) {
    return std::nullopt;
  }
  if (std::memcmp(text.data(), last.text.data(), last.text.size()) != 0) {
    const auto days = ParseDate(text.substr(0, last.text.size()));
    if (!days) return std::nullopt;
    text.copy(last.text.data(), last.text.size());
    last.days = *days;
  }
  text.remove_prefix(11);
  const auto time = TakeTime(text);
  if (!time) return std::nullopt;
  const auto zone = text.empty() ? 0 : ParseZone(text);
  if (!zone) return std::nullopt;
  return ParsedTime{last.days * int64_t{86'400} + time->seconds - *zone, time->nanos,
                    !text.empty()};
}

}  // namespace tailrace
