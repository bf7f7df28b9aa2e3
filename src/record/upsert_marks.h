#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/record/rejects.h"
#include "tailrace/record/sink.h"

namespace tailrace {

/// Before a column's name, a boolean column that is true where a change stream left its value out
/// as unchanged. Unlike an absence, that keeps the stored value whatever `Keying` says.
inline constexpr std::string_view kUnchangedPrefix = "__absent___absent_";

/// Of a change stream's batch: the change that the database made last, by its own clock.
struct LatestChange {
  int64_t sequence;
  int64_t time_ms;
};
std::shared_ptr<arrow::RecordBatch> WithLatestChange(const arrow::RecordBatch& rows,
                                                     LatestChange latest);
std::optional<LatestChange> LatestChangeOf(const arrow::RecordBatch& rows);

/// Without regard to case. -1 if there is none.
int FindField(const arrow::Schema& schema, std::string_view name);

/// Whether a boolean column, which may be null, is true in a row.
bool IsMarked(const arrow::Array* marks, int64_t row);

/// A configuration fault unless rows of `schema` have the columns that `keying` needs.
arrow::Status CheckKeying(const Keying& keying, const arrow::Schema& schema);

/// The rows of a batch for `Sink::Upsert`, by what they do.
struct SortedRows {
  std::vector<int32_t> upserts;
  std::vector<int32_t> deletes;
  /// The others, which lack a key or the value to order by.
  Faults faults;
};
SortedRows SortRows(const arrow::RecordBatch& rows, const Keying& keying);

}  // namespace tailrace
