#include "codec/connect/cell.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include <arrow/extension/json.h>
#include <arrow/extension/uuid.h>
#include <arrow/type.h>

#include "codec/scalar_text.h"

namespace tailrace::connect {
namespace {

using Kind = Cell::Kind;
using Type = Cell::Type;

constexpr size_t kBlockBytes = 32 << 10;

/// `write` is given room for `bytes`, and returns the end of what it wrote.
template <typename Write>
void Append(ByteBuffer& out, int64_t bytes, Write write) {
  char* start = reinterpret_cast<char*>(out.Room(bytes));
  out.Advance(write(start) - start);
}

template <typename Write>
void AppendQuoted(ByteBuffer& out, int64_t bytes, Write write) {
  out.Push('"');
  Append(out, bytes, write);
  out.Push('"');
}

void WriteString(std::string_view text, ByteBuffer& out) {
  AppendQuoted(out, 6 * std::ssize(text), [&](char* at) { return WriteEscaped(text, at); });
}

char* WriteTime(const Cell& cell, char* out) {
  if (cell.kind == Kind::kDate) return WriteDate(cell.integer, out);
  const int64_t days = FloorDivide(cell.integer, kMicrosPerDay);
  const int64_t micros = (cell.integer % kMicrosPerDay + kMicrosPerDay) % kMicrosPerDay;
  if (cell.kind == Kind::kTimestamp) {
    out = WriteDate(days, out);
    *out++ = 'T';
  }
  out = WriteTimeOfDay(micros / kMicrosPerSecond, micros % kMicrosPerSecond * 1000, out);
  if (cell.kind == Kind::kTimestamp) *out++ = 'Z';
  return out;
}

void WriteReal(const Cell& cell, ByteBuffer& out) {
  if (std::isnan(cell.real)) return out.Append("\"NaN\"");
  if (std::isinf(cell.real)) return out.Append(cell.real > 0 ? "\"Infinity\"" : "\"-Infinity\"");
  Append(out, kScalarTextBytes, [&](char* at) {
    return cell.type == Type::kFloat32 ? WriteFraction(static_cast<float>(cell.real), at)
                                       : WriteFraction(cell.real, at);
  });
}

}  // namespace

char* Arena::Allocate(size_t bytes) {
  bytes = (bytes + alignof(Member) - 1) / alignof(Member) * alignof(Member);
  if (bytes > left_ || !next_) {
    left_ = std::max(bytes, kBlockBytes);
    next_ =
        blocks_
            .emplace_back(std::make_unique_for_overwrite<char[]>(left_ + ByteBuffer::kSlackBytes))
            .get();
  }
  left_ -= bytes;
  return std::exchange(next_, next_ + bytes);
}

std::string_view Arena::Copy(std::string_view text) {
  char* copy = Allocate(text.size());
  return {copy, text.copy(copy, text.size())};
}

std::span<Member> Arena::NewMembers(size_t count) {
  auto* members = reinterpret_cast<Member*>(Allocate(count * sizeof(Member)));
  std::uninitialized_value_construct_n(members, count);
  return {members, count};
}

std::span<const Member> Arena::Copy(std::span<const Member> members) {
  const std::span<Member> copy = NewMembers(members.size());
  std::ranges::copy(members, copy.begin());
  return copy;
}

std::string_view Arena::Keep() {
  const std::string_view kept = Copy({draft_.as<char>(), static_cast<size_t>(draft_.size())});
  draft_.Resize(0);
  return kept;
}

void Arena::Clear() {
  if (blocks_.empty()) return;
  blocks_.resize(1);
  next_ = blocks_[0].get();
  left_ = kBlockBytes;
}

void WriteJson(const Cell& cell, ByteBuffer& out) {
  switch (cell.kind) {
    case Kind::kBoolean:
      return out.Append(cell.integer != 0 ? "true" : "false");
    case Kind::kInteger:
      return Append(out, kScalarTextBytes, [&](char* at) {
        return std::to_chars(at, at + kScalarTextBytes, cell.integer).ptr;
      });
    case Kind::kReal:
      return WriteReal(cell, out);
    case Kind::kNumber:
    case Kind::kJson:
    case Kind::kObject:
      return out.Append(cell.text());
    case Kind::kText:
      return WriteString(cell.text(), out);
    case Kind::kBytes:
      return AppendQuoted(out, 2 * int64_t{cell.size} + 4,
                          [&](char* at) { return WriteBase64(cell.text(), at); });
    case Kind::kDate:
    case Kind::kTime:
    case Kind::kTimestamp:
      return AppendQuoted(out, 2 * kScalarTextBytes, [&](char* at) { return WriteTime(cell, at); });
    case Kind::kStruct:
      out.Push('{');
      for (const Member& member : cell.members()) {
        if (&member != cell.first_member) out.Push(',');
        WriteString(member.name, out);
        out.Push(':');
        WriteJson(member.cell, out);
      }
      return out.Push('}');
    default:
      return out.Append("null");
  }
}

std::shared_ptr<arrow::DataType> ColumnType(const Cell& cell) {
  static const std::shared_ptr<arrow::DataType> types[] = {nullptr,
                                                           arrow::boolean(),
                                                           arrow::int8(),
                                                           arrow::int16(),
                                                           arrow::int32(),
                                                           arrow::int64(),
                                                           arrow::float32(),
                                                           arrow::float64(),
                                                           nullptr,
                                                           arrow::utf8(),
                                                           arrow::utf8(),
                                                           arrow::extension::uuid(),
                                                           arrow::binary(),
                                                           arrow::date32(),
                                                           arrow::time64(arrow::TimeUnit::MICRO),
                                                           arrow::timestamp(arrow::TimeUnit::MICRO),
                                                           arrow::extension::json()};
  if (cell.type == Type::kDecimal) return arrow::decimal128(cell.precision, cell.scale);
  return types[std::to_underlying(cell.type)];
}

std::string_view KindName(const Cell& cell) {
  constexpr std::string_view kNames[] = {"nothing",   "null",      "a boolean",   "an integer",
                                         "a number",  "a number",  "text",        "bytes",
                                         "a date",    "a time",    "a timestamp", "an array",
                                         "an object", "an object", "an object"};
  return kNames[std::to_underlying(cell.kind)];
}

bool InRange(int64_t value, Type type) {
  return type == Type::kInt8    ? std::in_range<int8_t>(value)
         : type == Type::kInt16 ? std::in_range<int16_t>(value)
                                : type != Type::kInt32 || std::in_range<int32_t>(value);
}

}  // namespace tailrace::connect
