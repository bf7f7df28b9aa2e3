#include <fmt/format.h>

#include "base/briefly.h"
#include "base/text.h"
#include "cli/console.h"
#include "cli/grid.h"
#include "cli/json.h"
#include "cli/verbs.h"
#include "tailrace/base/log.h"
#include "tailrace/pipeline/offsets.h"
#include "topology/event_time.h"

namespace tailrace::cli {
namespace {

Json CutJson(const PipelineCut& made) {
  Json markers = Json::array();
  for (const auto& [partition, offset] : made.cut.markers) {
    markers.push_back(
        {{"topic", partition.topic}, {"partition", partition.partition}, {"offset", offset}});
  }
  return {{"epoch", made.cut.epoch},
          {"group", made.cut.group},
          {"completed_at_ms", made.cut.completed_at_ms},
          {"kept", made.kept},
          {"markers", std::move(markers)}};
}

arrow::Status List(const PipelineSpec& spec, bool json) {
  ARROW_ASSIGN_OR_RAISE(const auto cuts, RetryBriefly([&] { return ListCuts(spec); }));
  Json all = Json::array();
  Grid grid;
  for (const PipelineCut& each : cuts) {
    all.push_back(CutJson(each));
    const int64_t made_ms = std::clamp<int64_t>(each.cut.completed_at_ms, 0, kLatestTimeUs / 1000);
    grid.AddRow({{"epoch", fmt::to_string(each.cut.epoch)},
                 {"made (UTC)", TimeText(made_ms * 1000)},
                 {"partitions", fmt::to_string(each.cut.markers.size())},
                 {"kept", each.kept ? "yes" : "no"}});
  }
  if (cuts.empty()) grid.AddNote("There are no cuts.");
  return json ? PrintJson(Dump({{"cuts", all}})) : Print(grid.TakePage());
}

arrow::Status Restore(const PipelineSpec& spec, std::optional<int64_t> epoch, bool json) {
  ARROW_ASSIGN_OR_RAISE(const Cut cut, RetryBriefly([&] { return RestoreCut(spec, epoch); }));
  Log(LogLevel::kWarning,
      "topics and tables keep what was written after the cut, so those outputs will repeat");
  if (json) return PrintJson(Dump(CutJson({cut, true})));
  return Print(fmt::format("Restored the pipeline to cut {}.\n", cut.epoch));
}

}  // namespace

arrow::Status ManageCuts(const FileArguments& file, const CutArguments& arguments, bool json) {
  ARROW_ASSIGN_OR_RAISE(const PipelineSpec spec, ReadSoundSpec(file));
  if (arguments.list) return List(spec, json);
  if (arguments.restore) return Restore(spec, arguments.epoch, json);
  ARROW_ASSIGN_OR_RAISE(const PipelineCut made, RetryBriefly([&] { return CutPipeline(spec); }));
  if (json) return PrintJson(Dump(CutJson(made)));
  return Print(fmt::format("Made cut {}.{}\n", made.cut.epoch,
                           made.kept ? "" : " The pipeline does not keep its state there yet."));
}

}  // namespace tailrace::cli
