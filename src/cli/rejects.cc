#include "cli/rejects.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/briefly.h"
#include "base/text.h"
#include "cli/console.h"
#include "cli/display.h"
#include "cli/signals.h"
#include "tailrace/base/log.h"
#include "tailrace/pipeline/rejects.h"

namespace tailrace::cli {
namespace {

int64_t CountOf(const StageRejects& stage) {
  int64_t count = 0;
  for (const RejectGroup& group : stage.groups) count += group.count;
  return count;
}

std::string RejectsJson(const StageRejects& stage) {
  std::vector<std::string> groups;
  for (const RejectGroup& group : stage.groups) {
    std::vector<std::string> samples;
    for (const DeadLetter& letter : group.samples) {
      const Shown why{Shown::Kind::kBad, "", letter.reason, letter.detail};
      samples.push_back(
          fmt::format(R"({{"topic":{},{})", JsonString(letter.origin.topic),
                      EnvelopeJson(why, letter.view(), letter.origin.partition).substr(1)));
    }
    groups.push_back(fmt::format(R"({{"reason":{},"node":{},"count":{},"samples":[{}]}})",
                                 JsonString(group.reason), JsonString(group.node), group.count,
                                 fmt::join(samples, ",")));
  }
  const bool in_table = !stage.table.empty();
  return fmt::format(R"({{"stage":{},"{}":{},"count":{},"reasons":[{}]}})", JsonString(stage.stage),
                     in_table ? "table" : "topic", JsonString(in_table ? stage.table : stage.topic),
                     CountOf(stage), fmt::join(groups, ","));
}

std::string SampleText(const DeadLetter& letter) {
  std::string text =
      letter.offset == kNoOffset
          ? "  no single record"
          : fmt::format("  {} offset {}", Printable(letter.origin.ToString()), letter.offset);
  if (!letter.detail.empty()) text += ": " + Printable(letter.detail);
  if (letter.key) text += "\n    key    " + Quoted(*letter.key);
  return text + "\n    value  " + (letter.value ? Quoted(*letter.value) : "NULL") + "\n";
}

std::string RejectsText(const StageRejects& stage) {
  const bool in_table = !stage.table.empty();
  Grid grid;
  std::string samples;
  for (const RejectGroup& group : stage.groups) {
    grid.AddRow({{"reason", group.reason},
                 {"node", group.node},
                 {"count", fmt::to_string(fmt::group_digits(group.count))}});
    if (group.samples.empty()) continue;
    samples += fmt::format("\n{} at {}\n", Printable(group.reason), Quoted(group.node));
    for (const DeadLetter& letter : group.samples) samples += SampleText(letter);
  }
  return fmt::format("{} in {} {}\n{}{}{}", Count(CountOf(stage), "reject"),
                     in_table ? "table" : "topic", Quoted(in_table ? stage.table : stage.topic),
                     stage.groups.empty() ? "" : "\n", grid.TakePage(), samples);
}

arrow::Status ShowRejects(const PipelineSpec& spec, int64_t samples, bool json) {
  ARROW_ASSIGN_OR_RAISE(const auto stages,
                        RetryBriefly([&] { return ListRejects(spec, samples); }));
  std::vector<std::string> parts;
  int64_t count = 0;
  for (const StageRejects& stage : stages) {
    parts.push_back(json ? RejectsJson(stage) : RejectsText(stage));
    count += CountOf(stage);
  }
  if (!json) return Print(fmt::format("{}", fmt::join(parts, "\n")));
  return PrintJson(fmt::format(R"({{"count":{},"stages":[{}]}})", count, fmt::join(parts, ",")));
}

arrow::Status PrintReplay(const ReplayCounts& counts, bool json) {
  int64_t kept = 0;
  std::vector<std::string> whys;
  for (const auto& [why, count] : counts.kept) {
    kept += count;
    whys.push_back(json ? fmt::format(R"({{"count":{},"why":{}}})", count, JsonString(why))
                        : fmt::format("  {} kept: {}\n", fmt::group_digits(count), Printable(why)));
  }
  if (json) {
    return PrintJson(fmt::format(
        R"({{"replayed":{},"superseded":{},"kept":{},"rows_out":{},"commits":{},"why_kept":[{}]}})",
        counts.replayed, counts.superseded, kept, counts.rows_out, counts.commits,
        fmt::join(whys, ",")));
  }
  return Print(fmt::format("{} replayed, {} superseded, {} kept, {} out, {}\n{}",
                           Count(counts.replayed, "reject"), fmt::group_digits(counts.superseded),
                           fmt::group_digits(kept), Count(counts.rows_out, "row"),
                           Count(counts.commits, "commit"), fmt::join(whys, "")));
}

}  // namespace

arrow::Status ManageRejects(const FileArguments& file, const RejectsArguments& arguments,
                            bool json) {
  ARROW_ASSIGN_OR_RAISE(const PipelineSpec spec, ReadSoundSpec(file));
  if (!arguments.replay) return ShowRejects(spec, arguments.samples, json);

  const StopOnSignal stop;
  ReplayCounts counts;
  arrow::Status status = ReplayRejects(spec, counts, stop.token());
  if (status.IsCancelled() && stop.token().stop_requested()) {
    Log(LogLevel::kWarning, "stopped before the end. Run it again for the rest");
    status = arrow::Status::OK();
  }
  if (status.ok() || counts.commits > 0) status &= PrintReplay(counts, json);
  return status;
}

}  // namespace tailrace::cli
