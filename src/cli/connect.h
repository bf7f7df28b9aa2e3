#pragma once

#include <string>

#include <arrow/result.h>

#include "cli/serving.h"
#include "pipeline/connect/worker_settings.h"
#include "tailrace/pipeline/job.h"
#include "tailrace/pipeline/pipeline_file.h"

namespace tailrace::cli {

/// A pipeline file, or a connector's config with what its worker would add.
struct FileArguments {
  std::string path;
  connect::WorkerArguments worker;
};

enum class Brokers : uint8_t { kNeeded, kOptional };

arrow::Result<PipelineDraft> ReadDraft(const FileArguments& file,
                                       Brokers brokers = Brokers::kNeeded);

/// Prints the pipeline file that does what a connector's config does.
arrow::Status PrintConfig(const FileArguments& file);

/// For `check`: adds what the lake and, if they answer, the brokers show about a connector.
arrow::Status CheckConnector(PipelineDraft& draft);

/// For `check`: says where a connector without faults takes which records.
arrow::Status PrintConnector(const PipelineSpec& spec, bool json);

struct ConnectArguments {
  connect::WorkerArguments worker;
  HttpArguments http;
  JobOptions options;
};

/// Runs a worker until a signal stops it.
arrow::Status Connect(const ConnectArguments& arguments, bool json);

}  // namespace tailrace::cli
