#pragma once

#include <optional>
#include <vector>

#include <arrow/result.h>

#include "sql/tracing.h"

namespace tailrace::sql {

/// What DuckDB's plan says about the rows that come from input 0.
struct Lineage {
  /// For each column: the field of input 0 that it copies, if that is certain.
  std::vector<std::optional<int>> fields;
  /// Whether each input row gives exactly one row.
  bool keeps_rows = false;
};

arrow::Result<Lineage> LineageOf(const TracedQuery& query);

}  // namespace tailrace::sql
