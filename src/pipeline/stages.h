#pragma once

#include <memory>

#include <arrow/result.h>

#include "tailrace/base/thread_pool.h"
#include "tailrace/kafka/cluster.h"
#include "tailrace/kafka/consumer.h"
#include "tailrace/kafka/producer.h"
#include "tailrace/pipeline/plan.h"
#include "tailrace/runtime/committer.h"

namespace tailrace {

bool WritesTopics(const PipelineSpec& spec);

/// Unset takes the committer's default.
std::optional<int64_t> CommitEveryMs(const PipelineSpec& spec, const StageSpec& stage);

/// Where the lake stage puts its dead letters.
std::string RejectsTable(const PipelineSpec& spec);

/// Where a replay of the topic stage's dead letters keeps its progress.
std::string ReplayedTopic(const PipelineSpec& spec);

struct StageClients {
  std::unique_ptr<Consumer> consumer;
  std::unique_ptr<Producer> producer;
  std::unique_ptr<Committer> committer;
};

/// Joins no group and writes nothing. `cluster` and `pool` must outlive the result.
arrow::Result<StageClients> ConnectStage(const PipelineSpec& spec, const StageSpec& stage,
                                         Cluster& cluster, const std::shared_ptr<Lake>& lake,
                                         ThreadPool* pool);

}  // namespace tailrace
