#pragma once

#include <string>
#include <vector>

#include "topology/column_use.h"

namespace tailrace::sql {

/// What a chain of queries reads of its source. It goes by names alone, so it may say too much.
ColumnUse ColumnUseOf(const std::vector<std::string>& queries);

}  // namespace tailrace::sql
