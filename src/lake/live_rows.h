#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "lake/deletions.h"
#include "lake/table.h"

namespace tailrace::lake {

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
/// Just the files, by ascending id. `condition` is SQL on `f`, a row of `ducklake_data_file`.
arrow::Result<std::vector<DataFile>> ListFiles(Transaction& transaction, const Table& table,
                                               const std::string& condition = "true");

/// All of a file's deletions, from both places.
arrow::Result<Deletions> ReadDeletions(const Storage& storage, const DataFile& file);

/// Reads rows as given columns, whatever names and types those had when the rows were written.
class RowReader {
 public:
  /// Takes a batch, and returns whether it wants more.
  using Visitor = std::function<arrow::Result<bool>(const BatchPtr&)>;

  /// `columns` may include `kRowIdColumn`.
  RowReader(Storage storage, Columns columns)
      : storage_(std::move(storage)), columns_(std::move(columns)) {}

  /// Each gives rows in file order. NotImplemented, with the reason, for a file of a kind that we
  /// cannot read.
  arrow::Status Read(const DataFile& file, const Visitor& visit);
  /// Leaves out `deletions`, in place of the file's own.
  arrow::Status Read(const DataFile& file, const Deletions& deletions, const Visitor& visit);
  /// The rows at `positions`, which ascend. Passes over row groups that have none.
  arrow::Status ReadAt(const DataFile& file, std::span<const uint32_t> positions,
                       const Visitor& visit);
  arrow::Status Read(const InlinedRows& inlined, const Visitor& visit);

  /// After a failure: the id of the column whose type would have changed a value, if that was why.
  std::optional<int64_t> unfit_column() const { return unfit_column_; }

 private:
  /// Gives the rows to keep of a batch, from its first position and its length.
  using Picker = std::function<std::vector<int32_t>(int64_t, int32_t)>;
  using GroupFilter = std::function<bool(int64_t, int64_t)>;

  arrow::Status Scan(const DataFile& file, const GroupFilter& wants_group, const Picker& pick,
                     const Visitor& visit);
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
