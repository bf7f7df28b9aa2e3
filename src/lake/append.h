#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <arrow/result.h>

#include "lake/pending_rows.h"

namespace tailrace::lake {

struct AppendedFile {
  int64_t id = 0;
  /// As it is now. Files of one table share it.
  std::shared_ptr<const Table> table;
};

/// Adds finished files of new rows to their tables, and widens those tables' statistics. Stale if a
/// file is gone or too old, or if its rows no longer fit its table.
arrow::Result<std::vector<AppendedFile>> AppendPending(const Catalog& catalog,
                                                       Transaction& transaction, Snapshot& snapshot,
                                                       std::span<const PendingFile> files);

/// The table as it is now. Stale unless rows that were made for it as it `was` still fit.
arrow::Result<Table> CurrentTable(const Catalog& catalog, Transaction& transaction,
                                  const Table& was);

/// Where a file's rows come from, if they are not new.
struct Origin {
  /// Unset if the file holds its rows' ids.
  std::optional<int64_t> first_row_id;
  /// Unset if that is the snapshot that lists it.
  std::optional<int64_t> first_snapshot;
  /// Set if the file says when each row was added.
  std::optional<int64_t> last_snapshot;
};

/// Lists a file with the statistics of `table`'s columns, leaving the table's own alone. Returns
/// its id.
arrow::Result<int64_t> RegisterFile(Transaction& transaction, Snapshot& snapshot,
                                    const Table& table, const FileSummary& file,
                                    const Origin& origin = {});

/// Leaves a file that the catalog no longer lists to be deleted after a grace period.
arrow::Status ScheduleDeletion(Transaction& transaction, const std::string& time, int64_t file_id,
                               const std::string& path);

}  // namespace tailrace::lake
