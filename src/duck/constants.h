#pragma once

#include <arrow/status.h>

#include "duck/syntax.h"

namespace tailrace::duck {

/// Finds mistakes in a logical plan that DuckDB reports only when a row meets them, and that no row
/// gets past: a string that is not of the type it is cast to, a cast that does not exist, an
/// unknown time zone or date part. They are configuration faults, or else every record would be set
/// aside. What stands in `TRY` or a branch of `CASE` may be meant, and is let through.
arrow::Status CheckConstants(const Tree& plan);

}  // namespace tailrace::duck
