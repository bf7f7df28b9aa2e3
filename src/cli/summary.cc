#include "cli/summary.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "cli/console.h"

namespace tailrace::cli {
namespace {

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
