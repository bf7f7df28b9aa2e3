#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include <arrow/result.h>
#include <arrow/type_fwd.h>
#include <parquet/types.h>

#include "lake/file_options.h"
#include "lake/levels.h"
#include "lake/statistics.h"

namespace tailrace::lake {

/// One leaf column of one row group, as a dictionary page, if that pays, and one data page.
struct EncodedChunk {
  arrow::Compression::type compression = arrow::Compression::UNCOMPRESSED;
  parquet::Encoding::type encoding = parquet::Encoding::PLAIN;

  std::shared_ptr<arrow::Buffer> dictionary;  ///< Not yet compressed.
  int32_t dictionary_entries = 0;

  std::shared_ptr<arrow::Buffer> page;  ///< Compressed.
  int64_t uncompressed_page_bytes = 0;

  ColumnStats stats;
  /// `stats.bounds` as Parquet encodes them, and whether they are known to be real values.
  std::string encoded_min;
  std::string encoded_max;
  bool exact_bounds = true;
};

/// Chooses the encoding and whether to compress from the values themselves, which Arrow's column
/// writers cannot, and passes over nulls a word at a time. That takes far less CPU than they do,
/// most of all on sparse columns. Parquet may throw.
arrow::Result<EncodedChunk> EncodeChunk(
    const LeafPath& path, std::span<const std::shared_ptr<arrow::RecordBatch>> batches,
    const FileOptions& options);

}  // namespace tailrace::lake
