#include "lake/table.h"

#include <algorithm>
#include <charconv>
#include <map>

#include <arrow/util/compression.h>
#include <fmt/format.h>

#include "base/text.h"
#include "duck/evaluate.h"
#include "lake/catalog_tables.h"
#include "tailrace/base/status.h"

namespace tailrace::lake {
namespace {

constexpr size_t kMaxFolderNameBytes = 200;

constexpr const char* kSelectTable =
    "SELECT table_id, schema_id, table_uuid, table_name, s.path, s.path_is_relative, t.path, "
    "t.path_is_relative FROM ducklake_table t JOIN ducklake_schema s USING (schema_id) "
    "WHERE t.end_snapshot IS NULL AND s.end_snapshot IS NULL AND ";

/// `row` is one of `kSelectTable`.
arrow::Result<std::optional<Table>> LoadTable(Transaction& transaction,
                                              const std::string& data_path, const SqlRow& row) {
  Table table{row[0].integer(), row[1].integer(), row[2].text(), row[3].text(),
              FullPath(FullPath(data_path, row[4], row[5]), row[6], row[7])};
  ARROW_ASSIGN_OR_RAISE(table.columns, ReadColumns(transaction, table.id, INT64_MAX));
  ARROW_ASSIGN_OR_RAISE(
      const SqlRows keys,
      transaction.Query("SELECT partition_id, column_id, transform FROM ducklake_partition_info p "
                        "JOIN ducklake_partition_column USING (partition_id) WHERE p.table_id = ? "
                        "AND end_snapshot IS NULL ORDER BY partition_key_index",
                        table.id));
  for (const SqlRow& key : keys) {
    const auto column = std::ranges::find(table.columns, key[1].integer(), &Column::id);
    table.partition_id = key[0].integer();
    table.partition_keys.push_back(
        {column == table.columns.end() ? "" : column->name, key[2].text()});
  }
  return table;
}

/// The columns under `parent`, which is 0 for the top level.
Columns Nest(std::map<int64_t, Columns>& by_parent, int64_t parent) {
  Columns columns = std::exchange(by_parent[parent], {});
  for (Column& column : columns) column.children = Nest(by_parent, column.id);
  return columns;
}

std::string DefaultSql(const SqlValue& value, const SqlValue& kind) {
  if (value.is_null() || value.text() == "NULL") return "";
  return kind.text() == "expression" ? value.text() : duck::QuoteText(value.text());
}

arrow::Status SetOption(const std::string& key, const std::string& value, FileOptions& options) {
  int64_t number = 0;
  std::from_chars(value.data(), value.data() + value.size(), number);
  if (key == "parquet_compression") {
    const auto codec =
        arrow::util::Codec::GetCompressionType(value.starts_with("lz4") ? "lz4_raw" : value);
    if (!codec.ok()) {
      return ConfigFault(
          fmt::format("the lake's option parquet_compression is {}, which Tailrace "
                      "cannot write. Set it to snappy or zstd",
                      Quoted(value)));
    }
    options.compression = *codec;
  } else if (key == "parquet_compression_level") {
    options.compression_level = static_cast<int>(number);
  } else if (key == "parquet_version") {
    options.delta_encodings = value != "v1";
  } else if (key == "parquet_row_group_size" && number > 0) {
    options.row_group_rows = number;
  } else if (key == "parquet_row_group_size_bytes" && number > 0) {
    options.row_group_bytes = std::min(number, FileOptions().row_group_bytes);
  } else if (key == "target_file_size" && number > 0) {
    options.target_file_bytes = number;
  } else if (key == "hive_file_pattern") {
    options.hive_folders = value != "false";
  } else if (key == "auto_compact") {
    options.auto_compact = value != "false";
  } else if (key == "rewrite_delete_threshold") {
    std::from_chars(value.data(), value.data() + value.size(), options.rewrite_deleted_share);
  }
  return arrow::Status::OK();
}

std::string FolderName(const Table& table) {
  const bool plain = std::ranges::all_of(table.name, [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-';
  });
  return (plain && table.name.size() <= kMaxFolderNameBytes ? table.name : table.uuid) + "/";
}

class ColumnChanges {
 public:
  ColumnChanges(Transaction& transaction, const Snapshot& snapshot, int64_t table_id,
                int64_t last_id)
      : transaction_(transaction),
        snapshot_id_(snapshot.id),
        table_id_(table_id),
        last_id_(last_id) {}

  /// `after` starts with the columns of `before`, in their order.
  arrow::Status Store(const Columns& before, Columns& after, std::optional<int64_t> parent) {
    static const Column kNone;
    for (size_t index = 0; index < after.size(); ++index) {
      Column& column = after[index];
      const Column& old = index < before.size() ? before[index] : kNone;
      if (column.id == 0) {
        ARROW_RETURN_NOT_OK(Add(column, parent));
      } else if (column.type != old.type) {
        ARROW_RETURN_NOT_OK(Retype(column));
      }
      ARROW_RETURN_NOT_OK(Store(old.children, column.children, column.id));
    }
    return arrow::Status::OK();
  }

 private:
  static constexpr const char* kInsert =
      "INSERT INTO ducklake_column (begin_snapshot, column_type, table_id, column_id, "
      "column_order, column_name, nulls_allowed, parent_column, initial_default, default_value, "
      "default_value_type, default_value_dialect) ";

  arrow::Status Add(Column& column, std::optional<int64_t> parent) {
    column.id = ++last_id_;
    return transaction_.Run(
        std::string(kInsert) + "VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL, 'NULL', 'literal', 'duckdb')",
        snapshot_id_, column.type, table_id_, column.id, column.id, column.name, column.nullable,
        parent);
  }

  arrow::Status Retype(const Column& column) {
    ARROW_RETURN_NOT_OK(
        transaction_.Run("UPDATE ducklake_column SET end_snapshot = ? WHERE table_id = ? AND "
                         "column_id = ? AND end_snapshot IS NULL",
                         snapshot_id_, table_id_, column.id));
    ARROW_RETURN_NOT_OK(transaction_.Run(
        std::string(kInsert) +
            "SELECT ?, ?, table_id, column_id, column_order, column_name, nulls_allowed, "
            "parent_column, initial_default, default_value, default_value_type, "
            "default_value_dialect FROM ducklake_column WHERE table_id = ? AND column_id = ? AND "
            "end_snapshot = ?",
        snapshot_id_, column.type, table_id_, column.id, snapshot_id_));
    // Time travel would apply bounds of the new type to the old column.
    return transaction_.Run(
        "DELETE FROM ducklake_table_column_stats WHERE table_id = ? AND column_id = ?", table_id_,
        column.id);
  }

  Transaction& transaction_;
  int64_t snapshot_id_;
  int64_t table_id_;
  int64_t last_id_;
};

/// DuckDB puts small inserts in the newest such table, by position, so each change needs one.
arrow::Status AddInlinedTable(Transaction& transaction, const Snapshot& snapshot, int64_t table_id,
                              const Columns& columns) {
  constexpr size_t kMaxPostgresNameBytes = 63;
  const Dialect dialect = transaction.connection().dialect();
  std::string declarations = "row_id BIGINT, begin_snapshot BIGINT, end_snapshot BIGINT";
  for (const Column& column : columns) {
    const std::string name = Lower(column.name);
    if (name == "row_id" || name == "begin_snapshot" || name == "end_snapshot" ||
        (dialect == Dialect::kPostgres && name.size() > kMaxPostgresNameBytes)) {
      return arrow::Status::OK();  // DuckDB inlines nothing for such a table.
    }
    declarations +=
        fmt::format(", {} {}", duck::QuoteName(column.name), InlinedType(dialect, column));
  }
  const auto name = fmt::format("ducklake_inlined_data_{}_{}", table_id, snapshot.schema_version);
  ARROW_RETURN_NOT_OK(transaction.Run(fmt::format("CREATE TABLE {}({})", name, declarations)));
  return transaction.Run(
      "INSERT INTO ducklake_inlined_data_tables (table_id, table_name, schema_version) "
      "VALUES (?, ?, ?)",
      table_id, name, snapshot.schema_version);
}

}  // namespace

std::string FullPath(const std::string& folder, const SqlValue& path, const SqlValue& is_relative) {
  return is_relative.boolean() || path.is_null() ? folder + path.text() : path.text();
}

arrow::Result<std::optional<Table>> FindTable(Transaction& transaction,
                                              const std::string& data_path,
                                              const std::string& name) {
  ARROW_ASSIGN_OR_RAISE(
      const SqlRows rows,
      transaction.Query(
          std::string(kSelectTable) + "schema_name = 'main' AND lower(table_name) IN (lower(?), ?)",
          name, Lower(name)));
  // The database may fold more letters than DuckLake does.
  for (const SqlRow& row : rows) {
    if (Lower(row[3].text()) == Lower(name)) return LoadTable(transaction, data_path, row);
  }
  return std::nullopt;
}

arrow::Result<std::optional<Table>> FindTable(Transaction& transaction,
                                              const std::string& data_path, int64_t id) {
  ARROW_ASSIGN_OR_RAISE(const SqlRows rows,
                        transaction.Query(std::string(kSelectTable) + "table_id = ?", id));
  if (rows.empty()) return std::nullopt;
  return LoadTable(transaction, data_path, rows[0]);
}

arrow::Result<Columns> ReadColumns(Transaction& transaction, int64_t table_id,
                                   int64_t snapshot_id) {
  ARROW_ASSIGN_OR_RAISE(
      const SqlRows rows,
      transaction.Query(
          "SELECT parent_column, column_id, column_name, column_type, nulls_allowed, "
          "initial_default, default_value, default_value_type FROM ducklake_column WHERE "
          "table_id = ? AND begin_snapshot <= ? AND (end_snapshot IS NULL OR end_snapshot > ?) "
          "ORDER BY column_order",
          table_id, snapshot_id, snapshot_id));
  std::map<int64_t, Columns> by_parent;
  for (const SqlRow& row : rows) {
    // DuckDB applies neither NOT NULL nor a default to a nested field of a new row.
    const bool nested = !row[0].is_null();
    by_parent[row[0].integer()].push_back({row[1].integer(), row[2].text(), row[3].text(),
                                           nested || row[4].boolean(), row[5].optional_text(),
                                           nested ? "" : DefaultSql(row[6], row[7])});
  }
  return Nest(by_parent, 0);
}

arrow::Result<FileOptions> ReadFileOptions(Transaction& transaction, const Table& table) {
  ARROW_ASSIGN_OR_RAISE(
      const SqlRows rows,
      transaction.Query("SELECT key, value FROM ducklake_metadata WHERE scope IS NULL OR (scope = "
                        "'schema' AND scope_id = ?) OR (scope = 'table' AND scope_id = ?) ORDER BY "
                        "scope NULLS FIRST",
                        table.schema_id, table.id));
  FileOptions options;
  for (const SqlRow& row : rows) {
    ARROW_RETURN_NOT_OK(SetOption(row[0].text(), Lower(row[1].text()), options));
  }
  if (!arrow::util::Codec::SupportsCompressionLevel(options.compression)) {
    options.compression_level.reset();
  }
  return options;
}

arrow::Status CheckWritable(const Table& table) {
  for (const Column& column : table.columns) {
    if (ArrowType(column)) continue;
    return ConfigFault(fmt::format(
        "column {} has the type {}, which Tailrace cannot write yet. Write to another table",
        Quoted(column.name), TypeText(column)));
  }
  return CheckPartitionKeys(table.partition_keys, table.columns);
}

arrow::Result<Table> CreateTable(Transaction& transaction, Snapshot& snapshot,
                                 const std::string& data_path, const std::string& name) {
  ARROW_ASSIGN_OR_RAISE(
      const SqlRows schemas,
      transaction.Query("SELECT schema_id, path, path_is_relative FROM ducklake_schema WHERE "
                        "schema_name = 'main' AND end_snapshot IS NULL"));
  if (schemas.empty()) return ConfigFault("the lake has no schema \"main\". Create it in DuckDB");
  Table table{snapshot.next_catalog_id++, schemas[0][0].integer(), NewUuid(), name};
  ARROW_ASSIGN_OR_RAISE(const SqlValue view,
                        transaction.Value("SELECT 1 FROM ducklake_view WHERE schema_id = ? AND "
                                          "lower(view_name) = ? AND end_snapshot IS NULL",
                                          table.schema_id, Lower(name)));
  if (!view.is_null()) return ConfigFault("the lake has a view of that name. Choose another");
  table.folder = FullPath(data_path, schemas[0][1], schemas[0][2]) + FolderName(table);
  ARROW_RETURN_NOT_OK(transaction.Run(
      "INSERT INTO ducklake_table (table_id, table_uuid, begin_snapshot, schema_id, "
      "table_name, path, path_is_relative) VALUES (?, ?, ?, ?, ?, ?, ?)",
      table.id, table.uuid, snapshot.id, table.schema_id, name, FolderName(table), true));
  snapshot.changes.insert("created_table:\"main\"." + duck::QuoteName(name));
  return table;
}

arrow::Status AlterTable(Transaction& transaction, Snapshot& snapshot, const Table& table,
                         Columns& columns) {
  ++snapshot.schema_version;
  if (!table.columns.empty()) {
    snapshot.Note("altered_table", table.id);
    ++snapshot.next_file_id;
  }
  ARROW_ASSIGN_OR_RAISE(
      const SqlValue last_id,
      transaction.Value("SELECT max(column_id) FROM ducklake_column WHERE table_id = ?", table.id));
  ARROW_RETURN_NOT_OK(ColumnChanges(transaction, snapshot, table.id, last_id.integer())
                          .Store(table.columns, columns, std::nullopt));
  ARROW_RETURN_NOT_OK(
      transaction.Run("INSERT INTO ducklake_schema_versions (begin_snapshot, schema_version, "
                      "table_id) VALUES (?, ?, ?)",
                      snapshot.id, snapshot.schema_version, table.id));
  return AddInlinedTable(transaction, snapshot, table.id, columns);
}

arrow::Status PartitionTable(Transaction& transaction, Snapshot& snapshot, int64_t table_id,
                             const Columns& columns, const PartitionKeys& keys) {
  const int64_t id = snapshot.next_catalog_id++;
  ARROW_RETURN_NOT_OK(
      transaction.Run("INSERT INTO ducklake_partition_info (partition_id, table_id, "
                      "begin_snapshot) VALUES (?, ?, ?)",
                      id, table_id, snapshot.id));
  SqlRows rows;
  for (const PartitionKey& key : keys) {
    rows.push_back({id, table_id, rows.size(), FindColumn(columns, key.column)->id, key.transform});
  }
  return transaction.Insert(
      "ducklake_partition_column (partition_id, table_id, partition_key_index, column_id, "
      "transform)",
      rows);
}

}  // namespace tailrace::lake
