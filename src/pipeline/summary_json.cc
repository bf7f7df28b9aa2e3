#include "pipeline/summary_json.h"

#include <nlohmann/json.hpp>

namespace tailrace {
namespace {

nlohmann::ordered_json SummaryOf(const Metrics& metrics) {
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

}  // namespace

std::string SummaryJson(const JobMetrics& metrics) {
  auto summary = SummaryOf(metrics.total);
  auto& stages = summary["stages"] = nlohmann::ordered_json::object();
  for (const auto& [name, stage] : metrics.stages) {
    auto& own = stages[name] = SummaryOf(stage);
    own["records_written"] = stage.committed.records_written;
    own["records_filtered"] = stage.committed.records_filtered;
    own["records_rejected"] = stage.committed.records_rejected;
  }
  // A field's name that is not UTF-8 does not stop the report.
  return summary.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
}

}  // namespace tailrace
