#pragma once

#include <string>

#include <arrow/result.h>

#include "lake/column.h"
#include "tailrace/record/rejects.h"

namespace tailrace::lake {

/// Dead letters as rows of the rejects table.
arrow::Result<BatchPtr> RejectRows(const std::string& pipeline, const Rejects& rejects);

}  // namespace tailrace::lake
