#include "pipeline/connect/config_text.h"

#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "pipeline/small_file.h"
#include "tailrace/base/status.h"

namespace tailrace::connect {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view kBlanks = " \t\f";

arrow::Status TooManyKeys() { return ConfigFault("a config has at most 5,000 keys"); }

std::string_view WithoutLeadingBlanks(std::string_view text) {
  return text.substr(std::min(text.size(), text.find_first_not_of(kBlanks)));
}

std::string_view TakeLine(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  text.remove_prefix(text.starts_with("\r\n") ? 2 : text.empty() ? 0 : 1);
  return WithoutLeadingBlanks(line);
}

/// Java's escapes, apart from that of any other character, are JSON's.
std::optional<std::string> Unescape(std::string_view text) {
  std::string json = "\"";
  for (size_t at = 0; at < text.size(); ++at) {
    const bool escaped = text[at] == '\\' && at + 1 < text.size();
    const char letter = text[escaped ? ++at : at];
    if (escaped && std::string_view("tnrfu").contains(letter)) {
      json += {'\\', letter};
    } else if (letter == '"' || letter == '\\' || (letter >= 0 && letter < ' ')) {
      json += fmt::format("\\u{:04x}", int{letter});
    } else {
      json += letter;
    }
  }
  const Json parsed = Json::parse(json + '"', nullptr, /*allow_exceptions=*/false);
  return parsed.is_string() ? std::optional(parsed.get<std::string>()) : std::nullopt;
}

int LineAt(std::string_view text, size_t place) {
  return 1 + static_cast<int>(std::ranges::count(text.substr(0, place), '\n'));
}

}  // namespace

arrow::Result<std::string> ReadSmallFile(const std::string& path) {
  return SmallFile{.max_bytes = kMaxConfigBytes, .remedy = "Check the path"}.Read(path);
}

arrow::Result<ConfigText> ParseProperties(std::string_view text) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  ConfigText config;
  for (int number = 1; !text.empty(); ++number) {
    const int first = number;
    std::string line(TakeLine(text));
    if (line.empty() || line[0] == '#' || line[0] == '!') continue;
    while ((line.size() - (line.find_last_not_of('\\') + 1)) % 2 == 1) {
      line.pop_back();
      line += TakeLine(text);
      ++number;
    }
    size_t end = 0;
    while (end < line.size() && !std::string_view("=: \t\f").contains(line[end])) {
      end += line[end] == '\\' ? 2 : 1;
    }
    std::string_view rest = WithoutLeadingBlanks(std::string_view(line).substr(end));
    if (rest.starts_with('=') || rest.starts_with(':')) rest = WithoutLeadingBlanks(rest.substr(1));
    const auto key = Unescape(std::string_view(line).substr(0, end));
    const auto value = Unescape(rest);
    if (!key || !value) {
      return ConfigFault(
          fmt::format("line {} is not UTF-8, or has a \\u without four hexadecimal digits. Write a "
                      "backslash as \\\\",
                      first));
    }
    config.properties[*key] = *value;
    config.lines[*key] = first;
    if (config.properties.size() > kMaxConfigKeys) return TooManyKeys();
  }
  return config;
}

arrow::Result<ConfigText> ReadProperties(const std::string& path) {
  ARROW_ASSIGN_OR_RAISE(const std::string text, ReadSmallFile(path));
  auto config = ParseProperties(text);
  ARROW_RETURN_NOT_OK(At(path, config.status()));
  return config;
}

arrow::Result<Json> ParseJsonText(std::string_view text) {
  constexpr int kMaxDepth = 16;
  size_t keys = 0;
  try {
    return Json::parse(text, [&](int depth, Json::parse_event_t event, const Json& /*value*/) {
      if (depth > kMaxDepth) throw std::length_error("the JSON nests more than 16 deep");
      if (event == Json::parse_event_t::key && ++keys > kMaxConfigKeys) {
        throw std::length_error(TooManyKeys().message());
      }
      return true;
    });
  } catch (const std::length_error& error) {
    return ConfigFault(error.what());
  } catch (const Json::parse_error& error) {
    return ConfigFault(fmt::format("line {} is not valid JSON. Check its quotes and commas",
                                   LineAt(text, error.byte - 1)));
  } catch (const Json::out_of_range&) {
    return ConfigFault("the JSON has a number that is out of range");
  }
}

arrow::Result<Properties> PropertiesOf(const Json& object) {
  if (!object.is_object()) return ConfigFault("a config must be a JSON object of keys and values");
  Properties properties;
  for (const auto& [key, value] : object.items()) {
    if (value.is_structured()) {
      return ConfigFault(fmt::format(
          "the value of {} must be text. Write a list as one text, with commas", Quoted(key)));
    }
    if (!value.is_null())
      properties[key] = value.is_string() ? value.get<std::string>() : value.dump();
  }
  return properties;
}

arrow::Result<ConfigText> ParseConnectorJson(std::string_view text) {
  ARROW_ASSIGN_OR_RAISE(const Json json, ParseJsonText(text));
  const bool is_wrapped = json.is_object() && json.contains("config");
  ConfigText config;
  ARROW_ASSIGN_OR_RAISE(config.properties, PropertiesOf(is_wrapped ? json["config"] : json));
  if (is_wrapped && json.value("name", Json()).is_string()) {
    const auto name = json["name"].get<std::string>();
    if (config.properties.try_emplace("name", name).first->second != name) {
      return ConfigFault("the two \"name\"s differ. Remove one");
    }
  }
  // The parser keeps no places, so a key's is the first where it stands before a colon.
  int line = 1;
  for (size_t at = 0; at < text.size(); ++at) {
    line += text[at] == '\n' ? 1 : 0;
    if (text[at] != '"') continue;
    const size_t start = ++at;
    while (text[at] != '"') at += text[at] == '\\' ? 2 : 1;
    if (text[text.find_first_not_of(" \t\r\n", at + 1)] == ':') {
      config.lines.try_emplace(std::string(text.substr(start, at - start)), line);
    }
  }
  return config;
}

}  // namespace tailrace::connect
