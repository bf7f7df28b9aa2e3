#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/type_fwd.h>

#include "base/byte_buffer.h"

namespace tailrace {

/// Tags a text field that holds JSON, as the Java library does.
inline constexpr std::string_view kJsonTextTag = "krabka.json";

/// Writes the values of one array, of any type, as JSON. Whatever depends on the type or on the
/// whole array is worked out once, here. One thread may use it; the array must outlive it.
class JsonWriter {
 public:
  /// `field` gives the name for messages, and the tags.
  JsonWriter(const arrow::ArrayData& data, const arrow::Field& field);

  /// Whether the value is null, looking through dictionaries, runs and unions.
  bool IsNull(int64_t index);

  /// Appends a value. If it has no JSON form, returns why, and leaves part of it in `out`.
  const std::string* Write(int64_t index, ByteBuffer& out);

  /// The same for a value that is not null, but bytes and text go as they are, and nothing is
  /// quoted.
  const std::string* WritePlain(int64_t index, ByteBuffer& out);

 private:
  enum class Kind : uint8_t;

  Kind Plan(const arrow::DataType& type, const arrow::Field& field);
  Kind PlanText(const arrow::Field& field);
  Kind PlanChildren(const arrow::DataType& type, const arrow::Field& field);

  /// The writer that holds the value, with `index` changed to match. Null if the value is.
  JsonWriter* Resolve(int64_t& index);
  bool IsValid(int64_t index) const;
  template <typename T>
  T Value(int64_t index) const;
  int64_t Integer(int64_t index) const;
  std::string_view Bytes(int64_t index) const;

  // `index` is not null.
  const std::string* WriteValue(int64_t index, ByteBuffer& out);
  const std::string* WriteRare(int64_t index, ByteBuffer& out);
  const std::string* WriteObject(int64_t index, ByteBuffer& out);
  const std::string* WriteList(int64_t index, ByteBuffer& out);
  const std::string* WriteMapEntry(int64_t index, ByteBuffer& out);
  char* WriteQuotedScalar(int64_t index, char* out);
  char* WriteTimestamp(int64_t ticks, char* out);

  const arrow::ArrayData* data_;
  const arrow::DataType* type_;  // Never an extension.
  Kind kind_{};
  const uint8_t* validity_ = nullptr;
  const uint8_t* values_ = nullptr;
  int64_t offset_;
  int width_ = 0;
  bool unsigned_ = false;
  bool zoned_ = false;
  int64_t ticks_per_second_ = 1;
  std::string_view text_;  // The whole data buffer of a string array.
  std::vector<JsonWriter> children_;

  /// What goes before this value in its object, such as `,"id":`, then padding.
  std::string prefix_;
  int64_t prefix_bytes_ = 0;
  std::string problem_;

  /// Neighbouring timestamps tend to share a date.
  std::optional<int64_t> last_day_;
  std::array<char, 24> last_date_{};
  int64_t last_date_bytes_ = 0;
};

}  // namespace tailrace
