#pragma once

#include <cstdint>
#include <optional>

#include <arrow/status.h>

#include "lake/parquet_file.h"
#include "lake/table.h"

namespace tailrace::lake {

/// Adds a file of new rows to `table`, and widens the table's statistics.
arrow::Status AppendFile(Transaction& transaction, Snapshot& snapshot, const Table& table,
                         const FileSummary& file);

/// Lists a file and its statistics, leaving the table's alone. Without `first_row_id`, the file
/// must hold its rows' ids.
arrow::Status RegisterFile(Transaction& transaction, Snapshot& snapshot, const Table& table,
                           const FileSummary& file, std::optional<int64_t> first_row_id);

}  // namespace tailrace::lake
