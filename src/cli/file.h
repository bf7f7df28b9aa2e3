#pragma once

#include <cstdint>
#include <string>

#include <arrow/result.h>

#include "pipeline/connect/worker_settings.h"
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

/// For a verb that works on what a pipeline has stored: any fault in the file is a failure.
arrow::Result<PipelineSpec> ReadSoundSpec(const FileArguments& file);

/// Prints the pipeline file that does what a connector's config does.
arrow::Status PrintConfig(const FileArguments& file);

/// The fault of a connector or a worker without brokers.
arrow::Status NoBrokers();

}  // namespace tailrace::cli
