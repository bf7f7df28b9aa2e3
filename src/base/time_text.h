#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tailrace {

struct ParsedTime {
  int64_t seconds;  ///< Since 1970; in UTC if `zoned`.
  int32_t nanos;    ///< Digits past the ninth are dropped.
  bool zoned;
};

/// Parses RFC 3339, with or without its zone, taking a space for `T`.
std::optional<ParsedTime> ParseTimestamp(std::string_view text);

/// Parses `YYYY-MM-DD` to days since 1970.
std::optional<int32_t> ParseDate(std::string_view text);

/// Parses `HH:MM:SS[.fraction]` to nanoseconds since midnight.
std::optional<int64_t> ParseTimeOfDay(std::string_view text);

}  // namespace tailrace
