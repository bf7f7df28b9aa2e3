#include "cli/summary.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "cli/console.h"
#include "cli/json.h"

namespace tailrace::cli {
namespace {

Json ToJson(const Metrics& metrics) {
  const Tally& tally = metrics.committed;
  return {{"records_in", tally.records_in},
          {"rows_out", tally.rows_out},
          {"rejected", tally.rejected},
          {"commits", metrics.commits},
          {"dead_letters", tally.dead_letters},
          {"tombstones", tally.tombstones},
          {"batches", tally.batches},
          {"processing_ns", tally.processing_ns},
          {"state_bytes", metrics.state_bytes},
          {"peak_state_bytes", metrics.peak_state_bytes},
          {"checkpoint_bytes", metrics.checkpoint_bytes},
          {"restore_ms", metrics.restore_ms},
          {"rejected_by_reason", tally.rejected_by_reason},
          {"ignored_fields", tally.ignored_fields},
          {"nulled_values", tally.nulled_values}};
}

std::string CountsLine(std::string_view title, const std::map<std::string, int64_t>& counts) {
  constexpr size_t kMaxNames = 10;
  if (counts.empty()) return "";
  std::vector<std::string> items;
  for (const auto& [name, count] : counts) {
    if (items.size() == kMaxNames) {
      items.push_back(fmt::format("and {} more", counts.size() - kMaxNames));
      break;
    }
    items.push_back(fmt::format("{} ({})", Quoted(name), fmt::group_digits(count)));
  }
  return fmt::format("{}: {}\n", title, fmt::join(items, ", "));
}

}  // namespace

std::string SummaryJson(const JobMetrics& metrics) {
  Json summary = ToJson(metrics.total);
  Json& stages = summary["stages"] = Json::object();
  for (const auto& [name, stage] : metrics.stages) stages[name] = ToJson(stage);
  return Dump(summary);
}

std::string SummaryText(const JobMetrics& metrics) {
  const Tally& tally = metrics.total.committed;
  return fmt::format("{} in, {} out, {} rejected, {}\n", Count(tally.records_in, "record"),
                     Count(tally.rows_out, "row"), fmt::group_digits(tally.rejected),
                     Count(metrics.total.commits, "commit")) +
         CountsLine("Rejected as", tally.rejected_by_reason) +
         CountsLine("Fields ignored", tally.ignored_fields) +
         CountsLine("Values made null", tally.nulled_values);
}

}  // namespace tailrace::cli
