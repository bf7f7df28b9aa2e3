#include "lake/snapshot.h"

#include <algorithm>

#include <arrow/type.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "lake/statistics.h"

namespace tailrace::lake {

namespace {

const arrow::TimestampType kTimeType(arrow::TimeUnit::MICRO, "UTC");

}  // namespace

std::string TimeText(int64_t time_us) {
  return FormatBound(Int128{time_us}, kTimeType).value_or("");
}

std::optional<int64_t> ParseTime(const SqlValue& text) {
  return ParseBound(text.text(), kTimeType).transform([](const Bound& time) {
    return static_cast<int64_t>(std::get<Int128>(time));
  });
}

arrow::Result<Snapshot> Snapshot::Claim(Transaction& transaction, int64_t now_us) {
  // Only on PostgreSQL can DuckDB take the id meanwhile, and then the next round sees its commit.
  const bool contested = transaction.connection().dialect() == Dialect::kPostgres;
  for (;;) {
    ARROW_ASSIGN_OR_RAISE(
        const SqlRows last,
        transaction.Query("SELECT snapshot_id, snapshot_time, schema_version, next_catalog_id, "
                          "next_file_id FROM ducklake_snapshot ORDER BY snapshot_id DESC LIMIT 1"));
    Snapshot snapshot;
    if (!last.empty()) {
      const SqlRow& row = last[0];
      snapshot = {row[0].integer() + 1, "", row[2].integer(), row[3].integer(), row[4].integer()};
      // Time travel needs times that never go back, whatever the clock does.
      now_us = std::max(now_us, ParseTime(row[1]).value_or(now_us));
    }
    snapshot.time = TimeText(now_us);
    const std::string insert =
        "INSERT INTO ducklake_snapshot (snapshot_id, snapshot_time) VALUES (?, ?)";
    if (!contested) {
      ARROW_RETURN_NOT_OK(transaction.Run(insert, snapshot.id, snapshot.time));
      return snapshot;
    }
    ARROW_RETURN_NOT_OK(
        transaction.Run(insert + " ON CONFLICT DO NOTHING", snapshot.id, snapshot.time));
    // The id may also be free because later ones exist, and it has been expired.
    ARROW_ASSIGN_OR_RAISE(
        const SqlValue beaten,
        transaction.Value("SELECT max(snapshot_id) FROM ducklake_snapshot WHERE snapshot_id >= ? "
                          "AND schema_version IS NOT NULL",
                          snapshot.id));
    if (beaten.is_null()) return snapshot;
    ARROW_RETURN_NOT_OK(transaction.Run(
        "DELETE FROM ducklake_snapshot WHERE snapshot_id = ? AND schema_version IS NULL",
        snapshot.id));
  }
}

void Snapshot::Note(std::string_view change, int64_t table_id) {
  changes.insert(fmt::format("{}:{}", change, table_id));
  changed_tables.insert(table_id);
}

arrow::Status Snapshot::Finish(Transaction& transaction, const std::string& message) const {
  ARROW_RETURN_NOT_OK(
      transaction.Run("UPDATE ducklake_snapshot SET schema_version = ?, next_catalog_id = ?, "
                      "next_file_id = ? WHERE snapshot_id = ?",
                      schema_version, next_catalog_id, next_file_id, id));
  return transaction.Run(
      "INSERT INTO ducklake_snapshot_changes (snapshot_id, changes_made, author, commit_message, "
      "commit_extra_info) VALUES (?, ?, 'tailrace', ?, ?)",
      id, fmt::format("{}", fmt::join(changes, ",")), message,
      transaction.NoteSnapshot(id, changed_tables));
}

}  // namespace tailrace::lake
