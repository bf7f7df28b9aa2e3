#include "pipeline/stages.h"

#include <algorithm>

#include "base/text.h"
#include "pipeline/connect/connector.h"
#include "pipeline/connect/dead_letter_topic.h"
#include "pipeline/lineage.h"
#include "pipeline/state_setup.h"
#include "tailrace/runtime/kafka_committer.h"
#include "tailrace/runtime/lake_committer.h"
#include "topology/graph.h"
#include "topology/placement.h"

namespace tailrace {
namespace {

std::string RejectsTopic(const PipelineSpec& spec) {
  return spec.rejects_to.empty() ? spec.name + "-rejects" : spec.rejects_to;
}

}  // namespace

bool WritesTopics(const PipelineSpec& spec) {
  return std::ranges::any_of(spec.sinks, [](const SinkSpec& sink) { return !sink.topic.empty(); });
}

std::optional<int64_t> CommitEveryMs(const PipelineSpec& spec, const StageSpec& stage) {
  const auto given = spec.commit_every.transform([](auto every) { return int64_t{every.count()}; });
  // A stage that only feeds the other need not hurry, and must not add much to its wait.
  constexpr int64_t kFeedEveryMs = 1000;
  if (!stage.to_lake && stage.sinks.empty()) {
    return std::min(given.value_or(kFeedEveryMs), 10 * kFeedEveryMs);
  }
  return given;
}

std::string RejectsTable(const PipelineSpec& spec) {
  return spec.rejects_to.empty() ? LakeCommitterOptions().rejects_table : spec.rejects_to;
}

std::string ReplayedTopic(const PipelineSpec& spec) { return spec.name + "-replayed"; }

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

std::vector<StageSpec> StagesOf(const PipelineSpec& spec, const Topology& topology) {
  std::vector<StageSpec> stages = StagesOf(spec);
  const Topology placed = Placed(topology);
  if (!WritesTopics(spec) && !ExchangesOf(placed).empty()) {
    stages[0].group = spec.name + "-tables";
    stages.push_back({.name = "topics", .group = spec.name, .rejects_to = RejectsTopic(spec)});
  }
  for (StageSpec& stage : stages) {
    stage.topology = stage.to_lake ? placed.TableStage() : placed.TopicStage();
    if (PrintOf(stage.topology).empty() && ExchangesOf(stage.topology).empty()) continue;
    stage.exactly_once = true;  // A record read twice would be counted twice.
    stage.sources = spec.sources;
    std::erase_if(stage.sources, [&](const SourceSpec& source) {
      return std::ranges::none_of(stage.topology.entries(), [&](const Topology::Entry& entry) {
        return RoleOf<Source>(entry) && entry.name == source.name;
      });
    });
  }
  return stages;
}

std::vector<std::string> InternalTopics(const PipelineSpec& spec,
                                        const std::vector<StageSpec>& stages) {
  std::vector<std::string> topics;
  if (WritesTopics(spec) || stages.size() > 1) {
    topics = {spec.name + "-positions", RejectsTopic(spec)};
  }
  for (const StageSpec& stage : stages) {
    if (KeepsState(stage.topology)) topics.push_back(StateTopic(spec, stage));
    if (stage.to_lake) continue;
    for (const auto& exchange : ExchangesOf(stage.topology)) {
      topics.push_back(exchange->TopicIn(spec.name));
    }
  }
  std::erase(topics, "");
  return topics;
}

std::vector<std::string> OwnTopics(const PipelineSpec& spec, const std::vector<StageSpec>& stages) {
  std::vector<std::string> topics = InternalTopics(spec, stages);
  topics.push_back(ReplayedTopic(spec));
  if (spec.connector && spec.connector->dead_letters) {
    topics.push_back(spec.connector->dead_letters->topic);
  }
  for (const SinkSpec& sink : spec.sinks) {
    if (!sink.topic.empty()) topics.push_back(sink.topic);
  }
  return topics;
}

arrow::Result<StageClients> ConnectStage(const PipelineSpec& spec, const StageSpec& stage,
                                         Cluster& cluster, const std::shared_ptr<Lake>& lake,
                                         ThreadPool* pool) {
  StageClients clients;
  ARROW_ASSIGN_OR_RAISE(
      clients.consumer,
      MakeConsumer(spec.kafka,
                   {.group = stage.group, .pair_partitions = !PrintOf(stage.topology).empty()}));
  if (stage.to_lake) {
    LakeCommitterOptions options{spec.name, stage.name, stage.rejects_to, pool};
    options.commit_rows = spec.commit_rows.value_or(INT64_MAX);
    ARROW_ASSIGN_OR_RAISE(options.send_rejects, connect::MakeDeadLetterSender(spec.connector));
    ARROW_ASSIGN_OR_RAISE(clients.committer, MakeLakeCommitter(lake, std::move(options)));
    return clients;
  }
  ClientOptions client = spec.kafka;
  // A commit flushes, so batches may as well fill.
  if (!stage.exactly_once) client.properties.try_emplace("linger.ms", "1000");
  ProducerOptions options;
  if (stage.exactly_once) options.transactional_id = spec.name + "-" + NewUuid();
  options.transaction_timeout_ms += CommitEveryMs(spec, stage).value_or(0);
  ARROW_ASSIGN_OR_RAISE(clients.producer, MakeProducer(client, options));
  ARROW_ASSIGN_OR_RAISE(clients.committer,
                        MakeKafkaCommitter(cluster, *clients.consumer, *clients.producer,
                                           {spec.name, stage.rejects_to, spec.kafka}));
  return clients;
}

}  // namespace tailrace
