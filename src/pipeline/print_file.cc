#include <algorithm>
#include <cctype>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/storage.h"
#include "base/text.h"
#include "pipeline/keys.h"
#include "pipeline/words.h"
#include "tailrace/pipeline/pipeline_file.h"

// toml++ would sort the keys, and the order of sources, views and sinks means something.

namespace tailrace {
namespace {

bool IsAlnum(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0; }

/// TOML's basic strings are JSON's, except that DEL must be escaped.
std::string Literal(std::string_view text) {
  std::string quoted;
  AppendJsonString(text, quoted);
  return ReplaceAll(std::move(quoted), "\x7f", "\\u007f");
}

std::string KeyText(const std::string& key) {
  const auto is_bare = [](char letter) {
    return IsAlnum(letter) || letter == '_' || letter == '-';
  };
  return !key.empty() && std::ranges::all_of(key, is_bare) ? key : Literal(key);
}

/// Starts a reference that is to be expanded when the file is read. No user's text holds a NUL.
constexpr std::string_view kLiveOpening("\0", 1);

/// `sasl.password` gives what is printed as `${env:SASL_PASSWORD}`.
std::string Reference(std::string name) {
  for (char& letter : name) {
    letter = IsAlnum(letter) ? static_cast<char>(std::toupper(letter)) : '_';
  }
  return fmt::format("{}{}}}", kLiveOpening, name);
}

std::string ValueText(const std::string& text) {
  const std::string escaped = ReplaceAll(text, kEnvOpening, fmt::format("${}", kEnvOpening));
  return Literal(ReplaceAll(escaped, kLiveOpening, kEnvOpening));
}

std::string ValueText(bool flag) { return fmt::to_string(flag); }
std::string ValueText(int64_t number) { return fmt::to_string(number); }

template <typename T>
  requires requires(T value) { Spell(value); }
std::string ValueText(const T& value) {
  return ValueText(Spell(value));
}

template <typename T>
std::string ValueText(const std::optional<T>& value) {
  return ValueText(*value);
}

std::string ValueText(const std::vector<std::string>& list) {
  std::vector<std::string> items;
  items.reserve(list.size());
  for (const std::string& item : list) items.push_back(ValueText(item));
  return fmt::format("[{}]", fmt::join(items, ", "));
}

std::string ValueText(const std::map<std::string, std::string>& properties) {
  std::vector<std::string> items;
  items.reserve(properties.size());
  for (const auto& [name, value] : properties) {
    const bool exposed = IsSecretProperty(name) && !value.starts_with(kLiveOpening);
    items.push_back(fmt::format("{} = {}", KeyText(name),
                                ValueText(exposed ? Reference("KAFKA_" + name) : value)));
  }
  return fmt::format("{{ {} }}", fmt::join(items, ", "));
}

class Printer {
 public:
  template <Section T>
  void PrintKeys(const T& section) {
    Keys<T>::ForEach(
        [&](std::string_view key, auto member) { Print(key, section.*member, T{}.*member); });
  }

  const std::string& text() const { return text_; }

 private:
  template <typename T>
  void Print(std::string_view key, const T& value, const T& usual) {
    if (value != usual) text_ += fmt::format("{} = {}\n", key, ValueText(value));
  }

  void Print(std::string_view key, const std::vector<std::string>& list,
             const std::vector<std::string>& /*usual*/) {
    const bool single = list.size() == 1;
    if (list.empty() || key == (single ? "topics" : "topic")) return;
    text_ += fmt::format("{} = {}\n", key, key == "topic" ? ValueText(list[0]) : ValueText(list));
  }

  template <Section T>
  void Print(std::string_view key, const T& section, const T& /*usual*/) {
    text_ += fmt::format("\n[{}]\n", key);
    PrintKeys(section);
  }

  template <Section T>
  void Print(std::string_view key, const std::optional<T>& section,
             const std::optional<T>& /*usual*/) {
    if (section) Print(key, *section, *section);
  }

  template <Section T>
  void Print(std::string_view key, const std::vector<T>& sections,
             const std::vector<T>& /*usual*/) {
    for (const T& section : sections) {
      Print(fmt::format("{}.{}", key, KeyText(section.name)), section, section);
    }
  }

  std::string text_;
};

}  // namespace

std::string PrintPipelineFile(const PipelineSpec& spec) {
  PipelineSpec shown = spec;
  const RegistryOptions registry =
      WithoutUserInUrl({spec.kafka.registry, spec.kafka.registry_client});
  shown.kafka.registry = registry.url;
  shown.kafka.registry_client = registry.properties;
  if (shown.lake) {
    shown.lake->catalog = Lake::WithoutPassword(shown.lake->catalog, Reference("PGPASSWORD"));
    for (auto& [name, value] : shown.lake->s3) {
      if (IsSecretS3Setting(name)) value = Reference("AWS_" + name);
    }
  }
  Printer printer;
  printer.PrintKeys(shown);
  return printer.text();
}

}  // namespace tailrace
