#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "base/byte_buffer.h"

namespace tailrace {

/// The canonical keys of a batch's rows. Two rows have equal bytes exactly when DuckDB would put
/// them in one group: null is a value like any other, 0.0 is -0.0, and NaN is NaN.
///
/// Bytes and hashes are stored in checkpoints and choose partitions, so neither may ever change.
/// They do not depend on an integer's width or sign, a float's width, or a column's layout
/// (dictionary, view, large, extension). They do depend on a decimal's scale and a time's unit.
///
///     null      00
///     scalar    varint(size + 1), bytes: the shortest little-endian two's complement of an
///               integer, the eight of a double, or the text
///     list      varint(items + 1), items
///     struct    01, fields
///     union     varint(child + 1), value
///
/// A key is its columns' values end to end, so no key is the start of another.
class EncodedKeys {
 public:
  /// `columns` hold `rows` values each. With no columns, every key is empty.
  static arrow::Result<EncodedKeys> Encode(const arrow::ArrayVector& columns, int64_t rows);
  /// Keys that were encoded before, from the binary array that `ToArray` gave.
  static EncodedKeys FromArray(const arrow::BinaryArray& encoded);

  int64_t size() const { return std::ssize(hashes_); }
  /// 16 bytes may be read from the start of any key.
  std::string_view operator[](int64_t row) const {
    return {reinterpret_cast<const char*>(bytes_.data()) + offsets_[row],
            static_cast<size_t>(offsets_[row + 1] - offsets_[row])};
  }
  uint64_t hash(int64_t row) const { return hashes_[row]; }
  /// Whether one of the row's columns is itself null, so that `=` would match nothing.
  bool has_null(int64_t row) const { return !has_null_.empty() && has_null_[row] != 0; }

  std::shared_ptr<arrow::BinaryArray> ToArray() const;

 private:
  void Hash();

  ByteBuffer bytes_;
  std::vector<int32_t> offsets_;
  std::vector<uint64_t> hashes_;
  std::vector<uint8_t> has_null_;
};

/// The hash that `EncodedKeys` gives for these bytes.
uint64_t HashKey(std::string_view key);

/// Uses the hash's high half, which `KeyTable` leaves alone.
inline int32_t PartitionOfHash(uint64_t hash, int32_t partitions) {
  return static_cast<int32_t>(((hash >> 32) * static_cast<uint64_t>(partitions)) >> 32);
}

/// The type in which a key column comes back: `type` in its plainest layout, with no dictionary,
/// run, view or large offsets.
std::shared_ptr<arrow::DataType> DecodedKeyType(const std::shared_ptr<arrow::DataType>& type);

/// One column of `DecodedKeyType` for each of `types`. `keys` must come from columns of such types,
/// or of narrower ones.
arrow::Result<arrow::ArrayVector> DecodeKeys(const arrow::DataTypeVector& types,
                                             std::span<const std::string_view> keys);

}  // namespace tailrace
