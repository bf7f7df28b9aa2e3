#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <arrow/result.h>

#include "lake/column.h"
#include "lake/file_options.h"
#include "lake/partitioning.h"
#include "lake/snapshot.h"
#include "lake/transaction.h"

namespace tailrace::lake {

/// A table of the schema `main`, as the catalog has it.
struct Table {
  int64_t id = 0;
  int64_t schema_id = 0;
  std::string uuid;
  std::string name;
  /// Absolute, and ends in a slash.
  std::string folder;
  Columns columns;
  /// Unset, with no keys, unless it is partitioned.
  std::optional<int64_t> partition_id;
  PartitionKeys partition_keys;

  bool operator==(const Table&) const = default;
};

/// A path of the catalog's, given whether it is relative and the folder that it then starts from.
std::string FullPath(const std::string& folder, const SqlValue& path, const SqlValue& is_relative);

/// Without regard to case.
arrow::Result<std::optional<Table>> FindTable(Transaction& transaction,
                                              const std::string& data_path,
                                              const std::string& name);
arrow::Result<std::optional<Table>> FindTable(Transaction& transaction,
                                              const std::string& data_path, int64_t id);

/// A table's columns as they were at a snapshot.
arrow::Result<Columns> ReadColumns(Transaction& transaction, int64_t table_id, int64_t snapshot_id);

/// What the lake's options, and those of the table and its schema, ask of new files.
arrow::Result<FileOptions> ReadFileOptions(Transaction& transaction, const Table& table);

/// A configuration fault, saying why, unless we can append to `table`.
arrow::Status CheckWritable(const Table& table);

/// Adds a table without columns. `AlterTable` must follow.
arrow::Result<Table> CreateTable(Transaction& transaction, Snapshot& snapshot,
                                 const std::string& data_path, const std::string& name);

/// Adds the `columns` that have no id, giving them one, and stores the types that have changed.
arrow::Status AlterTable(Transaction& transaction, Snapshot& snapshot, const Table& table,
                         Columns& columns);

/// Partitions a table that this snapshot has made, and that has got its `columns`.
arrow::Status PartitionTable(Transaction& transaction, Snapshot& snapshot, int64_t table_id,
                             const Columns& columns, const PartitionKeys& keys);

}  // namespace tailrace::lake
