#pragma once

#include <cstdint>
#include <deque>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include <arrow/result.h>

#include "lake/catalog.h"
#include "lake/parquet_file.h"
#include "lake/table.h"

namespace tailrace::lake {

/// A table as a writer last saw it.
struct Destination {
  Table table;
  FileOptions options;
};

/// A file of new rows that no commit names yet.
struct PendingFile {
  std::shared_ptr<const Destination> destination;
  std::unique_ptr<ParquetFile> file;
  int64_t begun_us = 0;
};

/// DuckDB's cleanup deletes old files that no commit names, so one this old is never committed.
inline constexpr int64_t kMaxPendingUs = int64_t{3600} * 1'000'000;

/// Gathers the uncommitted rows of any number of tables into row groups and files, in bounded
/// memory and with few files open. One thread at a time may call it.
class PendingRows {
 public:
  PendingRows(const Catalog& catalog, ThreadPool* pool) : catalog_(catalog), pool_(pool) {}

  /// `rows` come from a `RowFitter` for the destination. Waits if encoding has fallen behind.
  arrow::Status Add(const std::shared_ptr<const Destination>& destination, const BatchPtr& rows);

  /// Starts writing out what is left, and hands over the files.
  std::vector<PendingFile> Seal();
  void Clear();

  /// Whether a file is full, or there are many, or the first is getting old.
  bool wants_commit() const;

 private:
  struct Buffer {
    std::shared_ptr<const Destination> destination;
    arrow::RecordBatchVector batches;
    int64_t rows = 0;
    int64_t bytes = 0;
    /// One of `files_`, or null.
    ParquetFile* open_file = nullptr;
  };

  struct Encoding {
    std::shared_future<arrow::Status> done;
    int64_t bytes;
  };

  void Redirect(Buffer& buffer, const std::shared_ptr<const Destination>& destination);
  void Flush(Buffer& buffer);
  void CloseFile(Buffer& buffer);
  arrow::Status KeepWithinMemory();

  const Catalog& catalog_;
  ThreadPool* const pool_;
  /// By table id.
  std::map<int64_t, Buffer> buffers_;
  int64_t buffered_bytes_ = 0;
  std::vector<PendingFile> files_;
  int open_files_ = 0;
  bool has_full_file_ = false;
  std::deque<Encoding> encoding_;
  int64_t encoding_bytes_ = 0;
};

}  // namespace tailrace::lake
