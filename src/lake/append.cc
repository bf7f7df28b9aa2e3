#include "lake/append.h"

#include <map>

#include <arrow/type.h>
#include <arrow/type_traits.h>
#include <fmt/format.h>

#include "base/text.h"
#include "tailrace/base/status.h"

namespace tailrace::lake {
namespace {

/// A column that was added after the file was begun holds only nulls in it.
ColumnStats StatsOf(const FileSummary& file, const Column& leaf) {
  const auto found = file.stats.find(leaf.id);
  return found == file.stats.end() ? ColumnStats{.nulls = file.rows} : found->second;
}

/// Statistics as the catalog holds them.
struct StatsText {
  StatsText(const ColumnStats& stats, const arrow::DataType& type) {
    if (arrow::is_floating(type.id())) has_nan = stats.has_nan;
    if (!stats.bounds) return;
    const auto low = FormatBound(stats.bounds->min, type);
    const auto high = FormatBound(stats.bounds->max, type);
    if (!low || !high) return;
    min = *low;
    max = *high;
  }

  std::optional<bool> has_nan;
  SqlValue min;
  SqlValue max;
};

/// DuckDB reads two NULL bounds as "no values", so a column that has some needs bounds or no row.
/// It writes a blob's bounds in two spellings that cannot be told apart.
bool CanDescribe(const ColumnStats& stats, const StatsText& text, const arrow::DataType& type) {
  return type.id() != arrow::Type::BINARY && (stats.values == 0 || !text.min.is_null());
}

/// Rows are made only here, at a table's first insert: a later one would miss the earlier files.
arrow::Status StartColumnStats(Transaction& transaction, const Table& table,
                               const FileSummary& file) {
  for (const Column* leaf : Leaves(table.columns)) {
    const TypePtr type = ArrowType(*leaf);
    const ColumnStats stats = StatsOf(file, *leaf);
    const StatsText text(stats, *type);
    if (!CanDescribe(stats, text, *type)) continue;
    ARROW_RETURN_NOT_OK(transaction.Run(
        "INSERT INTO ducklake_table_column_stats (table_id, column_id, contains_null, "
        "contains_nan, min_value, max_value) SELECT table_id, column_id, ?, ?, ?, ? FROM "
        "ducklake_column WHERE "
        "table_id = ? AND column_id = ? GROUP BY table_id, column_id "
        "HAVING count(DISTINCT column_type) = 1",
        stats.nulls > 0, text.has_nan, text.min, text.max, table.id, leaf->id));
  }
  return arrow::Status::OK();
}

/// `stored` is a row of `WidenColumnStats`'s query.
arrow::Status WidenColumn(Transaction& transaction, const Table& table, const Column& leaf,
                          const SqlRow& stored, ColumnStats stats) {
  const TypePtr type = ArrowType(leaf);
  const bool has_null = stats.nulls > 0 || stored[1].is_null() || stored[1].boolean();
  const bool same_null = !stored[1].is_null() && has_null == stored[1].boolean();
  if (stats.values == 0) {
    if (same_null) return arrow::Status::OK();
    return transaction.Run(
        "UPDATE ducklake_table_column_stats SET contains_null = ? WHERE table_id = ? AND "
        "column_id = ?",
        has_null, table.id, leaf.id);
  }
  // NULL bounds may also mean that DuckDB met values that it could not bound.
  const auto min = stored[3].is_null() ? std::nullopt : ParseBound(stored[3].text(), *type);
  const auto max = stored[4].is_null() ? std::nullopt : ParseBound(stored[4].text(), *type);
  stats.has_nan |= stored[2].is_null() || stored[2].boolean();
  if (!min || !max) {
    stats.bounds.reset();
  } else if (stats.bounds) {
    stats.bounds->Widen({*min, *max});
  }
  const StatsText text(stats, *type);
  if (!CanDescribe(stats, text, *type)) {
    return transaction.Run(
        "DELETE FROM ducklake_table_column_stats WHERE table_id = ? AND column_id = ?", table.id,
        leaf.id);
  }
  if (same_null && text.min.text() == stored[3].text() && text.max.text() == stored[4].text() &&
      SqlValue(text.has_nan).optional_integer() == stored[2].optional_integer()) {
    return arrow::Status::OK();
  }
  return transaction.Run(
      "UPDATE ducklake_table_column_stats SET contains_null = ?, contains_nan = ?, min_value = ?, "
      "max_value = ? WHERE table_id = ? AND column_id = ?",
      has_null, text.has_nan, text.min, text.max, table.id, leaf.id);
}

arrow::Status WidenColumnStats(Transaction& transaction, const Table& table,
                               const FileSummary& file) {
  ARROW_ASSIGN_OR_RAISE(
      const SqlRows rows,
      transaction.Query("SELECT column_id, contains_null, contains_nan, min_value, max_value FROM "
                        "ducklake_table_column_stats WHERE table_id = ?",
                        table.id));
  std::map<int64_t, const SqlRow*> stored;
  for (const SqlRow& row : rows) stored[row[0].integer()] = &row;
  for (const Column* leaf : Leaves(table.columns)) {
    if (const SqlRow* row = stored[leaf->id]) {
      ARROW_RETURN_NOT_OK(WidenColumn(transaction, table, *leaf, *row, StatsOf(file, *leaf)));
    }
  }
  return arrow::Status::OK();
}

/// Returns the id of the first file. The others follow it.
arrow::Result<int64_t> AppendFiles(Transaction& transaction, Snapshot& snapshot, const Table& table,
                                   const std::vector<const FileSummary*>& files) {
  ARROW_ASSIGN_OR_RAISE(
      const SqlValue next_row_id,
      transaction.Value("SELECT next_row_id FROM ducklake_table_stats WHERE table_id = ?",
                        table.id));
  const int64_t first_id = snapshot.next_file_id;
  const std::vector<const Column*> leaves = Leaves(table.columns);
  FileSummary all;
  for (const FileSummary* file : files) {
    ARROW_RETURN_NOT_OK(
        RegisterFile(transaction, snapshot, table, *file, {next_row_id.integer() + all.rows}));
    all.rows += file->rows;
    all.bytes += file->bytes;
    for (const Column* leaf : leaves) all.stats[leaf->id].Add(StatsOf(*file, *leaf));
  }
  if (next_row_id.is_null()) {
    ARROW_RETURN_NOT_OK(
        transaction.Run("INSERT INTO ducklake_table_stats (table_id, record_count, next_row_id, "
                        "file_size_bytes) VALUES (?, ?, ?, ?)",
                        table.id, all.rows, all.rows, all.bytes));
    ARROW_RETURN_NOT_OK(StartColumnStats(transaction, table, all));
    return first_id;
  }
  ARROW_RETURN_NOT_OK(transaction.Run(
      "UPDATE ducklake_table_stats SET record_count = record_count + ?, next_row_id = next_row_id "
      "+ ?, file_size_bytes = file_size_bytes + ? WHERE table_id = ?",
      all.rows, all.rows, all.bytes, table.id));
  ARROW_RETURN_NOT_OK(WidenColumnStats(transaction, table, all));
  return first_id;
}

arrow::Status Changed(const Table& table) {
  return Stale(fmt::format("table {} has changed since its rows were made", Quoted(table.name)));
}

bool StillFits(const Table& was, const Table& now) {
  return now.name == was.name && now.partition_id == was.partition_id &&
         OnlyAdds(was.columns, now.columns);
}

}  // namespace

arrow::Result<Table> CurrentTable(const Catalog& catalog, Transaction& transaction,
                                  const Table& was) {
  ARROW_ASSIGN_OR_RAISE(auto now, FindTable(transaction, catalog.data_path(), was.id));
  if (!now || !CheckWritable(*now).ok() || !StillFits(was, *now)) return Changed(was);
  return *std::move(now);
}

arrow::Result<std::vector<AppendedFile>> AppendPending(const Catalog& catalog,
                                                       Transaction& transaction, Snapshot& snapshot,
                                                       std::span<const PendingFile> files) {
  std::vector<std::string> paths;
  std::map<int64_t, std::vector<size_t>> by_table;
  for (const PendingFile& pending : files) {
    if (catalog.clock().WallUs() - pending.begun_us > kMaxPendingUs) {
      return Stale(fmt::format("the uncommitted file \"{}\" is over an hour old",
                               Printable(pending.file->path())));
    }
    by_table[pending.destination->table.id].push_back(paths.size());
    paths.push_back(pending.file->path());
  }
  // The wait for the lock gave DuckDB's cleanup time to run.
  ARROW_RETURN_NOT_OK(CheckPresent(catalog.storage(), paths));
  std::vector<AppendedFile> appended(files.size());
  for (const auto& [id, indexes] : by_table) {
    ARROW_ASSIGN_OR_RAISE(Table now,
                          CurrentTable(catalog, transaction, files[indexes[0]].destination->table));
    const auto table = std::make_shared<const Table>(std::move(now));
    std::vector<const FileSummary*> summaries;
    for (const size_t index : indexes) {
      if (!StillFits(files[index].destination->table, *table)) return Changed(*table);
      summaries.push_back(&files[index].file->summary());
    }
    ARROW_ASSIGN_OR_RAISE(int64_t file_id, AppendFiles(transaction, snapshot, *table, summaries));
    for (const size_t index : indexes) appended[index] = {file_id++, table};
  }
  return appended;
}

arrow::Result<int64_t> RegisterFile(Transaction& transaction, Snapshot& snapshot,
                                    const Table& table, const FileSummary& file,
                                    const Origin& origin) {
  const int64_t file_id = snapshot.next_file_id++;
  snapshot.Note("inserted_into_table", table.id);
  ARROW_RETURN_NOT_OK(transaction.Run(
      "INSERT INTO ducklake_data_file (data_file_id, table_id, begin_snapshot, partial_max, path, "
      "path_is_relative, file_format, record_count, file_size_bytes, footer_size, row_id_start, "
      "partition_id) VALUES (?, ?, ?, ?, ?, ?, 'parquet', ?, ?, ?, ?, ?)",
      file_id, table.id, origin.first_snapshot.value_or(snapshot.id), origin.last_snapshot,
      file.name, true, file.rows, file.bytes, file.footer_bytes, origin.first_row_id,
      file.partition.spec_id));
  SqlRows rows;
  for (const auto& value : file.partition.values) {
    rows.push_back({file_id, table.id, rows.size(), value});
  }
  ARROW_RETURN_NOT_OK(
      transaction.Insert("ducklake_file_partition_value (data_file_id, table_id, "
                         "partition_key_index, partition_value)",
                         std::exchange(rows, {})));
  for (const Column* leaf : Leaves(table.columns)) {
    const ColumnStats stats = StatsOf(file, *leaf);
    const StatsText text(stats, *ArrowType(*leaf));
    rows.push_back({file_id, table.id, leaf->id, stats.bytes, stats.values, stats.nulls, text.min,
                    text.max, text.has_nan});
  }
  ARROW_RETURN_NOT_OK(transaction.Insert(
      "ducklake_file_column_stats (data_file_id, table_id, column_id, column_size_bytes, "
      "value_count, null_count, min_value, max_value, contains_nan)",
      rows));
  return file_id;
}

arrow::Status ScheduleDeletion(Transaction& transaction, const std::string& time, int64_t file_id,
                               const std::string& path) {
  return transaction.Run(
      "INSERT INTO ducklake_files_scheduled_for_deletion (data_file_id, path, path_is_relative, "
      "schedule_start) VALUES (?, ?, ?, ?)",
      file_id, path, false, time);
}

}  // namespace tailrace::lake
