// The transforms that change single values.

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include <fmt/format.h>

#include "base/text.h"
#include "codec/connect/date_format.h"
#include "codec/connect/transforms.h"
#include "codec/json_number.h"
#include "codec/json_tokens.h"

namespace tailrace::connect {
namespace {

using Kind = Cell::Kind;
using Type = Cell::Type;

/// Why a value cannot be changed, to follow its name; or "" once it has been.
using Refusal = std::string_view;

constexpr Refusal kNoNumber = "is not a number of that type";
constexpr Refusal kOutOfRange = "is out of that type's range. Cast it to a wider type";
constexpr Refusal kWrongKind = "is of a kind that this transform does not take";

/// Calls `change` on each value of `field` that is present, or on the whole if `field` is empty.
class ValueChange : public Transformation {
 protected:
  using Transformation::Transformation;

  template <typename Change>
  void Each(Sheet& sheet, Rows rows, const std::string& field, Nulls nulls, Change change) const {
    Side& side = SideOf(sheet);
    const auto apply = [&](int row, Cell& cell) {
      if (!cell.present()) return;
      const Cell before = cell;
      if (const Refusal why = change(cell); !why.empty()) [[unlikely]] {
        sheet.Fail(row, Reason::kOperatorFailed,
                   fmt::format("{}, {}, {}", field.empty() ? "the value" : "field " + Quoted(field),
                               KindName(before), why));
      }
    };
    if (field.empty()) {
      for (const int row : rows) apply(row, side.whole[row]);
      return;
    }
    const RowList objects = Spread(sheet, rows, nulls);
    Column* column = side.Find(field);
    if (!column) return;
    for (const int row : objects) apply(row, column->cells[row]);
  }
};

/// As Java's `Double.toString` and `Float.toString`.
template <typename Float>
std::string_view JavaText(Float value, Arena& arena) {
  if (std::isnan(value)) return arena.Copy("NaN");
  if (std::isinf(value)) return arena.Copy(value > 0 ? "Infinity" : "-Infinity");
  const bool plain = value == 0 || (std::abs(value) >= Float{1e-3} && std::abs(value) < Float{1e7});
  std::array<char, 48> buffer{};
  const std::string_view text(
      buffer.data(), std::to_chars(buffer.begin(), buffer.end(), value,
                                   plain ? std::chars_format::fixed : std::chars_format::scientific)
                         .ptr);
  const std::string_view digits = text.substr(0, text.find('e'));
  arena.draft().Append(digits);
  if (!digits.contains('.')) arena.draft().Append(".0");
  if (!plain) {
    arena.draft().Append(text[digits.size() + 1] == '-' ? "E-" : "E");
    arena.draft().Append(text.substr(text.find_first_not_of('0', digits.size() + 2)));
  }
  return arena.Keep();
}

template <typename Number>
std::errc ParseAll(std::string_view text, Number& value) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const auto parsed = std::from_chars(text.begin(), text.end(), value);
  return parsed.ptr == text.end() ? parsed.ec : std::errc::invalid_argument;
}

Refusal RefusalFor(std::errc error) {
  return error == std::errc()                      ? ""
         : error == std::errc::result_out_of_range ? kOutOfRange
                                                   : kNoNumber;
}

/// Makes a JSON fraction the double that Connect reads, and a time the number that it is stored as.
Refusal AsJavaHasIt(Cell& cell, Type target) {
  if (cell.kind == Kind::kNumber && cell.type != Type::kDecimal) {
    double value = 0;
    const Refusal why = RefusalFor(ParseAll(cell.text(), value));
    cell = Cell::Real(value, cell.type);
    return why;
  }
  if (cell.is_time() && target != Type::kString) {
    cell = Cell::Integer(cell.kind == Kind::kDate ? cell.integer : FloorDivide(cell.integer, 1000));
  }
  return cell.kind >= Kind::kJson || (cell.kind == Kind::kBytes && target != Type::kString)
             ? kWrongKind
             : "";
}

Refusal CastToInteger(Cell& cell, Type type) {
  int64_t value = cell.integer;
  if (cell.kind == Kind::kText) {
    if (const Refusal why = RefusalFor(ParseAll(cell.text(), value)); !why.empty()) return why;
  } else if (cell.kind == Kind::kReal) {
    if (!(cell.real >= -0x1p63 && cell.real < 0x1p63)) return kOutOfRange;
    value = static_cast<int64_t>(cell.real);
  } else if (cell.kind == Kind::kNumber) {
    JsonNumber number;
    const auto whole = ScanAnyNumber(cell.text(), number) ? Scale(number, 0) : std::nullopt;
    if (!whole || whole->value != static_cast<int64_t>(whole->value)) return kOutOfRange;
    value = static_cast<int64_t>(whole->value);
  }
  cell = Cell::Integer(value, type);
  return InRange(value, type) ? "" : kOutOfRange;
}

template <typename Float>
Refusal CastToReal(Cell& cell, Type type) {
  auto value = static_cast<Float>(cell.integer);
  if (cell.kind == Kind::kReal) {
    value = static_cast<Float>(cell.real);
    if (std::isinf(value) && !std::isinf(cell.real)) return kOutOfRange;
  } else if (cell.kind >= Kind::kNumber) {
    std::string_view text = Trim(cell.text());
    const bool is_named = text.ends_with("NaN") || text.ends_with("Infinity");
    if (!text.empty() && std::string_view("dDfF").contains(text.back())) text.remove_suffix(1);
    if (const Refusal why = RefusalFor(ParseAll(text, value)); !why.empty()) return why;
    if (!std::isfinite(value) && !is_named) return kNoNumber;
  }
  cell = Cell::Real(value, type);
  return "";
}

bool IsTrue(const Cell& cell) {
  if (cell.kind == Kind::kText) return cell.size == 4 && Lower(cell.text()) == "true";
  if (cell.kind == Kind::kReal) return std::abs(cell.real) >= 1;
  if (cell.kind != Kind::kNumber) return cell.integer != 0;
  return !cell.text().starts_with('0') && !cell.text().starts_with("-0");
}

/// Connect chooses the form by the value, not by its type.
Refusal CastTimeToText(Cell& cell, Arena& arena) {
  static const std::array formats = {*DateFormat::Make("HH:mm:ss.SSS'Z'"),
                                     *DateFormat::Make("yyyy-MM-dd"),
                                     *DateFormat::Make("yyyy-MM-dd'T'HH:mm:ss.SSS'Z'")};
  int64_t micros = cell.integer;
  if ((cell.kind == Kind::kDate && __builtin_mul_overflow(micros, kMicrosPerDay, &micros)) ||
      micros < DateFormat::kFirst || micros > DateFormat::kLast) {
    return "is outside the years 1 to 9999";
  }
  const bool is_time = micros >= 0 && micros < kMicrosPerDay && cell.kind != Kind::kDate;
  formats[is_time ? 0 : micros % kMicrosPerDay == 0 ? 1 : 2].Write(micros, arena.draft());
  cell = Cell::Text(arena.Keep());
  return "";
}

Refusal CastToText(Cell& cell, Arena& arena) {
  if (cell.is_time()) return CastTimeToText(cell, arena);
  if (cell.kind == Kind::kInteger) {
    std::array<char, 20> digits{};
    cell = Cell::Text(
        arena.Copy({digits.data(), std::to_chars(digits.begin(), digits.end(), cell.integer).ptr}));
  } else if (cell.kind == Kind::kReal) {
    cell = Cell::Text(cell.type == Type::kFloat32 ? JavaText(static_cast<float>(cell.real), arena)
                                                  : JavaText(cell.real, arena));
  } else if (cell.kind != Kind::kText) {
    WriteJson(cell, arena.draft());
    const std::string_view json = arena.Keep();
    cell = Cell::Text(cell.kind == Kind::kBytes ? JsonTokens::Inside(json) : json);
  }
  return "";
}

Refusal CastTo(Type type, Cell& cell, Arena& arena) {
  if (!cell.has_value()) {
    cell = Cell::Null(cell.type == Type::kNone ? Type::kNone : type);
    return "";
  }
  if (const Refusal why = AsJavaHasIt(cell, type); !why.empty()) return why;
  switch (type) {
    case Type::kBoolean:
      cell = Cell::Boolean(IsTrue(cell));
      return "";
    case Type::kFloat32:
      return CastToReal<float>(cell, type);
    case Type::kFloat64:
      return CastToReal<double>(cell, type);
    case Type::kString:
      return CastToText(cell, arena);
    default:
      return CastToInteger(cell, type);
  }
}

class Cast final : public ValueChange {
 public:
  Cast(const Settings& settings, Part part) : ValueChange(part) {
    static const std::map<std::string, Type> types = {
        {"int8", Type::kInt8},       {"int16", Type::kInt16},     {"int32", Type::kInt32},
        {"int64", Type::kInt64},     {"float32", Type::kFloat32}, {"float64", Type::kFloat64},
        {"boolean", Type::kBoolean}, {"string", Type::kString}};
    const auto items = SplitList(settings.Required("spec", "Give field:type, or one type"));
    for (const std::string& item : items) {
      const std::vector<std::string> parts = SplitList(item, ':');
      if (parts.size() != 2 && (item.contains(':') || items.size() > 1)) {
        settings.Fault("spec",
                       Quoted(item) + " is not field:type. A type alone must be the only item");
      } else if (!types.contains(Lower(parts.back()))) {
        settings.Fault("spec",
                       Quoted(parts.back()) +
                           " is not a type. Use int8, int16, int32, int64, float32, float64, "
                           "boolean or string");
      } else {
        casts_[parts.size() == 2 ? parts[0] : ""] = types.at(Lower(parts.back()));
      }
    }
  }

  void Apply(Sheet& sheet, Rows rows) const override {
    for (const auto& [field, type] : casts_) {
      Each(sheet, rows, field, Nulls::kPass,
           [&](Cell& cell) { return CastTo(type, cell, sheet.arena); });
    }
  }

 private:
  std::map<std::string, Type> casts_;
};

class MaskField final : public ValueChange {
 public:
  MaskField(const Settings& settings, Part part)
      : ValueChange(part),
        fields_(SplitList(settings.Required("fields", "List the fields to mask"))),
        replacement_(settings.Find("replacement")) {}

  void Apply(Sheet& sheet, Rows rows) const override {
    const std::string_view replacement = sheet.arena.Copy(replacement_.value_or(""));
    const std::string_view empties = sheet.arena.Copy("0[]{}");
    for (const std::string& field : fields_) {
      Each(sheet, rows, field, Nulls::kFail, [&](Cell& cell) -> Refusal {
        if (!cell.has_value()) return "";
        return replacement_ ? Replace(cell, replacement, sheet.arena) : Zero(cell, empties);
      });
    }
  }

 private:
  static void SetText(Cell& cell, std::string_view text) {
    cell.data = text.data();
    cell.size = text.size();
  }

  static Refusal Zero(Cell& cell, std::string_view empties) {
    if (cell.kind == Kind::kBytes || cell.kind == Kind::kStruct) return kWrongKind;
    if (cell.kind == Kind::kText) {
      cell = Cell::Text(empties.substr(0, 0));
    } else if (cell.kind == Kind::kNumber) {
      SetText(cell, empties.substr(0, 1));
    } else if (cell.kind >= Kind::kJson) {
      SetText(cell, empties.substr(cell.kind == Kind::kJson ? 1 : 3, 2));
    } else {
      cell.integer = 0;
    }
    return "";
  }

  static Refusal Replace(Cell& cell, std::string_view replacement, Arena& arena) {
    constexpr Refusal kUnfit = "cannot take the replacement";
    if (cell.type == Type::kDecimal) {
      SetText(cell, replacement);
      JsonNumber number;
      return ScanAnyNumber(replacement, number) ? "" : kUnfit;
    }
    const Cell old = std::exchange(cell, Cell::Text(replacement));
    if (old.kind == Kind::kText) return "";
    return old.is_number() && CastTo(old.type, cell, arena).empty() ? "" : kUnfit;
  }

  std::vector<std::string> fields_;
  std::optional<std::string> replacement_;
};

class TimestampConverter final : public ValueChange {
 public:
  TimestampConverter(const Settings& settings, Part part)
      : ValueChange(part), field_(settings.Text("field")) {
    constexpr Type kTargets[] = {Type::kString, Type::kInt64, Type::kDate, Type::kTime,
                                 Type::kTimestamp};
    settings.Required("target.type", "Use string, unix, Date, Time or Timestamp");
    const auto target =
        settings.Choice("target.type", {"string", "unix", "Date", "Time", "Timestamp"});
    target_ = target ? kTargets[*target] : Type::kTimestamp;
    const auto unit = settings.Choice("unix.precision",
                                      {"seconds", "milliseconds", "microseconds", "nanoseconds"});
    unit_nanos_ = static_cast<int64_t>(PowerOfTen(9 - 3 * unit.value_or(1)));
    if (!unit && target_ != Type::kInt64) {
      looks_like_seconds_ = fmt::format(
          "looks like seconds since 1970, and as milliseconds would be in 1970. Set "
          "{}unix.precision "
          "to seconds, or to milliseconds if that is meant",
          settings.prefix());
    }
    const std::string pattern = target_ == Type::kString
                                    ? settings.Required("format", "Give one such as yyyy-MM-dd")
                                    : settings.Text("format");
    if (pattern.empty()) return;
    if (const auto format = DateFormat::Make(pattern); format.ok()) {
      format_ = *format;
    } else {
      settings.Fault("format", format.status().message());
    }
  }

  void Apply(Sheet& sheet, Rows rows) const override {
    Each(sheet, rows, field_, Nulls::kPass, [&](Cell& cell) -> Refusal {
      if (!cell.has_value()) {
        cell = Cell::Null(cell.type == Type::kNone ? Type::kNone : target_);
        return "";
      }
      int64_t micros = 0;
      if (const Refusal why = Read(cell, micros); !why.empty()) return why;
      if (micros < DateFormat::kFirst || micros > DateFormat::kLast) return kNoTime;
      return Write(micros, cell, sheet.arena);
    });
  }

 private:
  static constexpr Refusal kNoTime =
      "is outside the years 1 to 9999. For a number, set unix.precision to its unit";

  Refusal Read(const Cell& cell, int64_t& micros) const {
    micros = cell.integer;
    if (cell.kind == Kind::kText) {
      if (!format_) return "can only be read with a format. Set one";
      const auto parsed = format_->Parse(cell.text());
      micros = parsed.value_or(0);
      return parsed ? "" : "is not a time in the format, from its first character to its last";
    }
    if (cell.kind == Kind::kDate) {
      return __builtin_mul_overflow(micros, kMicrosPerDay, &micros) ? kNoTime : "";
    }
    if (cell.kind != Kind::kInteger) return cell.is_time() ? "" : kWrongKind;
    if (!looks_like_seconds_.empty() && micros >= 1'000'000'000 && micros <= 4'000'000'000) {
      return looks_like_seconds_;
    }
    if (unit_nanos_ == 1) {
      micros = FloorDivide(micros, 1000);
      return "";
    }
    return __builtin_mul_overflow(micros, unit_nanos_ / 1000, &micros) ? kNoTime : "";
  }

  Refusal Write(int64_t micros, Cell& cell, Arena& arena) const {
    const int64_t days = FloorDivide(micros, kMicrosPerDay);
    switch (target_) {
      case Type::kString:
        format_->Write(micros, arena.draft());
        cell = Cell::Text(arena.Keep());
        break;
      case Type::kInt64:
        cell = Cell::Integer(unit_nanos_ == 1 ? 0 : micros / (unit_nanos_ / 1000));
        if (unit_nanos_ == 1 && __builtin_mul_overflow(micros, 1000, &cell.integer)) {
          return "is too far from 1970 to count in nanoseconds";
        }
        break;
      case Type::kDate:
        cell = Cell::Of(Kind::kDate, target_, days);
        break;
      case Type::kTime:
        cell = Cell::Of(Kind::kTime, target_, micros - days * kMicrosPerDay);
        break;
      default:
        cell = Cell::Timestamp(micros);
    }
    return "";
  }

  std::string field_;
  Type target_;
  int64_t unit_nanos_;
  /// Empty where the unit was given.
  std::string looks_like_seconds_;
  std::optional<DateFormat> format_;
};

}  // namespace

TransformationPtr MakeCast(const Settings& settings, Part part) {
  return std::make_unique<Cast>(settings, part);
}

TransformationPtr MakeMaskField(const Settings& settings, Part part) {
  return std::make_unique<MaskField>(settings, part);
}

TransformationPtr MakeTimestampConverter(const Settings& settings, Part part) {
  return std::make_unique<TimestampConverter>(settings, part);
}

}  // namespace tailrace::connect
