#include <charconv>
#include <filesystem>
#include <semaphore>

#include <arrow/util/string.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "duck/connection.h"
#include "duck/evaluate.h"
#include "lake/sql_connection.h"
#include "tailrace/base/clock.h"
#include "tailrace/base/status.h"

namespace tailrace::duck::c {
extern "C" void duckdb_close(Database** database);
}

namespace tailrace::lake {
namespace {

namespace c = duck::c;

constexpr int64_t kBusyTimeoutMs = 1000;

constexpr std::pair<const char*, const char*> kSettings[] = {
    {"threads", "1"},
    {"autoinstall_known_extensions", "false"},
    {"autoload_known_extensions", "false"},
    {"enable_external_access", "false"}};

/// A file's lock keeps out other processes only.
std::binary_semaphore one_file_at_a_time(1);

std::string Literal(const SqlValue& value) {
  return value.is_integer() ? value.text() : duck::QuoteText(value.text());
}

/// How a column of results is taken: the C API gives only text, and ends that at a NUL.
enum class Kind : uint8_t { kInteger, kBytes, kPrinted };

Kind KindOf(c::LogicalType* type) {
  const c::TypeId id = c::duckdb_get_type_id(type);
  if (id <= c::TypeId::kUinteger || id == c::TypeId::kHugeint) return Kind::kInteger;
  return id == c::TypeId::kBlob ? Kind::kBytes : Kind::kPrinted;
}

SqlValue ValueOf(const char* taken, Kind kind) {
  if (taken == nullptr) return {};
  const std::string text = duck::TakeText(taken);
  if (kind == Kind::kInteger) {
    if (text == "true" || text == "false") return text == "true";
    int64_t number = 0;
    const auto error = std::from_chars(text.data(), text.data() + text.size(), number).ec;
    return error == std::errc() ? SqlValue(number) : SqlValue(text);
  }
  std::string bytes(text.size() / 2, '\0');
  std::ignore = arrow::ParseHexValues(text, reinterpret_cast<uint8_t*>(bytes.data()));
  return bytes;
}

class DuckDbConnection final : public SqlConnection {
 public:
  explicit DuckDbConnection(const std::string& path)
      : path_(path), place_("the catalog \"" + Printable(path) + '"') {}

  Dialect dialect() const override { return Dialect::kDuckDb; }

  arrow::Status Begin(Access access) override {
    has_turn_ = one_file_at_a_time.try_acquire_for(std::chrono::milliseconds(kBusyTimeoutMs));
    if (!has_turn_) return Retryable(place_ + " is in use");
    const int64_t deadline_ms = SystemClock().SteadyMs() + kBusyTimeoutMs;
    arrow::Status status;
    while (FailureOf(status = Open(access)) == Failure::kRetryable &&
           SystemClock().SteadyMs() < deadline_ms) {
      SystemClock().SleepMs(10);
    }
    ARROW_RETURN_NOT_OK(status);
    return Run("SET TimeZone = 'UTC'; BEGIN", {});
  }

  arrow::Status Commit() override {
    const arrow::Status status = Run("COMMIT", {});
    return status.ok() ? status : Stale(status.message());
  }

  void Rollback() override {
    c::duckdb_disconnect(connection_.out());
    c::duckdb_close(database_.out());
    if (std::exchange(has_turn_, false)) one_file_at_a_time.release();
  }

  arrow::Result<SqlRows> Query(const std::string& sql,
                               std::span<const SqlValue> parameters) override {
    ARROW_ASSIGN_OR_RAISE(std::string statement, WithLiterals(sql, parameters, Literal));
    duck::PreparedHandle prepared;
    if (c::duckdb_prepare(connection_.get(), statement.c_str(), prepared.out()) !=
        c::State::kSuccess) {
      return Explain(c::duckdb_prepare_error(prepared.get()));
    }
    std::vector<Kind> kinds;
    std::vector<std::string> outputs;
    while (kinds.size() < c::duckdb_prepared_statement_column_count(prepared.get())) {
      const duck::TypeHandle type(
          c::duckdb_prepared_statement_column_logical_type(prepared.get(), kinds.size()));
      const Kind kind = kinds.emplace_back(KindOf(type.get()));
      const std::string column = fmt::format("#{}", kinds.size());
      outputs.push_back(kind == Kind::kInteger ? column
                        : kind == Kind::kBytes ? "hex(" + column + ")"
                                               : "hex(" + column + "::VARCHAR)");
    }
    // Other statements return integers, if anything.
    if (statement.starts_with("SELECT") || statement.starts_with("WITH")) {
      statement = fmt::format("SELECT {} FROM ({})", fmt::join(outputs, ", "), statement);
    }
    duck::ResultHandle handle;
    ARROW_RETURN_NOT_OK(Execute(statement, handle));
    SqlRows rows(c::duckdb_row_count(&handle.result));
    for (size_t row = 0; row < rows.size(); ++row) {
      for (size_t column = 0; column < kinds.size(); ++column) {
        rows[row].push_back(
            ValueOf(c::duckdb_value_varchar(&handle.result, column, row), kinds[column]));
      }
    }
    return rows;
  }

  arrow::Status Run(const std::string& sql, std::span<const SqlValue> parameters) override {
    ARROW_ASSIGN_OR_RAISE(const std::string statement, WithLiterals(sql, parameters, Literal));
    duck::ResultHandle handle;
    return Execute(statement, handle);
  }

  arrow::Result<bool> HasTable(const std::string& name) override {
    const SqlValue parameters[] = {name};
    ARROW_ASSIGN_OR_RAISE(
        const SqlRows rows,
        Query("SELECT 1 FROM duckdb_tables() WHERE schema_name = 'main' AND table_name = ?",
              parameters));
    return !rows.empty();
  }

  arrow::Result<bool> IsVacant() override {
    ARROW_ASSIGN_OR_RAISE(const SqlRows rows, Query("SELECT 1 FROM duckdb_tables() LIMIT 1", {}));
    return rows.empty();
  }

 private:
  arrow::Status Open(Access access) {
    duck::Handle<c::Config, c::duckdb_destroy_config> config;
    TAILRACE_CHECK(c::duckdb_create_config(config.out()) == c::State::kSuccess);
    for (const auto& [name, value] : kSettings) c::duckdb_set_config(config.get(), name, value);
    std::error_code ignored;
    if (access == Access::kRead && std::filesystem::exists(path_, ignored)) {
      c::duckdb_set_config(config.get(), "access_mode", "READ_ONLY");
    }
    char* error = nullptr;
    if (c::duckdb_open_ext(path_.c_str(), database_.out(), config.get(), &error) !=
        c::State::kSuccess) {
      const std::string why = duck::TakeText(error);
      if (why.contains("Could not set lock")) {
        return Retryable(place_ + " is locked by another process. Only one at a time can have a " +
                         "DuckDB file open");
      }
      return arrow::Status::IOError("cannot open ", place_, ": ", Printable(why),
                                    ". Give the path of a lake's DuckDB catalog, or of a file ",
                                    "that does not exist yet");
    }
    TAILRACE_CHECK(c::duckdb_connect(database_.get(), connection_.out()) == c::State::kSuccess);
    return arrow::Status::OK();
  }

  arrow::Status Execute(const std::string& statement, duck::ResultHandle& handle) const {
    const c::State state = c::duckdb_query(connection_.get(), statement.c_str(), &handle.result);
    if (state == c::State::kSuccess) return arrow::Status::OK();
    return Explain(c::duckdb_result_error(&handle.result));
  }

  arrow::Status Explain(const char* error) const {
    const std::string_view why = error == nullptr ? "" : error;
    return arrow::Status::IOError(place_, ": ", Printable(why.substr(0, why.find('\n'))));
  }

  const std::string path_;
  const std::string place_;
  duck::Handle<c::Database, c::duckdb_close> database_;
  duck::Handle<c::Connection, c::duckdb_disconnect> connection_;
  bool has_turn_ = false;
};

}  // namespace

std::unique_ptr<SqlConnection> ConnectDuckDb(const std::string& path) {
  return std::make_unique<DuckDbConnection>(path);
}

}  // namespace tailrace::lake
