#include "codec/json_number.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>

namespace tailrace {
namespace {

constexpr int kMaxDigits = 38;

constexpr auto kPowersOfTen = [] {
  std::array<Int128, kMaxDigits + 1> powers{1};
  for (int exponent = 1; exponent <= kMaxDigits; ++exponent) {
    powers[exponent] = powers[exponent - 1] * 10;
  }
  return powers;
}();

}  // namespace

bool ScanAnyNumber(std::string_view text, JsonNumber& number) {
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

Int128 PowerOfTen(int exponent) { return kPowersOfTen[exponent]; }

std::optional<ScaledNumber> Scale(const JsonNumber& number, int scale) {
  const int shift = number.exponent + scale;
  ScaledNumber scaled{0, true};
  if (number.digit_count <= JsonNumber::kExactDigits && shift >= 0 &&
      shift <= kMaxDigits - JsonNumber::kExactDigits) {
    scaled.value = number.digits * kPowersOfTen[shift];
  } else {
    int kept = number.digit_count + shift;
    for (const char digit : number.text.substr(0, number.text.find_first_of("eE"))) {
      if (digit == '-' || digit == '.') continue;
      if (kept-- <= 0) {
        scaled.exact &= digit == '0';
        continue;
      }
      if (scaled.value >= kPowersOfTen[kMaxDigits - 1]) return std::nullopt;
      scaled.value = scaled.value * 10 + (digit - '0');
    }
    if (kept > 0 && scaled.value != 0) {
      if (kept > kMaxDigits || scaled.value >= kPowersOfTen[kMaxDigits - kept]) return std::nullopt;
      scaled.value *= kPowersOfTen[kept];
    }
  }
  if (number.negative) scaled.value = -scaled.value;
  return scaled;
}

template <typename Real>
std::optional<Real> ToReal(const JsonNumber& number) {
  Real real = 0;
  if (std::from_chars(number.text.begin(), number.text.end(), real).ec != std::errc()) {
    return std::nullopt;
  }
  if (number.integer && number.digit_count > std::numeric_limits<Real>::digits10) {
    std::array<char, std::numeric_limits<Real>::max_exponent10 + 3> text{};
    char* end = std::to_chars(text.begin(), text.end(), real, std::chars_format::fixed, 0).ptr;
    if (number.text != std::string_view(text.begin(), end)) return std::nullopt;
  }
  return real;
}

template std::optional<float> ToReal(const JsonNumber&);
template std::optional<double> ToReal(const JsonNumber&);

}  // namespace tailrace
