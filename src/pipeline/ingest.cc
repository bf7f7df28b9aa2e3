#include "tailrace/pipeline/ingest.h"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <zlib.h>

namespace tailrace {
namespace {

/// Stored positions are found by this name, so the rule must never change.
std::string NameFor(const std::vector<std::string>& topics) {
  constexpr size_t kMaxPlainBytes = 60;
  std::string plain = fmt::to_string(fmt::join(topics, "-"));
  if (plain.size() > kMaxPlainBytes) {
    const std::string list = fmt::to_string(fmt::join(topics, ","));
    plain = fmt::format("{}-{:08x}", plain.substr(0, kMaxPlainBytes),
                        crc32_z(0, reinterpret_cast<const Bytef*>(list.data()), list.size()));
  }
  return fmt::format("ingest-{}-{}", plain, kLakePlaceholder);
}

}  // namespace

PipelineSpec IngestPipeline(KafkaSpec kafka, LakeOptions lake, SourceSpec source) {
  std::vector<std::string>& topics = source.topics;
  std::ranges::sort(topics);
  topics.erase(std::ranges::unique(topics).begin(), topics.end());
  const bool single = topics.size() == 1;
  source.name = single ? topics[0] : "topics";
  return {.name = NameFor(topics),
          .kafka = std::move(kafka),
          .lake = std::move(lake),
          .sources = {source},
          .sinks = {{.name = single ? topics[0] : "tables",
                     .from = source.name,
                     .table = single ? topics[0] : "{topic}"}}};
}

}  // namespace tailrace
