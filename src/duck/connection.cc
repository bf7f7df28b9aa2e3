#include "duck/connection.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "duck/feed.h"
#include "tailrace/base/status.h"

namespace tailrace::duck {
namespace {

constexpr std::pair<const char*, const char*> kSettings[] = {
    {"threads", "1"},
    {"autoinstall_known_extensions", "false"},
    {"autoload_known_extensions", "false"},
    {"allow_community_extensions", "false"},
    {"allow_persistent_secrets", "false"},
    {"temp_directory", ""},
    {"memory_limit", kMemoryLimit},
    {"enable_external_access", "false"},
    // The database holds nothing, and a fault in one statement must not fail all later ones.
    {"disable_database_invalidation", "true"},
    // Keeps an error's position apart from its message, which would else quote our statement.
    {"errors_as_json", "true"},
};

// These need the built-in extensions, which load after `kSettings` apply.
constexpr const char* kLastSettings =
    "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian';"
    // These only let DuckDB point at a mistake in a query as the user wrote it.
    "CREATE MACRO tumble(t, size) AS TABLE SELECT *, now() AS window_start, now() AS window_end "
    "FROM query_table(t);"
    "CREATE MACRO hop(t, size, slide) AS TABLE SELECT *, now() AS window_start, now() AS "
    "window_end FROM query_table(t);"
    "CREATE MACRO session(t, gap) AS TABLE SELECT *, now() AS window_start, now() AS window_end "
    "FROM query_table(t);"
    "SET lock_configuration = true";

struct Error {
  std::string message;
  size_t position = std::string::npos;
  bool out_of_memory = false;
};

Error ParseError(const char* text) {
  const auto error = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!error.is_object()) return {text};
  Error parsed{error.value("exception_message", "")};
  parsed.message.erase(parsed.message.find_last_not_of(" \n") + 1);
  parsed.out_of_memory = error.value("exception_type", "") == "Out of Memory";
  const std::string position = error.value("position", "");
  if (!position.empty()) parsed.position = std::strtoull(position.c_str(), nullptr, 10);
  return parsed;
}

bool StartsCharacter(char byte) { return (byte & 0xC0) != 0x80; }

}  // namespace

arrow::Status FaultAt(std::string message, std::string_view sql, size_t position) {
  if (sql.empty() || position > sql.size()) return ConfigFault(std::move(message));
  constexpr size_t kContextBytes = 80;
  const std::string_view before = sql.substr(0, position);
  const size_t line_start = before.rfind('\n') + 1;
  const size_t line_end = std::min(sql.find_first_of("\r\n", position), sql.size());
  size_t start = std::max(line_start, position - std::min(position, kContextBytes));
  size_t end = std::min(line_end, position + kContextBytes);
  while (start > line_start && !StartsCharacter(sql[start])) --start;
  while (end < line_end && !StartsCharacter(sql[end])) ++end;

  std::string shown(sql.substr(start, end - start));
  std::ranges::replace(shown, '\t', ' ');
  const std::string label = fmt::format("LINE {}: {}", std::ranges::count(before, '\n') + 1,
                                        start > line_start ? "..." : "");
  const size_t indent = label.size() + std::ranges::count_if(before.substr(start), StartsCharacter);
  return ConfigFault(fmt::format("{}\n{}{}{}\n{}^", message, label, shown,
                                 end < line_end ? "..." : "", std::string(indent, ' ')));
}

arrow::Result<c::Database*> Connection::StartDatabase() {
  Handle<c::Config, c::duckdb_destroy_config> config;
  TAILRACE_CHECK(c::duckdb_create_config(config.out()) == c::State::kSuccess);
  for (const auto& [name, value] : kSettings) {
    if (c::duckdb_set_config(config.get(), name, value) != c::State::kSuccess) {
      return ConfigFault(fmt::format("libduckdb lacks the setting {}; 1.5 is needed", name));
    }
  }
  c::Database* database = nullptr;
  char* error = nullptr;
  if (c::duckdb_open_ext(nullptr, &database, config.get(), &error) != c::State::kSuccess) {
    return ConfigFault("DuckDB did not start: " + TakeText(error));
  }
  const Connection connection = To(database);
  Feed::Register(connection);
  if (const auto set = connection.Texts(kLastSettings); !set.ok()) {
    return ConfigFault("DuckDB did not start: " + set.status().message());
  }
  return database;
}

Connection Connection::To(c::Database* database) {
  Connection connection;
  TAILRACE_CHECK(c::duckdb_connect(database, connection.handle_.out()) == c::State::kSuccess);
  return connection;
}

arrow::Result<Connection> Connection::Open() {
  // Never closed: operators in static storage may outlive any destructor of ours.
  static const arrow::Result<c::Database*> database = StartDatabase();
  ARROW_RETURN_NOT_OK(database);
  return To(*database);
}

arrow::Result<std::vector<std::vector<std::string>>> Connection::Texts(const std::string& sql,
                                                                       int columns) const {
  ResultHandle handle;
  if (c::duckdb_query(get(), sql.c_str(), &handle.result) != c::State::kSuccess) {
    return ErrorOf(handle);
  }
  std::vector<std::vector<std::string>> rows(c::duckdb_row_count(&handle.result));
  for (size_t row = 0; row < rows.size(); ++row) {
    for (int column = 0; column < columns; ++column) {
      rows[row].push_back(TakeText(c::duckdb_value_varchar(&handle.result, column, row)));
    }
  }
  return rows;
}

arrow::Result<PreparedHandle> Connection::Prepare(const std::string& sql, UserText user) const {
  if (sql.contains('\0')) return ConfigFault("SQL and column names cannot hold a NUL character");
  PreparedHandle statement;
  if (c::duckdb_prepare(get(), sql.c_str(), statement.out()) == c::State::kSuccess) {
    return statement;
  }
  const char* text = c::duckdb_prepare_error(statement.get());
  Error error = ParseError(text ? text : "DuckDB could not prepare the statement");
  const bool inside = error.position != std::string::npos && error.position >= user.offset;
  return FaultAt(std::move(error.message), user.text,
                 inside ? error.position - user.offset : std::string::npos);
}

arrow::Status ErrorOf(ResultHandle& result) {
  const char* text = c::duckdb_result_error(&result.result);
  const Error error = ParseError(text ? text : "DuckDB gave no result");
  return {error.out_of_memory ? arrow::StatusCode::OutOfMemory : arrow::StatusCode::Invalid,
          error.message};
}

arrow::Status Check(c::ErrorData* error) {
  if (!error) return arrow::Status::OK();
  const Handle<c::ErrorData, c::duckdb_destroy_error_data> owner(error);
  return arrow::Status::Invalid(ParseError(c::duckdb_error_data_message(error)).message);
}

std::string TakeText(const char* text) {
  std::string copy = text ? text : "";
  c::duckdb_free(const_cast<char*>(text));
  return copy;
}

}  // namespace tailrace::duck
