#include "lake/append.h"

#include <map>

#include <arrow/type.h>
#include <arrow/type_traits.h>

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
        "contains_nan, "
        "min_value, max_value) SELECT table_id, column_id, ?, ?, ?, ? FROM ducklake_column WHERE "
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
  if (stats.values == 0) {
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

}  // namespace

arrow::Status RegisterFile(Transaction& transaction, Snapshot& snapshot, const Table& table,
                           const FileSummary& file, std::optional<int64_t> first_row_id) {
  const int64_t file_id = snapshot.next_file_id++;
  snapshot.Note("inserted_into_table", table.id);
  ARROW_RETURN_NOT_OK(transaction.Run(
      "INSERT INTO ducklake_data_file (data_file_id, table_id, begin_snapshot, path, "
      "path_is_relative, file_format, record_count, file_size_bytes, footer_size, row_id_start) "
      "VALUES (?, ?, ?, ?, ?, 'parquet', ?, ?, ?, ?)",
      file_id, table.id, snapshot.id, file.name, true, file.rows, file.bytes, file.footer_bytes,
      first_row_id));
  for (const Column* leaf : Leaves(table.columns)) {
    const ColumnStats stats = StatsOf(file, *leaf);
    const StatsText text(stats, *ArrowType(*leaf));
    ARROW_RETURN_NOT_OK(transaction.Run(
        "INSERT INTO ducklake_file_column_stats (data_file_id, table_id, column_id, "
        "column_size_bytes, value_count, null_count, min_value, max_value, contains_nan) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        file_id, table.id, leaf->id, stats.bytes, stats.values, stats.nulls, text.min, text.max,
        text.has_nan));
  }
  return arrow::Status::OK();
}

arrow::Status AppendFile(Transaction& transaction, Snapshot& snapshot, const Table& table,
                         const FileSummary& file) {
  ARROW_ASSIGN_OR_RAISE(
      const SqlValue next_row_id,
      transaction.Value("SELECT next_row_id FROM ducklake_table_stats WHERE table_id = ?",
                        table.id));
  ARROW_RETURN_NOT_OK(RegisterFile(transaction, snapshot, table, file, next_row_id.integer()));
  if (next_row_id.is_null()) {
    ARROW_RETURN_NOT_OK(
        transaction.Run("INSERT INTO ducklake_table_stats (table_id, record_count, next_row_id, "
                        "file_size_bytes) VALUES (?, ?, ?, ?)",
                        table.id, file.rows, file.rows, file.bytes));
    return StartColumnStats(transaction, table, file);
  }
  ARROW_RETURN_NOT_OK(transaction.Run(
      "UPDATE ducklake_table_stats SET record_count = record_count + ?, next_row_id = next_row_id "
      "+ ?, file_size_bytes = file_size_bytes + ? WHERE table_id = ?",
      file.rows, file.rows, file.bytes, table.id));
  return WidenColumnStats(transaction, table, file);
}

}  // namespace tailrace::lake
