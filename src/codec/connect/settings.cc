#include "codec/connect/settings.h"

#include <algorithm>
#include <charconv>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"

namespace tailrace::connect {

struct Settings::Shared {
  Properties values;
  std::set<std::string> asked;
  std::set<std::string> faulty;
  std::vector<Remark> faults;
  std::vector<Remark> notes;
};

Settings::Settings(const Properties& properties) : shared_(std::make_shared<Shared>(properties)) {}

Settings Settings::Under(std::string_view prefix) const {
  Settings inner = *this;
  inner.prefix_ += prefix;
  return inner;
}

std::optional<std::string> Settings::Find(const std::string& key) const {
  const auto found = shared_->values.find(*shared_->asked.insert(prefix_ + key).first);
  if (found == shared_->values.end()) return std::nullopt;
  return std::string(Trim(found->second));
}

std::string Settings::Text(const std::string& key, std::string usual) const {
  return Find(key).value_or(std::move(usual));
}

std::string Settings::Required(const std::string& key, std::string_view remedy) const {
  std::string text = Text(key);
  if (text.empty()) Fault(key, fmt::format("this is missing. {}", remedy));
  return text;
}

std::vector<std::string> Settings::List(const std::string& key) const {
  return SplitList(Text(key));
}

std::optional<bool> Settings::Flag(const std::string& key) const {
  return Choice(key, {"false", "true"}).transform([](int index) { return index == 1; });
}

std::optional<int64_t> Settings::Number(const std::string& key, int64_t least, int64_t most) const {
  const auto text = Find(key);
  if (!text) return std::nullopt;
  int64_t number = 0;
  const char* end = text->data() + text->size();
  const auto parsed = std::from_chars(text->data(), end, number);
  if (parsed.ec == std::errc() && parsed.ptr == end && number >= least && number <= most) {
    return number;
  }
  Fault(key, fmt::format("{} is not a whole number from {} {}", Quoted(*text), least,
                         most == INT64_MAX ? "up" : fmt::format("to {}", most)));
  return std::nullopt;
}

std::optional<int> Settings::Choice(const std::string& key,
                                    const std::vector<std::string>& words) const {
  const auto text = Find(key);
  if (!text) return std::nullopt;
  const auto found = std::ranges::find(words, Lower(*text), Lower);
  if (found != words.end()) return static_cast<int>(found - words.begin());
  Fault(key, fmt::format("{} is not a choice here. Use one of: {}", Quoted(*text),
                         fmt::join(words, ", ")));
  return std::nullopt;
}

Pattern Settings::Regex(const std::string& key) const {
  if (Text(key).empty()) return {};
  const auto pattern = Pattern::Make(Text(key));
  if (!pattern.ok()) Fault(key, pattern.status().message());
  return pattern.ValueOr(Pattern());
}

Properties Settings::Rest() const {
  Properties rest;
  for (auto at = shared_->values.lower_bound(prefix_);
       at != shared_->values.end() && at->first.starts_with(prefix_); ++at) {
    if (!shared_->asked.contains(at->first)) {
      rest.emplace(at->first.substr(prefix_.size()), Trim(at->second));
    }
  }
  return rest;
}

Properties Settings::TakeRest() const {
  Properties rest = Rest();
  for (const auto& [key, value] : rest) shared_->asked.insert(prefix_ + key);
  return rest;
}

void Settings::RefuseRest(std::string_view owner) const {
  constexpr size_t kMaxSuggestions = 50;
  std::vector<std::string> known;
  for (const std::string& key : shared_->asked) {
    if (key.starts_with(prefix_) && !shared_->faulty.contains(key)) known.push_back(key);
  }
  for (const Remark& fault : faults()) {
    if (!shared_->values.contains(fault.key)) known.push_back(fault.key);
  }
  for (const auto& [key, value] : TakeRest()) {
    Fault(key,
          fmt::format("{} has no such key.{}", owner,
                      faults().size() < kMaxSuggestions ? DidYouMean(prefix_ + key, known) : ""));
  }
}

void Settings::Fault(const std::string& key, std::string message) const {
  shared_->asked.insert(prefix_ + key);
  if (shared_->faulty.insert(prefix_ + key).second) {
    shared_->faults.emplace_back(prefix_ + key, std::move(message));
  }
}

void Settings::Note(const std::string& key, std::string message) const {
  if (Find(key)) shared_->notes.emplace_back(prefix_ + key, std::move(message));
}

const std::vector<Remark>& Settings::faults() const { return shared_->faults; }
const std::vector<Remark>& Settings::notes() const { return shared_->notes; }

std::string_view Trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n\f";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kSpace)));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::vector<std::string> SplitList(std::string_view text, char separator) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    const std::string_view part = text.substr(0, text.find(separator));
    if (!Trim(part).empty()) parts.emplace_back(Trim(part));
    text.remove_prefix(std::min(text.size(), part.size() + 1));
  }
  return parts;
}

bool NamesClass(std::string_view name, std::string_view full_name) {
  const std::string_view simple = full_name.substr(full_name.rfind('.') + 1);
  if (name == full_name || name == simple) return true;
  return std::ranges::any_of(std::array{"Connector", "Converter"}, [&](std::string_view suffix) {
    return simple == std::string(name).append(suffix);
  });
}

}  // namespace tailrace::connect
