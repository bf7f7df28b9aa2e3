#pragma once

#include <arrow/status.h>
#include <arrow/type_fwd.h>

#include "duck/c_api.h"

namespace tailrace::duck {

/// Fails if a column of a result's chunk holds a value that Arrow's `type` cannot, and that
/// DuckDB's export would wrap or pass as it is: a very long interval, or the time 24:00:00.
arrow::Status CheckExportable(c::Vector* values, c::Index count, const arrow::DataType& type);

}  // namespace tailrace::duck
