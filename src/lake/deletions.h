#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "lake/parquet_file.h"
#include "lake/table.h"

namespace tailrace::lake {

/// A deleted row of a data file. Small, since an upserted table keeps all of its own in memory.
struct Deletion {
  /// NotImplemented unless both fit.
  static arrow::Result<Deletion> Make(int64_t position, int64_t snapshot);

  uint32_t position;
  uint32_t snapshot;  ///< The one that deleted it.

  auto operator<=>(const Deletion&) const = default;
};

/// By ascending position, without repeats.
using Deletions = std::vector<Deletion>;

/// A position that is in both keeps its snapshot in `first`.
Deletions Merge(const Deletions& first, const Deletions& second);

struct DeleteFile {
  int64_t id = 0;
  std::string path;
  std::string format;
  int64_t begin_snapshot = 0;
  int64_t rows = 0;

  bool operator==(const DeleteFile&) const = default;
};

/// A field of an imported file, which has names where others have ids.
struct MappedField {
  std::string name;
  int64_t column_id = 0;
  /// Its value is in the file's path.
  bool is_partition = false;
  std::vector<MappedField> children;

  bool operator==(const MappedField&) const = default;
};

struct DataFile {
  int64_t id = 0;
  std::string path;
  int64_t rows = 0;
  int64_t bytes = 0;
  int64_t first_row_id = 0;
  /// Empty unless it was added from outside the lake.
  std::vector<MappedField> mapping;
  std::optional<DeleteFile> delete_file;
  Deletions inlined_deletions;

  bool operator==(const DataFile&) const = default;
};

/// The catalog's table for DuckDB's small deletes from a table's files. It need not exist.
std::string InlinedDeletionsTable(const Table& table);

/// A delete file that no commit names yet.
struct NewDeleteFile {
  std::unique_ptr<ParquetFile> file;
  int64_t first_snapshot = 0;
  int64_t last_snapshot = 0;
};

/// Starts to write `deletions`, of which there must be some, on `pool` if there is one. Call the
/// file's `Finish` before it is listed.
NewDeleteFile WriteDeleteFile(const Storage& storage, const Table& table,
                              const std::string& data_file_path, const Deletions& deletions,
                              ThreadPool* pool = nullptr);

/// Makes `written`, which holds all of the file's deletions, the only place that does. Left
/// inlined, they would get a second delete file at DuckDB's next flush. Returns the new entry.
arrow::Result<DeleteFile> ReplaceDeleteFile(Transaction& transaction, Snapshot& snapshot,
                                            const Table& table, const DataFile& file,
                                            const NewDeleteFile& written);

/// Ends a data file that has no inlined deletions, and its delete file.
arrow::Status EndDataFile(Transaction& transaction, const Snapshot& snapshot, const DataFile& file);

}  // namespace tailrace::lake
