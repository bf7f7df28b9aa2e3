#include "codec/json_scalars.h"

#include <charconv>
#include <limits>

#include <arrow/type.h>
#include <arrow/type_traits.h>
#include <arrow/util/base64.h>

#include "record/types.h"

namespace tailrace {
namespace {

using arrow::Type;

constexpr std::array<int32_t, 4> kTicksPerSecond = {1, 1'000, 1'000'000, 1'000'000'000};

int DigitsOf(arrow::TimeUnit::type unit) { return 3 * static_cast<int>(unit); }

template <typename T>
Misfit SetIf(ColumnWriter& writer, int64_t row, const std::optional<T>& value, Misfit otherwise) {
  if (!value) return otherwise;
  writer.Set(row, *value);
  return Misfit::kNone;
}

template <typename Integer>
Misfit SetInteger(ColumnWriter& writer, int64_t row, const JsonNumber& number) {
  const auto whole = Scale(number, 0);
  if (!whole || !whole->exact || whole->value != static_cast<Integer>(whole->value)) {
    return Misfit::kInexact;
  }
  writer.Set(row, static_cast<Integer>(whole->value));
  return Misfit::kNone;
}

/// JSON has no such numbers, so writers quote their names.
template <typename Real>
std::optional<Real> NamedReal(std::string_view text) {
  if (text == "NaN") return std::numeric_limits<Real>::quiet_NaN();
  if (text == "Infinity") return std::numeric_limits<Real>::infinity();
  if (text == "-Infinity") return -std::numeric_limits<Real>::infinity();
  return std::nullopt;
}

std::optional<std::array<uint8_t, 16>> ParseUuid(std::string_view text) {
  if (text.size() != 36) return std::nullopt;
  std::array<uint8_t, 16> bytes{};
  const char* at = text.data();
  for (size_t index = 0; index < bytes.size(); ++index, at += 2) {
    if ((index == 4 || index == 6 || index == 8 || index == 10) && *at++ != '-') {
      return std::nullopt;
    }
    if (std::from_chars(at, at + 2, bytes[index], 16).ptr != at + 2) return std::nullopt;
  }
  return bytes;
}

}  // namespace

bool ScalarStore::CanFill(const arrow::DataType& type) {
  switch (type.id()) {
    case Type::BOOL:
    case Type::FLOAT:
    case Type::DOUBLE:
    case Type::DECIMAL128:
    case Type::STRING:
    case Type::BINARY:
    case Type::DATE32:
    case Type::TIME64:
    case Type::TIMESTAMP:
      return true;
    default:
      return arrow::is_integer(type.id()) || IsUuid(type);
  }
}

ScalarStore::ScalarStore(const arrow::DataType& type, ColumnWriter& writer, TimeRules time_rules)
    : writer_(&writer),
      id_(CanFill(type) ? type.id() : Type::NA),
      time_rules_(time_rules),
      type_(&type) {
  if (id_ == Type::TIMESTAMP) {
    const auto& timestamp = static_cast<const arrow::TimestampType&>(type);
    time_digits_ = DigitsOf(timestamp.unit());
    zoned_ = !timestamp.timezone().empty();
  } else if (id_ == Type::TIME64) {
    time_digits_ = DigitsOf(static_cast<const arrow::Time64Type&>(type).unit());
  }
}

Misfit ScalarStore::ParsedText(int64_t row, std::string_view text) {
  switch (id_) {
    case Type::TIMESTAMP:
      return TimestampText(row, text);
    case Type::DATE32:
      return SetIf(*writer_, row, ParseDate(text), Misfit::kKind);
    case Type::TIME64: {
      auto time = ParseTimeOfDay(text);
      if (time) *time /= kTicksPerSecond[3 - time_digits_ / 3];
      return SetIf(*writer_, row, time, Misfit::kKind);
    }
    case Type::EXTENSION:
      return SetIf(*writer_, row, ParseUuid(text), Misfit::kKind);
    case Type::BOOL:
      return text == "true" || text == "false" ? Boolean(row, text == "true") : Misfit::kKind;
    case Type::BINARY: {
      const auto bytes = arrow::util::base64_decode(text);
      if (!bytes.ok()) return Misfit::kKind;
      writer_->SetBytes(row, *bytes);
      return Misfit::kNone;
    }
    default:
      break;
  }
  if (JsonNumber number; ScanAnyNumber(text, number)) {
    // Like "007", "12e3" is more likely a code than a count.
    const bool is_code = arrow::is_integer(id_) && text.find_first_of("eE") != text.npos;
    return is_code ? Misfit::kKind : Number(row, number);
  }
  if (id_ == Type::DOUBLE) return SetIf(*writer_, row, NamedReal<double>(text), Misfit::kKind);
  if (id_ == Type::FLOAT) return SetIf(*writer_, row, NamedReal<float>(text), Misfit::kKind);
  return Misfit::kKind;
}

Misfit ScalarStore::AnyNumber(int64_t row, JsonNumber number) {
  switch (id_) {
    case Type::STRING:
      return Text(row, number.text);
    case Type::INT8:
      return SetInteger<int8_t>(*writer_, row, number);
    case Type::INT16:
      return SetInteger<int16_t>(*writer_, row, number);
    case Type::INT32:
      return SetInteger<int32_t>(*writer_, row, number);
    case Type::INT64:
      return SetInteger<int64_t>(*writer_, row, number);
    case Type::UINT8:
      return SetInteger<uint8_t>(*writer_, row, number);
    case Type::UINT16:
      return SetInteger<uint16_t>(*writer_, row, number);
    case Type::UINT32:
      return SetInteger<uint32_t>(*writer_, row, number);
    case Type::UINT64:
      return SetInteger<uint64_t>(*writer_, row, number);
    case Type::FLOAT:
      return SetIf(*writer_, row, ToReal<float>(number), Misfit::kInexact);
    case Type::DOUBLE:
      return SetIf(*writer_, row, ToReal<double>(number), Misfit::kInexact);
    case Type::DECIMAL128: {
      const auto& decimal = static_cast<const arrow::Decimal128Type&>(*type_);
      const auto scaled = Scale(number, decimal.scale());
      const Int128 limit = PowerOfTen(decimal.precision());
      if (!scaled || !scaled->exact || scaled->value >= limit || scaled->value <= -limit) {
        return Misfit::kInexact;
      }
      writer_->Set(row, scaled->value);
      return Misfit::kNone;
    }
    case Type::TIMESTAMP:
      return TimestampNumber(row, number);
    default:
      return Misfit::kKind;
  }
}

Misfit ScalarStore::TimestampText(int64_t row, std::string_view text) {
  const int32_t ticks_per_second = kTicksPerSecond[time_digits_ / 3];
  if (const auto time = ParseTimestamp(text, last_date_)) [[likely]] {
    if (time->zoned != zoned_) return Misfit::kZone;
    return Ticks(row, Int128{time->seconds} * ticks_per_second +
                          time->nanos / kTicksPerSecond[3 - time_digits_ / 3]);
  }
  if (const auto days = ParseDate(text); days && time_rules_.takes_dates) {
    return zoned_ ? Misfit::kZone : Ticks(row, Int128{*days} * 86'400 * ticks_per_second);
  }
  JsonNumber number;
  return ScanAnyNumber(text, number) ? TimestampNumber(row, number) : Misfit::kKind;
}

Misfit ScalarStore::TimestampNumber(int64_t row, const JsonNumber& number) {
  constexpr int64_t kYear0Seconds = -62'167'219'200;
  constexpr int64_t kYear10000Seconds = 253'402'300'800;
  if (!time_rules_.number_unit) return Misfit::kNeedsTimeUnit;
  if (time_rules_.unit_assumed) {
    const auto whole = Scale(number, 0);
    if (whole && whole->value >= 1'000'000'000 && whole->value <= 4'000'000'000) {
      return Misfit::kLooksLikeSeconds;
    }
  }
  auto ticks = Scale(number, time_digits_ - DigitsOf(*time_rules_.number_unit));
  if (!ticks) return Misfit::kTimeRange;
  if (number.negative && !ticks->exact) --ticks->value;  // Back in time, as text is cut.
  const Int128 ticks_per_second = kTicksPerSecond[time_digits_ / 3];
  if (ticks->value < kYear0Seconds * ticks_per_second ||
      ticks->value >= kYear10000Seconds * ticks_per_second) {
    return Misfit::kTimeRange;
  }
  return Ticks(row, ticks->value);
}

Misfit ScalarStore::Ticks(int64_t row, Int128 ticks) {
  // DuckDB reads the extremes as infinities.
  constexpr int64_t kInfinity = std::numeric_limits<int64_t>::max();
  if (ticks <= -kInfinity || ticks >= kInfinity) return Misfit::kInexact;
  writer_->Set(row, static_cast<int64_t>(ticks));
  return Misfit::kNone;
}

}  // namespace tailrace
