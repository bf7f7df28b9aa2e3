#include "cli/console.h"

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <utility>

#include <fmt/format.h>

#include "base/text.h"

namespace tailrace::cli {
namespace {

bool reader_has_gone = false;

}  // namespace

arrow::Status Print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) {
    return arrow::Status::OK();
  }
  reader_has_gone = errno == EPIPE;
  if (reader_has_gone) return arrow::Status::OK();
  return arrow::Status::IOError("cannot write to standard output: ", std::strerror(errno));
}

bool ReaderHasGone() { return reader_has_gone; }

void AppendJsonLine(std::string_view json, std::string& out) {
  // JSON escapes the other controls itself, and allows these only inside strings.
  if (!json.contains('\xc2') && !json.contains('\x7f')) out += std::exchange(json, "");
  for (size_t at = 0; at < json.size(); ++at) {
    const bool is_c1 = json[at] == '\xc2' && static_cast<unsigned char>(json[at + 1]) < 0xa0;
    if (is_c1 || json[at] == '\x7f') [[unlikely]] {
      if (is_c1) ++at;
      out += fmt::format("\\u{:04x}", static_cast<unsigned char>(json[at]));
    } else {
      out += json[at];
    }
  }
  out += '\n';
}

arrow::Status PrintJson(std::string_view json) {
  std::string line;
  AppendJsonLine(json, line);
  return Print(line);
}

std::string JsonString(std::string_view text) {
  std::string json;
  AppendJsonString(IsUtf8(text) ? std::string(text) : Printable(text), json);
  return json;
}

}  // namespace tailrace::cli
