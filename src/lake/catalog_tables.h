#pragma once

#include <string>

#include <arrow/status.h>

#include "lake/column.h"
#include "lake/sql_connection.h"

namespace tailrace::lake {

/// Creates the empty tables of a DuckLake 1.0 catalog.
arrow::Status CreateDuckLakeTables(SqlConnection& connection);

/// Creates Tailrace's own empty tables, and the indexes that keep a commit's cost flat.
arrow::Status CreateSideTables(SqlConnection& connection);

/// The SQL type in which DuckDB keeps a column's inlined values.
std::string InlinedType(Dialect dialect, const Column& column);

}  // namespace tailrace::lake
