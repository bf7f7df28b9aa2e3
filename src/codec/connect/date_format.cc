#include "codec/connect/date_format.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <span>

#include "base/text.h"
#include "base/time_text.h"
#include "codec/connect/cell.h"
#include "tailrace/base/clock.h"

namespace tailrace::connect {
namespace {

namespace chrono = std::chrono;

constexpr std::string_view kMonths[] = {"January",   "February", "March",    "April",
                                        "May",       "June",     "July",     "August",
                                        "September", "October",  "November", "December"};
constexpr std::string_view kWeekdays[] = {"Sunday",   "Monday", "Tuesday", "Wednesday",
                                          "Thursday", "Friday", "Saturday"};
constexpr std::string_view kHalves[] = {"AM", "PM"};
constexpr std::string_view kUtcNames[] = {"UTC", "GMT"};
/// With a quote before each literal. Both have 11 tokens, and take 19 characters.
constexpr std::string_view kStandard[] = {"yyyy'-MM'-dd'THH':mm':ss", "yyyy'-MM'-dd' HH':mm':ss"};
constexpr size_t kStandardTokens = 11;
constexpr size_t kStandardBytes = 19;
constexpr int kFractionDigits = 6;
constexpr size_t kShortName = 3;

bool IsDigit(char letter) { return letter >= '0' && letter <= '9'; }
bool IsLetter(char letter) { return (letter | 0x20) >= 'a' && (letter | 0x20) <= 'z'; }

chrono::year_month_day DateOf(int64_t micros) {
  return chrono::sys_days(chrono::days(FloorDivide(micros, kMicrosPerDay)));
}

std::string_view TakeDigits(std::string_view& text, size_t most) {
  size_t count = 0;
  while (count < std::min(most, text.size()) && IsDigit(text[count])) ++count;
  const std::string_view digits = text.substr(0, count);
  text.remove_prefix(count);
  return digits;
}

int ValueOf(std::string_view digits) {
  int value = 0;
  for (const char digit : digits) value = value * 10 + (digit - '0');
  return value;
}

/// The place of the name that `text` starts with, whole or short, or -1.
int TakeName(std::span<const std::string_view> names, std::string_view& text) {
  const auto fold = [](char letter) { return letter | 0x20; };
  for (const size_t length : {std::string_view::npos, kShortName}) {
    for (size_t index = 0; index < names.size(); ++index) {
      const std::string_view name = names[index].substr(0, length);
      if (!std::ranges::equal(text.substr(0, name.size()), name, {}, fold, fold)) continue;
      text.remove_prefix(name.size());
      return static_cast<int>(index);
    }
  }
  return -1;
}

/// Seconds east of UTC.
std::optional<int> TakeZone(std::string_view& text) {
  if (text.starts_with('Z')) {
    text.remove_prefix(1);
    return 0;
  }
  const bool named = TakeName(kUtcNames, text) >= 0;
  if (!text.starts_with('+') && !text.starts_with('-'))
    return named ? std::optional(0) : std::nullopt;
  const int sign = text[0] == '-' ? -1 : 1;
  text.remove_prefix(1);
  const std::string_view hours = TakeDigits(text, 2);
  if (text.size() > 1 && text[0] == ':' && IsDigit(text[1])) text.remove_prefix(1);
  const std::string_view minutes = TakeDigits(text, 2);
  if (hours.empty() || minutes.size() == 1 || ValueOf(hours) > 23 || ValueOf(minutes) > 59) {
    return std::nullopt;
  }
  return sign * (ValueOf(hours) * 3600 + ValueOf(minutes) * 60);
}

void WriteNumber(unsigned value, int width, ByteBuffer& out) {
  int digits = 1;
  for (unsigned rest = value; rest >= 10; rest /= 10) ++digits;
  digits = std::max(digits, width);
  uint8_t* start = out.Room(digits);
  for (int index = digits - 1; index >= 0; --index, value /= 10) start[index] = '0' + value % 10;
  out.Advance(digits);
}

}  // namespace

struct DateFormat::Fields {
  int year = 1970;
  int month = 1;
  int day = 1;
  int day_of_year = 0;
  int hour = 0;
  bool twelve_hours = false;
  int half = 0;
  int minute = 0;
  int second = 0;
  int micros = 0;
  int zone_seconds = 0;
};

void DateFormat::Classify() {
  std::string spelled;
  for (size_t index = 0; index < tokens_.size(); ++index) {
    Token& token = tokens_[index];
    token.is_number =
        token.letter == 'M'
            ? token.count < 3
            : token.letter != 0 && std::string_view("ydDHkKhmsS").contains(token.letter);
    if (index > 0) tokens_[index - 1].fixed_width = token.is_number;
    spelled += token.letter == 0 ? std::string{'\'', token.literal}
                                 : std::string(token.count, token.letter);
  }
  const std::string_view rest =
      std::string_view(spelled).substr(std::min(spelled.size(), kStandard[0].size()));
  is_standard_ =
      std::ranges::contains(kStandard, std::string_view(spelled).substr(0, kStandard[0].size())) &&
      rest.find_first_not_of("'.SXZ") == std::string_view::npos && !rest.starts_with('S');
}

arrow::Result<DateFormat> DateFormat::Make(std::string_view pattern) {
  constexpr size_t kMaxBytes = 200;
  constexpr int kYearsBack = 80;
  if (pattern.size() > kMaxBytes) return arrow::Status::Invalid("a format has at most 200 bytes");
  DateFormat format;
  format.first_short_year_ = static_cast<int>(DateOf(SystemClock().WallUs()).year()) - kYearsBack;
  bool quoted = false;
  for (size_t at = 0; at < pattern.size(); ++at) {
    const char letter = pattern[at];
    if (pattern.substr(at).starts_with("''")) {
      format.tokens_.push_back({.literal = pattern[++at]});
    } else if (letter == '\'') {
      quoted = !quoted;
    } else if (quoted || !IsLetter(letter)) {
      format.tokens_.push_back({.literal = letter});
    } else if (!std::string_view("yMdDEaHkKhmsSXZz").contains(letter)) {
      return arrow::Status::Invalid(
          "the letter ", Quoted({&letter, 1}), " is not supported. ",
          letter == 'Y' ? "It is the year of the week, which is wrong around New Year: use y"
                        : "Use y M d D E a H k K h m s S X Z z, and put other letters in quotes");
    } else if (at > 0 && pattern[at - 1] == letter) {
      ++format.tokens_.back().count;
    } else {
      format.tokens_.push_back({letter, 1});
    }
  }
  if (quoted) return arrow::Status::Invalid("a quote is not closed");
  format.Classify();
  return format;
}

bool DateFormat::Take(const Token& token, std::string_view& text, Fields& fields) const {
  if (!token.is_number) {
    switch (token.letter) {
      case 'M':
        return (fields.month = TakeName(kMonths, text) + 1) > 0;
      case 'E':
        return TakeName(kWeekdays, text) >= 0;
      case 'a':
        return (fields.half = TakeName(kHalves, text)) >= 0;
      default: {
        const auto zone = TakeZone(text);
        fields.zone_seconds = zone.value_or(0);
        return zone.has_value();
      }
    }
  }
  constexpr size_t kMaxDigits = 9;
  const std::string_view digits =
      TakeDigits(text, token.fixed_width ? std::min<size_t>(token.count, kMaxDigits) : kMaxDigits);
  const int value = ValueOf(digits);
  const auto set = [&](int& field, int least, int most) {
    field = value;
    return !digits.empty() && value >= least && value <= most;
  };
  switch (token.letter) {
    case 'y':
      if (token.count > 2 || digits.size() != 2) return set(fields.year, 1, 9999);
      fields.year = first_short_year_ + (value + 100 - first_short_year_ % 100) % 100;
      return true;
    case 'M':
      return set(fields.month, 1, 12);
    case 'd':
      return set(fields.day, 1, 31);
    case 'D':
      return set(fields.day_of_year, 1, 366);
    case 'H':
      return set(fields.hour, 0, 23);
    case 'k':
      return set(fields.hour, 1, 24);
    case 'K':
    case 'h':
      fields.twelve_hours = true;
      return token.letter == 'h' ? set(fields.hour, 1, 12) : set(fields.hour, 0, 11);
    case 'm':
      return set(fields.minute, 0, 59);
    case 's':
      return set(fields.second, 0, 59);
    default:
      fields.micros = ValueOf(digits.substr(0, kFractionDigits));
      for (size_t place = digits.size(); place < kFractionDigits; ++place) fields.micros *= 10;
      return !digits.empty();
  }
}

std::optional<int64_t> DateFormat::Parse(std::string_view text) const {
  Fields fields;
  std::span<const Token> tokens = tokens_;
  const bool may_be_standard =
      is_standard_ && text.size() >= kStandardBytes && text[10] == tokens[5].literal;
  const auto standard =
      may_be_standard ? ParseTimestamp(text.substr(0, kStandardBytes)) : std::nullopt;
  if (standard) {
    tokens = tokens.subspan(kStandardTokens);
    text.remove_prefix(kStandardBytes);
  }
  for (const Token& token : tokens) {
    if (token.letter == 0) {
      if (!text.starts_with(token.literal)) return std::nullopt;
      text.remove_prefix(1);
    } else if (!Take(token, text, fields)) {
      return std::nullopt;
    }
  }
  if (!text.empty()) return std::nullopt;
  if (standard) return (standard->seconds - fields.zone_seconds) * kMicrosPerSecond + fields.micros;
  const chrono::year year(fields.year);
  const auto date = year / fields.month / fields.day;
  if (!date.ok() || (fields.day_of_year == 366 && !year.is_leap())) {
    return std::nullopt;
  }
  const chrono::sys_days day = fields.day_of_year == 0 ? chrono::sys_days(date)
                                                       : chrono::sys_days(year / 1 / 1) +
                                                             chrono::days(fields.day_of_year - 1);
  const int hour = fields.twelve_hours ? fields.hour % 12 + 12 * fields.half : fields.hour % 24;
  const int seconds = hour * 3600 + fields.minute * 60 + fields.second - fields.zone_seconds;
  return day.time_since_epoch().count() * kMicrosPerDay + seconds * kMicrosPerSecond +
         fields.micros;
}

void DateFormat::Write(int64_t micros, ByteBuffer& out) const {
  const chrono::year_month_day date = DateOf(micros);
  const chrono::sys_days day(date);
  const int64_t in_day = micros - day.time_since_epoch().count() * kMicrosPerDay;
  const auto seconds = static_cast<unsigned>(in_day / kMicrosPerSecond);
  const unsigned hour = seconds / 3600;
  for (const Token& token : tokens_) {
    const auto number = [&](unsigned value) { WriteNumber(value, token.count, out); };
    const auto name = [&](std::string_view whole) {
      out.Append(token.count > 3 ? whole : whole.substr(0, kShortName));
    };
    switch (token.letter) {
      case 0:
        out.Push(token.literal);
        break;
      case 'y':
        number(static_cast<int>(date.year()) % (token.count == 2 ? 100 : 10'000));
        break;
      case 'M':
        token.is_number ? number(unsigned{date.month()})
                        : name(kMonths[unsigned{date.month()} - 1]);
        break;
      case 'd':
        number(unsigned{date.day()});
        break;
      case 'D':
        number((day - chrono::sys_days(date.year() / 1 / 1)).count() + 1);
        break;
      case 'E':
        name(kWeekdays[chrono::weekday(day).c_encoding()]);
        break;
      case 'a':
        name(kHalves[hour / 12]);
        break;
      case 'H':
        number(hour);
        break;
      case 'k':
        number((hour + 23) % 24 + 1);
        break;
      case 'K':
        number(hour % 12);
        break;
      case 'h':
        number((hour + 11) % 12 + 1);
        break;
      case 'm':
        number(seconds / 60 % 60);
        break;
      case 's':
        number(seconds % 60);
        break;
      case 'S':
        WriteNumber(in_day % kMicrosPerSecond, kFractionDigits, out);
        for (int place = kFractionDigits; place < token.count; ++place) out.Push('0');
        out.Resize(out.size() - std::max(0, kFractionDigits - std::max(token.count, 3)));
        break;
      case 'z':
        out.Append(token.count > 3 ? "Coordinated Universal Time" : "UTC");
        break;
      default:
        out.Append(token.letter == 'X' ? "Z" : "+0000");
    }
  }
}

}  // namespace tailrace::connect
