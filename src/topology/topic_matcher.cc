#include "topology/topic_matcher.h"

#include <algorithm>
#include <optional>
#include <regex>

#include <fmt/format.h>

#include "base/text.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

/// Removes a placeholder from the front of `text` and returns its capture, 0 being the topic.
std::optional<int> TakePlaceholder(std::string_view& text) {
  constexpr std::string_view kTopic = "{topic}";
  if (text.starts_with(kTopic)) {
    text.remove_prefix(kTopic.size());
    return 0;
  }
  if (text.size() < 3 || text[0] != '{' || text[1] < '1' || text[1] > '9' || text[2] != '}') {
    return std::nullopt;
  }
  const int capture = text[1] - '0';
  text.remove_prefix(3);
  return capture;
}

}  // namespace

struct TopicMatcher::Pattern {
  std::regex regex;
  decltype(Source::route) route;
};

arrow::Result<TopicMatcher> TopicMatcher::Make(const Source& source) {
  constexpr size_t kMaxPatternBytes = 2000;  // std::regex compiles recursively.
  TopicMatcher matcher;
  matcher.topics_ = source.topics;
  if (source.topic_pattern.empty()) return matcher;
  if (source.topic_pattern.size() > kMaxPatternBytes) {
    return ConfigFault(fmt::format("topic_pattern is over {} bytes long. List the topics instead",
                                   kMaxPatternBytes));
  }
  try {
    matcher.pattern_ = std::make_shared<Pattern>(std::regex(source.topic_pattern), source.route);
  } catch (const std::regex_error& error) {
    return ConfigFault(fmt::format(
        "topic_pattern {} is not a regular expression: {}. Any run of characters is written .*",
        Quoted(source.topic_pattern), error.what()));
  }
  return matcher;
}

bool TopicMatcher::Matches(const std::string& topic) const {
  if (!pattern_) return std::ranges::contains(topics_, topic);
  return std::regex_match(topic, pattern_->regex) && (!pattern_->route || pattern_->route(topic));
}

int TopicMatcher::captures() const {
  return pattern_ ? static_cast<int>(pattern_->regex.mark_count()) : 0;
}

std::string TopicMatcher::Expand(std::string_view table, const std::string& topic) const {
  std::string name;
  while (!table.empty()) {
    const auto capture = TakePlaceholder(table);
    std::smatch match;
    if (!capture) {
      name += table[0];
      table.remove_prefix(1);
    } else if (*capture == 0) {
      name += pattern_ && pattern_->route ? pattern_->route(topic).value_or(topic) : topic;
    } else if (pattern_ && std::regex_match(topic, match, pattern_->regex)) {
      name += match.str(*capture);
    }
  }
  return name;
}

int HighestCapture(std::string_view table) {
  int highest = -1;
  while (!table.empty()) {
    const auto capture = TakePlaceholder(table);
    if (!capture) table.remove_prefix(1);
    highest = std::max(highest, capture.value_or(-1));
  }
  return highest;
}

}  // namespace tailrace
