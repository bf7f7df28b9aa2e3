#pragma once

#include <memory>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/ops/formula.h"

namespace tailrace {

/// A formula that is ready for batches of one schema.
struct BoundFormula {
  /// Null if only running can tell.
  std::shared_ptr<arrow::DataType> type;
  /// Gives one value for each row. Thread-safe.
  Formula::Callback evaluate;
};

/// With a `type`, values are cast to it as `Column` describes.
arrow::Result<BoundFormula> Bind(const Formula& formula,
                                 const std::shared_ptr<arrow::Schema>& input,
                                 const std::shared_ptr<arrow::DataType>& type = nullptr);

}  // namespace tailrace
