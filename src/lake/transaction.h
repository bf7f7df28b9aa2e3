#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "lake/sql_connection.h"

namespace tailrace::lake {

/// Has the catalog's connection to itself, and rolls back unless it is committed.
class Transaction {
 public:
  static arrow::Result<Transaction> Begin(std::mutex& mutex, SqlConnection& connection,
                                          Access access) {
    Transaction transaction(mutex, connection);
    ARROW_RETURN_NOT_OK(connection.Begin(access));
    return transaction;
  }

  template <typename... Parameters>
  arrow::Result<SqlRows> Query(const std::string& sql, const Parameters&... parameters) {
    const std::array<SqlValue, sizeof...(Parameters)> values = {SqlValue(parameters)...};
    return connection_->Query(sql, values);
  }

  template <typename... Parameters>
  arrow::Status Run(const std::string& sql, const Parameters&... parameters) {
    return Query(sql, parameters...).status();
  }

  /// The first value of the first row, or NULL if there is no row.
  template <typename... Parameters>
  arrow::Result<SqlValue> Value(const std::string& sql, const Parameters&... parameters) {
    ARROW_ASSIGN_OR_RAISE(const SqlRows rows, Query(sql, parameters...));
    return rows.empty() ? SqlValue() : rows[0][0];
  }

  /// A stale failure means that it may have committed.
  arrow::Status Commit() { return connection_->Commit(); }

  SqlConnection& connection() { return *connection_; }

 private:
  struct RollBack {
    void operator()(SqlConnection* connection) const { connection->Rollback(); }
  };

  Transaction(std::mutex& mutex, SqlConnection& connection)
      : lock_(mutex), connection_(&connection) {}

  std::unique_lock<std::mutex> lock_;
  std::unique_ptr<SqlConnection, RollBack> connection_;
};

}  // namespace tailrace::lake
