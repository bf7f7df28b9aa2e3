#include "base/repeat_limit.h"

#include <utility>

#include <fmt/format.h>

namespace tailrace {
namespace {

/// Beyond these, all new kinds of a level count as one.
constexpr size_t kMaxLineKinds = 500;

std::string KindOfLine(const LogLine& line) {
  std::string kind = line.source + '\n';
  bool quoted = false;
  for (const char letter : line.message) {
    quoted ^= letter == '"';
    if (quoted || letter < '0' || letter > '9') kind += letter;
  }
  return kind;
}

}  // namespace

std::vector<LogLine> RepeatLimit::Admit(LogLine line, int64_t now_ms) {
  std::vector<LogLine> lines = Expire(now_ms);
  std::string name = static_cast<char>(line.level) + KindOfLine(line);
  if (kinds_.size() >= kMaxLineKinds && !kinds_.contains(name)) name.resize(1);
  Kind& kind = kinds_.try_emplace(name, now_ms + kWindowMs).first->second;
  if (++kind.lines > kLinesPerWindow) {
    kind.last = std::move(line);
    return lines;
  }
  if (kind.lines == kLinesPerWindow)
    line.message += " (for a minute, more like it are only counted)";
  lines.push_back(std::move(line));
  return lines;
}

std::vector<LogLine> RepeatLimit::Expire(int64_t now_ms) {
  std::vector<LogLine> counts;
  std::erase_if(kinds_, [&](const auto& named) {
    const Kind& kind = named.second;
    if (now_ms < kind.ends_at_ms) return false;
    if (kind.lines > kLinesPerWindow) {
      counts.push_back(kind.last);
      counts.back().message = fmt::format("left out {} more, of which the last: {}",
                                          kind.lines - kLinesPerWindow, kind.last.message);
    }
    return true;
  });
  return counts;
}

}  // namespace tailrace
