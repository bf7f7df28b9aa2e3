#include "lake/snapshot.h"

#include <algorithm>

#include <arrow/type.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "lake/statistics.h"

namespace tailrace::lake {

arrow::Result<Snapshot> Snapshot::Claim(Transaction& transaction, int64_t now_us) {
  ARROW_ASSIGN_OR_RAISE(
      const SqlRows last,
      transaction.Query("SELECT snapshot_id, snapshot_time, schema_version, next_catalog_id, "
                        "next_file_id FROM ducklake_snapshot ORDER BY snapshot_id DESC LIMIT 1"));
  const auto time_type = arrow::timestamp(arrow::TimeUnit::MICRO, "UTC");
  Bound time = Int128{now_us};
  Snapshot snapshot;
  if (!last.empty()) {
    const SqlRow& row = last[0];
    snapshot = {row[0].integer() + 1, "", row[2].integer(), row[3].integer(), row[4].integer()};
    // Time travel needs times that never go back, whatever the clock does.
    time = std::max(time, ParseBound(row[1].text(), *time_type).value_or(time));
  }
  snapshot.time = FormatBound(time, *time_type).value_or("");
  ARROW_RETURN_NOT_OK(
      transaction.Run("INSERT INTO ducklake_snapshot (snapshot_id, snapshot_time) VALUES (?, ?)",
                      snapshot.id, snapshot.time));
  return snapshot;
}

void Snapshot::Note(std::string_view change, int64_t table_id) {
  changes.insert(fmt::format("{}:{}", change, table_id));
}

arrow::Status Snapshot::Finish(Transaction& transaction, const std::string& message) const {
  ARROW_RETURN_NOT_OK(
      transaction.Run("UPDATE ducklake_snapshot SET schema_version = ?, next_catalog_id = ?, "
                      "next_file_id = ? WHERE snapshot_id = ?",
                      schema_version, next_catalog_id, next_file_id, id));
  return transaction.Run(
      "INSERT INTO ducklake_snapshot_changes (snapshot_id, changes_made, author, commit_message) "
      "VALUES (?, ?, 'tailrace', ?)",
      id, fmt::format("{}", fmt::join(changes, ",")), message);
}

}  // namespace tailrace::lake
