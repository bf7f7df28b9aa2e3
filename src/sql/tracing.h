#pragma once

#include <string>
#include <vector>

#include <arrow/result.h>

#include "duck/inputs.h"
#include "duck/query.h"
#include "sql/view_query.h"

namespace tailrace::sql {

/// A query over `duck::Inputs` whose rows say which input row they came from.
struct TracedQuery {
  std::string sql;
  duck::Inputs inputs;
  /// The query's own columns, with distinct names; then hidden ones; last, the row's number.
  std::vector<duck::ResultColumn> columns;
  int visible_columns = 0;
};

/// Rewrites `query` so that each SELECT over a stream passes on the row's number, and the metadata
/// columns that the query names, without `*` or `COLUMNS` seeing them. Relation n becomes input n.
/// A failure is a configuration fault, in terms of the user's text.
arrow::Result<TracedQuery> Trace(const ViewQuery& query, const std::vector<Relation>& relations);

/// `fault`, with its place in the text if DuckDB finds the same fault in the query as written.
arrow::Status WithPlace(const arrow::Status& fault, const ViewQuery& query,
                        const std::vector<Relation>& relations);

}  // namespace tailrace::sql
