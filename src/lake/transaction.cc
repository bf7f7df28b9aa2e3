#include "lake/transaction.h"

#include <algorithm>

#include <fmt/format.h>

#include "base/scheduler.h"
#include "base/text.h"
#include "tailrace/base/clock.h"
#include "tailrace/base/status.h"

namespace tailrace::lake {

Transaction::Transaction(std::mutex& mutex, SqlConnection& connection, const Listener& listener)
    : lock_(AwaitLock(mutex)), connection_(&connection), listener_(&listener) {}

arrow::Result<Transaction> Transaction::Begin(std::mutex& mutex, SqlConnection& connection,
                                              Access access, const Listener& listener) {
  Transaction transaction(mutex, connection, listener);
  ARROW_RETURN_NOT_OK(connection.Begin(access));
  return transaction;
}

arrow::Status Transaction::Insert(const std::string& into, const SqlRows& rows) {
  // SQLite keeps each statement prepared. The others parse each one, so fewer are better.
  const size_t rows_at_once = connection_->dialect() == Dialect::kSqlite ? 1 : 100;
  for (size_t start = 0; start < rows.size(); start += rows_at_once) {
    std::string sql = "INSERT INTO " + into + " VALUES ";
    SqlRow values;
    for (size_t index = start; index < std::min(rows.size(), start + rows_at_once); ++index) {
      sql += index == start ? "(?" : ", (?";
      for (size_t column = 1; column < rows[index].size(); ++column) sql += ", ?";
      sql += ')';
      values.append_range(rows[index]);
    }
    ARROW_RETURN_NOT_OK(connection_->Run(sql, values));
  }
  return arrow::Status::OK();
}

arrow::Status Transaction::TakePlaceOf(int64_t replaced_id, int64_t id, const char* table,
                                       const char* id_column, const char* pair_by) {
  if (connection_->dialect() != Dialect::kSqlite) return arrow::Status::OK();
  return Run(fmt::format("UPDATE OR REPLACE {0} SET rowid = replaced.rowid FROM {0} AS replaced "
                         "WHERE {0}.{1} = ? AND replaced.{1} = ? AND {0}.{2} = replaced.{2}",
                         table, id_column, pair_by),
             id, replaced_id);
}

const std::string& Transaction::NoteSnapshot(int64_t id, const std::set<int64_t>& changed_tables) {
  snapshot_id_ = id;
  changed_ = changed_tables;
  return token_ = NewUuid();
}

arrow::Status Transaction::Trace(const arrow::Status& doubt) {
  constexpr int64_t kPatienceMs = 3000;
  const auto ask = [&]() -> arrow::Result<SqlRows> {
    connection_->Rollback();
    ARROW_RETURN_NOT_OK(connection_->Begin(Access::kRead));
    return Query(
        "SELECT (SELECT commit_extra_info FROM ducklake_snapshot_changes WHERE snapshot_id = ?), "
        "(SELECT max(snapshot_id) FROM ducklake_snapshot), (SELECT 1 FROM ducklake_snapshot WHERE "
        "snapshot_id = ?)",
        snapshot_id_, snapshot_id_);
  };
  const int64_t deadline_ms = SystemClock().SteadyMs() + kPatienceMs;
  auto answer = ask();
  while (FailureOf(answer.status()) == Failure::kRetryable &&
         SystemClock().SteadyMs() < deadline_ms) {
    SystemClock().SleepMs(100);
    answer = ask();
  }
  if (!answer.ok()) return doubt;
  const SqlRow& row = answer->front();
  if (row[0].text() == token_) return arrow::Status::OK();
  const bool expired = row[1].integer() > snapshot_id_ && row[2].is_null();
  return expired ? doubt
                 : Retryable("the connection to the catalog broke before a commit was made");
}

arrow::Status Transaction::Commit() {
  arrow::Status status = connection_->Commit();
  if (FailureOf(status) == Failure::kStale && !token_.empty() &&
      connection_->dialect() == Dialect::kPostgres) {
    status = Trace(status);
  }
  const bool may_be_done = status.ok() || FailureOf(status) == Failure::kStale;
  if (may_be_done && *listener_ && !changed_.empty()) (*listener_)(changed_);
  return status;
}

arrow::Status Transaction::CommitRepeatable() {
  const arrow::Status status = Commit();
  return FailureOf(status) == Failure::kStale ? Retryable(status.message()) : status;
}

arrow::Result<std::string> WithLiterals(
    std::string_view sql, std::span<const SqlValue> parameters,
    const std::function<std::string(const SqlValue&)>& literal) {
  std::string filled;
  char quote = 0;
  for (const char letter : sql) {
    if (letter == '?' && quote == 0) {
      TAILRACE_CHECK(!parameters.empty());
      const SqlValue& value = parameters.front();
      if (!value.is_integer() && value.text().contains('\0')) {
        return arrow::Status::Invalid("the catalog cannot hold text with a NUL in it");
      }
      filled += value.is_null() ? "NULL" : literal(value);
      parameters = parameters.subspan(1);
      continue;
    }
    if (letter == quote) {
      quote = 0;
    } else if (quote == 0 && (letter == '"' || letter == '\'')) {
      quote = letter;
    }
    filled += letter;
  }
  return filled;
}

}  // namespace tailrace::lake
