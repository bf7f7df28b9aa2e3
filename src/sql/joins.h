#pragma once

#include <arrow/status.h>

#include "sql/planner.h"
#include "tailrace/ops/lookup_table.h"

namespace tailrace::sql {

/// Lowers the joins in a SELECT's FROM clause that have a stream or a look-up table on both sides.
/// They leave one table, to which the other clauses are made to refer.
arrow::Status LowerJoins(Planner& planner, duck::Tree& select);

/// Refuses any mention of one of `lookups`, whose names are in lower case, but as a side of a join.
arrow::Status CheckLookups(const duck::Tree& query, const Lookups& lookups, duck::UserText user);

}  // namespace tailrace::sql
