#pragma once

#include <arrow/result.h>

#include "cli/serving.h"
#include "pipeline/connect/worker_settings.h"
#include "tailrace/pipeline/job.h"

namespace tailrace::cli {

struct ConnectArguments {
  connect::WorkerArguments worker;
  HttpArguments http;
  JobOptions options;
};

/// Runs a worker until a signal stops it.
arrow::Status Connect(const ConnectArguments& arguments, bool json);

}  // namespace tailrace::cli
