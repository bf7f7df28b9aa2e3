#pragma once

#include <memory>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "lake/column.h"
#include "lake/schema_plan.h"
#include "tailrace/record/rejects.h"

namespace tailrace::lake {

/// Gives batches of one schema the names, types and defaults of a table's columns.
class RowFitter {
 public:
  /// A configuration fault, naming the column, if no row of `schema` could ever fit.
  static arrow::Result<RowFitter> Make(std::shared_ptr<arrow::Schema> schema,
                                       const Columns& columns, const FixedTypes& fixed);

  bool Takes(const std::shared_ptr<arrow::Schema>& schema) const;

  /// Returns the rows that fit, without the columns that are null in all of them for want of a
  /// field. Adds the other rows to `faults`, in order.
  arrow::Result<BatchPtr> Fit(const arrow::RecordBatch& rows, Faults& faults);

 private:
  struct Target {
    Column column;
    TypePtr type;
    /// The indexes of its field and of the one that marks absences, or -1.
    int source = -1;
    int absences = -1;
    bool converts = false;
    std::string mismatch;
    std::string missing;
    /// Copies of its default, if that is a constant.
    ArrayPtr constants;
  };

  static arrow::Result<ArrayPtr> Defaults(Target& target, int64_t length);
  static arrow::Result<ArrayPtr> FillAbsences(Target& target, const ArrayPtr& values,
                                              const arrow::Array& absences);

  std::shared_ptr<arrow::Schema> input_;
  std::shared_ptr<arrow::Schema> output_;
  std::vector<Target> targets_;
};

}  // namespace tailrace::lake
