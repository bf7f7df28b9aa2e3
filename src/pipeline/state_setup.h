#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "pipeline/lineage.h"
#include "tailrace/kafka/cluster.h"
#include "tailrace/pipeline/plan.h"
#include "tailrace/runtime/runner.h"

// What a pipeline's keys for time and state come to.

namespace tailrace {

void CheckStateKeys(const PipelineSpec& spec, Problems& problems);

/// Reports the views that would keep state over `untyped` sources, whose columns nothing tells.
void RefuseUntypedState(const PipelineSpec& spec, const Lineage& lineage,
                        const std::vector<std::string>& untyped, Problems& problems);

/// Copies the source's time and partitioning.
void SetStateKeys(const SourceSpec& spec, Source& source);

/// `sink`, keyed by its rows' group if it has no key and they have one.
arrow::Result<SinkSpec> KeyedByGroup(SinkSpec sink, const Topology& topology, Node parent);

bool HasStatefulNodes(const Topology& topology);

/// Tells each source how many partitions it has, which may save a repartition. One that has begun
/// to be used is kept. One attempt.
arrow::Status CountPartitions(const PipelineSpec& spec, Cluster& cluster, Topology& topology);

/// Empty if checkpoints go elsewhere.
std::string StateTopic(const PipelineSpec& spec, const StageSpec& stage);
arrow::Result<std::shared_ptr<CheckpointStore>> StoreFor(const PipelineSpec& spec,
                                                         const StageSpec& stage);

std::string BarrierGroup(const PipelineSpec& spec);
/// Nothing for a stage that has no state to keep at a cut, or could not be restored to one.
std::optional<BarrierOptions> BarriersFor(const PipelineSpec& spec, const StageSpec& stage,
                                          const std::vector<StageSpec>& stages);

}  // namespace tailrace
