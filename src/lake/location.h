#pragma once

#include <map>
#include <optional>
#include <string>

#include <arrow/result.h>

#include "lake/sql_connection.h"
#include "tailrace/lake/lake.h"

namespace tailrace::lake {

/// `LakeOptions` with absolute paths, without `.`, `..` or `//`: DuckDB's cleanup compares paths as
/// text, and would take a file spelled in another way for an orphan.
struct Location {
  Dialect dialect = Dialect::kSqlite;
  /// A file's path, or a connection string.
  std::string catalog;
  /// The same for messages, with no secret.
  std::string shown;
  /// Ends in a slash. Empty if none was given.
  std::string data_path;
};

/// Where the path starts in a catalog that is a file.
std::optional<size_t> CatalogPathStart(const std::string& catalog);

/// A PostgreSQL connection string's keywords, if it is well formed. Registers the secrets among
/// them.
std::optional<std::map<std::string, std::string>> ParseConnection(const std::string& connection);
/// The catalog that has these keywords.
std::string ConnectionText(const std::map<std::string, std::string>& keywords);

/// A failure is a configuration fault.
arrow::Result<Location> Locate(const LakeOptions& options);

/// The folder that a lake's `stored` data path means, which must be `wanted` unless that is empty.
arrow::Result<std::string> ResolveDataPath(const std::string& stored, const std::string& wanted);

}  // namespace tailrace::lake
