#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/pipeline/pipeline_file.h"
#include "tailrace/pipeline/plan.h"
#include "tailrace/topology/test_driver.h"

namespace tailrace {

// Looking at a pipeline without writing anything. Each function makes one attempt, so an outage is
// a retryable failure.

/// Plans the pipeline, adds its faults to `problems`, and resolves its name if the lake exists.
/// Asks the brokers only for a sample. `registry` is as for `PlanPipeline`.
arrow::Result<Plan> CheckPipeline(PipelineSpec& spec, Problems& problems,
                                  std::shared_ptr<Registry> registry = nullptr);

struct PreviewOptions {
  /// By source name: a file to read instead of Kafka. It has a value on each line, uncompressed, or
  /// for the format `arrow` is one IPC stream. For Avro and Protobuf it is JSON Lines.
  std::map<std::string, std::string> inputs;
  /// How many of each source's records are run.
  int64_t records = 20;
};

struct PreviewResult {
  std::map<std::string, std::shared_ptr<arrow::Table>> tables;
  std::map<std::string, std::vector<TestRecord>> topics;
  /// Whatever the pipeline's policy. The offset of a record from a file is its line.
  std::vector<TestReject> rejects;
  /// Knows the schemas of `topics`, none of which was registered. May be null.
  std::shared_ptr<Registry> registry;
};

/// What the sinks would get from some records. A configuration fault if the pipeline has any.
arrow::Result<PreviewResult> PreviewPipeline(PipelineDraft draft, const PreviewOptions& options);

}  // namespace tailrace
