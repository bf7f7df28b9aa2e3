#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "cli/grid.h"
#include "pipeline/shown.h"

namespace tailrace::cli {

/// Adds a row, or a note for a tombstone or a bad record. `before` are the row's first cells;
/// `record` is null for a row of a table.
void AddToGrid(const Shown& shown, const RecordView* record, int32_t partition, Grid::Cells before,
               Grid& grid);

/// A row as it is. A tombstone is `{"__tombstone": ...}` and a bad record `{"__bad_record": ...}`,
/// around `EnvelopeJson`.
std::string RowJson(const Shown& shown, const RecordView* record, int32_t partition);

/// An object with the record's position, timestamp, key, headers and value.
std::string EnvelopeJson(const Shown& shown, const RecordView& record, int32_t partition);

/// The same metadata, for a table.
Grid::Cells MetadataCells(const RecordView& record, int32_t partition);

/// A key or a value as a cell.
std::string BytesCell(std::optional<std::string_view> bytes);

arrow::Result<std::vector<Shown>> ShowTable(const arrow::Table& table);

}  // namespace tailrace::cli
