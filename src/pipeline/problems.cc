#include "tailrace/pipeline/problems.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"

namespace tailrace {

void Problems::SetLine(KeyPath key, int line) { lines_[std::move(key)] = line; }

void Problems::Add(const KeyPath& key, std::string message) {
  if (std::ranges::contains(problems_, key, &Problem::key)) return;
  KeyPath written = key;
  while (!written.empty() && !lines_.contains(written)) written.pop_back();
  AddAtLine(key, written.empty() ? 1 : lines_[written], std::move(message));
}

bool Problems::Check(const KeyPath& key, const arrow::Status& status) {
  if (!status.ok()) Add(key, status.message());
  return status.ok();
}

void Problems::AddAtLine(const KeyPath& key, int line, std::string message) {
  if (file_.empty()) line = 0;
  problems_.insert(std::ranges::upper_bound(problems_, line, {}, &Problem::line),
                   {key, line, std::move(message)});
}

bool Problems::Concern(const KeyPath& key) const {
  return std::ranges::any_of(problems_, [&](const Problem& problem) {
    return std::ranges::mismatch(key, problem.key).in1 == key.end();
  });
}

arrow::Status Problems::ToStatus() const {
  if (empty()) return arrow::Status::OK();
  std::vector<std::string> lines;
  for (const Problem& problem : problems_) {
    std::string line;
    const bool in_file = !file_.empty() && (problem.line > 0 || !from_keywords_);
    if (in_file) line = fmt::format("{}:{}: ", file_, problem.line);
    if ((in_file || from_keywords_) && !problem.key.empty()) {
      line += fmt::format("{}: ", fmt::join(problem.key, "."));
    }
    // A fault in SQL goes on to show its place, on lines of its own.
    const std::string message = Redact(problem.message);
    for (const auto part : std::views::split(message, '\n')) {
      if (part.empty()) continue;
      lines.push_back(Printable(Redact(std::exchange(line, "  ")).append_range(part)));
    }
  }
  return ConfigFault(fmt::to_string(fmt::join(lines, "\n")));
}

}  // namespace tailrace
