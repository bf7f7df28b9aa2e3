#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "pipeline/connect/compile.h"
#include "pipeline/connect/connector.h"
#include "tailrace/base/status.h"

namespace tailrace::connect {
namespace {

std::vector<std::string> WithoutEquivalent(const PipelineSpec& spec) {
  const Connector& connector = *spec.connector;
  std::vector<std::string> keys;
  if (connector.dead_letters) {
    keys.emplace_back(
        "errors.deadletterqueue.topic.name: a pipeline's dead letters go to a table, in the same "
        "commit as its rows");
  }
  if (connector.conversion->paths() > 1) {
    keys.emplace_back(
        "a RegexRouter with a predicate on the record: a source's table follows from its topic "
        "alone");
  }
  if (!spec.sources[0].topic_pattern.empty()) {
    keys.emplace_back(
        "topics.regex: a topic_pattern cannot give each table its own settings. List the topics");
  }
  if (!CheckTopicName(spec.name).ok()) {
    keys.emplace_back(
        "name: a pipeline's name has only letters, digits, dots, dashes and underscores");
  }
  return keys;
}

/// Puts a variable in place of each text that a provider gave, in what follows a line's first `=`.
std::string WithVariables(const std::string& file, const Properties& variables) {
  std::vector<std::pair<std::string, std::string>> longest_first;
  for (const auto& [text, variable] : variables) {
    std::string quoted;
    AppendJsonString(text, quoted);
    longest_first.emplace_back(quoted.substr(1, quoted.size() - 2),
                               fmt::format("${{env:{}}}", variable));
  }
  std::ranges::sort(longest_first, std::greater(),
                    [](const auto& pair) { return pair.first.size(); });
  std::string result;
  bool in_value = false;
  for (std::string_view rest = file; !rest.empty();) {
    const auto found = std::ranges::find_if(
        longest_first, [&](const auto& pair) { return in_value && rest.starts_with(pair.first); });
    const size_t length = found != longest_first.end() ? found->first.size()
                          : rest.starts_with("${env:")
                              ? std::min(rest.size(), rest.find_first_of("}\n"))
                              : 1;
    result += found != longest_first.end() ? found->second : rest.substr(0, length);
    in_value = rest[0] != '\n' && (in_value || rest[0] == '=');
    rest.remove_prefix(length);
  }
  return result;
}

}  // namespace

arrow::Result<std::string> PrintEquivalent(const ConfigDraft& draft) {
  ARROW_RETURN_NOT_OK(draft.pipeline.problems.ToStatus());
  PipelineSpec spec = draft.pipeline.spec;
  if (const auto keys = WithoutEquivalent(spec); !keys.empty()) {
    return ConfigFault(
        fmt::format("these have no equivalent in a pipeline file. Remove them to print one, or run "
                    "the config as it is\n  {}",
                    fmt::join(keys, "\n  ")));
  }
  const std::string head =
      "# Unlike the connector's config, this creates any table that is missing. To begin at the\n"
      "# connector's offsets, run the config once first, or give each source\n"
      "# start = \"group:\" and the name below.\n";
  const std::string& reset = spec.connector->offset_reset;
  for (SourceSpec& source : spec.sources) {
    if (reset == "latest") source.start = {Start::Kind::kLatest};
  }
  return head + WithVariables(PrintPipelineFile(spec), draft.variables);
}

}  // namespace tailrace::connect
