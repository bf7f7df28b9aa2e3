#include "pipeline/sample.h"

#include <algorithm>

#include <arrow/record_batch.h>

#include "base/text.h"
#include "pipeline/codecs.h"
#include "pipeline/connect/connector.h"
#include "pipeline/topic_reader.h"
#include "tailrace/base/clock.h"
#include "tailrace/base/status.h"
#include "tailrace/pipeline/plan.h"
#include "tailrace/runtime/positions.h"

namespace tailrace {
namespace {

constexpr int64_t kMaxMs = 5000;

/// The group of the last stage that reads `source`.
std::string GroupOf(const PipelineSpec& spec, const SourceSpec& source) {
  std::string group = spec.name;
  for (const StageSpec& stage : StagesOf(spec)) {
    if (std::ranges::contains(stage.sources, source)) group = stage.group;
  }
  return group;
}

/// Where the pipeline would read. The group's copy of its positions is good enough for a sample.
arrow::Result<Offsets> NextOffsets(Cluster& cluster, const std::string& group,
                                   const std::map<std::string, TopicInfo>& topics,
                                   const Start& start) {
  ARROW_ASSIGN_OR_RAISE(const GroupOffsets stored, cluster.ReadGroup(group, PartitionsOf(topics)));
  Offsets offsets;
  for (const auto& [partition, offset] : stored) offsets[partition] = offset.next_offset;
  if (!offsets.empty()) return offsets;
  ARROW_ASSIGN_OR_RAISE(const Positions positions, ResolveStart(cluster, topics, start));
  for (const auto& [partition, position] : positions) offsets[partition] = position.next_offset;
  return offsets;
}

/// A few records of each partition would otherwise hold on to all that was fetched with them.
Records Copied(const Records& records) {
  RecordsBuilder copy;
  for (int64_t index = 0; index < records.size(); ++index) copy.Append(records[index]);
  return copy.Finish(records.origin());
}

}  // namespace

arrow::Result<std::vector<Records>> ReadSample(TopicReader reader, int64_t max_records) {
  const int64_t deadline_ms = SystemClock().SteadyMs() + kMaxMs;
  std::vector<Records> sample;
  int64_t bytes = 0;
  for (int64_t records = 0; !reader.done() && bytes < kSampleBytes && records < max_records;) {
    if (SystemClock().SteadyMs() > deadline_ms) {
      if (!sample.empty()) break;
      return Retryable("the brokers have sent none of the records asked for as a sample");
    }
    ARROW_ASSIGN_OR_RAISE(const std::vector<Records> batches, reader.Next());
    for (const Records& batch : batches) {
      if (bytes >= kSampleBytes) break;
      bytes += batch.bytes();
      records += batch.size();
      sample.push_back(Copied(batch));
    }
  }
  // Inferred columns take the order in which they are met, which should not depend on timing.
  std::ranges::stable_sort(sample, {}, &Records::origin);
  return sample;
}

arrow::Result<bool> HasRows(SourceSpec source, const std::vector<Records>& sample,
                            const std::shared_ptr<Registry>& registry) {
  source.on_bad_record.reset();
  ARROW_ASSIGN_OR_RAISE(const auto decoder, DecoderFor(source, registry));
  bool found = false;
  const auto look = [&](const Records& /*piece*/, const Decoded& decoded) {
    found |= decoded.rows->num_rows() > 0;
    return arrow::Status::OK();
  };
  for (size_t index = 0; index < sample.size() && (!found || registry); ++index) {
    auto schema = decoder->columns();
    ARROW_RETURN_NOT_OK(DecodeGrowing(*decoder, sample[index], schema, look));
  }
  return found;
}

Source Undecoded(const SourceSpec& source) {
  Source undecoded = {
      .topics = source.topics, .topic_pattern = source.topic_pattern, .start = source.start};
  if (source.route) undecoded.route = std::bind_front(&ConnectorRoute::TableOf, source.route);
  return undecoded;
}

arrow::Result<std::vector<Records>> SampleSource(const PipelineSpec& spec, const SourceSpec& source,
                                                 Cluster& cluster, int64_t records) {
  ARROW_ASSIGN_OR_RAISE(const auto topics, FindTopics(cluster, Undecoded(source), OwnTopics(spec)));
  const std::vector<TopicPartition> partitions = PartitionsOf(topics);
  if (partitions.empty()) return std::vector<Records>();
  ARROW_ASSIGN_OR_RAISE(const Offsets firsts, cluster.OffsetsAt(partitions, kEarliestTime));
  ARROW_ASSIGN_OR_RAISE(Offsets highs, cluster.OffsetsAt(partitions, kLatestTime));
  std::erase_if(highs, [&](const auto& high) { return firsts.at(high.first) >= high.second; });
  if (highs.empty()) return std::vector<Records>();

  const std::string group = GroupOf(spec, source);
  ARROW_ASSIGN_OR_RAISE(Offsets starts,
                        NextOffsets(cluster, group, topics, source.start.value_or(Start{})));
  const int64_t each = (records - 1) / std::ssize(highs) + 1;
  Offsets ends;
  for (const auto& [partition, high] : highs) {
    starts[partition] = std::max(firsts.at(partition), std::min(starts[partition], high - each));
    ends[partition] = std::min(high, starts[partition] + each);
  }
  ARROW_ASSIGN_OR_RAISE(auto reader, TopicReader::Open(spec.kafka, cluster, group, starts, ends));
  ARROW_ASSIGN_OR_RAISE(auto sample, ReadSample(std::move(reader), INT64_MAX));
  if (!sample.empty()) return sample;
  // Those offsets held only aborted records, markers or the gaps that compaction leaves.
  ARROW_ASSIGN_OR_RAISE(reader, TopicReader::Open(spec.kafka, cluster, group, firsts, highs));
  return ReadSample(std::move(reader), records);
}

}  // namespace tailrace
