#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "codec/connect/sheet.h"
#include "tailrace/codec/codec.h"

namespace tailrace::connect {

/// The connector's own column in every table: when the row was first written.
inline constexpr std::string_view kInsertedAt = "_inserted_at";

/// Puts sheets in the columns of a table, by the DuckLake connector's types. In each sheet, every
/// live value must be spread. For one thread and one sheet's life.
class TableColumns {
 public:
  explicit TableColumns(std::shared_ptr<arrow::Schema> schema);
  ~TableColumns();

  /// Adds the live rows. With `kAsk`, returns false instead if they need new or wider columns.
  bool Write(Sheet& sheet, Growth growth);
  /// About what the rows take so far.
  int64_t bytes() const { return bytes_; }
  /// Makes room for `factor` times what has been written.
  void Extrapolate(double factor);
  /// Leaves out the rows of the records that are `bad`. Ends the object's use.
  arrow::Result<Decoded> Finish(Faults bad);

  /// Instead of `Write`: adds and widens columns as the good rows need.
  void Survey(Sheet& sheet);
  std::shared_ptr<arrow::Schema> Proposal() const;

 private:
  class Target;

  /// Null if the table has no such column.
  Target* TargetOf(Column& column);
  void Add(std::shared_ptr<arrow::Field> field);
  bool CanAdd(const Column& column, size_t others) const;
  void FailForNoColumn(Sheet& sheet, int row, const Column& column) const;
  bool WriteColumn(Sheet& sheet, Rows rows, const Column& column, Target& target, Growth growth);
  void SurveyRow(Sheet& sheet, int row);

  std::shared_ptr<arrow::Schema> schema_;
  std::vector<std::unique_ptr<Target>> targets_;
  std::unordered_map<std::string, int> by_lower_name_;
  std::vector<int32_t> record_of_row_;
  int64_t bytes_ = 0;
  bool surveyed_a_row_ = false;
  int64_t now_us_;
};

}  // namespace tailrace::connect
