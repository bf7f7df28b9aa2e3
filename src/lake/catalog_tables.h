#pragma once

#include <string>

#include <arrow/status.h>

#include "lake/sql_connection.h"

namespace tailrace::lake {

/// Creates the empty tables of a DuckLake 1.0 catalog.
arrow::Status CreateDuckLakeTables(SqlConnection& connection);

/// Creates Tailrace's own empty tables, and the indexes that keep a commit's cost flat.
arrow::Status CreateSideTables(SqlConnection& connection);

}  // namespace tailrace::lake
