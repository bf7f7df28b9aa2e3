#pragma once

#include <arrow/result.h>

#include "sql/planner.h"

namespace tailrace::sql {

/// Whether a SELECT has GROUP BY, HAVING or an aggregate of its own.
arrow::Result<bool> IsGrouped(const duck::Tree& select);

/// Lowers such a SELECT's FROM, WHERE, GROUP BY and HAVING. It then reads one table of groups, to
/// which its select list and any QUALIFY refer.
arrow::Status LowerAggregate(Planner& planner, duck::Tree& select);

/// Lowers DISTINCT, if the SELECT has it and is otherwise stateless.
arrow::Status LowerDistinct(Planner& planner, duck::Tree& select);

}  // namespace tailrace::sql
