#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "pipeline/state_setup.h"
#include "pipeline/stored_pipeline.h"
#include "tailrace/base/clock.h"
#include "tailrace/base/log.h"
#include "tailrace/pipeline/offsets.h"
#include "topology/placement.h"

namespace tailrace {
namespace {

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

arrow::Result<PipelineCut> CutPipeline(PipelineSpec spec) {
  constexpr int64_t kPatienceMs = 15'000;
  ARROW_ASSIGN_OR_RAISE(StoredPipeline pipeline, StoredPipeline::Open(std::move(spec)));
  std::map<std::string, TopicInfo> topics;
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
