#pragma once

#include <vector>

#include <arrow/result.h>

#include "ops/transform.h"
#include "sql/view_query.h"

namespace tailrace::sql {

/// Plans `query` for batches of the first of `relations`, as if the others were empty. Such plans
/// for each relation in turn have equal outputs, and together give the query's rows.
arrow::Result<Transform> PlanStateless(const ViewQuery& query,
                                       const std::vector<Relation>& relations);

}  // namespace tailrace::sql
