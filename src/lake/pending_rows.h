#pragma once

#include <cstdint>
#include <deque>
#include <future>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include <arrow/result.h>

#include "lake/catalog.h"
#include "lake/parquet_file.h"
#include "lake/table.h"

namespace tailrace {
class KeyTable;
}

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
  /// Above 0, and unique among the files of one `PendingRows`.
  uint32_t serial = 0;
};

/// Where a row is going to be.
struct RowPlace {
  uint32_t file;  ///< A `PendingFile::serial`.
  uint32_t position;
};

/// DuckDB's cleanup deletes old files that no commit names, so one this old is never committed.
inline constexpr int64_t kMaxPendingUs = int64_t{3600} * 1'000'000;

/// What holding on to these arrays costs.
int64_t MemoryOf(const arrow::ArrayDataVector& arrays);

/// Gathers the uncommitted rows of any number of tables and partitions into row groups and files,
/// in bounded memory and with few files open. One thread at a time may call it.
class PendingRows {
 public:
  PendingRows(const Catalog& catalog, ThreadPool* pool);
  ~PendingRows();

  /// `rows` come from a `RowFitter` for the destination. Appends each one's place to `places`, if
  /// that is given. Waits if encoding has fallen behind.
  arrow::Status Add(const std::shared_ptr<const Destination>& destination, const BatchPtr& rows,
                    std::vector<RowPlace>* places = nullptr);

  /// Starts writing out what is left, and hands over the files.
  std::vector<PendingFile> Seal();
  void Clear();

  /// Whether a file is full, or there are many, or the first is getting old.
  bool wants_commit() const;
  int64_t memory_bytes() const { return buffered_bytes_ + encoding_bytes_; }

 private:
  /// Counts a batch among the buffered bytes for as long as any partition waits with some of it.
  using Charge = std::shared_ptr<void>;

  /// One partition's rows.
  struct Buffer {
    std::shared_ptr<const Destination> destination;
    Partition partition;
    std::vector<RowRun> runs;
    std::vector<Charge> charges;
    int64_t rows = 0;
    int64_t bytes = 0;
    /// Of the file that these rows go to, once that is settled, and the rows that it has already.
    uint32_t serial = 0;
    int64_t file_rows = 0;
    /// Whether someone has been told where these rows go.
    bool has_places = false;
    /// One of `files_`, or null.
    ParquetFile* open_file = nullptr;
  };

  struct Target {
    std::shared_ptr<const Destination> destination;
    /// Gives the indexes of `buffers`. Null unless the table is partitioned.
    std::unique_ptr<KeyTable> partitions;
    std::deque<Buffer> buffers;
  };

  struct Encoding {
    std::shared_future<arrow::Status> done;
    int64_t bytes;
  };

  void Redirect(Target& target, const std::shared_ptr<const Destination>& destination);
  /// The index of each row's buffer.
  static arrow::Result<std::vector<uint32_t>> Route(Target& target, const arrow::RecordBatch& rows);
  /// Adds `rows`, in which those of one buffer lie together. `places` is empty, or has one for
  /// each.
  arrow::Status AddSorted(Target& target, const BatchPtr& rows,
                          std::span<const std::pair<uint32_t, int64_t>> rows_by_buffer,
                          std::span<RowPlace> places);
  void Flush(Buffer& buffer);
  void CloseFile(Buffer& buffer);
  arrow::Status KeepWithinMemory();
  arrow::Status AwaitEncoding();

  const Catalog& catalog_;
  ThreadPool* const pool_;
  int64_t buffered_bytes_ = 0;
  /// By table id.
  std::map<int64_t, Target> targets_;
  std::vector<PendingFile> files_;
  uint32_t last_serial_ = 0;
  int open_files_ = 0;
  bool has_full_file_ = false;
  std::deque<Encoding> encoding_;
  int64_t encoding_bytes_ = 0;
};

}  // namespace tailrace::lake
