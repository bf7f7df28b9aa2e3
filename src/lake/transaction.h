#pragma once

#include <array>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "lake/sql_connection.h"

namespace tailrace::lake {

/// Has the catalog's connection to itself, and rolls back unless it is committed.
class Transaction {
 public:
  /// Hears which tables a transaction has changed, once it has or may have committed.
  using Listener = std::function<void(const std::set<int64_t>&)>;

  /// `mutex` guards `listener` too.
  static arrow::Result<Transaction> Begin(std::mutex& mutex, SqlConnection& connection,
                                          Access access, const Listener& listener);

  template <typename... Parameters>
  arrow::Result<SqlRows> Query(const std::string& sql, const Parameters&... parameters) {
    const std::array<SqlValue, sizeof...(Parameters)> values = {SqlValue(parameters)...};
    return connection_->Query(sql, values);
  }

  /// Saves a round trip, so its failure may come from a later call.
  template <typename... Parameters>
  arrow::Status Run(const std::string& sql, const Parameters&... parameters) {
    const std::array<SqlValue, sizeof...(Parameters)> values = {SqlValue(parameters)...};
    return connection_->Run(sql, values);
  }

  /// Likewise. `into` is a table and its columns: `name (a, b)`.
  arrow::Status Insert(const std::string& into, const SqlRows& rows);

  /// Call it between inserting the rows whose `id_column` is `id` and deleting those of
  /// `replaced_id`. Where an id has several rows, they pair up by `pair_by`.
  ///
  /// DuckDB 1.5.5 reads a SQLite table as it is now, but only over the rowids that it had when the
  /// reader's transaction began. Unless the new rows take the old ones' rowids, it sees neither.
  arrow::Status TakePlaceOf(int64_t replaced_id, int64_t id, const char* table,
                            const char* id_column, const char* pair_by = "table_id");

  /// The first value of the first row, or NULL if there is no row.
  template <typename... Parameters>
  arrow::Result<SqlValue> Value(const std::string& sql, const Parameters&... parameters) {
    ARROW_ASSIGN_OR_RAISE(const SqlRows rows, Query(sql, parameters...));
    return rows.empty() ? SqlValue() : rows[0][0];
  }

  /// A stale failure means that it may have committed.
  arrow::Status Commit();
  /// For work that does no harm if it is done twice: in doubt, the failure is retryable.
  arrow::Status CommitRepeatable();

  /// Returns the token that the snapshot must store, by which a lost commit can be traced.
  const std::string& NoteSnapshot(int64_t id, const std::set<int64_t>& changed_tables);

  SqlConnection& connection() { return *connection_; }

 private:
  struct RollBack {
    void operator()(SqlConnection* connection) const { connection->Rollback(); }
  };

  Transaction(std::mutex& mutex, SqlConnection& connection, const Listener& listener);

  /// Asks again what became of a commit whose reply was lost. Returns `doubt` if it cannot tell.
  arrow::Status Trace(const arrow::Status& doubt);

  std::unique_lock<std::mutex> lock_;
  std::unique_ptr<SqlConnection, RollBack> connection_;
  const Listener* listener_;
  int64_t snapshot_id_ = 0;
  std::string token_;
  std::set<int64_t> changed_;
};

}  // namespace tailrace::lake
