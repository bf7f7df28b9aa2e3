#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/result.h>

#include "duck/c_api.h"

namespace tailrace::duck {

/// What the joins and aggregates of all running statements may take together.
inline constexpr const char* kMemoryLimit = "1 GiB";

/// The user's part of a statement that we put together. Errors point into it, and show no more.
struct UserText {
  std::string_view text;
  /// Where `text` starts in the statement.
  size_t offset = 0;
};

/// A configuration fault: `message`, then the line of `sql` that holds byte `position`, with a
/// caret. Just the message if the position is outside `sql`.
arrow::Status FaultAt(std::string message, std::string_view sql, size_t position);

/// A connection to the process's one database, which the first of them starts. It is in UTC, holds
/// no data, reaches no file or network, and runs a statement on the thread that asks. One thread at
/// a time may use a connection.
class Connection {
 public:
  static arrow::Result<Connection> Open();

  /// Runs `sql` and returns the first `columns` columns of each row as text; null as "".
  arrow::Result<std::vector<std::vector<std::string>>> Texts(const std::string& sql,
                                                             int columns = 1) const;

  /// A failure is a configuration fault.
  arrow::Result<PreparedHandle> Prepare(const std::string& sql, UserText user = {}) const;

  c::Connection* get() const { return handle_.get(); }

 private:
  static arrow::Result<c::Database*> StartDatabase();
  static Connection To(c::Database* database);

  Handle<c::Connection, c::duckdb_disconnect> handle_;
};

/// The failure of a statement that ran: OutOfMemory or Invalid.
arrow::Status ErrorOf(ResultHandle& result);
/// Frees `error`. Null is success.
arrow::Status Check(c::ErrorData* error);
/// Copies and frees a string that the library allocated. Null gives "".
std::string TakeText(const char* text);

}  // namespace tailrace::duck
