#include "lake/statistics.h"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cmath>

#include <arrow/type.h>
#include <arrow/util/decimal.h>
#include <arrow/util/string.h>
#include <fmt/format.h>

#include "base/time_text.h"
#include "codec/scalar_text.h"
#include "record/types.h"

namespace tailrace::lake {
namespace {

constexpr int64_t kNanosPerSecond = 1'000'000'000;
/// 0001-01-01 and 9999-12-31, in days since 1970. DuckDB spells other years in its own way.
constexpr int64_t kFirstDay = -719'162;
constexpr int64_t kLastDay = 2'932'896;

bool IsContinuation(char byte) { return (static_cast<uint8_t>(byte) & 0xC0) == 0x80; }

std::string Cut(std::string_view value, bool text) {
  if (value.size() <= kMaxBoundBytes) return std::string(value);
  size_t size = kMaxBoundBytes;
  while (text && size > 0 && IsContinuation(value[size])) --size;
  return std::string(value.substr(0, size));
}

/// Raises the last character that has a successor of the same length, and drops what follows it.
bool Increment(std::string& value, bool text) {
  while (!value.empty()) {
    const auto last = static_cast<uint8_t>(value.back());
    if (text ? last != 0x7F && last < 0xBF : last != 0xFF) {
      value.back() = static_cast<char>(last + 1);
      return true;
    }
    while (text && value.size() > 1 && IsContinuation(value.back())) value.pop_back();
    value.pop_back();
  }
  return false;
}

/// Files hold `timestamp_s` in microseconds.
int64_t TicksPerSecond(const arrow::DataType& timestamp) {
  const auto unit = static_cast<const arrow::TimestampType&>(timestamp).unit();
  if (unit == arrow::TimeUnit::NANO) return kNanosPerSecond;
  return unit == arrow::TimeUnit::MILLI ? 1'000 : 1'000'000;
}

bool IsZoned(const arrow::DataType& timestamp) {
  return !static_cast<const arrow::TimestampType&>(timestamp).timezone().empty();
}

int Scale(const arrow::DataType& type) {
  return type.id() == arrow::Type::DECIMAL128
             ? static_cast<const arrow::Decimal128Type&>(type).scale()
             : 0;
}

std::string Written(const auto& write) {
  char text[kScalarTextBytes];
  return {text, write(text)};
}

std::optional<std::string> FormatDate(Int128 days) {
  if (days < kFirstDay || days > kLastDay) return std::nullopt;
  return Written([&](char* out) { return WriteDate(static_cast<int64_t>(days), out); });
}

std::string FormatTimeOfDay(int64_t nanos) {
  return Written([&](char* out) {
    return WriteTimeOfDay(nanos / kNanosPerSecond, nanos % kNanosPerSecond, out);
  });
}

std::optional<std::string> FormatTimestamp(Int128 ticks, const arrow::DataType& type) {
  const int64_t per_second = TicksPerSecond(type);
  const int64_t per_day = per_second * std::chrono::seconds(std::chrono::days(1)).count();
  const auto in_day = static_cast<int64_t>((ticks % per_day + per_day) % per_day);
  const auto date = FormatDate((ticks - in_day) / per_day);
  // DuckDB takes the greatest value for infinity, and cannot parse the first day of nanoseconds.
  if (!date || ticks == INT64_MAX || ticks < INT64_MIN + per_day) return std::nullopt;
  return fmt::format("{} {}{}", *date, FormatTimeOfDay(in_day * (kNanosPerSecond / per_second)),
                     IsZoned(type) ? "+00" : "");
}

std::string FormatDecimal(Int128 value, int scale) {
  return Written([&](char* out) {
    return WriteDecimal(reinterpret_cast<const uint8_t*>(&value), sizeof(value), scale, out);
  });
}

std::optional<std::string> FormatBytes(const std::string& bytes, const arrow::DataType& type) {
  if (type.id() == arrow::Type::BINARY) return arrow::HexEncode(std::string_view(bytes));
  if (!IsUuid(type)) return bytes.contains('\0') ? std::nullopt : std::optional(bytes);
  return Written(
      [&](char* out) { return WriteUuid(reinterpret_cast<const uint8_t*>(bytes.data()), out); });
}

std::optional<Bound> ParseHex(std::string_view text) {
  std::string bytes(text.size() / 2, '\0');
  if (!arrow::ParseHexValues(text, reinterpret_cast<uint8_t*>(bytes.data())).ok()) {
    return std::nullopt;
  }
  return bytes;
}

template <typename Float>
std::optional<Bound> ParseFloat(std::string_view text) {
  Float value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || std::isnan(value)) return std::nullopt;
  return double{value};
}

std::optional<Bound> ParseDecimal(std::string_view text, int scale) {
  arrow::Decimal128 value;
  int32_t digits = 0;
  int32_t written_scale = 0;
  if (!arrow::Decimal128::FromString(text, &value, &digits, &written_scale).ok() ||
      written_scale != scale) {
    return std::nullopt;
  }
  return Int128{value.high_bits()} << 64 | value.low_bits();
}

std::optional<Bound> ParseTicks(std::string text, const arrow::DataType& type) {
  if (text.size() > 3 && std::string_view("+-").contains(text[text.size() - 3])) text += ":00";
  const auto time = ParseTimestamp(text);
  if (!time || time->zoned != IsZoned(type)) return std::nullopt;
  const int64_t per_second = TicksPerSecond(type);
  return Int128{time->seconds} * per_second + time->nanos / (kNanosPerSecond / per_second);
}

}  // namespace

void Bounds::Widen(const Bounds& other) {
  if (other.min < min) min = other.min;
  if (other.max > max) max = other.max;
}

void ColumnStats::Add(const ColumnStats& other) {
  values += other.values;
  nulls += other.nulls;
  bytes += other.bytes;
  has_nan |= other.has_nan;
  unbounded |= other.unbounded;
  if (unbounded) {
    bounds.reset();
  } else if (!bounds) {
    bounds = other.bounds;
  } else if (other.bounds) {
    bounds->Widen(*other.bounds);
  }
}

std::optional<Bounds> CutBounds(std::string_view min, std::string_view max, bool text) {
  std::string upper = Cut(max, text);
  if (upper.size() < max.size() && !Increment(upper, text)) return std::nullopt;
  return Bounds{Cut(min, text), std::move(upper)};
}

std::optional<std::string> FormatBound(const Bound& bound, const arrow::DataType& type) {
  if (const auto* bytes = std::get_if<std::string>(&bound)) return FormatBytes(*bytes, type);
  switch (type.id()) {
    case arrow::Type::FLOAT:
      return fmt::to_string(static_cast<float>(std::get<double>(bound)));
    case arrow::Type::DOUBLE:
      return fmt::to_string(std::get<double>(bound));
    case arrow::Type::DATE32:
      return FormatDate(std::get<Int128>(bound));
    case arrow::Type::TIME64:
      return FormatTimeOfDay(static_cast<int64_t>(std::get<Int128>(bound) * 1000));
    case arrow::Type::TIMESTAMP:
      return FormatTimestamp(std::get<Int128>(bound), type);
    default:
      return FormatDecimal(std::get<Int128>(bound), Scale(type));
  }
}

std::optional<Bound> ParseBound(std::string_view text, const arrow::DataType& type) {
  switch (type.id()) {
    case arrow::Type::BOOL:
      if (text == "true" || text == "false") return Int128{text == "true"};
      return ParseDecimal(text, 0);
    case arrow::Type::FLOAT:
      return ParseFloat<float>(text);
    case arrow::Type::DOUBLE:
      return ParseFloat<double>(text);
    case arrow::Type::DATE32:
      return ParseDate(text).transform([](int32_t days) { return Bound(Int128{days}); });
    case arrow::Type::TIME64:
      return ParseTimeOfDay(text).transform(
          [](int64_t nanos) { return Bound(Int128{nanos / 1000}); });
    case arrow::Type::TIMESTAMP:
      return ParseTicks(std::string(text), type);
    case arrow::Type::BINARY:
      return ParseHex(text);
    case arrow::Type::STRING:
    case arrow::Type::EXTENSION: {
      std::string bytes(text);
      if (!IsUuid(type)) return bytes;
      std::erase(bytes, '-');
      return bytes.size() == 32 ? ParseHex(bytes) : std::nullopt;
    }
    default:
      return ParseDecimal(text, Scale(type));
  }
}

}  // namespace tailrace::lake
