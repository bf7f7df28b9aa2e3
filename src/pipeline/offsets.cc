#include "tailrace/pipeline/offsets.h"

#include "base/text.h"
#include "pipeline/sample.h"
#include "pipeline/stages.h"

namespace tailrace {
namespace {

using Topics = std::map<std::string, TopicInfo>;

arrow::Result<Topics> TopicsOf(const PipelineSpec& spec, const StageSpec& stage, Cluster& cluster) {
  Topics topics;
  for (const SourceSpec& source : stage.sources) {
    ARROW_ASSIGN_OR_RAISE(Topics found, FindTopics(cluster, Undecoded(source), OwnTopics(spec)));
    topics.merge(found);
  }
  return topics;
}

/// Null if there is none yet.
arrow::Result<std::shared_ptr<Lake>> FindLake(PipelineSpec& spec) {
  if (!spec.lake) return nullptr;
  ARROW_ASSIGN_OR_RAISE(auto lake, Lake::OpenIfExists(*spec.lake));
  spec.name = ResolveName(spec.name, lake.get());
  return lake;
}

arrow::Status CheckCanReset(const PipelineSpec& spec, Cluster& cluster) {
  for (const StageSpec& stage : StagesOf(spec)) {
    ARROW_ASSIGN_OR_RAISE(const Topics topics, TopicsOf(spec, stage, cluster));
    if (topics.empty()) {
      return arrow::Status::Invalid("no topic that the pipeline reads exists, so nothing was ",
                                    "moved. Check the topics and the brokers");
    }
    ARROW_ASSIGN_OR_RAISE(const int members, cluster.CountMembers(stage.group));
    if (members > 0) {
      return arrow::Status::Invalid("the pipeline is running: its group ", Quoted(stage.group),
                                    " has members, so nothing was moved. Stop every copy first");
    }
  }
  return arrow::Status::OK();
}

}  // namespace

arrow::Result<std::vector<StageOffsets>> ReadOffsets(PipelineSpec spec) {
  ARROW_ASSIGN_OR_RAISE(const auto cluster, MakeCluster(spec.kafka));
  ARROW_ASSIGN_OR_RAISE(const auto lake, FindLake(spec));
  std::vector<StageOffsets> all;
  for (StageSpec& stage : StagesOf(spec)) {
    ARROW_ASSIGN_OR_RAISE(const Topics topics, TopicsOf(spec, stage, *cluster));
    std::optional<Positions> stored;
    if (lake || !(stage.to_lake || spec.name.contains(kLakePlaceholder))) {
      stage.exactly_once = false;  // Only looking needs no transactional id.
      ARROW_ASSIGN_OR_RAISE(const auto clients, ConnectStage(spec, stage, *cluster, lake, nullptr));
      ARROW_ASSIGN_OR_RAISE(stored, clients.committer->Stored());
    }
    ARROW_ASSIGN_OR_RAISE(auto lags, ReadLag(*cluster, topics, stored.value_or(Positions())));
    all.push_back({stage.name, stage.group, std::move(lags)});
  }
  return all;
}

arrow::Status ResetOffsets(PipelineSpec spec, const Start& where) {
  ARROW_ASSIGN_OR_RAISE(const auto cluster, MakeCluster(spec.kafka));
  ARROW_ASSIGN_OR_RAISE(auto lake, FindLake(spec));
  ARROW_RETURN_NOT_OK(CheckCanReset(spec, *cluster));
  if (spec.lake && !lake) {
    ARROW_ASSIGN_OR_RAISE(lake, Lake::OpenOrCreate(*spec.lake));
    spec.name = ResolveName(spec.name, lake.get());
  }
  for (const StageSpec& stage : StagesOf(spec)) {
    ARROW_ASSIGN_OR_RAISE(const Topics topics, TopicsOf(spec, stage, *cluster));
    ARROW_ASSIGN_OR_RAISE(const auto clients, ConnectStage(spec, stage, *cluster, lake, nullptr));
    ARROW_RETURN_NOT_OK(ResetPositions(*cluster, *clients.committer, stage.group,
                                       lake ? lake->id() : "", topics, where));
  }
  return arrow::Status::OK();
}

}  // namespace tailrace
