#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <arrow/result.h>

namespace tailrace::lake {

/// A parameter or a result. Booleans are the integers 0 and 1; blobs are strings.
class SqlValue {
 public:
  SqlValue() = default;
  SqlValue(std::integral auto number) : value_(static_cast<int64_t>(number)) {}
  SqlValue(std::string text) : value_(std::move(text)) {}
  SqlValue(const char* text) : value_(text) {}
  template <typename T>
  SqlValue(const std::optional<T>& value) : SqlValue(value ? SqlValue(*value) : SqlValue()) {}

  bool is_null() const { return std::holds_alternative<std::monostate>(value_); }
  bool is_integer() const { return std::holds_alternative<int64_t>(value_); }

  /// 0 for anything but an integer.
  int64_t integer() const { return is_integer() ? std::get<int64_t>(value_) : 0; }
  bool boolean() const { return integer() != 0; }
  /// "" for NULL.
  std::string text() const {
    if (is_null()) return "";
    return is_integer() ? std::to_string(integer()) : std::get<std::string>(value_);
  }

  std::optional<int64_t> optional_integer() const {
    return is_null() ? std::nullopt : std::optional(integer());
  }
  std::optional<std::string> optional_text() const {
    return is_null() ? std::nullopt : std::optional(text());
  }

 private:
  std::variant<std::monostate, int64_t, std::string> value_;
};

using SqlRow = std::vector<SqlValue>;
using SqlRows = std::vector<SqlRow>;

enum class Access : uint8_t { kRead, kWrite };
enum class Dialect : uint8_t { kSqlite, kPostgres, kDuckDb };

/// All that differs between catalog databases. One thread at a time may call it. A lock that is
/// not released soon, or a server that is away, is a retryable failure.
class SqlConnection {
 public:
  virtual ~SqlConnection() = default;

  virtual Dialect dialect() const = 0;

  /// One that reads sees one state of the database. One that writes excludes Tailrace's other
  /// writers, and DuckDB's once it has claimed a snapshot.
  virtual arrow::Status Begin(Access access) = 0;
  /// Fails as stale if the transaction may have committed all the same.
  virtual arrow::Status Commit() = 0;
  /// Does nothing outside a transaction.
  virtual void Rollback() = 0;

  /// Runs one statement, whose parameters are written `?`.
  virtual arrow::Result<SqlRows> Query(const std::string& sql,
                                       std::span<const SqlValue> parameters) = 0;

  /// The same, without results. It may be put off, and then fails a later call.
  virtual arrow::Status Run(const std::string& sql, std::span<const SqlValue> parameters) {
    return Query(sql, parameters).status();
  }

  virtual arrow::Result<bool> HasTable(const std::string& name) = 0;
  /// Whether a new lake may be made here.
  virtual arrow::Result<bool> IsVacant() = 0;
};

/// Each opens or creates a file. Nothing is written to a SQLite one before the first write
/// transaction. A DuckDB one is open only during transactions, so that others may have turns.
arrow::Result<std::unique_ptr<SqlConnection>> ConnectSqlite(const std::string& path);
std::unique_ptr<SqlConnection> ConnectDuckDb(const std::string& path);

/// Connects when it is first used, and again after an outage. Messages call the server `shown`.
std::unique_ptr<SqlConnection> ConnectPostgres(const std::string& connection,
                                               const std::string& shown);

/// `sql` with what `literal` makes of each parameter in place of its `?`.
arrow::Result<std::string> WithLiterals(std::string_view sql, std::span<const SqlValue> parameters,
                                        const std::function<std::string(const SqlValue&)>& literal);

}  // namespace tailrace::lake
