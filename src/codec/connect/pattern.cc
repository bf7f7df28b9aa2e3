#include "codec/connect/pattern.h"

#include <algorithm>
#include <charconv>
#include <regex>

#include "base/text.h"

namespace tailrace::connect {
namespace {

/// std::regex would take some of Java's syntax for plain letters, and recurses on what it compiles.
arrow::Status CheckSyntax(std::string_view text) {
  constexpr size_t kMaxBytes = 2000;
  constexpr double kMaxRepeatedBytes = 20'000;
  constexpr int kMaxLookAheads = 3;
  auto repeated_bytes = static_cast<double>(text.size());
  int look_aheads = 0;
  bool in_class = false;
  for (size_t at = 0; at + 1 < text.size(); ++at) {
    const std::string_view pair = text.substr(at, 2);
    const bool is_java_only =
        pair[0] == '\\' ? std::string_view("AEGHQRVXZaehkpPz").contains(pair[1])
        : in_class      ? pair == "&&" || pair[0] == '['
                        : pair[1] == '+' && std::string_view("*+?}").contains(pair[0]);
    if (is_java_only) {
      return arrow::Status::Invalid(Quoted(pair),
                                    " is syntax that only Java has. Write it without");
    }
    if (!in_class && (pair[0] == '{' || pair[0] == ',')) {
      double count = 1;
      std::from_chars(text.begin() + at + 1, text.end(), count);
      repeated_bytes *= std::max(1.0, count);
    }
    if (pair == "?=" || pair == "?!") ++look_aheads;
    if (pair[0] == '\\') ++at;
    if (pair[0] == '[' || pair[0] == ']') in_class = pair[0] == '[';
  }
  if (text.size() <= kMaxBytes && repeated_bytes <= kMaxRepeatedBytes &&
      look_aheads <= kMaxLookAheads) {
    return arrow::Status::OK();
  }
  return arrow::Status::Invalid(
      "a pattern has at most 2,000 bytes, three look-aheads, and small counts in braces");
}

}  // namespace

struct Pattern::Compiled {
  std::regex regex;
};

arrow::Result<Pattern> Pattern::Make(const std::string& text) {
  ARROW_RETURN_NOT_OK(CheckSyntax(text));
  try {
    Pattern pattern;
    pattern.compiled_ = std::make_shared<Compiled>(
        std::regex(text, std::regex::ECMAScript | std::regex_constants::__polynomial));
    return pattern;
  } catch (const std::regex_error& error) {
    return arrow::Status::Invalid(
        Quoted(text), " is not a regular expression: ", error.what(),
        ". Flags, named groups, back-references and look-behind are not supported");
  }
}

int Pattern::groups() const {
  return compiled_ ? static_cast<int>(compiled_->regex.mark_count()) : 0;
}

std::optional<std::vector<std::string>> Pattern::Match(const std::string& name) const {
  std::smatch match;
  if (!compiled_ || name.size() > kMaxNameBytes ||
      !std::regex_match(name, match, compiled_->regex)) {
    return std::nullopt;
  }
  return std::vector<std::string>(match.begin(), match.end());
}

}  // namespace tailrace::connect
