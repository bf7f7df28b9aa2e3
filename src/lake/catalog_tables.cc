#include "lake/catalog_tables.h"

#include <algorithm>
#include <ranges>
#include <span>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "record/types.h"

namespace tailrace::lake {
namespace {

struct Layout {
  std::string_view name;
  /// `name` for an `int64`, or `name:type`. DuckDB inserts by position, so the order matters.
  std::string_view columns;
  std::string_view primary_key;
};

// clang-format off
constexpr Layout kDuckLakeTables[] = {
    {"metadata", "key:varchar value:varchar scope:varchar scope_id"},
    {"snapshot", "snapshot_id snapshot_time:timestamptz schema_version next_catalog_id "
                 "next_file_id", "snapshot_id"},
    {"snapshot_changes", "snapshot_id changes_made:varchar author:varchar commit_message:varchar "
                         "commit_extra_info:varchar", "snapshot_id"},
    {"schema", "schema_id schema_uuid:uuid begin_snapshot end_snapshot schema_name:varchar "
               "path:varchar path_is_relative:boolean", "schema_id"},
    {"schema_versions", "begin_snapshot schema_version table_id"},
    {"table", "table_id table_uuid:uuid begin_snapshot end_snapshot schema_id table_name:varchar "
              "path:varchar path_is_relative:boolean"},
    {"view", "view_id view_uuid:uuid begin_snapshot end_snapshot schema_id view_name:varchar "
             "dialect:varchar sql:varchar column_aliases:varchar"},
    {"column", "column_id begin_snapshot end_snapshot table_id column_order column_name:varchar "
               "column_type:varchar initial_default:varchar default_value:varchar "
               "nulls_allowed:boolean parent_column default_value_type:varchar "
               "default_value_dialect:varchar"},
    {"tag", "object_id begin_snapshot end_snapshot key:varchar value:varchar"},
    {"column_tag", "table_id column_id begin_snapshot end_snapshot key:varchar value:varchar"},
    {"data_file", "data_file_id table_id begin_snapshot end_snapshot file_order path:varchar "
                  "path_is_relative:boolean file_format:varchar record_count file_size_bytes "
                  "footer_size row_id_start partition_id encryption_key:varchar mapping_id "
                  "partial_max", "data_file_id"},
    {"delete_file", "delete_file_id table_id begin_snapshot end_snapshot data_file_id path:varchar "
                    "path_is_relative:boolean format:varchar delete_count file_size_bytes "
                    "footer_size encryption_key:varchar partial_max", "delete_file_id"},
    {"files_scheduled_for_deletion", "data_file_id path:varchar path_is_relative:boolean "
                                     "schedule_start:timestamptz"},
    {"inlined_data_tables", "table_id table_name:varchar schema_version"},
    {"column_mapping", "mapping_id table_id type:varchar"},
    {"name_mapping", "mapping_id column_id source_name:varchar target_field_id parent_column "
                     "is_partition:boolean"},
    {"table_stats", "table_id record_count next_row_id file_size_bytes"},
    {"table_column_stats", "table_id column_id contains_null:boolean contains_nan:boolean "
                           "min_value:varchar max_value:varchar extra_stats:varchar"},
    {"file_column_stats", "data_file_id table_id column_id column_size_bytes value_count "
                          "null_count min_value:varchar max_value:varchar contains_nan:boolean "
                          "extra_stats:varchar"},
    {"file_variant_stats", "data_file_id table_id column_id variant_path:varchar "
                           "shredded_type:varchar column_size_bytes value_count null_count "
                           "min_value:varchar max_value:varchar contains_nan:boolean "
                           "extra_stats:varchar"},
    {"partition_info", "partition_id table_id begin_snapshot end_snapshot"},
    {"partition_column", "partition_id table_id partition_key_index column_id transform:varchar"},
    {"file_partition_value", "data_file_id table_id partition_key_index partition_value:varchar"},
    {"sort_info", "sort_id table_id begin_snapshot end_snapshot"},
    {"sort_expression", "sort_id table_id sort_key_index expression:varchar dialect:varchar "
                        "sort_direction:varchar null_order:varchar"},
    {"macro", "schema_id macro_id macro_name:varchar begin_snapshot end_snapshot"},
    {"macro_impl", "macro_id impl_id dialect:varchar sql:varchar type:varchar"},
    {"macro_parameters", "macro_id impl_id column_id parameter_name:varchar parameter_type:varchar "
                         "default_value:varchar default_value_type:varchar"}};

constexpr Layout kSideTables[] = {
    {"metadata", "format_version lake_id:varchar paused_since:timestamptz"},
    {"upkeep", "table_id owner:varchar until_us", "table_id"},
    {"stages", "pipeline:varchar stage:varchar last_epoch", "pipeline, stage"},
    {"positions", "pipeline:varchar stage:varchar topic:varchar partition_index next_offset "
                  "topic_id:varchar rekeyed:varchar state:varchar owner_epoch",
                  "pipeline, stage, topic, partition_index"},
    {"truncates", "table_name:varchar last_sequence stored_ms", "table_name"},
    {"tables", "pipeline:varchar stage:varchar table_name:varchar table_uuid:uuid",
               "pipeline, stage, table_name"}};
// clang-format on

/// What commits and upkeep look up in DuckLake's tables.
constexpr std::pair<std::string_view, std::string_view> kIndexes[] = {
    {"table", "table_id"},
    {"column", "table_id, column_id"},
    {"schema_versions", "table_id"},
    {"inlined_data_tables", "table_id"},
    {"partition_info", "table_id"},
    {"partition_column", "partition_id"},
    {"table_stats", "table_id"},
    {"table_column_stats", "table_id, column_id"},
    {"data_file", "table_id, end_snapshot"},
    {"delete_file", "table_id, end_snapshot"},
    {"delete_file", "data_file_id"},
    {"file_column_stats", "data_file_id"},
    {"file_partition_value", "data_file_id"},
    {"files_scheduled_for_deletion", "schedule_start"},
    {"files_scheduled_for_deletion", "data_file_id"}};

/// `type` is one of those in the layouts above.
std::string CatalogType(Dialect dialect, std::string_view type) {
  if (type == "int64") return "BIGINT";
  if (dialect != Dialect::kSqlite) return std::string(type);
  return type == "boolean" ? "BIGINT" : "VARCHAR";
}

arrow::Status CreateTables(SqlConnection& connection, std::string_view prefix,
                           std::span<const Layout> layouts) {
  for (const Layout& layout : layouts) {
    std::vector<std::string> parts;
    for (const auto word : std::views::split(layout.columns, ' ')) {
      const std::string_view column(word);
      const size_t colon = column.find(':');
      parts.push_back(
          fmt::format("\"{}\" {}", column.substr(0, colon),
                      CatalogType(connection.dialect(),
                                  colon == column.npos ? "int64" : column.substr(colon + 1))));
    }
    if (!layout.primary_key.empty()) {
      parts.push_back(fmt::format("PRIMARY KEY ({})", layout.primary_key));
    }
    ARROW_RETURN_NOT_OK(connection.Run(
        fmt::format("CREATE TABLE {}{}({})", prefix, layout.name, fmt::join(parts, ", ")), {}));
  }
  return arrow::Status::OK();
}

}  // namespace

arrow::Status CreateDuckLakeTables(SqlConnection& connection) {
  return CreateTables(connection, "ducklake_", kDuckLakeTables);
}

arrow::Status CreateSideTables(SqlConnection& connection) {
  for (const auto& [table, columns] : kIndexes) {
    // DuckDB scans quickly enough, and could not migrate a table that has an index.
    if (connection.dialect() == Dialect::kDuckDb) break;
    ARROW_RETURN_NOT_OK(connection.Query(
        fmt::format("CREATE INDEX IF NOT EXISTS tailrace_{0}_by_{1} ON ducklake_{0}({2})", table,
                    columns.substr(0, columns.find(',')), columns),
        {}));
  }
  return CreateTables(connection, "tailrace_", kSideTables);
}

std::string InlinedType(Dialect dialect, const Column& column) {
  struct Types {
    std::string_view lake, sqlite, postgres;
  };
  constexpr Types kTypes[] = {{"boolean", "BIGINT", "BOOLEAN"}, {"int8", "BIGINT", "SMALLINT"},
                              {"int16", "BIGINT", "SMALLINT"},  {"int32", "BIGINT", "INTEGER"},
                              {"int64", "BIGINT", "BIGINT"},    {"uint8", "BIGINT", "INTEGER"},
                              {"uint16", "BIGINT", "INTEGER"},  {"uint32", "BIGINT", "BIGINT"},
                              {"float32", "VARCHAR", "REAL"},   {"float64", "VARCHAR", "FLOAT8"},
                              {"varchar", "VARCHAR", "BYTEA"},  {"json", "VARCHAR", "BYTEA"},
                              {"blob", "BLOB", "BYTEA"},        {"time", "VARCHAR", "TIME"},
                              {"uuid", "VARCHAR", "UUID"}};
  if (dialect == Dialect::kDuckDb) return SqlTypeName(*ArrowType(column));
  const bool postgres = dialect == Dialect::kPostgres;
  if (postgres && column.type.starts_with("decimal(")) return SqlTypeName(*ArrowType(column));
  const Types* types = std::ranges::find(kTypes, column.type, &Types::lake);
  if (types == std::end(kTypes)) return "VARCHAR";
  return std::string(postgres ? types->postgres : types->sqlite);
}

}  // namespace tailrace::lake
