#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>

namespace tailrace {

/// A number as it was written. simdjson's own parsers round, and do not say when.
struct JsonNumber {
  /// With more, `digits` may have overflowed.
  static constexpr int kExactDigits = 18;

  std::string_view text;
  uint64_t digits;  ///< All of them, without the point.
  int digit_count;
  int exponent;  ///< The magnitude is digits * 10^exponent.
  bool negative;
  bool integer;  ///< Written with neither a point nor an exponent.
};

/// False unless all of `text` is a number by JSON's grammar.
[[gnu::always_inline]] inline bool ScanNumber(std::string_view text, JsonNumber& number) {
  const char* at = text.data();
  const char* const end = at + text.size();
  const auto at_digit = [&] { return at != end && static_cast<uint8_t>(*at - '0') < 10; };
  uint64_t digits = 0;
  const auto take_digits = [&] {
    const char* const first = at;
    for (; at_digit(); ++at) digits = digits * 10 + (*at - '0');
    return static_cast<int>(at - first);
  };

  const bool negative = at != end && *at == '-';
  at += negative ? 1 : 0;
  const int whole = take_digits();
  if (whole == 0 || (whole > 1 && at[-whole] == '0')) return false;
  number = {text, digits, whole, 0, negative, true};
  if (at == end) return true;

  number.integer = false;
  if (*at == '.') {
    ++at;
    const int fraction = take_digits();
    if (fraction == 0) return false;
    number.digits = digits;
    number.digit_count += fraction;
    number.exponent = -fraction;
    if (at == end) return true;
  }
  if ((*at++ | 0x20) != 'e') return false;
  const bool shrinks = at != end && *at == '-';
  if (at != end && (shrinks || *at == '+')) ++at;
  if (!at_digit()) return false;
  int exponent = 0;  // The cap is beyond any record's count of digits.
  for (; at_digit(); ++at) exponent = std::min(exponent * 10 + (*at - '0'), 100'000'000);
  number.exponent += shrinks ? -exponent : exponent;
  return at == end;
}

__extension__ using Int128 = __int128;

Int128 PowerOfTen(int exponent);

struct ScaledNumber {
  Int128 value;  ///< Cut towards zero.
  bool exact;
};

/// The number times 10^scale, unless that has more than 38 digits.
std::optional<ScaledNumber> Scale(const JsonNumber& number, int scale);

/// The nearest float or double. Nothing if it is infinite, is zero where the number is not, or
/// differs from a number that was written as an integer.
template <typename Real>
std::optional<Real> ToReal(const JsonNumber& number);

}  // namespace tailrace
