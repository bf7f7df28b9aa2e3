#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string_view>
#include <vector>

#include <arrow/type_fwd.h>

#include "base/byte_buffer.h"

namespace tailrace {

/// Builds one array by position, for decoders. A row that is never set is null, so a record pays
/// only for the fields that it has. Rows are set in ascending order, each at most once, and within
/// what was reserved.
class ColumnWriter {
 public:
  /// A type that is neither of fixed width, nor bytes, a list, a map or a struct stays all null.
  explicit ColumnWriter(std::shared_ptr<arrow::DataType> type);

  /// A struct's fields, a list's items, or the struct of a map's entries.
  ColumnWriter& child(int index) { return children_[index]; }

  /// What one row takes before it has any bytes or items.
  int64_t row_bytes() const;

  void Reserve(int64_t rows) {
    if (rows > capacity_) [[unlikely]] {
      Grow(rows);
    }
  }
  /// Makes room for `factor` times the bytes written so far.
  void Extrapolate(double factor);

  template <typename T>
  void Set(int64_t row, T value) {
    std::memcpy(values_.data() + row * int64_t{sizeof(T)}, &value, sizeof(T));
    SetValid(row);
  }

  void SetBoolean(int64_t row, bool value) {
    values_.data()[row >> 3] |= static_cast<unsigned>(value) << (row & 7);
    SetValid(row);
  }

  void SetBytes(int64_t row, std::string_view value) {
    Open(row, bytes_.size());
    bytes_.Append(value);
  }

  /// Bytes, for a column of either fixed or varying width. They must fill the former.
  void SetStored(int64_t row, std::string_view value) {
    if (layout_ != Layout::kFixed) return SetBytes(row, value);
    std::memcpy(values_.data() + row * width_, value.data(), width_);
    SetValid(row);
  }

  /// Quicker, for a `value` from whose start `ByteBuffer::kSlackBytes` may be read.
  [[gnu::always_inline]] void SetPaddedBytes(int64_t row, std::string_view value) {
    if (std::ssize(value) > ByteBuffer::kSlackBytes) return SetBytes(row, value);
    Open(row, bytes_.size());
    std::memcpy(bytes_.Room(std::ssize(value)), value.data(), ByteBuffer::kSlackBytes);
    bytes_.Advance(std::ssize(value));
  }

  /// Makes a struct present.
  void SetValid(int64_t row) { validity_.data()[row >> 3] |= 1U << (row & 7); }
  bool IsValid(int64_t row) const { return (validity_.data()[row >> 3] >> (row & 7) & 1) != 0; }
  /// Makes the rows that were never set zero or empty, instead of null. Only `Finish` may follow.
  void SetAllValid() { std::fill_n(validity_.data(), validity_.size(), 0xff); }

  /// Makes a list or map present, and empty until `AddItem`.
  void OpenList(int64_t row) { Open(row, items_); }
  /// Returns the child's row for the next item of the open list.
  int64_t AddItem() {
    children_[0].Reserve(items_ + 1);
    return items_++;
  }

  /// The stored form of the row set last, if its type has whole bytes or is boolean.
  std::string_view LastValue(int64_t row) const;

  /// Undoes rows `from` to `to`, which must be the last that were set.
  void Clear(int64_t from, int64_t to);

  /// Ends the writer's use.
  std::shared_ptr<arrow::ArrayData> Finish(int64_t rows);

 private:
  enum class Layout : uint8_t { kFixed, kBits, kBytes, kList, kStruct, kNulls };

  void Grow(int64_t rows);

  /// Offsets are written only when a later row needs its own.
  [[gnu::always_inline]] void Open(int64_t row, int64_t offset) {
    auto* offsets = values_.as<int32_t>();
    int64_t next = opened_;
    for (; next <= row; ++next) offsets[next] = static_cast<int32_t>(offset);
    opened_ = next;
    SetValid(row);
  }

  ByteBuffer validity_;
  ByteBuffer values_;  ///< Or offsets.
  ByteBuffer bytes_;
  int64_t opened_ = 0;
  int64_t items_ = 0;
  int64_t capacity_ = -1;
  int width_ = 0;
  Layout layout_ = Layout::kNulls;
  std::shared_ptr<arrow::DataType> type_;
  std::vector<ColumnWriter> children_;
};

/// The type in which an extension type is stored; any other type itself.
const arrow::DataType* StorageOf(const arrow::DataType& type);

}  // namespace tailrace
