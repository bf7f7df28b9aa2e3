#include "pipeline/total_metrics.h"

#include <algorithm>

namespace tailrace {

Metrics TotalMetrics(const std::map<std::string, Metrics>& stages, bool share_records) {
  Metrics total;
  for (const auto& [name, stage] : stages) {
    const int64_t before = total.committed.records_in;
    total.committed += stage.committed;
    if (share_records) total.committed.records_in = std::max(before, stage.committed.records_in);
    total.commits += stage.commits;
    total.failures += stage.failures;
    total.records_read = std::max(total.records_read, stage.records_read);
    total.lag = std::max(total.lag, stage.lag);
    if (total.waiting_for.empty()) total.waiting_for = stage.waiting_for;
  }
  return total;
}

}  // namespace tailrace
