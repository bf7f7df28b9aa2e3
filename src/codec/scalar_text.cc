#include "codec/scalar_text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstring>
#include <utility>

#include <arrow/util/decimal.h>
#include <arrow/util/ubsan.h>
#include <fmt/compile.h>

namespace tailrace {
namespace {

constexpr std::string_view kHex = "0123456789abcdef";

template <int kDigits>
char* WriteDigits(uint32_t value, char* out) {
#pragma GCC unroll 9
  for (int at = kDigits - 1; at >= 0; --at) {
    out[at] = static_cast<char>('0' + value % 10);
    value /= 10;
  }
  return out + kDigits;
}

char* WriteNanos(uint32_t nanos, char* out) {
  if (nanos == 0) return out;
  *out++ = '.';
  if (nanos % 1'000'000 == 0) return WriteDigits<3>(nanos / 1'000'000, out);
  if (nanos % 1'000 == 0) return WriteDigits<6>(nanos / 1'000, out);
  return WriteDigits<9>(nanos, out);
}

template <typename Float>
char* WriteShortest(Float value, char* out) {
  char* end = std::to_chars(out, out + kScalarTextBytes, value).ptr;
  const bool whole = std::none_of(out, end, [](char sign) { return sign == '.' || sign == 'e'; });
  return whole ? std::ranges::copy(std::string_view(".0"), end).out : end;
}

bool NeedsEscape(uint8_t byte) { return (byte < 0x20) | (byte == '"') | (byte == '\\'); }

}  // namespace

char* WriteFraction(double value, char* out) {
  // Most doubles in events are prices and readings of a few places. A decimal of up to 15 digits
  // that rounds to `value` is its shortest form, and far cheaper to find than in general.
  const double magnitude = std::abs(value);
  if (magnitude >= 1e11) return WriteShortest(value, out);
  // NOLINTNEXTLINE(bugprone-incorrect-roundings): a wrong guess fails the test that follows.
  const auto scaled = static_cast<int64_t>(magnitude * 1e4 + 0.5);
  if (static_cast<double>(scaled) / 1e4 != magnitude) return WriteShortest(value, out);
  *out = '-';
  out += std::signbit(value) ? 1 : 0;
  out = fmt::format_to(out, FMT_COMPILE("{}"), static_cast<uint64_t>(scaled) / 10'000);
  *out++ = '.';
  const auto places = static_cast<uint32_t>(scaled % 10'000);
  WriteDigits<4>(places, out);
  return out + 1 + int{places % 1000 != 0} + int{places % 100 != 0} + int{places % 10 != 0};
}

char* WriteFraction(float value, char* out) { return WriteShortest(value, out); }

char* WriteDecimal(const uint8_t* bytes, int width, int32_t scale, char* out) {
  using arrow::util::SafeLoadAs;
  char* end = nullptr;
  if (width == 32) {
    end = std::ranges::copy(arrow::Decimal256(bytes).ToIntegerString(), out).out;
  } else {
    __int128 value = 0;
    if (width == 16) {
      std::memcpy(&value, bytes, sizeof(value));
    } else {
      value = width == 8 ? SafeLoadAs<int64_t>(bytes) : SafeLoadAs<int32_t>(bytes);
    }
    end = value == static_cast<int64_t>(value)
              ? fmt::format_to(out, FMT_COMPILE("{}"), static_cast<int64_t>(value))
              : fmt::format_to(out, "{}", value);
  }
  if (scale == 0) return end;
  if (scale < 0 || scale > arrow::Decimal256::kMaxScale) {
    return fmt::format_to(end, FMT_COMPILE("e{}"), -int64_t{scale});
  }
  char* digits = out + (*out == '-' ? 1 : 0);
  if (const int64_t zeros = scale + 1 - (end - digits); zeros > 0) {
    std::memmove(digits + zeros, digits, end - digits);
    std::memset(digits, '0', zeros);
    end += zeros;
  }
  std::memmove(end - scale + 1, end - scale, scale);
  end[-scale] = '.';
  return end + 1;
}

char* WriteBigEndianDecimal(std::string_view bytes, int64_t scale, char* out) {
  std::array<uint8_t, 32> little{};
  if (bytes.empty() || bytes.size() > little.size() || !std::in_range<int16_t>(scale))
    return nullptr;
  if (static_cast<uint8_t>(bytes.front()) >= 0x80) little.fill(0xff);
  std::ranges::reverse_copy(bytes, little.begin());
  return WriteDecimal(little.data(), little.size(), static_cast<int32_t>(scale), out);
}

char* WriteDate(int64_t days, char* out) {
  // std::chrono's years have 16 bits, but the calendar repeats every 400 years.
  constexpr int64_t kDaysPerCycle = 146'097;
  const std::chrono::year_month_day date(
      std::chrono::sys_days(std::chrono::days(days % kDaysPerCycle)));
  const int64_t year = static_cast<int>(date.year()) + days / kDaysPerCycle * 400;
  out = year >= 0 && year <= 9999 ? WriteDigits<4>(year, out) : fmt::format_to(out, "{:+05}", year);
  *out++ = '-';
  out = WriteDigits<2>(static_cast<unsigned>(date.month()), out);
  *out++ = '-';
  return WriteDigits<2>(static_cast<unsigned>(date.day()), out);
}

char* WriteTimeOfDay(uint32_t seconds, uint32_t nanos, char* out) {
  WriteDigits<2>(seconds / 3600, out);
  WriteDigits<2>(seconds / 60 % 60, out + 3);
  WriteDigits<2>(seconds % 60, out + 6);
  out[2] = out[5] = ':';
  return WriteNanos(nanos, out + 8);
}

char* WritePeriod(int32_t months, int32_t days, int64_t ticks, int64_t ticks_per_second,
                  char* out) {
  *out++ = 'P';
  if (months != 0) out = fmt::format_to(out, FMT_COMPILE("{}M"), months);
  if (days != 0) out = fmt::format_to(out, FMT_COMPILE("{}D"), days);
  if (ticks == 0 && (months != 0 || days != 0)) return out;
  *out++ = 'T';
  if (ticks < 0) *out++ = '-';
  const uint64_t magnitude = ticks < 0 ? -static_cast<uint64_t>(ticks) : ticks;
  out = fmt::format_to(out, FMT_COMPILE("{}"), magnitude / ticks_per_second);
  out = WriteNanos(magnitude % ticks_per_second * (1'000'000'000 / ticks_per_second), out);
  *out++ = 'S';
  return out;
}

char* WriteUuid(const uint8_t* bytes, char* out) {
#pragma GCC unroll 16
  for (int at = 0; at < 16; ++at) {
    if (at == 4 || at == 6 || at == 8 || at == 10) *out++ = '-';
    *out++ = kHex[bytes[at] >> 4];
    *out++ = kHex[bytes[at] & 15];
  }
  return out;
}

// Arrow's encoder allocates a string for each value.
char* WriteBase64(std::string_view bytes, char* out) {
  constexpr std::string_view kLetters =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  const auto byte = [&](size_t at) -> uint32_t {
    return at < bytes.size() ? static_cast<uint8_t>(bytes[at]) : 0;
  };
  for (size_t at = 0; at < bytes.size(); at += 3) {
    const uint32_t group = byte(at) << 16 | byte(at + 1) << 8 | byte(at + 2);
    *out++ = kLetters[group >> 18];
    *out++ = kLetters[group >> 12 & 63];
    *out++ = at + 1 < bytes.size() ? kLetters[group >> 6 & 63] : '=';
    *out++ = at + 2 < bytes.size() ? kLetters[group & 63] : '=';
  }
  return out;
}

bool IsPlainJsonString(std::string_view text) {
  constexpr size_t kBlock = 64;  // A fixed count with no early exit becomes vector instructions.
  for (; text.size() >= kBlock; text.remove_prefix(kBlock)) {
    uint8_t found = 0;
    for (size_t at = 0; at < kBlock; ++at) found |= NeedsEscape(text[at]) ? 1 : 0;
    if (found != 0) return false;
  }
  return std::ranges::none_of(text, NeedsEscape);
}

char* WriteEscaped(std::string_view text, char* out) {
  for (const char letter : text) {
    if (!NeedsEscape(letter)) [[likely]] {
      *out++ = letter;
      continue;
    }
    *out++ = '\\';
    if (const size_t at = std::string_view("\"\\\b\f\n\r\t").find(letter);
        at != std::string_view::npos) {
      *out++ = "\"\\bfnrt"[at];
    } else {
      out = std::ranges::copy(std::string_view("u00"), out).out;
      *out++ = kHex[letter >> 4];
      *out++ = kHex[letter & 15];
    }
  }
  return out;
}

}  // namespace tailrace
