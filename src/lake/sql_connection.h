#pragma once

#include <concepts>
#include <cstdint>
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

/// All that differs between catalog databases. One thread at a time may call it. A lock that is
/// not released soon is a retryable failure.
class SqlConnection {
 public:
  virtual ~SqlConnection() = default;

  /// A transaction sees one state of the database. One that writes excludes other writers.
  virtual arrow::Status Begin(Access access) = 0;
  /// Fails as stale if the transaction may have committed all the same.
  virtual arrow::Status Commit() = 0;
  /// Does nothing outside a transaction.
  virtual void Rollback() = 0;

  /// Runs one statement, whose parameters are written `?`.
  virtual arrow::Result<SqlRows> Query(const std::string& sql,
                                       std::span<const SqlValue> parameters) = 0;

  virtual arrow::Result<bool> HasTable(const std::string& name) = 0;
  /// Whether a new lake may be made here, given that there is none.
  virtual arrow::Result<bool> IsVacant() = 0;

  /// The SQL type in which DuckDB keeps values of a DuckLake type, such as `int32`, here.
  virtual std::string_view TypeFor(std::string_view lake_type) const = 0;
};

/// Opens or creates a SQLite file. Nothing is written before the first write transaction.
arrow::Result<std::unique_ptr<SqlConnection>> ConnectSqlite(const std::string& path);

}  // namespace tailrace::lake
