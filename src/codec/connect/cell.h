#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/type_fwd.h>

#include "base/byte_buffer.h"

namespace tailrace::connect {

struct Member;

/// One value of Kafka Connect's data model, in which each record has types of its own. It points
/// into a record or an `Arena`; `ByteBuffer::kSlackBytes` may be read past any text.
struct Cell {
  /// How it is held.
  enum class Kind : uint8_t {
    kAbsent,
    kNull,  ///< A declared struct has `members`, all null.
    kBoolean,
    kInteger,
    kReal,
    kNumber,  ///< Text that is a JSON number.
    kText,
    kBytes,
    kDate,       ///< Days since 1970.
    kTime,       ///< Microseconds since midnight.
    kTimestamp,  ///< Microseconds since 1970, in UTC.
    kJson,       ///< JSON text that has no fields, such as an array.
    kObject,     ///< JSON text.
    kStruct,     ///< `members`.
    kSpread,     ///< An object whose fields are in a sheet's columns.
  };

  /// The column that it asks for.
  enum class Type : uint8_t {
    kNone,
    kBoolean,
    kInt8,
    kInt16,
    kInt32,
    kInt64,
    kFloat32,
    kFloat64,
    kDecimal,
    kString,  ///< A timestamp, if it looks like one.
    kVarchar,
    kUuid,
    kBytes,
    kDate,
    kTime,
    kTimestamp,
    kJson,
  };

  static Cell Of(Kind kind, Type type, int64_t integer) {
    return {{.integer = integer}, 0, kind, type};
  }
  static Cell Of(Kind kind, Type type, std::string_view text) {
    return {{.data = text.begin()}, static_cast<uint32_t>(text.size()), kind, type};
  }
  static Cell Null(Type type = Type::kNone) { return Of(Kind::kNull, type, 0); }
  static Cell Boolean(bool value) { return Of(Kind::kBoolean, Type::kBoolean, value ? 1 : 0); }
  static Cell Integer(int64_t value, Type type = Type::kInt64) {
    return Of(Kind::kInteger, type, value);
  }
  static Cell Real(double value, Type type) { return {{.real = value}, 0, Kind::kReal, type}; }
  static Cell Text(std::string_view text) { return Of(Kind::kText, Type::kString, text); }
  static Cell Timestamp(int64_t micros) { return Of(Kind::kTimestamp, Type::kTimestamp, micros); }
  static Cell Struct(std::span<const Member> members, Kind kind = Kind::kStruct);

  bool present() const { return kind != Kind::kAbsent; }
  bool has_value() const { return kind > Kind::kNull; }
  bool is_number() const { return kind >= Kind::kInteger && kind <= Kind::kNumber; }
  bool is_time() const { return kind >= Kind::kDate && kind <= Kind::kTimestamp; }
  bool has_fields() const { return kind >= Kind::kObject; }
  std::string_view text() const { return {data, size}; }
  std::span<const Member> members() const;

  union {
    int64_t integer = 0;
    double real;
    const char* data;
    const Member* first_member;
  };
  uint32_t size = 0;
  Kind kind = Kind::kAbsent;
  Type type = Type::kNone;
  /// Of a decimal.
  uint8_t precision = 0;
  uint8_t scale = 0;
};

struct Member {
  std::string_view name;
  Cell cell;
};

inline Cell Cell::Struct(std::span<const Member> members, Kind kind) {
  return {
      {.first_member = members.data()}, static_cast<uint32_t>(members.size()), kind, Type::kJson};
}

inline std::span<const Member> Cell::members() const { return {first_member, size}; }

inline constexpr int kMaxDecimalDigits = 38;
inline constexpr int64_t kMicrosPerSecond = 1'000'000;
inline constexpr int64_t kMicrosPerDay = 86'400 * kMicrosPerSecond;

/// Rounds down, also before 1970.
inline int64_t FloorDivide(int64_t value, int64_t divisor) {
  return value / divisor - (value % divisor < 0 ? 1 : 0);
}

/// Memory for what cells point to, freed all at once.
class Arena {
 public:
  std::string_view Copy(std::string_view text);
  std::span<Member> NewMembers(size_t count);
  std::span<const Member> Copy(std::span<const Member> members);

  /// For text that is being put together. `Keep` copies it here, and empties it.
  ByteBuffer& draft() { return draft_; }
  std::string_view Keep();

  void Clear();

 private:
  char* Allocate(size_t bytes);

  std::vector<std::unique_ptr<char[]>> blocks_;
  char* next_ = nullptr;
  size_t left_ = 0;
  ByteBuffer draft_;
};

/// Appends a cell that is present and not spread, as JSON.
void WriteJson(const Cell& cell, ByteBuffer& out);

/// The column that a cell's type stands for, with text as varchar. Null for `kNone`.
std::shared_ptr<arrow::DataType> ColumnType(const Cell& cell);

/// For messages: "a number".
std::string_view KindName(const Cell& cell);

/// Whether `value` is in the range of an integer type.
bool InRange(int64_t value, Cell::Type type);

}  // namespace tailrace::connect
