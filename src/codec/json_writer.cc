#include "codec/json_writer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include <arrow/array/data.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>
#include <arrow/util/binary_view_util.h>
#include <arrow/util/bit_util.h>
#include <arrow/util/float16.h>
#include <fmt/compile.h>

#include "base/text.h"
#include "codec/array_layout.h"
#include "codec/json_tokens.h"
#include "codec/scalar_text.h"
#include "record/types.h"

namespace tailrace {

enum class JsonWriter::Kind : uint8_t {
  kBool,
  kInt64,
  kDouble,
  kPlainString,  // 32-bit offsets, and nothing to escape in the whole array.
  kTimestamp,
  kInteger,
  kFloat,
  kDecimal,
  kQuotedScalar,
  kString,
  kJson,
  kBinary,
  kObject,
  kList,
  kNull,
  kIndirect,  // A dictionary, runs or a union.
};

namespace {

using arrow::Type;

/// Text this short is copied as one block of this size, which needs no call.
constexpr int64_t kBlockBytes = 48;
static_assert(kBlockBytes <= ByteBuffer::kSlackBytes);

constexpr int64_t kSecondsPerDay = 86'400;

char* Room(ByteBuffer& out, int64_t bytes) { return reinterpret_cast<char*>(out.Room(bytes)); }

/// Keeps what was written in the last `Room`, up to `end`.
void Keep(ByteBuffer& out, const char* end) { out.Advance(end - out.as<char>() - out.size()); }

char* Copy(std::string_view text, char* out) {
  std::memcpy(out, text.data(), text.size());
  return out + text.size();
}

/// The quotient, rounded down, and the remainder.
std::pair<int64_t, int64_t> FloorDivide(int64_t value, int64_t divisor) {
  const int64_t rest = value % divisor;
  return {value / divisor - (rest < 0 ? 1 : 0), rest < 0 ? rest + divisor : rest};
}

int64_t TicksPerSecond(arrow::TimeUnit::type unit) {
  constexpr int64_t kTicks[] = {1, 1'000, 1'000'000, 1'000'000'000};
  return kTicks[unit];
}

template <typename Float>
char* WriteFloat(Float value, char* out) {
  if (std::isfinite(value)) [[likely]] {
    return WriteFraction(value, out);
  }
  return Copy(std::isnan(value) ? "\"NaN\"" : value > 0 ? "\"Infinity\"" : "\"-Infinity\"", out);
}

void WriteString(std::string_view text, ByteBuffer& out) {
  // In pieces, so that a long string does not ask for six times its size.
  constexpr size_t kPieceBytes = 4096;
  out.Push('"');
  for (size_t start = 0; start < text.size(); start += kPieceBytes) {
    const std::string_view piece = text.substr(start, kPieceBytes);
    Keep(out, WriteEscaped(piece, Room(out, 6 * std::ssize(piece))));
  }
  out.Push('"');
}

bool WriteJson(std::string_view text, ByteBuffer& out) {
  out.Append(text);
  char* end = out.as<char>() + out.size();
  char* start = end - text.size();
  if (!IsValidJson({start, end}, out.data() + out.size() + ByteBuffer::kSlackBytes)) return false;
  // In valid JSON these can only be spacing. Without them, a value is one line.
  std::replace_if(start, end, [](char letter) { return letter == '\n' || letter == '\r'; }, ' ');
  return true;
}

}  // namespace

JsonWriter::JsonWriter(const arrow::ArrayData& data, const arrow::Field& field)
    : data_(&data), type_(&StorageType(*data.type)), offset_(data.offset) {
  if (data.MayHaveNulls()) validity_ = data.buffers[0]->data();
  if (data.buffers.size() > 1 && data.buffers[1]) values_ = data.buffers[1]->data();
  width_ = type_->byte_width();
  unsigned_ = arrow::is_unsigned_integer(type_->id());
  kind_ = Plan(*type_, field);
}

JsonWriter::Kind JsonWriter::Plan(const arrow::DataType& type, const arrow::Field& field) {
  if (type.id() == Type::INT64) return Kind::kInt64;
  if (arrow::is_integer(type.id())) return Kind::kInteger;
  if (arrow::is_decimal(type.id())) return Kind::kDecimal;
  switch (type.id()) {
    case Type::NA:
      return Kind::kNull;
    case Type::BOOL:
      return Kind::kBool;
    case Type::DOUBLE:
      return Kind::kDouble;
    case Type::HALF_FLOAT:
    case Type::FLOAT:
      return Kind::kFloat;
    case Type::TIMESTAMP:
      zoned_ = !static_cast<const arrow::TimestampType&>(type).timezone().empty();
      ticks_per_second_ = TicksPerSecond(static_cast<const arrow::TimestampType&>(type).unit());
      return Kind::kTimestamp;
    case Type::TIME32:
    case Type::TIME64:
      ticks_per_second_ = TicksPerSecond(static_cast<const arrow::TimeType&>(type).unit());
      problem_ = fmt::format("{} holds a time outside the day", Quoted(field.name()));
      return Kind::kQuotedScalar;
    case Type::DURATION:
      ticks_per_second_ = TicksPerSecond(static_cast<const arrow::DurationType&>(type).unit());
      return Kind::kQuotedScalar;
    case Type::DATE32:
    case Type::DATE64:
    case Type::INTERVAL_MONTHS:
    case Type::INTERVAL_DAY_TIME:
    case Type::INTERVAL_MONTH_DAY_NANO:
      return Kind::kQuotedScalar;
    case Type::FIXED_SIZE_BINARY:
      return IsUuid(*data_->type) ? Kind::kQuotedScalar : Kind::kBinary;
    case Type::BINARY:
    case Type::LARGE_BINARY:
    case Type::BINARY_VIEW:
      return Kind::kBinary;
    case Type::STRING:
    case Type::LARGE_STRING:
    case Type::STRING_VIEW:
      return PlanText(field);
    default:
      return PlanChildren(type, field);
  }
}

JsonWriter::Kind JsonWriter::PlanText(const arrow::Field& field) {
  if (IsJson(*data_->type) || TagOf(field, kJsonTextTag) == "true") {
    problem_ = fmt::format("{} holds text that is not valid JSON. Cast it to varchar to send it",
                           Quoted(field.name()));
    return Kind::kJson;
  }
  if (type_->id() != Type::STRING || data_->length == 0 || !data_->buffers[2]) return Kind::kString;
  text_ = std::string_view(*data_->buffers[2]);
  const auto start = Value<int32_t>(0);
  const bool plain = IsPlainJsonString(text_.substr(start, Value<int32_t>(data_->length) - start));
  return plain ? Kind::kPlainString : Kind::kString;
}

JsonWriter::Kind JsonWriter::PlanChildren(const arrow::DataType& type, const arrow::Field& field) {
  if (type.id() == Type::DICTIONARY) {
    children_.emplace_back(*data_->dictionary, field);
    return Kind::kIndirect;
  }
  children_.reserve(type.num_fields());
  for (int index = 0; index < type.num_fields(); ++index) {
    const arrow::Field& child = *type.field(index);
    if (type.id() != Type::STRUCT) {
      children_.emplace_back(*data_->child_data[index], *child.WithName(field.name()));
      continue;
    }
    JsonWriter& member = children_.emplace_back(*data_->child_data[index], child);
    member.prefix_ = index == 0 ? "{" : ",";
    AppendJsonString(child.name(), member.prefix_);
    member.prefix_ += ':';
    member.prefix_bytes_ = std::ssize(member.prefix_);
    member.prefix_.append(kBlockBytes, ' ');
  }
  if (type.id() == Type::STRUCT) return Kind::kObject;
  return arrow::is_union(type.id()) || type.id() == Type::RUN_END_ENCODED ? Kind::kIndirect
                                                                          : Kind::kList;
}

inline bool JsonWriter::IsValid(int64_t index) const {
  return validity_ == nullptr || arrow::bit_util::GetBit(validity_, offset_ + index);
}

template <typename T>
inline T JsonWriter::Value(int64_t index) const {
  T value;
  std::memcpy(&value, values_ + (offset_ + index) * sizeof(T), sizeof(T));
  return value;
}

inline int64_t JsonWriter::Integer(int64_t index) const {
  switch (width_) {
    case 1:
      return unsigned_ ? int64_t{Value<uint8_t>(index)} : int64_t{Value<int8_t>(index)};
    case 2:
      return unsigned_ ? int64_t{Value<uint16_t>(index)} : int64_t{Value<int16_t>(index)};
    case 4:
      return unsigned_ ? int64_t{Value<uint32_t>(index)} : int64_t{Value<int32_t>(index)};
    default:
      return Value<int64_t>(index);
  }
}

std::string_view JsonWriter::Bytes(int64_t index) const {
  const auto between = [&](int64_t start, int64_t end) {
    return start == end ? ""
                        : std::string_view(data_->buffers[2]->data_as<char>() + start, end - start);
  };
  switch (type_->id()) {
    case Type::STRING:
    case Type::BINARY:
      return between(Value<int32_t>(index), Value<int32_t>(index + 1));
    case Type::LARGE_STRING:
    case Type::LARGE_BINARY:
      return between(Value<int64_t>(index), Value<int64_t>(index + 1));
    case Type::FIXED_SIZE_BINARY:
      return {reinterpret_cast<const char*>(values_) + (offset_ + index) * width_,
              static_cast<size_t>(width_)};
    default:
      return arrow::util::FromBinaryView(data_->GetValues<arrow::BinaryViewType::c_type>(1)[index],
                                         data_->buffers.data() + 2);
  }
}

JsonWriter* JsonWriter::Resolve(int64_t& index) {
  if (!IsValid(index) || kind_ == Kind::kNull) return nullptr;
  if (kind_ != Kind::kIndirect) return this;
  if (arrow::is_union(type_->id())) {
    const UnionSlot slot = SlotOf(*data_, index);
    index = slot.index;
    return children_[slot.child].Resolve(index);
  }
  index = SharedValueOf(*data_, index);
  return children_.back().Resolve(index);
}

bool JsonWriter::IsNull(int64_t index) { return Resolve(index) == nullptr; }

char* JsonWriter::WriteTimestamp(int64_t ticks, char* out) {
  std::pair<int64_t, int64_t> split;
  if (ticks_per_second_ == 1'000'000) [[likely]] {
    // DuckDB's infinities.
    constexpr int64_t kInfinity = std::numeric_limits<int64_t>::max();
    if (ticks == kInfinity) return Copy("infinity", out);
    if (ticks == -kInfinity) return Copy("-infinity", out);
    split = FloorDivide(ticks, 1'000'000);
    split.second *= 1'000;
  } else {
    split = FloorDivide(ticks, ticks_per_second_);
    split.second *= 1'000'000'000 / ticks_per_second_;
  }
  const auto [day, second] = FloorDivide(split.first, kSecondsPerDay);
  if (day != last_day_) {
    last_day_ = day;
    last_date_bytes_ = WriteDate(day, out) - out;
    std::memcpy(last_date_.data(), out, last_date_.size());
  }
  std::memcpy(out, last_date_.data(), last_date_.size());
  out += last_date_bytes_;
  *out++ = 'T';
  out = WriteTimeOfDay(second, split.second, out);
  *out = 'Z';
  return out + (zoned_ ? 1 : 0);
}

/// Null for a value that cannot be written.
char* JsonWriter::WriteQuotedScalar(int64_t index, char* out) {
  switch (type_->id()) {
    case Type::DATE32: {
      constexpr int32_t kInfinity = std::numeric_limits<int32_t>::max();
      const auto days = Value<int32_t>(index);
      if (days != kInfinity && days != -kInfinity) return WriteDate(days, out);
      return Copy(days > 0 ? "infinity" : "-infinity", out);
    }
    case Type::DATE64:
      return WriteDate(FloorDivide(Value<int64_t>(index), kSecondsPerDay * 1000).first, out);
    case Type::TIME32:
    case Type::TIME64: {
      const int64_t ticks = Integer(index);
      if (ticks < 0 || ticks > kSecondsPerDay * ticks_per_second_) return nullptr;
      return WriteTimeOfDay(ticks / ticks_per_second_,
                            ticks % ticks_per_second_ * (1'000'000'000 / ticks_per_second_), out);
    }
    case Type::DURATION:
      return WritePeriod(0, 0, Value<int64_t>(index), ticks_per_second_, out);
    case Type::INTERVAL_MONTHS:
      return WritePeriod(Value<int32_t>(index), 0, 0, 1, out);
    case Type::INTERVAL_DAY_TIME: {
      const auto value = Value<arrow::DayTimeIntervalType::c_type>(index);
      return WritePeriod(0, value.days, value.milliseconds, 1'000, out);
    }
    case Type::INTERVAL_MONTH_DAY_NANO: {
      const auto value = Value<arrow::MonthDayNanoIntervalType::c_type>(index);
      return WritePeriod(value.months, value.days, value.nanoseconds, 1'000'000'000, out);
    }
    default:
      return WriteUuid(values_ + (offset_ + index) * width_, out);
  }
}

[[gnu::always_inline]] inline const std::string* JsonWriter::WriteValue(int64_t index,
                                                                        ByteBuffer& out) {
  char* at = Room(out, kScalarTextBytes);
  switch (kind_) {
    case Kind::kBool: {
      const int bit = arrow::bit_util::GetBit(values_, offset_ + index) ? 1 : 0;
      std::memcpy(at, &"falsetrue"[5 * bit], 5);
      at += 5 - bit;
      break;
    }
    case Kind::kInt64:
      at = fmt::format_to(at, FMT_COMPILE("{}"), Value<int64_t>(index));
      break;
    case Kind::kDouble:
      at = WriteFloat(Value<double>(index), at);
      break;
    case Kind::kTimestamp:
      *at = '"';
      at = WriteTimestamp(Value<int64_t>(index), at + 1);
      *at++ = '"';
      break;
    case Kind::kPlainString: {
      const int64_t start = Value<int32_t>(index);
      const int64_t size = Value<int32_t>(index + 1) - start;
      if (size <= kBlockBytes && start + kBlockBytes <= std::ssize(text_)) [[likely]] {
        std::memcpy(at + 1, text_.data() + start, kBlockBytes);
      } else {
        at = Room(out, size + 2);
        std::ranges::copy(text_.substr(start, size), at + 1);
      }
      at[0] = at[size + 1] = '"';
      at += size + 2;
      break;
    }
    default:
      return WriteRare(index, out);
  }
  Keep(out, at);
  return nullptr;
}

const std::string* JsonWriter::WriteRare(int64_t index, ByteBuffer& out) {
  char* at = Room(out, kScalarTextBytes);
  switch (kind_) {
    case Kind::kInteger:
      at = unsigned_ ? fmt::format_to(at, FMT_COMPILE("{}"), static_cast<uint64_t>(Integer(index)))
                     : fmt::format_to(at, FMT_COMPILE("{}"), Integer(index));
      break;
    case Kind::kFloat:
      at =
          WriteFloat(width_ == 4 ? Value<float>(index)
                                 : arrow::util::Float16::FromBits(Value<uint16_t>(index)).ToFloat(),
                     at);
      break;
    case Kind::kDecimal:
      at = WriteDecimal(values_ + (offset_ + index) * width_, width_,
                        static_cast<const arrow::DecimalType*>(type_)->scale(), at);
      break;
    case Kind::kQuotedScalar:
      *at = '"';
      at = WriteQuotedScalar(index, at + 1);
      if (at == nullptr) return &problem_;
      *at++ = '"';
      break;
    case Kind::kBinary: {
      const std::string_view bytes = Bytes(index);
      at = Room(out, std::ssize(bytes) / 3 * 4 + 6);
      *at = '"';
      at = WriteBase64(bytes, at + 1);
      *at++ = '"';
      break;
    }
    case Kind::kString:
      WriteString(Bytes(index), out);
      return nullptr;
    case Kind::kJson:
      return WriteJson(Bytes(index), out) ? nullptr : &problem_;
    case Kind::kObject:
      return WriteObject(index, out);
    case Kind::kList:
      return WriteList(index, out);
    default:
      if (JsonWriter* holder = Resolve(index)) return holder->Write(index, out);
      at = Copy("null", at);
  }
  Keep(out, at);
  return nullptr;
}

const std::string* JsonWriter::WriteObject(int64_t index, ByteBuffer& out) {
  index += offset_;
  if (children_.empty()) out.Push('{');
  for (JsonWriter& member : children_) {
    char* at = Room(out, member.prefix_bytes_);
    if (member.prefix_bytes_ <= kBlockBytes) [[likely]] {
      std::memcpy(at, member.prefix_.data(), kBlockBytes);
    } else {
      std::memcpy(at, member.prefix_.data(), member.prefix_bytes_);
    }
    out.Advance(member.prefix_bytes_);
    if (!member.IsValid(index)) {
      out.Append("null");
    } else if (const std::string* problem = member.WriteValue(index, out)) [[unlikely]] {
      return problem;
    }
  }
  out.Push('}');
  return nullptr;
}

const std::string* JsonWriter::WriteList(int64_t index, ByteBuffer& out) {
  const auto [start, size] = ItemsOf(*data_, index);
  const bool is_map = type_->id() == Type::MAP;
  JsonWriter& items = children_[0];
  out.Push(is_map ? '{' : '[');
  for (int64_t item = start; item < start + size; ++item) {
    if (item > start) out.Push(',');
    const std::string* problem = is_map ? items.WriteMapEntry(item, out) : items.Write(item, out);
    if (problem != nullptr) return problem;
  }
  out.Push(is_map ? '}' : ']');
  return nullptr;
}

const std::string* JsonWriter::WriteMapEntry(int64_t index, ByteBuffer& out) {
  const int64_t start = out.size();
  if (const std::string* problem = children_[0].Write(offset_ + index, out)) return problem;
  if (out.data()[start] != '"') {
    thread_local std::string key;
    key.assign(out.as<char>() + start, out.size() - start);
    out.Resize(start);
    WriteString(key, out);
  }
  out.Push(':');
  return children_[1].Write(offset_ + index, out);
}

const std::string* JsonWriter::Write(int64_t index, ByteBuffer& out) {
  if (!IsValid(index)) {
    out.Append("null");
    return nullptr;
  }
  return kind_ == Kind::kObject ? WriteObject(index, out) : WriteValue(index, out);
}

const std::string* JsonWriter::WritePlain(int64_t index, ByteBuffer& out) {
  JsonWriter& holder = *Resolve(index);
  if (holder.kind_ == Kind::kPlainString || holder.kind_ == Kind::kString ||
      holder.kind_ == Kind::kJson || holder.kind_ == Kind::kBinary) {
    out.Append(holder.Bytes(index));
    return nullptr;
  }
  const int64_t start = out.size();
  if (const std::string* problem = holder.Write(index, out)) return problem;
  if (out.data()[start] == '"') {
    std::memmove(out.data() + start, out.data() + start + 1, out.size() - start - 2);
    out.Resize(out.size() - 2);
  }
  return nullptr;
}

}  // namespace tailrace
