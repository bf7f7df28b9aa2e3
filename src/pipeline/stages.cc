#include "pipeline/stages.h"

#include <algorithm>

#include "base/text.h"
#include "pipeline/lineage.h"
#include "tailrace/runtime/kafka_committer.h"
#include "tailrace/runtime/lake_committer.h"

namespace tailrace {
namespace {

std::string RejectsTopic(const PipelineSpec& spec) {
  return spec.rejects_to.empty() ? spec.name + "-rejects" : spec.rejects_to;
}

}  // namespace

bool WritesTopics(const PipelineSpec& spec) {
  return std::ranges::any_of(spec.sinks, [](const SinkSpec& sink) { return !sink.topic.empty(); });
}

std::string RejectsTable(const PipelineSpec& spec) {
  return spec.rejects_to.empty() ? LakeCommitterOptions().rejects_table : spec.rejects_to;
}

std::vector<StageSpec> StagesOf(const PipelineSpec& spec) {
  StageSpec tables{.name = "tables",
                   .to_lake = true,
                   .group = WritesTopics(spec) ? spec.name + "-tables" : spec.name,
                   .rejects_to = RejectsTable(spec)};
  StageSpec topics{.name = "topics", .group = spec.name, .rejects_to = RejectsTopic(spec)};
  for (const SinkSpec& sink : spec.sinks) {
    (sink.table.empty() ? topics : tables).sinks.push_back(sink);
  }
  topics.exactly_once = std::ranges::any_of(
      topics.sinks, [](const SinkSpec& sink) { return sink.delivery != Delivery::kAtLeastOnce; });

  Problems reported_by_planning;
  const Lineage lineage(spec, reported_by_planning);
  std::vector<StageSpec> stages;
  for (StageSpec* stage : {&tables, &topics}) {
    for (const SourceSpec& source : spec.sources) {
      const auto is_fed = [&](const SinkSpec& sink) { return lineage.Feeds(source, sink.from); };
      if (std::ranges::any_of(stage->sinks, is_fed)) stage->sources.push_back(source);
    }
    if (!stage->sinks.empty()) stages.push_back(std::move(*stage));
  }
  return stages;
}

std::vector<std::string> InternalTopics(const PipelineSpec& spec) {
  if (!WritesTopics(spec)) return {};
  return {spec.name + "-positions", RejectsTopic(spec)};
}

std::vector<std::string> OwnTopics(const PipelineSpec& spec) {
  std::vector<std::string> topics = InternalTopics(spec);
  for (const SinkSpec& sink : spec.sinks) {
    if (!sink.topic.empty()) topics.push_back(sink.topic);
  }
  return topics;
}

arrow::Result<StageClients> ConnectStage(const PipelineSpec& spec, const StageSpec& stage,
                                         Cluster& cluster, const std::shared_ptr<Lake>& lake,
                                         ThreadPool* pool) {
  StageClients clients;
  ARROW_ASSIGN_OR_RAISE(clients.consumer, MakeConsumer(spec.kafka, {.group = stage.group}));
  if (stage.to_lake) {
    ARROW_ASSIGN_OR_RAISE(clients.committer,
                          MakeLakeCommitter(lake, {spec.name,
                                                   stage.name,
                                                   stage.rejects_to,
                                                   pool,
                                                   {},
                                                   spec.commit_rows.value_or(INT64_MAX)}));
    return clients;
  }
  ClientOptions client = spec.kafka;
  // A commit flushes, so batches may as well fill.
  if (!stage.exactly_once) client.properties.try_emplace("linger.ms", "1000");
  ProducerOptions options;
  if (stage.exactly_once) options.transactional_id = spec.name + "-" + NewUuid();
  if (spec.commit_every) options.transaction_timeout_ms += spec.commit_every->count();
  ARROW_ASSIGN_OR_RAISE(clients.producer, MakeProducer(client, options));
  ARROW_ASSIGN_OR_RAISE(clients.committer,
                        MakeKafkaCommitter(cluster, *clients.consumer, *clients.producer,
                                           {spec.name, stage.rejects_to, spec.kafka}));
  return clients;
}

}  // namespace tailrace
