#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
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
bool ScanAnyNumber(std::string_view text, JsonNumber& number);

namespace internal {

/// The last `count` bytes, 1 to 8, of a word in which the characters '0' to '9' are 0 to 9.
inline uint64_t DigitWord(const char* text, size_t count) {
  uint64_t word = 0;
  std::memcpy(&word, text, sizeof(word));
  return (word ^ 0x3030'3030'3030'3030) << (64 - 8 * count);
}

/// The top bit of each byte that is not a digit.
inline uint64_t NonDigits(uint64_t word) {
  return (((word & 0x7f7f'7f7f'7f7f'7f7f) + 0x7676'7676'7676'7676) | word) & 0x8080'8080'8080'8080;
}

/// Joins neighbours three times: into pairs, fours, then all eight.
inline uint64_t JoinDigits(uint64_t word) {
  word = (word * 10 + (word >> 8)) & 0x00ff'00ff'00ff'00ff;
  word = (word * 100 + (word >> 16)) & 0x0000'ffff'0000'ffff;
  return (word * 10'000 + (word >> 32)) & 0xffff'ffff;
}

}  // namespace internal

/// The same, for `text` after whose start 16 bytes are readable. It reads a short number a word at
/// a time, because the end of a loop over digits is mispredicted.
[[gnu::always_inline]] inline bool ScanNumber(std::string_view text, JsonNumber& number) {
  using namespace internal;
  const bool negative = text.starts_with('-');
  const char* const first = text.data() + (negative ? 1 : 0);
  const size_t length = text.size() - (negative ? 1 : 0);
  const int count = static_cast<int>(length);
  const bool leading_zero = (first[0] == '0') & (length > 1);
  if (length - 1 < 8) {
    const uint64_t word = DigitWord(first, length);
    const uint64_t others = NonDigits(word);
    if (others == 0) {
      number = {text, JoinDigits(word), count, 0, negative, true};
      return !leading_zero;
    }
    const int after = std::countl_zero(others) / 8;
    const int before = count - 1 - after;
    if ((others & (others - 1)) == 0 && first[before] == '.') {
      const uint64_t whole = word & ((others >> 7) - 1);
      const uint64_t fraction = word & ~((others << 1) - 1);
      number = {text, JoinDigits(whole << 8 | fraction), count - 1, -after, negative, false};
      return (after > 0) & (before > 0) & (!leading_zero | (before == 1));
    }
  } else if (length - 9 < 8) {
    const uint64_t high = DigitWord(first, length - 8);
    const uint64_t low = DigitWord(first + length - 8, 8);
    if ((NonDigits(high) | NonDigits(low)) == 0) {
      number = {text, JoinDigits(high) * 100'000'000 + JoinDigits(low), count, 0, negative, true};
      return !leading_zero;
    }
  }
  JsonNumber other;  // Keeps `number` out of memory in the cases above.
  const bool valid = ScanAnyNumber(text, other);
  if (valid) number = other;
  return valid;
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
