#pragma once

#include <arrow/status.h>

#include "tailrace/base/status.h"

namespace tailrace {

/// Whether a failure in a user's code may be laid on the rows that it was given.
inline bool IsRowsFault(const arrow::Status& status) {
  return FailureOf(status) == Failure::kOther && !status.IsOutOfMemory() && !status.IsCancelled();
}

}  // namespace tailrace
