#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/pipeline/problems.h"
#include "tailrace/pipeline/spec.h"
#include "tailrace/record/records.h"
#include "tailrace/topology/topology.h"

namespace tailrace {

/// Returns some of a source's records, or none if its topics are empty.
using Sampler = std::function<arrow::Result<std::vector<Records>>(const SourceSpec&)>;

struct Plan {
  /// Sources, views and sinks have their own names in it.
  Topology topology;
  /// The payload columns of each source and view. Null where records will decide them.
  std::map<std::string, std::shared_ptr<arrow::Schema>> columns;
  /// The sources whose sample had no good record. What reads them is typed on its first
  /// batch.
  std::vector<std::string> empty_sources;
};

/// Builds the decoders, views and encoders, adding every fault to `problems`; the plan is of use
/// only if there are none. A source with inferred columns that feeds a view or a topic is sampled,
/// unless `sample` is null or there are faults without that. Fails only if `sample` or the
/// registry does. Without `registry`, the one that `spec` names is used, and waited for.
arrow::Result<Plan> PlanPipeline(const PipelineSpec& spec, const Sampler& sample,
                                 Problems& problems, std::shared_ptr<Registry> registry = nullptr);

/// One consumer group and one committer.
struct StageSpec {
  /// "tables" or "topics".
  std::string name;
  bool to_lake = false;
  bool exactly_once = true;
  std::string group;
  /// The table or topic for dead letters.
  std::string rejects_to;
  std::vector<SourceSpec> sources;
  std::vector<SinkSpec> sinks;
  /// Its part of the plan, if it was made from one.
  Topology topology;
};

/// The stage for the table sinks, then the one for the topic sinks; either may be missing.
std::vector<StageSpec> StagesOf(const PipelineSpec& spec);
/// The same with its plan's `topology`, whose repartitions need the topic stage too.
std::vector<StageSpec> StagesOf(const PipelineSpec& spec, const Topology& topology);

/// The topics that the pipeline makes for its own use. Those for state need its planned `stages`.
std::vector<std::string> InternalTopics(const PipelineSpec& spec,
                                        const std::vector<StageSpec>& stages = {});

/// Those, and its sinks' topics.
std::vector<std::string> OwnTopics(const PipelineSpec& spec,
                                   const std::vector<StageSpec>& stages = {});

}  // namespace tailrace
