#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace tailrace {

struct ParsedTime {
  int64_t seconds;  ///< Since 1970; in UTC if `zoned`.
  int32_t nanos;    ///< Digits past the ninth are dropped.
  bool zoned;
};

/// The last date that was parsed. Neighbouring times tend to share it.
struct LastDate {
  std::array<char, 10> text = {'1', '9', '7', '0', '-', '0', '1', '-', '0', '1'};
  int32_t days = 0;
};

/// Parses RFC 3339, with or without its zone, taking a space for `T`.
std::optional<ParsedTime> ParseTimestamp(std::string_view text, LastDate& last);
inline std::optional<ParsedTime> ParseTimestamp(std::string_view text) {
  LastDate none;
  return ParseTimestamp(text, none);
}

/// Parses `YYYY-MM-DD` to days since 1970.
std::optional<int32_t> ParseDate(std::string_view text);

/// Parses `HH:MM:SS[.fraction]` to nanoseconds since midnight.
std::optional<int64_t> ParseTimeOfDay(std::string_view text);

}  // namespace tailrace
