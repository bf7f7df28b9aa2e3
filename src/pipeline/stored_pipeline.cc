#include "pipeline/stored_pipeline.h"

#include <algorithm>

#include "base/text.h"
#include "pipeline/rejects/letter_box.h"
#include "pipeline/state_setup.h"
#include "tailrace/pipeline/inspect.h"
#include "tailrace/runtime/positions.h"
#include "topology/placement.h"

namespace tailrace {

arrow::Result<StoredPipeline> StoredPipeline::Open(PipelineSpec spec, bool to_run) {
  StoredPipeline stored;
  stored.spec = std::move(spec);
  ARROW_RETURN_NOT_OK(stored.Load(to_run));
  return stored;
}

arrow::Status StoredPipeline::Read(StoredStage& stage) const {
  if (!lake && (stage.to_lake || spec.name.contains(kLakePlaceholder))) return arrow::Status::OK();
  ARROW_ASSIGN_OR_RAISE(const StageClients clients, Connect(stage));
  return clients.committer->Stored().Value(&stage.positions);
}

arrow::Result<StageClients> StoredPipeline::Connect(StageSpec stage) const {
  stage.exactly_once = false;  // Nothing here needs a transactional id.
  return ConnectStage(spec, stage, *cluster, lake, nullptr);
}

arrow::Result<bool> StoredPipeline::IsRunning(const StoredStage& stage) const {
  ARROW_ASSIGN_OR_RAISE(const int members, cluster->CountMembers(stage.group));
  return members > 0;
}

arrow::Status StoredPipeline::CheckCanMove() const {
  if (std::ranges::all_of(stages, &std::map<std::string, TopicInfo>::empty, &StoredStage::topics)) {
    return arrow::Status::Invalid("no topic that the pipeline reads exists, so nothing was ",
                                  "moved. Check the topics and the brokers");
  }
  for (const StoredStage& stage : stages) {
    ARROW_ASSIGN_OR_RAISE(const bool running, IsRunning(stage));
    if (!running) continue;
    return arrow::Status::Invalid("the pipeline is running: its group ", Quoted(stage.group),
                                  " has members, so nothing was moved. Stop every copy first");
  }
  return arrow::Status::OK();
}

arrow::Status StoredPipeline::Move(const StoredStage& stage, const Positions& positions) const {
  ARROW_RETURN_NOT_OK(rejects::BarRereadLetters(*this, stage, positions));
  ARROW_ASSIGN_OR_RAISE(const StageClients clients, Connect(stage));
  return ResetPositions(*cluster, *clients.committer, stage.group, lake ? lake->id() : "",
                        positions);
}

const Exchange* StoredPipeline::ExchangeOf(const std::string& topic) const {
  for (const StoredStage& stage : stages) {
    for (const auto& exchange : ExchangesOf(stage.topology)) {
      if (exchange->TopicIn(spec.name) == topic) return exchange.get();
    }
  }
  return nullptr;
}

arrow::Status StoredPipeline::Load(bool to_run) {
  ARROW_ASSIGN_OR_RAISE(cluster, MakeCluster(spec.kafka));
  if (spec.lake) {
    ARROW_ASSIGN_OR_RAISE(lake, Lake::OpenIfExists(*spec.lake));
    spec.name = ResolveName(spec.name, lake.get());
  }
  Problems problems;
  ARROW_ASSIGN_OR_RAISE(Plan plan, spec.views.empty() && !to_run
                                       ? PlanPipeline(spec, nullptr, problems)
                                       : CheckPipeline(spec, problems));
  ARROW_RETURN_NOT_OK(problems.ToStatus());
  ARROW_RETURN_NOT_OK(CountPartitions(spec, *cluster, plan.topology));
  const std::vector<StageSpec> specs = StagesOf(spec, plan.topology);
  for (const StageSpec& each : specs) {
    StoredStage& stage = stages.emplace_back(each);
    ARROW_ASSIGN_OR_RAISE(stage.topics,
                          FindTopics(*cluster, WithExchangeTopics(stage.topology, spec.name),
                                     OwnTopics(spec, specs)));
    ARROW_RETURN_NOT_OK(Read(stage));
  }
  return arrow::Status::OK();
}

}  // namespace tailrace
