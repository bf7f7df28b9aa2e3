#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <arrow/type_fwd.h>

#include "lake/column.h"

namespace tailrace::lake {

/// Why each column's type stays as it is and what to do about it, by column id.
using FixedTypes = std::map<int64_t, std::string>;

struct SchemaPlan {
  /// The old columns in their order, and then new ones without ids. Likewise in each struct.
  Columns columns;
  /// The ids of the columns that become `double`, for which the table must be rewritten.
  std::vector<int64_t> rewritten;
};

/// What `columns` should become to hold `proposed`. Leaves out the fields that no table could hold,
/// and adds to `fixed` the columns whose type differs and cannot widen.
SchemaPlan PlanSchema(const Columns& columns, const arrow::Schema& proposed, FixedTypes& fixed);

}  // namespace tailrace::lake
