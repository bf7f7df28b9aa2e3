#include "lake/partitioning.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <chrono>
#include <cstring>
#include <set>

#include <arrow/array/array_binary.h>
#include <arrow/array/array_primitive.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/extension_type.h>
#include <arrow/record_batch.h>
#include <arrow/type_traits.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/replace.h"
#include "base/text.h"
#include "codec/scalar_text.h"
#include "duck/evaluate.h"
#include "record/types.h"
#include "tailrace/base/status.h"

namespace tailrace::lake {
namespace {

using arrow::Type;

constexpr std::string_view kBucket = "bucket(";
constexpr std::array<std::string_view, 4> kCalendarParts = {"year", "month", "day", "hour"};
constexpr size_t kMaxKeys = 16;
constexpr int64_t kSecondsPerDay = 86'400;

class KeyParser {
 public:
  explicit KeyParser(std::string_view text) : whole_(text), rest_(text) {}

  arrow::Status ParseInto(PartitionKeys& keys) {
    do {
      ARROW_ASSIGN_OR_RAISE(keys.emplace_back(), Key());
    } while (Take(','));
    return rest_.empty() ? arrow::Status::OK() : Fault();
  }

 private:
  arrow::Result<PartitionKey> Key() {
    ARROW_ASSIGN_OR_RAISE(const std::string first, Name());
    if (!Take('(')) return PartitionKey{first, "identity"};
    PartitionKey key{.transform = Lower(first)};
    if (key.transform == "bucket") {
      ARROW_ASSIGN_OR_RAISE(const std::string count, Name());
      key.transform = fmt::format("{}{})", kBucket, count);
      if (key.buckets() == 0 || !Take(',')) return Fault();
      key.transform = fmt::format("{}{})", kBucket, key.buckets());
    } else if (!std::ranges::contains(kCalendarParts, key.transform)) {
      return Fault();
    }
    ARROW_ASSIGN_OR_RAISE(key.column, Name());
    if (!Take(')')) return Fault();
    return key;
  }

  arrow::Result<std::string> Name() {
    std::string name;
    if (Take('"')) {
      for (bool doubled = true; doubled;) {
        const size_t end = rest_.find('"');
        if (end == std::string_view::npos) return Fault();
        doubled = rest_.substr(end + 1).starts_with('"');
        name += rest_.substr(0, end + (doubled ? 1 : 0));
        rest_.remove_prefix(end + (doubled ? 2 : 1));
      }
    } else {
      name = rest_.substr(0, rest_.find_first_of("(),\" \t\r\n"));
      rest_.remove_prefix(name.size());
    }
    if (name.empty()) return Fault();
    return name;
  }

  /// Skips white space before `sign`.
  bool Take(char sign) {
    rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t\r\n")));
    if (!rest_.starts_with(sign)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  arrow::Status Fault() const {
    return ConfigFault(
        fmt::format("{} is not a way to partition. Write a column's name, year(COLUMN), "
                    "month(COLUMN), day(COLUMN), hour(COLUMN), or bucket(N, COLUMN) with N above 0",
                    Quoted(whole_)));
  }

  std::string_view whole_;
  std::string_view rest_;
};

std::string KeyText(const PartitionKey& key) {
  std::string name = Printable(SqlName(key.column));
  if (key.transform == "identity") return name;
  if (key.buckets() > 0) return fmt::format("bucket({}, {})", key.buckets(), name);
  return fmt::format("{}({})", Printable(key.transform), name);
}

/// The name of each key's level of folders. A name that is taken gets the column's added.
std::vector<std::string> LevelNames(const PartitionKeys& keys) {
  std::vector<std::string> names;
  for (const PartitionKey& key : keys) {
    std::string name = key.transform == "identity" ? key.column
                       : key.buckets() > 0         ? "bucket"
                                                   : key.transform;
    if (std::ranges::contains(names, Lower(name), Lower)) name += "_" + key.column;
    names.push_back(std::move(name));
  }
  return names;
}

/// MurmurHash3, 32 bits, with seed 0.
uint32_t Murmur(std::string_view bytes) {
  const auto scramble = [](uint32_t word) { return std::rotl(word * 0xcc9e2d51, 15) * 0x1b873593; };
  uint32_t hash = 0;
  size_t at = 0;
  for (uint32_t word = 0; at + 4 <= bytes.size(); at += 4) {
    std::memcpy(&word, bytes.data() + at, 4);
    hash = std::rotl(hash ^ scramble(word), 13) * 5 + 0xe6546b64;
  }
  uint32_t tail = 0;
  if (at < bytes.size()) std::memcpy(&tail, bytes.data() + at, bytes.size() - at);
  hash ^= scramble(tail) ^ static_cast<uint32_t>(bytes.size());
  hash = (hash ^ hash >> 16) * 0x85ebca6b;
  hash = (hash ^ hash >> 13) * 0xc2b2ae35;
  return hash ^ hash >> 16;
}

uint32_t Murmur(int64_t value) {
  return Murmur({reinterpret_cast<const char*>(&value), sizeof(value)});
}

/// What `compute` makes of each row's index. Nulls stay null, and it may return more.
arrow::Result<ArrayPtr> MapRows(const arrow::Array& values, const auto& compute) {
  arrow::Int32Builder results;
  ARROW_RETURN_NOT_OK(results.Reserve(values.length()));
  for (int64_t row = 0; row < values.length(); ++row) {
    results.UnsafeAppendOrNull(values.IsNull(row) ? std::nullopt
                                                  : std::optional<int32_t>(compute(row)));
  }
  return results.Finish();
}

/// The value at `row` of a column of fixed width. A decimal gives its low half.
int64_t IntegerAt(const arrow::ArrayData& data, int width, bool is_signed, int64_t row) {
  const int unused_bits = 64 - 8 * std::min(width, 8);
  uint64_t bits = 0;
  const uint8_t* bytes = data.buffers[1]->data() + (data.offset + row) * width;
  if (width >= 8) {
    std::memcpy(&bits, bytes, 8);
  } else {
    std::memcpy(&bits, bytes, width);
  }
  return is_signed ? static_cast<int64_t>(bits << unused_bits) >> unused_bits
                   : static_cast<int64_t>(bits);
}

arrow::Result<ArrayPtr> Buckets(const arrow::Array& values, int32_t count) {
  const auto by = [&](const auto& hash) {
    return MapRows(values, [&](int64_t row) { return (hash(row) & INT32_MAX) % count; });
  };
  const arrow::ArrayData& data = *values.data();
  const Type::type id = values.type_id();
  const int width = values.type()->byte_width();
  char text[kScalarTextBytes];
  const auto of_text = [&](const char* end) { return Murmur(std::string_view(text, end)); };
  const auto bytes_at = [&](int64_t row) {
    return data.buffers[1]->data() + (data.offset + row) * width;
  };
  if (arrow::is_binary_like(id)) {
    const auto& strings = static_cast<const arrow::BinaryArray&>(values);
    return by([&](int64_t row) { return Murmur(strings.GetView(row)); });
  }
  if (id == Type::BOOL) {
    const auto& flags = static_cast<const arrow::BooleanArray&>(values);
    return by([&](int64_t row) { return Murmur(int64_t{flags.Value(row) ? 1 : 0}); });
  }
  if (arrow::is_floating(id)) {
    return by([&](int64_t row) {
      const double value =
          id == Type::FLOAT ? data.GetValues<float>(1)[row] : data.GetValues<double>(1)[row];
      return Murmur(value == 0 ? 0 : std::bit_cast<int64_t>(value));
    });
  }
  // DuckDB hashes the text of UUIDs, unsigned integers and wide decimals.
  if (id == Type::FIXED_SIZE_BINARY) {
    return by([&](int64_t row) { return of_text(WriteUuid(bytes_at(row), text)); });
  }
  if (arrow::is_unsigned_integer(id)) {
    return by([&](int64_t row) {
      const auto value = static_cast<uint64_t>(IntegerAt(data, width, false, row));
      return of_text(std::to_chars(text, std::end(text), value).ptr);
    });
  }
  if (const auto* decimal = dynamic_cast<const arrow::Decimal128Type*>(data.type.get());
      decimal != nullptr && decimal->precision() > 18) {
    const bool only_fraction = decimal->precision() == decimal->scale();
    return by([&](int64_t row) {
      char* end = WriteDecimal(bytes_at(row), width, decimal->scale(), text);
      if (only_fraction) end = std::shift_left(std::find(text, end, '0'), end, 1);
      return of_text(end);
    });
  }
  return by([&](int64_t row) { return Murmur(IntegerAt(data, width, true, row)); });
}

int64_t TicksPerDay(const arrow::DataType& type) {
  constexpr int64_t kPerSecond[] = {1, 1'000, 1'000'000, 1'000'000'000};
  if (type.id() == Type::DATE32) return 1;
  const auto unit = type.id() == Type::TIME64
                        ? arrow::TimeUnit::MICRO
                        : static_cast<const arrow::TimestampType&>(type).unit();
  return kPerSecond[unit] * kSecondsPerDay;
}

/// The year, month and day. `std::chrono` stops at the year 32767.
std::array<int32_t, 3> Civil(int64_t days) {
  constexpr int64_t kDaysPer400Years = 146'097;
  const int64_t cycles = days / kDaysPer400Years;
  const std::chrono::year_month_day date(
      std::chrono::sys_days(std::chrono::days(days % kDaysPer400Years)));
  return {static_cast<int32_t>(static_cast<int>(date.year()) + 400 * cycles),
          static_cast<int32_t>(static_cast<unsigned>(date.month())),
          static_cast<int32_t>(static_cast<unsigned>(date.day()))};
}

/// `part` is an index of `kCalendarParts`.
arrow::Result<ArrayPtr> CalendarParts(const arrow::Array& values, size_t part) {
  const int width = values.type()->byte_width();
  const int64_t infinity = width == 4 ? INT32_MAX : INT64_MAX;
  const int64_t per_day = TicksPerDay(*values.type());
  const int64_t per_span = part == 3 ? std::max<int64_t>(per_day / 24, 1) : per_day;
  // Neighbouring rows tend to share their day or hour, so most skip the arithmetic.
  __int128 span_start = -__int128{INT64_MAX} * 2;
  int32_t result = 0;
  return MapRows(values, [&](int64_t row) -> std::optional<int32_t> {
    const int64_t ticks = IntegerAt(*values.data(), width, true, row);
    if (ticks == infinity || ticks == -infinity) return std::nullopt;
    if (ticks >= span_start && ticks < span_start + per_span) return result;
    const int64_t span = ticks / per_span - (ticks % per_span < 0 ? 1 : 0);
    span_start = __int128{span} * per_span;
    result = part < 3       ? Civil(span)[part]
             : per_day == 1 ? 0
                            : static_cast<int32_t>((span % 24 + 24) % 24);
    return result;
  });
}

std::string PercentEncoded(std::string_view text) {
  std::string encoded;
  for (const unsigned char byte : text) {
    const bool plain = byte < 0x80 && (std::isalnum(byte) != 0 ||
                                       std::string_view("-_.~").contains(static_cast<char>(byte)));
    encoded += plain ? std::string(1, static_cast<char>(byte)) : fmt::format("%{:02X}", byte);
  }
  return encoded;
}

/// Disks and buckets limit names. Partitions may share a folder, since the catalog tells them
/// apart.
std::string Shortened(const std::string& name, size_t max_bytes) {
  if (name.size() <= max_bytes) return name;
  const std::string start = name.substr(0, std::min(name.find_first_of("%/"), size_t{64}));
  return fmt::format("{}-{:08x}", start, Murmur(name));
}

ArrayPtr StorageOf(const ArrayPtr& values) {
  if (values->type_id() != Type::EXTENSION) return values;
  return static_cast<const arrow::ExtensionArray&>(*values).storage();
}

}  // namespace

bool PartitionKey::operator==(const PartitionKey& other) const {
  return transform == other.transform && Lower(column) == Lower(other.column);
}

int32_t PartitionKey::buckets() const {
  if (!transform.starts_with(kBucket)) return 0;
  int32_t count = 0;
  const char* end = transform.data() + transform.size() - 1;
  const bool whole = std::from_chars(transform.data() + kBucket.size(), end, count).ptr == end;
  return whole ? std::max(count, 0) : 0;
}

arrow::Result<PartitionKeys> ParsePartitionKeys(const std::vector<std::string>& texts) {
  PartitionKeys keys;
  for (const std::string& text : texts) ARROW_RETURN_NOT_OK(KeyParser(text).ParseInto(keys));
  if (keys.size() > kMaxKeys) {
    return ConfigFault(fmt::format("a table has at most {} partition keys. Use fewer", kMaxKeys));
  }
  const std::vector<std::string> levels = LevelNames(keys);
  std::set<std::string> seen;
  for (size_t index = 0; index < keys.size(); ++index) {
    if (std::ranges::count(keys, keys[index]) > 1 || !seen.insert(Lower(levels[index])).second) {
      return ConfigFault(
          fmt::format("the partition key {} repeats another. Remove one", KeyText(keys[index])));
    }
  }
  return keys;
}

std::string PartitionKeysText(const PartitionKeys& keys) {
  std::vector<std::string> texts;
  texts.reserve(keys.size());
  for (const PartitionKey& key : keys) texts.push_back(KeyText(key));
  return fmt::to_string(fmt::join(texts, ", "));
}

arrow::Status CheckPartitionKeys(const PartitionKeys& keys, const Columns& columns) {
  for (const PartitionKey& key : keys) {
    const auto fault = [&](const std::string& why) {
      return ConfigFault(fmt::format("cannot partition by {}: {}", KeyText(key), why));
    };
    const Column* column = FindColumn(columns, key.column);
    if (column == nullptr) {
      std::vector<std::string> names;
      for (const Column& other : columns) names.push_back(other.name);
      return fault(fmt::format(
          "there is no column {}.{} If only later records have it, name it in the source's "
          "column_types",
          Quoted(key.column), DidYouMean(key.column, names)));
    }
    const TypePtr type = ArrowType(*column);
    if (!type || !column->is_leaf()) {
      return fault(fmt::format("the column is {}. Choose one of a plain type", TypeText(*column)));
    }
    if (key.transform == "identity" || key.buckets() > 0) continue;
    if (!std::ranges::contains(kCalendarParts, key.transform)) {
      return fault("Tailrace does not know that transform. Write to another table");
    }
    if (type->id() != Type::DATE32 && type->id() != Type::TIMESTAMP &&
        (type->id() != Type::TIME64 || key.transform != "hour")) {
      return fault(fmt::format(
          "the column is {}, not a date or a timestamp. Declare its type, or choose another",
          TypeText(*column)));
    }
  }
  return arrow::Status::OK();
}

bool KeepsPartitions(const PartitionKey& key, const Column& before, const Column& after) {
  if (before.type == after.type) return true;
  if (after.type == "float64") return false;
  return key.buckets() == 0 || before.type.starts_with("int") == after.type.starts_with("int");
}

arrow::Result<ArrayPtr> Transform(const PartitionKey& key, const ArrayPtr& values) {
  if (key.transform == "identity") return values;
  if (key.buckets() > 0) return Buckets(*StorageOf(values), key.buckets());
  return CalendarParts(*values,
                       std::ranges::find(kCalendarParts, key.transform) - kCalendarParts.begin());
}

arrow::Result<std::vector<std::optional<std::string>>> PartitionTexts(const ArrayPtr& values) {
  std::vector<std::optional<std::string>> texts(values->length());
  const bool integers = arrow::is_signed_integer(values->type_id());
  ArrayPtr printed = StorageOf(values);
  if (!integers && printed->type_id() != Type::STRING) {
    const auto schema = arrow::schema({arrow::field("value", values->type())});
    ARROW_ASSIGN_OR_RAISE(
        printed,
        duck::Evaluate("value", arrow::RecordBatch::Make(schema, values->length(), {values}),
                       arrow::utf8()));
  }
  for (int64_t row = 0; row < values->length(); ++row) {
    if (values->IsNull(row)) continue;
    // No catalog can hold a NUL.
    texts[row] =
        integers
            ? fmt::to_string(IntegerAt(*values->data(), values->type()->byte_width(), true, row))
            : ReplaceAll(static_cast<const arrow::StringArray&>(*printed).GetString(row),
                         std::string_view("\0", 1), "\\0");
  }
  return texts;
}

std::string HiveFolder(const PartitionKeys& keys,
                       const std::vector<std::optional<std::string>>& values) {
  constexpr size_t kMaxLevelBytes = 255;
  constexpr size_t kMaxFolderBytes = 640;
  std::vector<std::string> levels = LevelNames(keys);
  for (size_t index = 0; index < levels.size(); ++index) {
    levels[index] =
        Shortened(PercentEncoded(levels[index]) + "=" +
                      PercentEncoded(values[index].value_or("__HIVE_DEFAULT_PARTITION__")),
                  kMaxLevelBytes);
  }
  return Shortened(fmt::to_string(fmt::join(levels, "/")), kMaxFolderBytes) + "/";
}

}  // namespace tailrace::lake
