#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <regex>
#include <sstream>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "pipeline/keys.h"
#include "pipeline/keywords.h"
#include "pipeline/small_file.h"
#include "pipeline/toml.h"
#include "pipeline/words.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"
#include "tailrace/pipeline/pipeline_file.h"

namespace tailrace {

namespace {

KeyPath operator/(KeyPath path, std::string_view key) {
  path.emplace_back(key);
  return path;
}

/// Only keywords are parsed with a path, and they have no lines.
int LineOf(const auto& written) {
  return written.source().path ? 0 : static_cast<int>(written.source().begin.line);
}

template <Section T>
std::vector<std::string> KeyNames() {
  std::vector<std::string> names;
  Keys<T>::ForEach([&](const char* name, auto /*member*/) { names.emplace_back(name); });
  return names;
}

/// Where `key` is known, for one that was written in the wrong section.
std::string HomeOf(const std::string& key) {
  const std::pair<std::vector<std::string>, const char*> homes[] = {
      {KeyNames<PipelineSpec>(), "at the top of the file, before any [section]"},
      {KeyNames<KafkaSpec>(), "in [kafka]"},
      {KeyNames<LakeOptions>(), "in [lake]"},
      {KeyNames<SourceSpec>(), "in a [source.NAME]"},
      {KeyNames<ViewSpec>(), "in a [view.NAME]"},
      {KeyNames<SinkSpec>(), "in a [sink.NAME]"},
      {KeyNames<LookupSpec>(), "in a [lookup.NAME]"}};
  for (const auto& [names, home] : homes) {
    if (std::ranges::contains(names, key)) return home;
  }
  return "";
}

std::string UnknownKey(const std::string& key, const std::vector<std::string>& known,
                       bool in_file) {
  if (const std::string home = HomeOf(key); in_file && !home.empty()) {
    return fmt::format("{} does not belong here. Put it {}", Quoted(key), home);
  }
  return fmt::format("unknown key {}.{} The keys here are {}", Quoted(key), DidYouMean(key, known),
                     fmt::join(known, ", "));
}

arrow::Result<std::string> ExpandEnvironment(std::string_view text) {
  std::string result;
  for (size_t at = 0; (at = text.find(kEnvOpening)) != std::string_view::npos;) {
    result += text.substr(0, at);
    const bool escaped = text.substr(0, at).ends_with('$');
    text.remove_prefix(at + kEnvOpening.size());
    if (escaped) {
      result += kEnvOpening.substr(1);
      continue;
    }
    const size_t closing = text.find('}');
    if (closing == std::string_view::npos) {
      return ConfigFault("\"${env:\" is not closed. Write ${env:NAME}");
    }
    const std::string name(text.substr(0, closing));
    const char* value = std::getenv(name.c_str());
    if (value == nullptr) {
      return ConfigFault(
          fmt::format("the environment variable {} is not set. Export it, or write the value here",
                      Quoted(name)));
    }
    result += value;
    text.remove_prefix(closing + 1);
  }
  return result += text;
}

/// Never shows the value, which may be a secret.
arrow::Status Expected(std::string_view what, const toml::node& node) {
  std::ostringstream type;
  type << node.type();
  return ConfigFault(fmt::format("expected {}, but its type is {}", what, type.str()));
}

/// Fills a spec from TOML. A value at fault is reported and leaves its member as it was.
class Reader {
 public:
  explicit Reader(Problems& problems) : problems_(problems) {}

  template <Section T>
  arrow::Status Read(const toml::node& node, const KeyPath& path, T& section) {
    const toml::table* table = node.as_table();
    if (!table) return Expected(fmt::format("a section, [{}]", fmt::join(path, ".")), node);
    const std::vector<std::string> known = KeyNames<T>();
    for (const auto& [key, value] : *table) {
      const std::string name(key.str());
      problems_.SetLine(path / name, LineOf(key));
      if (!std::ranges::contains(known, name)) {
        problems_.Add(path / name, UnknownKey(name, known, LineOf(key) > 0));
      }
    }
    Keys<T>::ForEach([&](const char* name, auto member) {
      if (const toml::node* value = table->get(name)) {
        problems_.Check(path / name, Read(*value, path / name, section.*member));
      }
    });
    return arrow::Status::OK();
  }

 private:
  template <Section T>
  arrow::Status Read(const toml::node& node, const KeyPath& path, std::vector<T>& sections) {
    const toml::table* table = node.as_table();
    if (!table || (!table->empty() && std::ranges::none_of(*table, [](const auto& entry) {
          return entry.second.is_table();
        }))) {
      return ConfigFault(fmt::format("each {0} needs a name. Write [{0}.NAME]", path.back()));
    }
    std::multimap<int, T> by_line;
    for (const auto& [key, value] : *table) {
      T section{.name = std::string(key.str())};
      const KeyPath its_path = path / section.name;
      problems_.SetLine(its_path, LineOf(key));
      if (problems_.Check(its_path, Read(value, its_path, section))) {
        by_line.emplace(LineOf(key), std::move(section));
      }
    }
    for (auto& [line, section] : by_line) sections.push_back(std::move(section));
    return arrow::Status::OK();
  }

  template <typename T>
  arrow::Status Read(const toml::node& node, const KeyPath& path, std::optional<T>& setting) {
    T value{};
    ARROW_RETURN_NOT_OK(Read(node, path, value));
    setting = std::move(value);
    return arrow::Status::OK();
  }

  /// Anything that is spelled as text: an enumeration, a duration, a start.
  template <typename T>
    requires requires(T value) { Spell(value); }
  arrow::Status Read(const toml::node& node, const KeyPath& path, T& value) {
    std::string text;
    if (node.is_date() || node.is_date_time() || node.is_number()) {
      text = Written(node);
    } else {
      ARROW_RETURN_NOT_OK(Read(node, path, text));
    }
    return Parse(text, value);
  }

  static arrow::Status Read(const toml::node& node, const KeyPath& /*path*/, std::string& text) {
    if (!node.is_string()) return Expected("text in double quotes", node);
    ARROW_ASSIGN_OR_RAISE(std::string expanded, ExpandEnvironment(node.as_string()->get()));
    if (expanded.empty()) return ConfigFault("this is empty. Give a value, or remove the key");
    if (expanded.contains('\0')) return ConfigFault("this holds a NUL character. Remove it");
    text = std::move(expanded);
    return arrow::Status::OK();
  }

  static arrow::Status Read(const toml::node& node, const KeyPath& /*path*/, bool& flag) {
    if (!node.is_boolean()) return Expected("true or false, without quotes", node);
    flag = node.as_boolean()->get();
    return arrow::Status::OK();
  }

  static arrow::Status Read(const toml::node& node, const KeyPath& /*path*/, int64_t& number) {
    if (!node.is_integer()) return Expected("a whole number, without quotes", node);
    number = node.as_integer()->get();
    return arrow::Status::OK();
  }

  static arrow::Status Read(const toml::node& node, const KeyPath& path,
                            std::vector<int64_t>& numbers) {
    const toml::array* array = node.as_array();
    if (!array) return Read(node, path, numbers.emplace_back());
    if (array->empty()) return ConfigFault("this list is empty. Fill it, or remove the key");
    for (const toml::node& item : *array)
      ARROW_RETURN_NOT_OK(Read(item, path, numbers.emplace_back()));
    return arrow::Status::OK();
  }

  /// An offset, offsets by partition, or a start.
  arrow::Status Read(const toml::node& node, const KeyPath& path, TopicBound& bound) {
    const auto read_offset = [&](const toml::node& number, int64_t& offset) {
      ARROW_RETURN_NOT_OK(Read(number, path, offset));
      return offset < 0 ? ConfigFault("an offset cannot be negative") : arrow::Status::OK();
    };
    if (node.is_integer()) return read_offset(node, bound.offset.emplace());
    if (!node.is_table()) return Read(node, path, bound.place);
    for (const auto& [key, value] : *node.as_table()) {
      int32_t partition = 0;
      const auto [end, error] = std::from_chars(key.begin(), key.end(), partition);
      if (error != std::errc() || end != key.end()) {
        return ConfigFault(Quoted(key.str()) + " is not a partition. Write {0: 100, 1: 250}, say");
      }
      ARROW_RETURN_NOT_OK(read_offset(value, bound.offsets[partition]));
    }
    return arrow::Status::OK();
  }

  /// One text stands for a list of one. Each item gets a line, under its index.
  arrow::Status Read(const toml::node& node, const KeyPath& path, std::vector<std::string>& list) {
    if (!list.empty()) return ConfigFault("this setting is given twice. Keep one");
    std::vector<std::string> items;
    if (const toml::array* array = node.as_array()) {
      if (array->empty()) return ConfigFault("this list is empty. Fill it, or remove the key");
      for (const toml::node& item : *array) {
        problems_.SetLine(path / std::to_string(items.size() + 1), LineOf(item));
        ARROW_RETURN_NOT_OK(Read(item, path, items.emplace_back()));
      }
    } else {
      ARROW_RETURN_NOT_OK(Read(node, path, items.emplace_back()));
    }
    list = std::move(items);
    return arrow::Status::OK();
  }

  arrow::Status Read(const toml::node& node, const KeyPath& path,
                     std::map<std::string, std::string>& properties,
                     const std::string& prefix = "") {
    if (!node.is_table()) return Expected("properties, as in { \"client.id\" = \"a\" }", node);
    constexpr size_t kLongestName = 100;
    if (prefix.size() > kLongestName) return ConfigFault("no client property has so long a name");
    for (const auto& [key, value] : *node.as_table()) {
      const std::string name = prefix + std::string(key.str());
      problems_.SetLine(path / name, LineOf(key));
      // To TOML, a name with dots and no quotes is a table in a table.
      problems_.Check(path / name, value.is_table() ? Read(value, path, properties, name + ".")
                                                    : ReadProperty(value, name, properties));
    }
    return arrow::Status::OK();
  }

  static arrow::Status ReadProperty(const toml::node& node, const std::string& name,
                                    std::map<std::string, std::string>& properties) {
    if (!node.is_value()) return Expected("text, a number, true or false", node);
    ARROW_ASSIGN_OR_RAISE(const std::string value, node.is_string()
                                                       ? ExpandEnvironment(node.as_string()->get())
                                                       : Written(node));
    if (IsSecretProperty(name)) RegisterSecret(value);
    if (properties.emplace(name, value).second) return arrow::Status::OK();
    return ConfigFault("this property is given twice. Keep one");
  }

  static std::string Written(const toml::node& node) {
    std::ostringstream text;
    text << toml::toml_formatter(node, toml::format_flags::none);
    return text.str();
  }

  Problems& problems_;
};

int64_t CountValues(const toml::node& node) {
  int64_t count = 1;
  if (const toml::table* table = node.as_table()) {
    for (const auto& [key, value] : *table) count += CountValues(value);
  } else if (const toml::array* array = node.as_array()) {
    for (const toml::node& item : *array) count += CountValues(item);
  }
  return count;
}

/// The parser quotes what it saw, which may be a secret that nobody has registered yet.
std::string DescribeSyntaxError(const toml::parse_error& error) {
  std::string description(error.description());
  if (!description.contains("redefine")) {
    description = description.substr(0, description.find(", saw "));
    if (!description.contains("expected ")) {
      description = std::regex_replace(description, std::regex("'.*'"), "***");
    }
  }
  return fmt::format(
      "not valid TOML at column {}: {}. Write each setting once, as key = \"text\", in a UTF-8 "
      "file; text with backslashes goes in 'single quotes'",
      error.source().begin.column, description);
}

void StartPathsFrom(const std::filesystem::path& folder, PipelineSpec& spec) {
  if (spec.lake) spec.lake = WithAbsolutePaths(*spec.lake, folder);
  const auto start = [&](std::string& path) {
    if (!path.empty()) path = std::filesystem::absolute(folder / path);
  };
  if (spec.state && Lower(spec.state->store) != "kafka" && !spec.state->store.contains("://")) {
    start(spec.state->store);
  }
  for (SourceSpec& source : spec.sources) start(source.schema);
  for (LookupSpec& lookup : spec.lookups) {
    start(lookup.file);
    start(lookup.schema);
  }
  for (SinkSpec& sink : spec.sinks) start(sink.schema);
  for (auto& [name, value] : spec.kafka.registry_client) {
    if (name.ends_with(".location")) start(value);
  }
}

std::optional<toml::table> ParseToml(std::string_view text, bool is_keywords, Problems& problems) {
  const auto too_many = [&](std::string_view things) {
    problems.Add({}, fmt::format("this {} has more than {} {}. Split the pipeline",
                                 is_keywords ? "pipeline" : "file",
                                 fmt::group_digits(kPipelineFileMaxValues), things));
    return std::nullopt;
  };
  // The parser recurses once for each dot in a key, and sets no limit of its own on that.
  if (std::ranges::count(text, '.') > kPipelineFileMaxValues) return too_many("dots");
  try {
    toml::table root = toml::parse(text, std::string_view(is_keywords ? "keywords" : ""));
    if (CountValues(root) > kPipelineFileMaxValues) return too_many("values");
    return root;
  } catch (const toml::parse_error& error) {
    problems.AddAtLine({}, static_cast<int>(error.source().begin.line), DescribeSyntaxError(error));
    return std::nullopt;
  }
}

void FillDraft(const toml::table& root, PipelineDraft& draft) {
  draft.problems.Check({}, Reader(draft.problems).Read(root, {}, draft.spec));
  StartPathsFrom(std::filesystem::path(draft.problems.file()).parent_path(), draft.spec);
}

/// Puts each of `keywords` where a file would have it.
void AddKeywords(toml::table keywords, toml::table& root, Problems& problems) {
  const std::pair<std::string, std::vector<std::string>> homes[] = {
      {"", KeyNames<PipelineSpec>()},
      {"kafka", KeyNames<KafkaSpec>()},
      {"lake", KeyNames<LakeOptions>()},
      {"state", KeyNames<StateSpec>()}};
  const auto put = [&](const toml::key& section, const toml::key& key, toml::node& value) {
    toml::table* table = root.emplace<toml::table>(section).first->second.as_table();
    if (!table) return;  // The reader reports that.
    if (table->erase(key) > 0 && !std::ranges::contains(homes, section.str(), [](auto& home) {
          return std::string_view(home.first);
        })) {
      problems.AddAtLine({std::string(section), std::string(key)}, 0,
                         "the file has one of this name already. Give another `name`");
    }
    table->insert(key, std::move(value));
  };
  std::vector<std::string> known;
  for (const auto& [section, names] : homes) known.append_range(names);
  for (auto&& [key, value] : keywords) {
    const auto* home = std::ranges::find_if(
        homes, [&](const auto& any) { return std::ranges::contains(any.second, key.str()); });
    if (home == std::end(homes)) {
      problems.AddAtLine({}, 0, UnknownKey(std::string(key), known, false));
    } else if (!home->first.empty()) {
      put(toml::key(home->first, key.source()), key, value);
    } else if (value.is_table()) {
      for (auto&& [inner, setting] : *value.as_table()) put(key, inner, setting);
    } else {
      root.erase(key);
      root.insert(key, std::move(value));
    }
  }
}

constexpr SmallFile kPipelineFile{.max_bytes = kPipelineFileMaxBytes,
                                  .limit_for = " for a pipeline file",
                                  .remedy = "Give the path of a .toml pipeline file"};

}  // namespace

PipelineDraft ParsePipelineFile(std::string_view text, const std::string& path) {
  PipelineDraft draft{.problems = Problems(path)};
  if (const auto root = ParseToml(text, /*is_keywords=*/false, draft.problems)) {
    FillDraft(*root, draft);
    CheckSpec(draft.spec, draft.problems);
  }
  return draft;
}

arrow::Result<PipelineDraft> ReadPipelineFile(const std::string& path) {
  ARROW_ASSIGN_OR_RAISE(const std::string text, kPipelineFile.Read(path));
  return ParsePipelineFile(text, path);
}

arrow::Result<PipelineDraft> ReadKeywords(const PipelineKeywords& keywords) {
  PipelineDraft draft{.problems = Problems(keywords.file)};
  draft.problems.set_from_keywords();
  std::string text;
  if (!keywords.file.empty()) ARROW_RETURN_NOT_OK(kPipelineFile.Read(keywords.file).Value(&text));
  auto root = ParseToml(text, /*is_keywords=*/false, draft.problems);
  auto added = ParseToml(keywords.text, /*is_keywords=*/true, draft.problems);
  ARROW_RETURN_NOT_OK(draft.problems.ToStatus());
  AddKeywords(*std::move(added), *root, draft.problems);
  FillDraft(*root, draft);
  ARROW_RETURN_NOT_OK(draft.problems.ToStatus());
  for (ViewSpec& view : draft.spec.views) {
    const auto link = std::ranges::find(keywords.views, view.name, &ViewSpec::name);
    if (link == keywords.views.end()) continue;
    view.from = link->from;
    view.code = link->code;
  }
  return draft;
}

template <typename T>
arrow::Result<T> ParseKeywords(std::string_view text) {
  Problems problems;
  problems.set_from_keywords();
  T section;
  if (const auto root = ParseToml(text, /*is_keywords=*/true, problems)) {
    problems.Check({}, Reader(problems).Read(*root, {}, section));
  }
  ARROW_RETURN_NOT_OK(problems.ToStatus());
  return section;
}

template arrow::Result<ScanSpec> ParseKeywords(std::string_view);
template arrow::Result<SendSpec> ParseKeywords(std::string_view);
template arrow::Result<CodeSpec> ParseKeywords(std::string_view);

}  // namespace tailrace
