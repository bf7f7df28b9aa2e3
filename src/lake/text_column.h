#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>
#include <parquet/column_reader.h>

#include "lake/column.h"

namespace tailrace::lake {

/// Reads a row group's top-level column of text or blobs, and copies only the values that are
/// wanted. Arrow's reader copies them all, at several times the cost for each.
class TextColumn {
 public:
  /// Whether this can read a top-level `field`, whose first leaf is `leaf`.
  static bool Reads(const arrow::Field& field, const parquet::ColumnDescriptor& leaf);

  TextColumn(std::shared_ptr<parquet::ColumnReader> reader, TypePtr type)
      : reader_(std::move(reader)), type_(std::move(type)) {}

  /// Moves on by `length` rows, and gives the `picked` of them, which ascend. Parquet may throw.
  arrow::Result<ArrayPtr> Next(int32_t length, std::span<const int32_t> picked);

 private:
  std::shared_ptr<parquet::ColumnReader> reader_;
  TypePtr type_;
  std::vector<int16_t> levels_;
  std::vector<parquet::ByteArray> values_;
};

}  // namespace tailrace::lake
