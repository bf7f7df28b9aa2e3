#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include <arrow/type_fwd.h>

#include "base/time_text.h"
#include "codec/column_writer.h"
#include "codec/json_number.h"

namespace tailrace {

/// Why a value was not stored.
enum class Misfit : uint8_t {
  kNone,
  kKind,     ///< The column takes no value of this kind or form.
  kInexact,  ///< Out of range, or it would be rounded.
  kZone,
  kLooksLikeSeconds,
  kNeedsTimeUnit,
  kTimeRange,
};
inline constexpr int kMisfits = 7;

/// What a timestamp column makes of values other than RFC 3339.
struct TimeRules {
  /// Unset, numbers are not taken.
  std::optional<arrow::TimeUnit::type> number_unit;
  /// The unit is only a default, so a number that looks like seconds is not taken.
  bool unit_assumed = false;
  bool takes_dates = true;
};

/// Stores JSON's scalars in one column, where that loses nothing. A misfit stores nothing.
class ScalarStore {
 public:
  /// `writer` is for `type`. Both must outlive the store.
  ScalarStore(const arrow::DataType& type, ColumnWriter& writer, TimeRules time_rules);

  /// Whether any scalar can enter a column of `type`.
  static bool CanFill(const arrow::DataType& type);

  ColumnWriter& writer() const { return *writer_; }

  // `ByteBuffer::kSlackBytes` must be readable from the start of each text.

  [[gnu::always_inline]] Misfit Text(int64_t row, std::string_view text) {
    if (id_ != arrow::Type::STRING) return ParsedText(row, text);
    writer_->SetPaddedBytes(row, text);
    return Misfit::kNone;
  }

  [[gnu::always_inline]] Misfit Number(int64_t row, const JsonNumber& number) {
    if (id_ == arrow::Type::INT64 && number.integer &&
        number.digit_count <= JsonNumber::kExactDigits) {
      const auto magnitude = static_cast<int64_t>(number.digits);
      writer_->Set(row, number.negative ? -magnitude : magnitude);
      return Misfit::kNone;
    }
    // Both operands are exact, so the quotient is correctly rounded.
    if (id_ == arrow::Type::DOUBLE && number.digit_count <= 15 &&
        static_cast<size_t>(-number.exponent) < kExactPowers.size()) {
      const double magnitude =
          static_cast<double>(static_cast<int64_t>(number.digits)) / kExactPowers[-number.exponent];
      writer_->Set(row, number.negative ? -magnitude : magnitude);
      return Misfit::kNone;
    }
    return AnyNumber(row, number);
  }

  [[gnu::always_inline]] Misfit Boolean(int64_t row, bool value) {
    if (id_ == arrow::Type::BOOL) {
      writer_->SetBoolean(row, value);
    } else if (id_ == arrow::Type::STRING) {
      writer_->SetBytes(row, value ? "true" : "false");
    } else {
      return Misfit::kKind;
    }
    return Misfit::kNone;
  }

 private:
  static constexpr std::array<double, 16> kExactPowers = {
      1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};

  Misfit ParsedText(int64_t row, std::string_view text);
  Misfit AnyNumber(int64_t row, JsonNumber number);
  Misfit TimestampText(int64_t row, std::string_view text);
  Misfit TimestampNumber(int64_t row, const JsonNumber& number);
  Misfit Ticks(int64_t row, Int128 ticks);

  ColumnWriter* writer_;
  arrow::Type::type id_;
  /// Of a timestamp or time: digits after the second, and whether it has a zone.
  int time_digits_ = 0;
  bool zoned_ = false;
  TimeRules time_rules_;
  LastDate last_date_;
  const arrow::DataType* type_;
};

}  // namespace tailrace
