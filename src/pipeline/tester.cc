#include "pipeline/tester.h"

#include <algorithm>

#include <arrow/table.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "pipeline/codecs.h"
#include "pipeline/line_encoder.h"
#include "pipeline/sample.h"
#include "tailrace/base/status.h"
#include "topology/test_records.h"
#include "topology/topic_matcher.h"

namespace tailrace {
namespace {

bool ReadsTopic(const SourceSpec& source, const std::string& topic) {
  const auto matcher = TopicMatcher::Make(Undecoded(source));
  return matcher.ok() && matcher->Matches(topic);
}

arrow::Status EncodeValues(const SourceSpec& source, const std::string& topic,
                           const std::shared_ptr<Registry>& registry,
                           std::vector<PipelineTester::Input>& inputs) {
  if (std::ranges::none_of(inputs, &PipelineTester::Input::encode)) return arrow::Status::OK();
  LineEncoderOptions options{source.format, source.compression};
  const bool needs_schema = NeedsSchema(source.format);
  if (needs_schema) {
    options.schema = source.schema;
    options.message = source.message;
  }
  ARROW_ASSIGN_OR_RAISE(
      LineEncoder encoder,
      LineEncoder::Make(options, topic,
                        needs_schema && source.framing != Framing::kNone ? registry : nullptr));
  // One at a time, so that each stays a record of its own.
  for (auto& input : inputs) {
    if (!input.encode) continue;
    ARROW_ASSIGN_OR_RAISE(const auto output,
                          encoder.Encode(RecordsOf({topic}, {&input.record, 1}), INT64_MAX));
    if (output.bad_line) {
      return ConfigFault(fmt::format("record {} cannot be written in the source's format: {}",
                                     &input - inputs.data(), output.bad_line->why));
    }
    input.record.value = output.records[0].value;
  }
  return arrow::Status::OK();
}

}  // namespace

arrow::Result<std::unique_ptr<PipelineTester>> PipelineTester::Make(PipelineDraft draft,
                                                                    TestOptions options) {
  PipelineSpec complete = draft.spec;
  if (complete.kafka.brokers.empty()) complete.kafka.brokers = "unused:9092";
  if (!complete.lake) complete.lake = {"sqlite:unused"};
  CheckSpec(complete, draft.problems);
  ARROW_RETURN_NOT_OK(draft.problems.ToStatus());
  options.on_bad_record = draft.spec.on_bad_record;
  std::unique_ptr<PipelineTester> tester(new PipelineTester(std::move(draft), std::move(options)));
  PipelineDraft& own = tester->draft_;
  if (!own.spec.kafka.registry.empty()) {
    ARROW_ASSIGN_OR_RAISE(tester->results_.registry, Registry::Make({.dry_run = true}));
  }
  ARROW_RETURN_NOT_OK(PlanPipeline(own.spec, nullptr, own.problems, tester->results_.registry));
  ARROW_RETURN_NOT_OK(own.problems.ToStatus());
  return tester;
}

arrow::Status PipelineTester::Start(const Records& sample) {
  if (driver_) return arrow::Status::OK();
  const auto sampler = [&](const SourceSpec& source) {
    const bool reads = !sample.empty() && ReadsTopic(source, sample.origin().topic);
    return reads ? std::vector{sample} : std::vector<Records>();
  };
  Problems problems = draft_.problems;
  ARROW_ASSIGN_OR_RAISE(const Plan plan,
                        PlanPipeline(draft_.spec, sampler, problems, results_.registry));
  ARROW_RETURN_NOT_OK(problems.ToStatus());
  return TestDriver::Make(plan.topology, options_).Value(&driver_);
}

arrow::Status PipelineTester::Pipe(const std::string& name, int32_t partition,
                                   std::vector<Input> inputs) {
  const std::vector<SourceSpec>& sources = draft_.spec.sources;
  TopicPartition origin{name, partition};
  auto source = std::ranges::find_if(sources, [&](auto& any) { return ReadsTopic(any, name); });
  if (source == sources.end()) {
    source = std::ranges::find(sources, name, &SourceSpec::name);
    if (source == sources.end() || source->topics.empty()) {
      std::vector<std::string> topics;
      for (const SourceSpec& any : sources) {
        topics.append_range(any.topics.empty() ? std::vector{any.topic_pattern} : any.topics);
      }
      return ConfigFault(fmt::format("no source reads a topic {}. They read: {}", Quoted(name),
                                     fmt::join(topics, ", ")));
    }
    origin.topic = source->topics[0];
  }
  ARROW_RETURN_NOT_OK(EncodeValues(*source, origin.topic, results_.registry, inputs));
  std::vector<TestRecord> records;
  records.reserve(inputs.size());
  for (Input& input : inputs) records.push_back(std::move(input.record));
  if (records.empty()) return arrow::Status::OK();
  ARROW_RETURN_NOT_OK(Start(RecordsOf(origin, records)));
  return driver_->Pipe(origin, records);
}

arrow::Result<TestDriver*> PipelineTester::Driver() {
  ARROW_RETURN_NOT_OK(Start({}));
  return driver_.get();
}

arrow::Result<PreviewResult> PipelineTester::Results() {
  if (driver_) ARROW_RETURN_NOT_OK(Collect(draft_.spec, *driver_, results_));
  return results_;
}

arrow::Status Collect(const PipelineSpec& spec, TestDriver& driver, PreviewResult& results) {
  results.rejects.append_range(driver.DrainRejects());
  for (const std::string& table : driver.table_names()) {
    ARROW_ASSIGN_OR_RAISE(results.tables[table], driver.Table(table));
  }
  for (const SinkSpec& sink : spec.sinks) {
    if (!sink.topic.empty()) results.topics[sink.topic].append_range(driver.Drain(sink.topic));
  }
  return arrow::Status::OK();
}

arrow::Result<std::shared_ptr<arrow::Table>> RowsOfTopic(const std::vector<SinkSpec>& sinks,
                                                         const PreviewResult& results,
                                                         const std::string& topic) {
  const auto sink = std::ranges::find(sinks, topic, &SinkSpec::topic);
  if (sink == sinks.end() || topic.empty()) return ConfigFault("no sink writes " + Quoted(topic));
  ARROW_ASSIGN_OR_RAISE(const auto decoder,
                        DecoderFor(ReaderOf(*sink, results.registry.get()), results.registry,
                                   /*infer_nested=*/true));
  const Records records =
      RecordsOf({topic}, results.topics.contains(topic) ? results.topics.at(topic)
                                                        : std::vector<TestRecord>());
  ARROW_ASSIGN_OR_RAISE(const auto schema, decoder->Propose({&records, 1}, decoder->columns()));
  ARROW_ASSIGN_OR_RAISE(const Decoded decoded, decoder->Decode(records, schema, Growth::kSettled));
  if (!decoded.faults.empty()) {
    return arrow::Status::Invalid("the records of topic ", Quoted(topic), " make no one table: ",
                                  decoded.faults.detail(*decoded.faults.begin()));
  }
  return arrow::Table::FromRecordBatches({decoded.rows});
}

}  // namespace tailrace
