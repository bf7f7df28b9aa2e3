#pragma once

#include <string_view>

#include <arrow/status.h>

namespace tailrace {

/// The refusal of anything in docs/stored-formats.md that a later release wrote. The caller adds
/// the place, and tells this from damage by `IsNotImplemented`.
inline arrow::Status UnknownVersion(std::string_view found, int known) {
  return arrow::Status::NotImplemented(
      "it is of format version ", found, ", and this release reads version ", known,
      ", so it was left as it is. Run the release that wrote it, or a later one");
}

}  // namespace tailrace
