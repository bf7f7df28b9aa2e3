#include "tailrace/pipeline/offsets.h"

#include <fmt/format.h>

#include "base/briefly.h"
#include "base/text.h"
#include "cli/console.h"
#include "cli/grid.h"
#include "cli/json.h"
#include "cli/verbs.h"

namespace tailrace::cli {
namespace {

int64_t TotalLag(const StageOffsets& stage) {
  int64_t lag = 0;
  for (const PartitionLag& partition : stage.partitions) lag += partition.lag();
  return lag;
}

Json OffsetsJson(const StageOffsets& stage) {
  Json partitions = Json::array();
  for (const PartitionLag& lag : stage.partitions) {
    partitions.push_back({{"topic", lag.partition.topic},
                          {"partition", lag.partition.partition},
                          {"next_offset", lag.next_offset ? Json(*lag.next_offset) : Json()},
                          {"start_offset", lag.start_offset},
                          {"end_offset", lag.end_offset},
                          {"lag", lag.lag()}});
  }
  return {{"stage", stage.stage},
          {"group", stage.group},
          {"lag", TotalLag(stage)},
          {"partitions", std::move(partitions)}};
}

std::string OffsetsText(const StageOffsets& stage) {
  Grid grid;
  for (const PartitionLag& lag : stage.partitions) {
    grid.AddRow({{"topic", lag.partition.topic},
                 {"partition", fmt::to_string(lag.partition.partition)},
                 {"next_offset", lag.next_offset ? fmt::to_string(*lag.next_offset) : "none"},
                 {"start_offset", fmt::to_string(lag.start_offset)},
                 {"end_offset", fmt::to_string(lag.end_offset)},
                 {"lag", fmt::to_string(lag.lag())}});
  }
  if (stage.partitions.empty()) grid.AddNote("None of its topics exists.");
  return fmt::format("Stage {}, group {}, lag {}\n{}", stage.stage, Quoted(stage.group),
                     TotalLag(stage), grid.TakePage());
}

}  // namespace

arrow::Status ShowOffsets(const FileArguments& file, const std::optional<Start>& reset,
                          bool drop_state, bool json) {
  ARROW_ASSIGN_OR_RAISE(const PipelineSpec spec, ReadSoundSpec(file));
  if (reset || drop_state) {
    ARROW_RETURN_NOT_OK(RetryBriefly([&] { return ResetOffsets(spec, reset, drop_state); }));
  }
  ARROW_ASSIGN_OR_RAISE(const auto stages, RetryBriefly([&] { return ReadOffsets(spec); }));
  Json all = Json::array();
  std::string text;
  for (const StageOffsets& stage : stages) {
    all.push_back(OffsetsJson(stage));
    text += (text.empty() ? "" : "\n") + OffsetsText(stage);
  }
  return json ? PrintJson(Dump({{"stages", all}})) : Print(text);
}

}  // namespace tailrace::cli
