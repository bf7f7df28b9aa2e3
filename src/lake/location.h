#pragma once

#include <string>

#include <arrow/result.h>

#include "tailrace/lake/lake.h"

namespace tailrace::lake {

/// `LakeOptions` as absolute paths, without `.`, `..` or `//`: DuckDB's cleanup compares paths as
/// text, and would take a file spelled in another way for an orphan.
struct Location {
  std::string catalog_path;
  /// Ends in a slash. Empty if none was given.
  std::string data_path;
};

/// A failure is a configuration fault.
arrow::Result<Location> Locate(const LakeOptions& options);

/// The folder that a lake's `stored` data path means, which must be `wanted` unless that is empty.
arrow::Result<std::string> ResolveDataPath(const std::string& stored, const std::string& wanted);

}  // namespace tailrace::lake
