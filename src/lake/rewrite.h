#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include <arrow/result.h>

#include "lake/live_rows.h"
#include "lake/pending_rows.h"

namespace tailrace::lake {

/// Writes all of a table's live rows again in new types, keeping their ids and the table's history.
class Rewrite {
 public:
  /// `table` has the new types, and no column without an id.
  Rewrite(const Catalog& catalog, Table table, const FileOptions& options);

  /// Writes the new files. A later call redoes only what has changed, so that most of the work can
  /// come before the catalog is locked. Fails as `RowReader` does.
  arrow::Status Prepare(const LiveRows& live);
  std::optional<int64_t> unfit_column() const { return reader_.unfit_column(); }

  /// Swaps the new files for the old rows, which must have been listed in this transaction.
  arrow::Status Apply(Transaction& transaction, Snapshot& snapshot);

  /// Call this once the transaction has or may have committed.
  void Keep();

 private:
  struct Replacement {
    DataFile old;
    std::vector<PendingFile> rows;
    /// All of the old file's deletions, if some were inlined.
    NewDeleteFile deletions;
  };

  template <typename Source>
  arrow::Result<std::vector<PendingFile>> Copy(const Source& source);
  arrow::Result<Replacement> Replace(const DataFile& file);
  std::vector<ParquetFile*> NewDataFiles() const;

  const Catalog& catalog_;
  const Table table_;
  /// The table, with a column for its rows' ids.
  const std::shared_ptr<const Destination> destination_;
  RowReader reader_;
  /// By the id of the old file.
  std::map<int64_t, Replacement> files_;
  /// By the name of the catalog's table.
  std::map<std::string, std::vector<PendingFile>> inlined_;
};

}  // namespace tailrace::lake
