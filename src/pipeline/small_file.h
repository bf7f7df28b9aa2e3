#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <arrow/result.h>

namespace tailrace {

/// A kind of file that users write, and the words for what can be wrong with one.
struct SmallFile {
  int64_t max_bytes;
  /// Follows "the limit", as in " for a schema".
  std::string_view limit_for;
  /// For a file that cannot be read: what goes before its path, and the remedy.
  std::string_view called;
  std::string_view remedy;

  /// A failure is a configuration fault.
  arrow::Result<std::string> Read(const std::string& path) const;
};

}  // namespace tailrace
