#include "tailrace/pipeline/offsets.h"

#include <algorithm>

#include "pipeline/stages.h"
#include "pipeline/state_setup.h"
#include "pipeline/stored_pipeline.h"
#include "tailrace/base/status.h"
#include "topology/placement.h"
#include "topology/stage_state.h"

namespace tailrace {
namespace {

bool IsStateful(const StageSpec& stage) { return !PrintOf(stage.topology).empty(); }

bool HasState(const Position& position) {
  const auto saved = SavedState::Decode(position.state);
  return !saved.ok() || (saved->plan && !saved->plan->empty());
}

/// An edit may have left a stage with nothing to do, and moved its sources to the other.
arrow::Result<std::optional<StoredStage>> FindFormerStage(const StoredPipeline& pipeline) {
  if (pipeline.stages.size() > 1) return std::nullopt;
  StoredStage former{pipeline.stages[0]};
  former.to_lake = !former.to_lake;
  former.name = former.to_lake ? "tables" : "topics";
  former.rejects_to = former.to_lake ? RejectsTable(pipeline.spec) : "";
  former.topics.clear();
  former.positions.reset();
  ARROW_RETURN_NOT_OK(pipeline.Read(former));
  return former.positions ? std::optional(former) : std::nullopt;
}

/// `elsewhere` are other stages' positions. Nothing if the stage is to stay as it is.
arrow::Result<std::optional<Positions>> WithoutState(const StoredPipeline& pipeline,
                                                     const StoredStage& stage,
                                                     const std::optional<Start>& where,
                                                     const Positions& elsewhere) {
  Positions positions = stage.positions.value_or(Positions());
  if (!where && !stage.positions && (elsewhere.empty() || !IsStateful(stage))) return std::nullopt;
  positions.insert_range(elsewhere);
  std::erase_if(positions, [&](const auto& at) { return !stage.topics.contains(at.first.topic); });
  for (const auto& topic : stage.topics) {
    // Rows on their way to a stateful node are part of its state; its results are not.
    const Exchange* exchange = pipeline.ExchangeOf(topic.first);
    if (!exchange && !where) continue;
    const Start to = !exchange        ? *where
                     : exchange->plan ? Start{Start::Kind::kLatest}
                                      : Start{Start::Kind::kAvailable};
    ARROW_ASSIGN_OR_RAISE(const Positions moved,
                          ResolveReset(*pipeline.cluster, {topic}, positions, to));
    for (const auto& [partition, position] : moved) positions[partition] = position;
  }
  for (auto& [partition, position] : positions) position.state.clear();
  return IsStateful(stage) ? WithEmptyState(std::move(positions)) : positions;
}

arrow::Status RemoveCheckpoints(const StoredPipeline& pipeline, const StoredStage& stage) {
  const Positions positions = stage.positions.value_or(Positions());
  if (std::ranges::none_of(positions, [](const auto& at) { return HasState(at.second); })) {
    return arrow::Status::OK();
  }
  ARROW_ASSIGN_OR_RAISE(const auto store, StoreFor(pipeline.spec, stage));
  for (const auto& [partition, position] : positions) {
    ARROW_ASSIGN_OR_RAISE(const auto names, store->List(BlobFolderOf(partition)));
    ARROW_RETURN_NOT_OK(store->Remove(names));
  }
  return arrow::Status::OK();
}

arrow::Status DropState(const StoredPipeline& pipeline, const std::optional<Start>& where) {
  ARROW_ASSIGN_OR_RAISE(const auto former, FindFormerStage(pipeline));
  std::vector<StoredStage> all = pipeline.stages;
  if (former) all.push_back(*former);
  Positions elsewhere;
  for (const StoredStage& stage : all) {
    elsewhere.insert_range(stage.positions.value_or(Positions()));
  }
  // The topic stage first: it is the one that may be new, and need the other's old positions.
  for (auto stage = pipeline.stages.rbegin(); stage != pipeline.stages.rend(); ++stage) {
    ARROW_ASSIGN_OR_RAISE(const auto positions, WithoutState(pipeline, *stage, where, elsewhere));
    if (positions) ARROW_RETURN_NOT_OK(pipeline.Move(*stage, *positions));
  }
  if (former) {
    ARROW_ASSIGN_OR_RAISE(const StageClients clients, pipeline.Connect(*former));
    ARROW_RETURN_NOT_OK(clients.committer->Reset({}));
  }
  for (const StoredStage& stage : all) ARROW_RETURN_NOT_OK(RemoveCheckpoints(pipeline, stage));
  return arrow::Status::OK();
}

/// Where a reset that keeps state moves a stage.
arrow::Result<Positions> WithState(const StoredPipeline& pipeline, const StoredStage& stage,
                                   const Start& where) {
  const Positions stored = stage.positions.value_or(Positions());
  ARROW_RETURN_NOT_OK(DecodeStates(stored));  // A later release's is not to be dropped lightly.
  ARROW_ASSIGN_OR_RAISE(Positions positions,
                        ResolveReset(*pipeline.cluster, stage.topics, stored, where));
  for (const auto& [partition, position] : stored) {
    const auto kept = positions.find(partition);
    if (!HasState(position) || (kept != positions.end() && kept->second.state == position.state)) {
      continue;
    }
    return ConfigFault(
        "the pipeline has state, which would count records twice or miss them if it "
        "were moved, so nothing was. Add --drop-state");
  }
  for (auto& [partition, position] : positions) {
    if (position.state.empty() && IsStateful(stage)) position.state = FreshState();
  }
  return positions;
}

}  // namespace

arrow::Result<std::vector<StageOffsets>> ReadOffsets(PipelineSpec spec) {
  ARROW_ASSIGN_OR_RAISE(const StoredPipeline pipeline, StoredPipeline::Open(std::move(spec)));
  std::vector<StageOffsets> all;
  for (const StoredStage& stage : pipeline.stages) {
    ARROW_ASSIGN_OR_RAISE(
        auto lags, ReadLag(*pipeline.cluster, stage.topics, stage.positions.value_or(Positions())));
    all.push_back({stage.name, stage.group, std::move(lags)});
  }
  return all;
}

arrow::Status ResetOffsets(PipelineSpec spec, const std::optional<Start>& where, bool drop_state) {
  ARROW_ASSIGN_OR_RAISE(StoredPipeline pipeline, StoredPipeline::Open(spec));
  ARROW_RETURN_NOT_OK(pipeline.CheckCanMove());
  if (where && spec.lake && !pipeline.lake) {
    ARROW_RETURN_NOT_OK(Lake::OpenOrCreate(*spec.lake));
    ARROW_ASSIGN_OR_RAISE(pipeline, StoredPipeline::Open(std::move(spec)));
  }
  if (drop_state || !where) return DropState(pipeline, where);
  std::vector<Positions> moved;
  for (const StoredStage& stage : pipeline.stages) {
    ARROW_ASSIGN_OR_RAISE(moved.emplace_back(), WithState(pipeline, stage, *where));
  }
  for (size_t stage = 0; stage < moved.size(); ++stage) {
    ARROW_RETURN_NOT_OK(pipeline.Move(pipeline.stages[stage], moved[stage]));
  }
  return arrow::Status::OK();
}

}  // namespace tailrace
