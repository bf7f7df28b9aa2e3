#pragma once

#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include <arrow/status.h>

#include "tailrace/lake/upkeep.h"
#include "tailrace/pipeline/problems.h"
#include "tailrace/pipeline/spec.h"
#include "tailrace/runtime/runner.h"

namespace tailrace {

struct JobOptions {
  /// For decoding, operators and encoding, over all stages. 0 takes every core.
  int threads = 0;
  /// Ends once every stage has committed all that its topics held at the start.
  bool until_end = false;
  /// The same, and then closes every window.
  bool drain = false;
  /// For the whole process. 0 takes the cgroup's limit, or the machine's memory.
  int64_t memory_limit_bytes = 0;
  /// As in `RunnerOptions`. For a job whose metrics are served.
  bool follows_ends = false;
};

struct JobMetrics {
  /// A record that two stages read counts once.
  Metrics total;
  /// By stage name.
  std::map<std::string, Metrics> stages;
  /// The pipeline's, or the connector's. A default name is only known once there are stages.
  std::string name;
  /// Unset without a lake.
  std::optional<UpkeepMetrics> upkeep;
  /// What all stages' state may take together.
  int64_t state_limit_bytes = 0;
};

/// Runs a pipeline's stages, each on a thread of its own.
class PipelineJob {
 public:
  /// `problems` are those found so far, by `CheckSpec` at least. Touches nothing.
  PipelineJob(PipelineSpec spec, Problems problems, JobOptions options);
  ~PipelineJob();

  /// Plans the pipeline, and fails with every fault if it has any, having changed nothing. Then
  /// runs it, waiting out outages, until it ends, a stage fails, or `stop` is requested. Call once.
  ///
  /// A stop commits what has been read. If an outage prevents that for a few seconds, the stop
  /// still succeeds, and the next run reads those records again.
  arrow::Status Run(const std::stop_token& stop);

  /// Any thread may call this, also after `Run`.
  JobMetrics metrics() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace tailrace
