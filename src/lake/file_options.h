#pragma once

#include <cstdint>
#include <optional>

#include <arrow/util/type_fwd.h>

namespace tailrace::lake {

/// How a table's files are written. The lake's options override these defaults.
struct FileOptions {
  arrow::Compression::type compression = arrow::Compression::SNAPPY;
  std::optional<int> compression_level;
  /// False keeps to the encodings of Parquet's first version.
  bool delta_encodings = true;
  int64_t row_group_rows = 122'880;
  /// Of memory, before encoding.
  int64_t row_group_bytes = int64_t{32} << 20;
  int64_t target_file_bytes = int64_t{512} << 20;
  /// Whether each partition's files get a folder of their own.
  bool hive_folders = true;
  /// Whether upkeep may merge and rewrite them, and the share of deleted rows at which it rewrites.
  bool auto_compact = true;
  double rewrite_deleted_share = 0.5;

  bool operator==(const FileOptions&) const = default;
};

}  // namespace tailrace::lake
