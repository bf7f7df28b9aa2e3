#pragma once

// Small things that operators which keep whole rows until a time have in common.

#include <cstdint>
#include <string>
#include <vector>

#include <arrow/record_batch.h>

#include "base/text.h"
#include "ops/state_batches.h"
#include "tailrace/base/status.h"
#include "tailrace/ops/rank.h"

namespace tailrace {

/// A configuration fault if a column is missing.
inline arrow::Result<std::vector<int>> IndexesOf(const arrow::Schema& input,
                                                 const std::vector<std::string>& names) {
  std::vector<int> indexes;
  for (const std::string& name : names) {
    if (indexes.emplace_back(input.GetFieldIndex(name)) >= 0) continue;
    return ConfigFault("the input has no column " + Quoted(name) + "." +
                       DidYouMean(name, input.field_names()));
  }
  return indexes;
}

/// The watermark at which a row is done with. `Make` gives the end of its window.
struct DueTime {
  static arrow::Result<DueTime> Make(const arrow::Schema& input, const Window& window,
                                     const WindowColumn& column) {
    const auto field = input.GetFieldByName(column.name);
    if (!field || field->type()->id() != arrow::Type::TIMESTAMP ||
        static_cast<const arrow::TimestampType&>(*field->type()).unit() != arrow::TimeUnit::MICRO) {
      return ConfigFault("the input has no windows. Put AssignWindows or GroupBy before this node");
    }
    return DueTime{input.GetFieldIndex(column.name), column.is_end ? 0 : window.size_us};
  }

  int column = -1;
  /// How long after that column's value.
  int64_t after_us = 0;
};

/// Rows of sessions come only from `GroupBy`, timed just before their ends, and need nothing.
inline void CloseByWindow(const Window& window, StatefulPlan& plan) {
  if (window.kind == Window::Kind::kSession) return;
  plan.late_from = [window](int64_t time_us) { return window.FirstEnd(time_us); };
  plan.closed_by = [window](int64_t time_us) { return window.LastEnd(time_us); };
}

}  // namespace tailrace
