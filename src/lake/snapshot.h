#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include <arrow/result.h>

#include "lake/transaction.h"

namespace tailrace::lake {

/// The snapshot that a transaction is making. Changes take their ids from its counters.
struct Snapshot {
  /// Claims the next id, which is how writers to a lake exclude each other.
  static arrow::Result<Snapshot> Claim(Transaction& transaction, int64_t now_us);

  /// Lists a change to a table, such as `inserted_into_table`.
  void Note(std::string_view change, int64_t table_id);

  /// Stores the counters and changes. `message` is for people who read the lake's history.
  arrow::Status Finish(Transaction& transaction, const std::string& message) const;

  int64_t id = 0;
  std::string time;
  int64_t schema_version = 0;
  int64_t next_catalog_id = 0;
  /// Must advance whenever statistics or types change: DuckDB caches them under it.
  int64_t next_file_id = 0;
  std::set<std::string> changes;
  std::set<int64_t> changed_tables;
};

/// A time as the catalog holds it, and the inverse.
std::string TimeText(int64_t time_us);
std::optional<int64_t> ParseTime(const SqlValue& text);

}  // namespace tailrace::lake
