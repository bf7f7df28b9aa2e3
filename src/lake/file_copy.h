#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <vector>

#include <arrow/result.h>

#include "lake/live_rows.h"

namespace tailrace::lake {

/// A new file that gets the live rows of some old ones of one partition, in order and with their
/// ids. It holds one row group in memory, and the positions that it left out.
class FileCopy {
 public:
  /// The file has `table`'s columns, and if `with_snapshots` says when each row was added.
  FileCopy(Storage storage, Table table, const FileOptions& options, const Partition& partition,
           bool with_snapshots = false);

  /// `snapshot` added the rows, unless the file says otherwise. Fails as `RowReader` does.
  arrow::Status Add(const DataFile& file, int64_t snapshot = 0, const std::stop_token& stop = {});
  std::optional<int64_t> unfit_column() const { return reader_.unfit_column(); }
  arrow::Status Finish();

  /// Null if no row was left.
  const ParquetFile* output() const { return output_.get(); }

  /// Ends the old files, which are as they are `now` and in the order added, and lists the new one
  /// in `table`. Rows that have been deleted since they were copied are deleted from it.
  arrow::Status Replace(Transaction& transaction, Snapshot& snapshot, const Table& table,
                        std::span<const DataFile> now);

  /// Call this once the transaction has or may have committed.
  void Keep();

 private:
  struct Source {
    DataFile file;
    Deletions dropped;
  };

  arrow::Status Append(const BatchPtr& rows);
  arrow::Status Flush();
  arrow::Status StoreDeletions(Transaction& transaction, Snapshot& snapshot, const DataFile& file,
                               const Deletions& deletions);

  const Storage storage_;
  const Table table_;
  const FileOptions options_;
  const bool with_snapshots_;
  std::unique_ptr<ParquetFile> output_;
  RowReader reader_;
  std::vector<Source> sources_;
  int64_t rows_ = 0;
  std::vector<RowRun> group_;
  int64_t group_rows_ = 0;
  int64_t group_bytes_ = 0;
  std::vector<NewDeleteFile> delete_files_;
};

}  // namespace tailrace::lake
