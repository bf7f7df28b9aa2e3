#include "pipeline/small_file.h"

#include <cerrno>
#include <cstring>
#include <fstream>

#include <fmt/format.h>

#include "base/text.h"
#include "tailrace/base/status.h"

namespace tailrace {

arrow::Result<std::string> SmallFile::Read(const std::string& path) const {
  std::ifstream file(path, std::ios::binary);
  std::string text(max_bytes + 1, '\0');
  if (!file || file.read(text.data(), std::ssize(text)).bad()) {
    const char* cause = std::strerror(errno);
    return ConfigFault(
        fmt::format("cannot read {}{}: {}. {}", called, Quoted(path), cause, remedy));
  }
  if (file.gcount() > max_bytes) {
    const bool in_mib = max_bytes >= 1 << 20;
    return ConfigFault(fmt::format("{} is larger than {} {}, the limit{}. Check the path",
                                   Quoted(path), max_bytes >> (in_mib ? 20 : 10),
                                   in_mib ? "MiB" : "KiB", limit_for));
  }
  text.resize(file.gcount());
  return text;
}

}  // namespace tailrace
