#pragma once

#include <arrow/status.h>

#include "sql/planner.h"

namespace tailrace::sql {

/// Lowers QUALIFY, if the SELECT has it and is otherwise stateless. The select list is computed
/// first, so only its columns are kept in state.
arrow::Status LowerRanking(Planner& planner, duck::Tree& select);

}  // namespace tailrace::sql
