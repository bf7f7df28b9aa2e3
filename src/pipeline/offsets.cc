#include "tailrace/pipeline/offsets.h"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "pipeline/stages.h"
#include "pipeline/state_setup.h"
#include "pipeline/stored_pipeline.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"
#include "topology/placement.h"
#include "topology/stage_state.h"

namespace tailrace {
namespace {

using Topics = std::map<std::string, TopicInfo>;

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

arrow::Result<std::map<int64_t, Cut>> CutsOf(const StoredPipeline& pipeline) {
  CutReader reader(*pipeline.cluster, pipeline.spec.kafka, BarrierGroup(pipeline.spec));
  ARROW_RETURN_NOT_OK(reader.CatchUp());
  return reader.cuts();
}

bool HasExchanges(const StoredPipeline& pipeline) {
  return std::ranges::any_of(
      pipeline.stages, [](const auto& stage) { return !ExchangesOf(stage.topology).empty(); });
}

/// Leaves the cuts that every stage can go back to.
arrow::Result<std::map<int64_t, Cut>> OnlyKept(const StoredPipeline& pipeline,
                                               std::map<int64_t, Cut> cuts) {
  if (HasExchanges(pipeline)) cuts.clear();
  for (const StoredStage& stage : pipeline.stages) {
    if (!KeepsState(stage.topology)) {
      std::erase_if(cuts, [&](const auto& cut) {
        return !stage.positions ||
               !PositionsAtCut(cut.second, stage.topology, *stage.positions, nullptr).ok();
      });
    }
    if (cuts.empty() || !KeepsState(stage.topology)) continue;
    ARROW_ASSIGN_OR_RAISE(const auto store, StoreFor(pipeline.spec, stage));
    ARROW_ASSIGN_OR_RAISE(const auto kept,
                          KeptEpochs(stage.positions.value_or(Positions()), *store));
    std::erase_if(cuts, [&](const auto& cut) { return !std::ranges::contains(kept, cut.first); });
  }
  return cuts;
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

arrow::Result<PipelineCut> CutPipeline(PipelineSpec spec) {
  constexpr int64_t kPatienceMs = 15'000;
  ARROW_ASSIGN_OR_RAISE(StoredPipeline pipeline, StoredPipeline::Open(std::move(spec)));
  Topics topics;
  bool running = false;
  for (const StoredStage& stage : pipeline.stages) {
    topics.insert_range(stage.topics);
    ARROW_ASSIGN_OR_RAISE(const bool has_members, pipeline.IsRunning(stage));
    running |= has_members;
  }
  std::erase_if(topics, [&](const auto& topic) { return pipeline.ExchangeOf(topic.first); });
  if (topics.empty() || pipeline.spec.name.contains(kLakePlaceholder)) {
    return arrow::Status::Invalid("the pipeline's topics or its lake do not exist, so no cut was ",
                                  "made. Check the file and the brokers");
  }
  if (HasExchanges(pipeline)) {
    Log(LogLevel::kWarning,
        "the pipeline has internal topics, which a cut does not cover, so it cannot be restored to "
        "one. Where sources are keyed by the group or the join, say so with partitioned_by");
    running = false;
  }
  ARROW_ASSIGN_OR_RAISE(const Cut cut, MakeCut(*pipeline.cluster, pipeline.spec.kafka,
                                               BarrierGroup(pipeline.spec), PartitionsOf(topics)));
  // The cut stands whatever fails from here on, and must not be made again.
  Clock& clock = SystemClock();
  for (const int64_t until_ms = clock.SteadyMs() + kPatienceMs;; clock.SleepMs(100)) {
    for (StoredStage& stage : pipeline.stages) ARROW_UNUSED(pipeline.Read(stage));
    const auto kept = OnlyKept(pipeline, {{cut.epoch, cut}});
    if (kept.ok() && !kept->empty()) return PipelineCut{cut, true};
    if (!running || clock.SteadyMs() > until_ms) return PipelineCut{cut, false};
  }
}

arrow::Result<std::vector<PipelineCut>> ListCuts(PipelineSpec spec) {
  ARROW_ASSIGN_OR_RAISE(const StoredPipeline pipeline, StoredPipeline::Open(std::move(spec)));
  ARROW_ASSIGN_OR_RAISE(const auto cuts, CutsOf(pipeline));
  ARROW_ASSIGN_OR_RAISE(const auto kept, OnlyKept(pipeline, cuts));
  std::vector<PipelineCut> all;
  all.reserve(cuts.size());
  for (const auto& [epoch, cut] : cuts) all.push_back({cut, kept.contains(epoch)});
  return all;
}

arrow::Result<Cut> RestoreCut(PipelineSpec spec, std::optional<int64_t> epoch) {
  ARROW_ASSIGN_OR_RAISE(const StoredPipeline pipeline, StoredPipeline::Open(std::move(spec)));
  for (const StoredStage& stage : pipeline.stages) {
    ARROW_RETURN_NOT_OK(CheckRestorable(stage.topology));
  }
  ARROW_RETURN_NOT_OK(pipeline.CheckCanMove());
  ARROW_ASSIGN_OR_RAISE(const auto cuts, CutsOf(pipeline));
  ARROW_ASSIGN_OR_RAISE(const auto kept, OnlyKept(pipeline, cuts));
  if (kept.empty() || (epoch && !kept.contains(*epoch))) {
    std::vector<int64_t> epochs;
    epochs.reserve(kept.size());
    for (const auto& [number, cut] : kept) epochs.push_back(number);
    const std::string why = !epoch ? "there is no cut to restore"
                            : cuts.contains(*epoch)
                                ? fmt::format(
                                      "the state at cut {} is not kept: the pipeline has "
                                      "not run up to it, or later cuts have pushed it out",
                                      *epoch)
                                : fmt::format("there is no complete cut {}", *epoch);
    return arrow::Status::Invalid(
        why, ". Nothing was changed. ",
        epochs.empty() ? "No epoch is kept"
                       : fmt::format("The epochs kept are {}", fmt::join(epochs, ", ")));
  }
  const Cut& cut = epoch ? kept.at(*epoch) : kept.rbegin()->second;
  std::vector<Positions> moved;
  for (const StoredStage& stage : pipeline.stages) {
    if (!stage.positions) {
      return arrow::Status::Invalid("the pipeline has never run, so nothing was changed");
    }
    ARROW_ASSIGN_OR_RAISE(const auto store, StoreFor(pipeline.spec, stage));
    Positions positions = *stage.positions;
    std::erase_if(positions,
                  [&](const auto& at) { return !stage.topics.contains(at.first.topic); });
    ARROW_ASSIGN_OR_RAISE(moved.emplace_back(),
                          PositionsAtCut(cut, stage.topology, positions, store.get()));
    ARROW_ASSIGN_OR_RAISE(const auto lags, ReadLag(*pipeline.cluster, stage.topics, moved.back()));
    for (const PartitionLag& lag : lags) {
      if (lag.next_offset.value_or(lag.start_offset) >= lag.start_offset) continue;
      return arrow::Status::Invalid(lag.partition.ToString(), " no longer has the records after ",
                                    "cut ", cut.epoch, ", so nothing was changed. Use a later cut");
    }
  }
  for (size_t stage = 0; stage < moved.size(); ++stage) {
    ARROW_RETURN_NOT_OK(pipeline.Move(pipeline.stages[stage], moved[stage]));
  }
  return cut;
}

}  // namespace tailrace
