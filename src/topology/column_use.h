#pragma once

#include <set>
#include <string>

namespace tailrace {

/// Which of a source's columns some operators compute on or filter by, as opposed to passing on.
struct ColumnUse {
  /// In lower case.
  std::set<std::string> read;
  bool reads_all = false;
};

}  // namespace tailrace
