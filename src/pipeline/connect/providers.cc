#include "pipeline/connect/providers.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include <fmt/format.h>

#include "base/paths.h"
#include "base/text.h"
#include "pipeline/connect/config_text.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"

namespace tailrace::connect {
namespace {

constexpr std::string_view kClasses[] = {
    "org.apache.kafka.common.config.provider.EnvVarConfigProvider",
    "org.apache.kafka.common.config.provider.FileConfigProvider",
    "org.apache.kafka.common.config.provider.DirectoryConfigProvider"};

arrow::Status NotAllowed(const std::string& path) {
  return ConfigFault(fmt::format(
      "the worker does not allow reading {}. Its operator can list the folder in a file provider's "
      "param.allowed.paths",
      Quoted(path)));
}

/// Hiding a flag or a small number everywhere would garble messages, and keep nothing secret.
bool IsWorthHiding(const std::string& text) {
  const bool is_number = text.find_first_not_of("0123456789") == std::string::npos;
  return text.size() > (is_number ? 5 : 3) && Lower(text) != "true" && Lower(text) != "false";
}

void Hide(const std::string& text) {
  std::vector<std::string> forms = SplitList(text);
  forms.emplace_back(Trim(text));
  for (const std::string& form : forms) {
    if (!IsWorthHiding(form)) continue;
    RegisterSecret(form);
    // A message escapes and cuts what it quotes.
    const std::string quoted = Quoted(form);
    RegisterSecret(quoted.substr(1, quoted.size() - 2));
  }
}

std::string VariableFor(std::string place) {
  if (!place.contains(':')) return place;
  place.erase(0, place.find(':') + 1);
  for (char& letter : place) {
    const auto code = static_cast<unsigned char>(letter);
    letter = std::isalnum(code) != 0 ? static_cast<char>(std::toupper(code)) : '_';
  }
  return place;
}

}  // namespace

Providers::Providers() : providers_{{"env", {Kind::kEnv}}, {"file", {Kind::kFile}}} {}

Providers::Providers(const Settings& worker) : Providers() {
  for (const std::string& alias : worker.List("config.providers")) {
    const Settings settings = worker.Under("config.providers." + alias + ".");
    const std::string name = settings.Required("class", "Name the provider's class");
    const auto* found = std::ranges::find(kClasses, name);
    if (found == std::end(kClasses)) {
      settings.Fault("class", Quoted(name) +
                                  " is not supported. There are Kafka's EnvVarConfigProvider, "
                                  "FileConfigProvider and DirectoryConfigProvider");
      settings.TakeRest();
      continue;
    }
    Provider& provider = providers_[alias] = {static_cast<Kind>(found - kClasses)};
    if (provider.kind != Kind::kEnv) {
      provider.paths = settings.List("param.allowed.paths");
      continue;
    }
    if (!settings.Text("param.allowlist.pattern").empty())
      provider.pattern = settings.Regex("param.allowlist.pattern");
  }
}

arrow::Status Providers::CheckFile(const std::string& path, Author author) const {
  const auto allows = [&](const auto& provider) { return IsWithin(path, provider.second.paths); };
  // To libpq, a colon in a key's path names a library to load.
  const bool allowed = author == Author::kOperator ||
                       (!path.contains(':') && std::ranges::any_of(providers_, allows));
  return allowed ? arrow::Status::OK() : NotAllowed(path);
}

arrow::Result<std::string> Providers::Resolve(const std::string& alias, const std::string& place,
                                              Author author) const {
  const auto found = providers_.find(alias);
  if (found == providers_.end()) {
    return ConfigFault(fmt::format(
        "there is no provider {}. Use env or file, or declare it in the worker's config.providers",
        Quoted(alias)));
  }
  const Provider& provider = found->second;
  if (provider.kind == Kind::kEnv) {
    const bool allowed = provider.pattern ? !place.contains('\0') && provider.pattern->Match(place)
                                          : author == Author::kOperator;
    if (!allowed) {
      return ConfigFault(fmt::format(
          "the worker does not allow reading the variable {}. Its operator can match it in "
          "config.providers.{}.param.allowlist.pattern",
          Quoted(place), alias));
    }
    if (const char* value = std::getenv(place.c_str())) return value;
    return ConfigFault(
        fmt::format("the environment variable {} is not set. Export it", Quoted(place)));
  }
  const size_t colon = place.find(':');
  if (colon == std::string::npos) return ConfigFault(fmt::format("write ${{{}:PATH:KEY}}", alias));
  const std::string key = place.substr(colon + 1);
  const std::string path = place.substr(0, colon) + (provider.kind == Kind::kFile ? "" : "/" + key);
  if (provider.paths.empty() ? author == Author::kCaller : !IsWithin(path, provider.paths)) {
    return NotAllowed(path);
  }
  if (provider.kind == Kind::kDirectory) return ReadSmallFile(path);
  ARROW_ASSIGN_OR_RAISE(const ConfigText file, ReadProperties(path));
  if (file.properties.contains(key)) return file.properties.at(key);
  return ConfigFault(fmt::format("{} has no key {}. Add it there", Quoted(path), Quoted(key)));
}

Providers::Expanded Providers::Expand(const Properties& properties, Author author) const {
  constexpr int kMaxReferences = 200;
  Expanded expanded{properties};
  int references = 0;
  for (auto& [key, value] : expanded.properties) {
    for (size_t at = value.find("${"); at != std::string::npos; at = value.find("${", at)) {
      const size_t end = value.find('}', at);
      if (end == std::string::npos) break;
      const std::string inside = value.substr(at + 2, end - at - 2);
      const size_t colon = inside.find(':');
      if (colon == std::string::npos) {
        at = end;
        continue;
      }
      const auto text = ++references > kMaxReferences
                            ? ConfigFault("a config has at most 200 references to providers")
                            : Resolve(inside.substr(0, colon), inside.substr(colon + 1), author);
      if (!text.ok()) {
        expanded.faults.emplace_back(key, text.status().message());
        break;
      }
      Hide(*text);
      if (const std::string shown(Trim(*text)); IsWorthHiding(shown)) {
        expanded.variables[shown] = VariableFor(inside.substr(colon + 1));
      }
      expanded.keys.push_back(key);
      value.replace(at, end + 1 - at, *text);
      at += text->size();
    }
  }
  return expanded;
}

}  // namespace tailrace::connect
