#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include <arrow/result.h>

#include "lake/file_copy.h"
#include "lake/pending_rows.h"

namespace tailrace::lake {

/// Writes all of a table's live rows again in new types, keeping their ids and the table's history.
class Rewrite {
 public:
  /// Where the rows are.
  struct Listing {
    static arrow::Result<Listing> Read(Transaction& transaction, const Table& table);

    LiveRows live;
    /// By file id.
    std::map<int64_t, Partition> partitions;
  };

  /// `table` has the new types, and no column without an id.
  Rewrite(const Catalog& catalog, Table table, const FileOptions& options)
      : catalog_(catalog), table_(std::move(table)), options_(options) {}

  /// Writes the new files, and returns the size of the old ones that it read. A later call copies
  /// only files that are new, so that most of the work can come before the catalog is locked.
  /// Fails as `RowReader` does.
  arrow::Result<int64_t> Prepare(const Listing& listing);
  std::optional<int64_t> unfit_column() const { return unfit_column_; }

  /// Swaps the new files for the old rows, which must have been listed in this transaction.
  arrow::Status Apply(Transaction& transaction, Snapshot& snapshot, const LiveRows& live);

  /// Call this once the transaction has or may have committed.
  void Keep();

 private:
  arrow::Status CopyInlined(const std::vector<InlinedRows>& tables);

  const Catalog& catalog_;
  const Table table_;
  const FileOptions options_;
  std::optional<int64_t> unfit_column_;
  /// By the id of the old file.
  std::map<int64_t, FileCopy> copies_;
  std::vector<PendingFile> inlined_;
};

}  // namespace tailrace::lake
