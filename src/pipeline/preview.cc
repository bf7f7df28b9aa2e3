#include <algorithm>
#include <set>

#include <arrow/buffer.h>
#include <arrow/io/file.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/replace.h"
#include "base/text.h"
#include "pipeline/codecs.h"
#include "pipeline/line_encoder.h"
#include "pipeline/line_reader.h"
#include "pipeline/lineage.h"
#include "pipeline/probes.h"
#include "pipeline/sample.h"
#include "pipeline/tester.h"
#include "tailrace/base/status.h"
#include "tailrace/codec/arrow_ipc.h"
#include "tailrace/pipeline/inspect.h"

namespace tailrace {
namespace {

arrow::Result<Records> ReadWhole(const std::string& path, const TopicPartition& origin) {
  ARROW_ASSIGN_OR_RAISE(const auto file, arrow::io::ReadableFile::Open(path));
  ARROW_ASSIGN_OR_RAISE(const int64_t bytes, file->GetSize());
  if (bytes > ArrowLimits().max_bytes) {
    return arrow::Status::Invalid("it is larger than one record may be, ",
                                  ArrowLimits().max_bytes >> 20, " MiB");
  }
  ARROW_ASSIGN_OR_RAISE(const auto buffer, file->Read(bytes));
  RecordsBuilder builder;
  builder.Append({.value = std::string_view(*buffer), .offset = 1});
  return builder.Finish(origin);
}

/// Makes JSON Lines into the records that a source with a schema reads.
arrow::Status EncodeLines(const std::string& path, const SourceSpec& source,
                          const std::shared_ptr<Registry>& registry, std::vector<Records>& sample) {
  ARROW_ASSIGN_OR_RAISE(
      LineEncoder encoder,
      LineEncoder::Make(
          {.format = source.format, .schema = source.schema, .message = source.message},
          source.topics.front(), source.framing == Framing::kNone ? nullptr : registry));
  for (Records& lines : sample) {
    ARROW_ASSIGN_OR_RAISE(const auto output, encoder.Encode(lines, INT64_MAX));
    if (const auto& bad = output.bad_line) {
      return ConfigFault(fmt::format("{} line {}: {}", Printable(path), bad->number, bad->why));
    }
    lines = output.records;
  }
  return arrow::Status::OK();
}

arrow::Result<std::vector<Records>> SampleFile(const std::string& path, const SourceSpec& source,
                                               int64_t records,
                                               const std::shared_ptr<Registry>& registry) {
  const TopicPartition origin{source.topics.front(), 0};
  if (source.format == Format::kArrow) {
    const auto whole = ReadWhole(path, origin);
    if (whole.ok()) return std::vector{*whole};
    return ConfigFault(fmt::format("cannot read {}: {}", Quoted(path), whole.status().message()));
  }
  ARROW_ASSIGN_OR_RAISE(const auto reader, LineReader::Open(path, kJsonMaxBytes));
  std::vector<Records> sample;
  for (int64_t bytes = 0; records > 0 && bytes < kSampleBytes;) {
    ARROW_ASSIGN_OR_RAISE(const Records lines, reader->Next(origin));
    if (lines.empty()) break;
    records -= lines.size();
    bytes += lines.bytes();
    sample.push_back(lines);
  }
  if (NeedsSchema(source.format)) ARROW_RETURN_NOT_OK(EncodeLines(path, source, registry, sample));
  return sample;
}

/// A file has no topic, so it goes by the source's first. For a pattern, the source's name stands
/// for the topic and for each capture.
void ReadFromFile(PipelineSpec& spec, SourceSpec& source) {
  source.compression = Compression::kNone;
  if (source.topic_pattern.empty()) return;
  Problems reported_by_planning;
  const Lineage lineage(spec, reported_by_planning);
  source.topic_pattern.clear();
  source.topics = {CheckTopicName(source.name).ok() ? source.name : "input"};
  for (SinkSpec& sink : spec.sinks) {
    for (int capture = 1; capture <= 9 && lineage.Feeds(source, sink.from); ++capture) {
      sink.table = ReplaceAll(sink.table, fmt::format("{{{}}}", capture), source.topics[0]);
    }
  }
}

/// Returns the files to read, by their sources' names as the pipeline spells them.
arrow::Result<std::map<std::string, std::string>> PrepareForPreview(PipelineSpec& spec,
                                                                    const PreviewOptions& options) {
  std::vector<std::string> names;
  for (SourceSpec& source : spec.sources) {
    names.push_back(source.name);
    if (source.on_bad_record != OnBadRecord::kRescue) source.on_bad_record.reset();
  }
  std::map<std::string, std::string> inputs;
  for (const auto& [name, path] : options.inputs) {
    const auto source = std::ranges::find(spec.sources, Lower(name),
                                          [](const auto& other) { return Lower(other.name); });
    if (source == spec.sources.end()) {
      return ConfigFault(
          fmt::format("there is an input for {}, but no such source.{} Use one of: {}",
                      Quoted(name), DidYouMean(name, names), fmt::join(names, ", ")));
    }
    ReadFromFile(spec, *source);
    inputs[source->name] = path;
  }
  return inputs;
}

/// Pipes up to `records` of `sample`, an equal share from each partition as far as they have one.
arrow::Status PipeSome(const std::vector<Records>& sample, int64_t records, TestDriver& driver) {
  std::map<TopicPartition, int64_t> unread;
  for (const Records& batch : sample) unread[batch.origin()] += batch.size();
  std::map<TopicPartition, int64_t> shares;
  for (bool any_left = true; any_left && records > 0;) {
    any_left = false;
    for (auto& [origin, left] : unread) {
      if (left == 0 || records == 0) continue;
      --left;
      --records;
      ++shares[origin];
      any_left = true;
    }
  }
  for (const Records& batch : sample) {
    const int64_t count = std::min(batch.size(), shares[batch.origin()]);
    shares[batch.origin()] -= count;
    if (count > 0) ARROW_RETURN_NOT_OK(driver.Pipe(batch.Slice(0, count)));
  }
  return arrow::Status::OK();
}

}  // namespace

arrow::Result<PreviewResult> PreviewPipeline(PipelineDraft draft, const PreviewOptions& options) {
  PipelineSpec& spec = draft.spec;
  ARROW_RETURN_NOT_OK(CheckLake(spec, draft.problems));
  ARROW_RETURN_NOT_OK(PlanPipeline(spec, nullptr, draft.problems));
  ARROW_RETURN_NOT_OK(draft.problems.ToStatus());
  ARROW_ASSIGN_OR_RAISE(const auto inputs, PrepareForPreview(spec, options));
  ARROW_ASSIGN_OR_RAISE(const auto registry, RegistryFor(spec.kafka, /*dry_run=*/true));
  if (registry) registry->set_patience_ms(Registry::kEndlessPatienceMs);

  std::map<std::string, std::vector<Records>> samples;
  const int64_t records = std::max(options.records, kSampleRecords);
  for (const SourceSpec& source : spec.sources) {
    const auto input = inputs.find(source.name);
    ARROW_ASSIGN_OR_RAISE(samples[source.name],
                          input == inputs.end()
                              ? SampleKafka(spec, source, records)
                              : SampleFile(input->second, source, records, registry));
  }
  const auto sample = [&](const SourceSpec& source) { return samples.at(source.name); };
  ARROW_ASSIGN_OR_RAISE(const Plan plan, PlanPipeline(spec, sample, draft.problems, registry));
  ARROW_RETURN_NOT_OK(draft.problems.ToStatus());

  TestOptions test;
  for (const auto& [name, batches] : samples) {
    for (const Records& batch : batches) {
      int32_t& count = test.partitions[batch.origin().topic];
      count = std::max(count, batch.origin().partition + 1);
    }
  }
  ARROW_ASSIGN_OR_RAISE(const auto driver, TestDriver::Make(plan.topology, std::move(test)));
  std::set<std::string> piped_topics;  // The driver gives a record to every source of its topic.
  for (auto& [name, batches] : samples) {
    std::erase_if(batches,
                  [&](auto& batch) { return piped_topics.contains(batch.origin().topic); });
    ARROW_RETURN_NOT_OK(PipeSome(batches, options.records, *driver));
    for (const Records& batch : batches) piped_topics.insert(batch.origin().topic);
  }
  ARROW_RETURN_NOT_OK(driver->CloseWindows());
  PreviewResult result{.registry = registry};
  ARROW_RETURN_NOT_OK(Collect(spec, *driver, result));
  return result;
}

}  // namespace tailrace
