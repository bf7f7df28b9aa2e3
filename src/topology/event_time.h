#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/topology/topology.h"
#include "topology/bad_rows.h"

namespace tailrace {

/// A configuration fault unless rows of `schema`, with metadata, have such a time.
arrow::Status CheckEventTime(const EventTime& time, const arrow::Schema& schema);

struct Stamped {
  /// With `kEventTimeColumn` and `kWatermarkColumn`. That watermark counts only the rows of this
  /// batch, so batches are stamped in any order. Where the time is null, it says why.
  std::shared_ptr<arrow::RecordBatch> rows;
  int64_t latest_us = kNoWatermark;
};

arrow::Result<Stamped> StampTime(const EventTime& time, const arrow::RecordBatch& rows,
                                 int64_t now_us);

/// Adds to `bad` the rows whose time is bad, or late for `plan` at their own watermark or at
/// `watermark_us`. Returns the others, unless that is all of them.
arrow::Result<std::optional<std::vector<int32_t>>> RowsOnTime(const StatefulPlan& plan,
                                                              const arrow::RecordBatch& rows,
                                                              int64_t watermark_us, BadRows& bad);

/// For messages: `2031-05-06 07:08:09`.
std::string TimeText(int64_t time_us);

}  // namespace tailrace
