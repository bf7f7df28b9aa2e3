#pragma once

#include <arrow/status.h>

#include "pipeline/connect/worker_settings.h"
#include "tailrace/lake/lake.h"

namespace tailrace::connect {

struct LakeFaults {
  arrow::Status catalog;
  arrow::Status data;
};

/// Keeps a caller's lake, which must be well formed, from the files and sockets that the worker has
/// not allowed, and from the credentials in the worker's environment. The paths that its catalog
/// holds are checked as they are used. Touches no lake.
LakeFaults ConfineLake(const WorkerSettings& worker, LakeOptions& lake);

}  // namespace tailrace::connect
