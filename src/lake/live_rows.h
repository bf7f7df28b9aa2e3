#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "lake/storage.h"
#include "lake/table.h"

namespace tailrace::lake {

/// The snapshot that deleted each deleted position of a data file.
using Deletions = std::map<int64_t, int64_t>;

struct DeleteFile {
  int64_t id = 0;
  std::string path;
  std::string format;
  int64_t begin_snapshot = 0;
  int64_t rows = 0;

  bool operator==(const DeleteFile&) const = default;
};

struct DataFile {
  int64_t id = 0;
  std::string path;
  int64_t rows = 0;
  int64_t bytes = 0;
  int64_t first_row_id = 0;
  /// Added from outside the lake, so its columns have no ids.
  bool imported = false;
  std::optional<DeleteFile> delete_file;
  Deletions inlined_deletions;

  bool operator==(const DataFile&) const = default;
};

/// Rows that DuckDB keeps in a table of the catalog.
struct InlinedRows {
  std::string table;
  /// As they were when that table was made.
  Columns columns;
  /// Three system columns, of which the first is the row id, and then the values as text.
  SqlRows rows;
};

/// Where a table's present rows are.
struct LiveRows {
  std::vector<DataFile> files;
  std::vector<InlinedRows> inlined;

  int64_t count() const;
};

arrow::Result<LiveRows> ListLiveRows(Transaction& transaction, const Table& table);

/// The catalog's table for DuckDB's small deletes from a table's files. It need not exist.
std::string InlinedDeletionsTable(const Table& table);

/// All of a file's deletions, from both places. NotImplemented for a deletion vector.
arrow::Result<Deletions> ReadDeletions(const Storage& storage, const DataFile& file);

/// Reads rows as given columns, whatever names and types those had when the rows were written.
class RowReader {
 public:
  /// Takes a batch, and returns whether it wants more.
  using Visitor = std::function<arrow::Result<bool>(const BatchPtr&)>;

  /// `columns` may include `kRowIdColumn`.
  RowReader(Storage storage, Columns columns)
      : storage_(std::move(storage)), columns_(std::move(columns)) {}

  /// NotImplemented, with the reason, for a file of a kind that we cannot read.
  arrow::Status Read(const DataFile& file, const Visitor& visit);
  arrow::Status Read(const InlinedRows& inlined, const Visitor& visit);

  /// After a failure: the id of the column whose type would have changed a value, if that was why.
  std::optional<int64_t> unfit_column() const { return unfit_column_; }

 private:
  arrow::Result<ArrayPtr> Project(const ArrayPtr& values, const Column& stored,
                                  const Column& wanted);
  arrow::Result<arrow::ArrayVector> ProjectFields(const arrow::ArrayVector& fields, int64_t length,
                                                  const Columns& stored, const Columns& wanted);
  arrow::Result<BatchPtr> ProjectRows(const arrow::ArrayVector& fields, int64_t length,
                                      const Columns& stored);

  Storage storage_;
  Columns columns_;
  std::optional<int64_t> unfit_column_;
};

}  // namespace tailrace::lake
