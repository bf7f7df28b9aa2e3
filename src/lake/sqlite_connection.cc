#include <unordered_map>

#include <SQLiteCpp/Column.h>
#include <SQLiteCpp/Database.h>
#include <SQLiteCpp/Statement.h>
#include <fmt/format.h>
#include <sqlite3.h>

#include "base/text.h"
#include "lake/sql_connection.h"
#include "tailrace/base/clock.h"
#include "tailrace/base/status.h"

namespace tailrace::lake {
namespace {

constexpr int kBusyTimeoutMs = 1000;

arrow::Status Explain(const std::string& path, const SQLite::Exception& error) {
  const std::string catalog = "the catalog \"" + Printable(path) + '"';
  switch (error.getErrorCode() & 0xFF) {
    case SQLITE_BUSY:
    case SQLITE_LOCKED:
    case SQLITE_PROTOCOL:
      return Retryable(catalog + " is locked by another process");
    case SQLITE_NOTADB:
      return arrow::Status::IOError(
          catalog, " is not a SQLite database. Nothing was changed. Give the path of a lake's ",
          "SQLite catalog, or of a file that does not exist yet");
    case SQLITE_FULL:
    case SQLITE_IOERR:
      return arrow::Status::IOError("cannot write to ", catalog, ": ", error.what(),
                                    ". What was committed before is safe. ",
                                    "If the disk is full, free some space and run again");
    case SQLITE_CANTOPEN:
    case SQLITE_READONLY:
      return arrow::Status::IOError(
          "cannot use ", catalog, ": ", error.what(),
          ". Check that it is a file, and that you may write to it and to its folder");
    default:
      return arrow::Status::IOError(catalog, ": ", Printable(error.what()));
  }
}

SqlValue ColumnValue(const SQLite::Column& column) {
  if (column.isNull()) return {};
  return column.isInteger() ? SqlValue(column.getInt64()) : SqlValue(column.getString());
}

class SqliteConnection : public SqlConnection {
 public:
  explicit SqliteConnection(const std::string& path)
      : path_(path),
        database_(path, SQLite::OPEN_READWRITE | SQLite::OPEN_CREATE, kBusyTimeoutMs) {}

  Dialect dialect() const override { return Dialect::kSqlite; }

  arrow::Status Begin(Access access) override {
    if (access == Access::kRead) return Query("BEGIN", {}).status();
    ARROW_RETURN_NOT_OK(PrepareToWrite());
    return Query("BEGIN IMMEDIATE", {}).status();
  }

  arrow::Status Commit() override {
    try {
      database_.exec("COMMIT");
      return arrow::Status::OK();
    } catch (const SQLite::Exception& error) {
      const arrow::Status status = Explain(path_, error);
      // After any other I/O error the log may hold the whole transaction.
      const bool unknown = error.getErrorCode() == SQLITE_IOERR &&
                           error.getExtendedErrorCode() != SQLITE_IOERR_WRITE;
      return unknown ? Stale(status.message()) : status;
    }
  }

  void Rollback() override {
    // A statement that met a lock stays active, and would keep its view of the database.
    for (auto& [sql, statement] : prepared_) statement.tryReset();
    database_.tryExec("ROLLBACK");
  }

  arrow::Result<SqlRows> Query(const std::string& sql,
                               std::span<const SqlValue> parameters) override {
    try {
      if (parameters.empty()) {
        SQLite::Statement once(database_, sql);
        return Fetch(once);
      }
      SQLite::Statement& statement = prepared_.try_emplace(sql, database_, sql).first->second;
      statement.tryReset();
      for (int index = 1; const SqlValue& value : parameters) {
        if (value.is_null()) {
          statement.bind(index);
        } else if (value.is_integer()) {
          statement.bind(index, value.integer());
        } else {
          statement.bind(index, value.text());
        }
        ++index;
      }
      return Fetch(statement);
    } catch (const SQLite::Exception& error) {
      return Explain(path_, error);
    }
  }

  arrow::Result<bool> HasTable(const std::string& name) override {
    const SqlValue parameters[] = {name};
    ARROW_ASSIGN_OR_RAISE(auto rows, Query("SELECT 1 FROM pragma_table_info(?)", parameters));
    return !rows.empty();
  }

  arrow::Result<bool> IsVacant() override {
    ARROW_ASSIGN_OR_RAISE(auto rows, Query("SELECT 1 FROM sqlite_master LIMIT 1", {}));
    return rows.empty();
  }

 private:
  static SqlRows Fetch(SQLite::Statement& statement) {
    SqlRows rows;
    while (statement.executeStep()) {
      SqlRow& row = rows.emplace_back();
      for (int index = 0; index < statement.getColumnCount(); ++index) {
        row.push_back(ColumnValue(statement.getColumn(index)));
      }
    }
    return rows;
  }

  /// Without the write-ahead log, a long query in DuckDB would block every commit.
  arrow::Status PrepareToWrite() {
    if (ready_to_write_) return arrow::Status::OK();
    const int64_t deadline_ms = SystemClock().SteadyMs() + kBusyTimeoutMs;
    for (;;) {
      // When two processes switch at once, SQLite fails one without waiting.
      const arrow::Status status = Query("PRAGMA journal_mode = WAL", {}).status();
      if (status.ok()) break;
      if (FailureOf(status) != Failure::kRetryable || SystemClock().SteadyMs() > deadline_ms) {
        return status;
      }
      SystemClock().SleepMs(5);
    }
    ARROW_RETURN_NOT_OK(Query("PRAGMA synchronous = FULL", {}));
    ready_to_write_ = true;
    return arrow::Status::OK();
  }

  std::string path_;
  SQLite::Database database_;
  std::unordered_map<std::string, SQLite::Statement> prepared_;
  bool ready_to_write_ = false;
};

}  // namespace

arrow::Result<std::unique_ptr<SqlConnection>> ConnectSqlite(const std::string& path) {
  try {
    return std::make_unique<SqliteConnection>(path);
  } catch (const SQLite::Exception& error) {
    return Explain(path, error);
  }
}

}  // namespace tailrace::lake
