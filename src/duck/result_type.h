#pragma once

#include <memory>
#include <string>

#include <arrow/type_fwd.h>

#include "duck/c_api.h"

namespace tailrace::duck {

/// How values of one of DuckDB's types leave it.
struct ResultType {
  /// A plain Arrow type, or JSON or UUID.
  std::shared_ptr<arrow::DataType> type;
  /// The SQL type that DuckDB exports without loss, and that Arrow can cast to `type`.
  std::string exported_as;
  /// Whether `exported_as` differs from the values' own type.
  bool needs_cast = false;
  bool hugeint = false;
};

ResultType ResultTypeOf(c::LogicalType* type);

}  // namespace tailrace::duck
