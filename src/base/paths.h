#pragma once

#include <string>
#include <vector>

namespace tailrace {

/// Whether `path` leads to one of `folders`, or to something inside one. It need not exist. Links,
/// even dangling ones, and `..` are followed as the system would follow them.
bool IsWithin(const std::string& path, const std::vector<std::string>& folders);

}  // namespace tailrace
