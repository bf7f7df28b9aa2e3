#pragma once

#include <cstdint>
#include <future>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "base/storage.h"
#include "lake/column.h"
#include "lake/file_options.h"
#include "lake/partitioning.h"
#include "lake/statistics.h"
#include "tailrace/base/thread_pool.h"

namespace tailrace::lake {

struct EncodedChunk;

/// What the catalog records of a finished file.
struct FileSummary {
  std::string name;  ///< Within its table's folder.
  int64_t rows = 0;
  int64_t bytes = 0;
  int64_t footer_bytes = 0;
  /// By the id of the leaf column.
  std::map<int64_t, ColumnStats> stats;
  Partition partition;
};

/// Keeps every position within 32 bits.
inline constexpr int64_t kMaxFileRows = int64_t{1} << 31;

/// Some neighbouring rows of a batch. Much smaller than a slice of it.
struct RowRun {
  BatchPtr batch;
  int64_t offset = 0;
  int64_t length = 0;
};

/// A new Parquet file, which is removed again unless it is kept. One thread at a time may call it.
class ParquetFile {
 public:
  /// Touches nothing yet.
  ParquetFile(Storage storage, const std::string& folder, std::string_view name_suffix,
              Columns columns, const FileOptions& options, const Partition& partition = {});
  /// Waits for the row groups that are being encoded.
  ~ParquetFile();

  /// Encodes a row group on `pool`, and appends it after those added before. `batches` must hold
  /// the columns' own types and names, but may lack columns and fields. A failure is also reported
  /// by every later call.
  std::shared_future<arrow::Status> Add(arrow::RecordBatchVector batches, ThreadPool* pool);
  std::shared_future<arrow::Status> AddRuns(std::vector<RowRun> runs, ThreadPool* pool);
  /// Likewise, for a row group that has been encoded: a chunk for each leaf column.
  void AddChunks(std::vector<EncodedChunk> chunks, int64_t rows, ThreadPool* pool);

  /// Writes the footer on `pool`, after the row groups, of which there must be one.
  void Close(ThreadPool* pool);

  /// Closes the file, waits, and makes it durable. After a bucket's outage has spoilt it, this is
  /// retryable for as long as that lasts, and then stale.
  arrow::Status Finish();

  /// Call this once a commit names the file, or may name it.
  void Keep();

  const std::string& path() const;
  /// Valid until it is closed.
  const Columns& columns() const;
  /// Whether further rows belong in another file.
  bool is_full() const;
  /// Valid after `Finish`.
  const FileSummary& summary() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

/// Stale if DuckDB's cleanup has deleted one of these uncommitted files.
arrow::Status CheckPresent(const Storage& storage, const std::vector<std::string>& paths);

}  // namespace tailrace::lake
