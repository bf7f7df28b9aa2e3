#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/codec/json_decoder.h"
#include "tailrace/record/rejects.h"

namespace tailrace {

/// How far columns follow the schemas that records name.
struct Following {
  /// `columns` with what `fields` need added or widened; the same pointer if they need nothing. New
  /// columns are nullable, since a later version may drop them.
  std::shared_ptr<arrow::Schema> Grow(const std::shared_ptr<arrow::Schema>& columns,
                                      const arrow::FieldVector& fields) const;

  bool Pins(const arrow::Field& field) const;

  arrow::FieldVector pinned;
  int max_columns = 0;
};

/// A failure that names two fields whose names differ only in case, if there are any.
arrow::Status CheckDistinctNames(const arrow::FieldVector& fields);

struct FitPolicies {
  bool rescues() const {
    return on_mismatch == OnMismatch::kRescue || on_unknown_field == OnUnknownField::kRescue;
  }

  OnMismatch on_mismatch = OnMismatch::kReject;
  OnUnknownField on_unknown_field = OnUnknownField::kIgnore;
};

/// Takes the rows of one schema into columns of another, by name. Immutable.
class ColumnFit {
 public:
  struct Rows {
    arrow::ArrayDataVector columns;
    std::vector<int32_t> records;  ///< Of each row.
  };

  /// With `following`, a value that has no column is a mismatch, unless it is in a pinned struct.
  /// Otherwise it is an unknown field. To rescue, `target` must have `_rescued`.
  ColumnFit(arrow::FieldVector fields, std::shared_ptr<arrow::Schema> target,
            const Following* following, FitPolicies policies);

  const std::shared_ptr<arrow::Schema>& target() const { return target_; }
  /// A struct of the fields, in the target's types where they are laid out alike.
  const std::shared_ptr<arrow::DataType>& type_to_build() const { return type_to_build_; }
  bool wants_columns() const { return wants_columns_; }
  /// Whether no field fills this column of the target.
  bool lacks(int column) const { return field_of_column_[column] < 0 && column != rescued_; }

  /// From `type_to_build` to the target. Rows that do not fit go, as faults of their records.
  /// What the other rows lose is counted in `counts`.
  arrow::Result<Rows> Apply(Rows rows, Faults& faults, Decoded& counts) const;

 private:
  class Outcome;

  /// Whether what `field` holds beyond its column is unknown, rather than a mismatch.
  bool IsDeclared(const arrow::Field& field) const;
  std::string WhyNoColumn(const arrow::Field& field, Reason& reason) const;

  arrow::FieldVector fields_;
  std::shared_ptr<arrow::Schema> target_;
  const Following* following_;
  FitPolicies policies_;
  int rescued_ = -1;  // The place of `_rescued`, if values go there.
  std::vector<int> field_of_column_;
  std::vector<int> unplaced_;
  std::shared_ptr<arrow::DataType> type_to_build_;
  bool wants_columns_ = false;
};

arrow::Result<ColumnFit::Rows> Pick(ColumnFit::Rows rows, const std::vector<int32_t>& picks);

/// Joins rows of the same columns, in the order of their records.
arrow::Result<ColumnFit::Rows> Interleave(std::vector<ColumnFit::Rows> parts);

}  // namespace tailrace
