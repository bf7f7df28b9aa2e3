#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <arrow/result.h>

#include "pipeline/topic_reader.h"
#include "tailrace/kafka/cluster.h"
#include "tailrace/pipeline/spec.h"
#include "tailrace/record/records.h"

namespace tailrace {

/// What `source` reads and from where, with no decoder.
Source Undecoded(const SourceSpec& source);

/// About this many records decide the columns that a view starts with.
inline constexpr int64_t kSampleRecords = 10'000;
/// Or as many as fill this.
inline constexpr int64_t kSampleBytes = 32 << 20;

/// Reads to the reader's end, or about `max_records`, within the bounds of a sample.
arrow::Result<std::vector<Records>> ReadSample(TopicReader reader, int64_t max_records);

/// Bad records and tombstones say nothing about columns. Also fetches every schema in the sample.
arrow::Result<bool> HasRows(SourceSpec source, const std::vector<Records>& sample,
                            const std::shared_ptr<Registry>& registry);

/// Reads what the pipeline would read next from `source`, going back for earlier records where
/// that is too few. Bounded in bytes and time; writes nothing. An outage is retryable.
arrow::Result<std::vector<Records>> SampleSource(const PipelineSpec& spec, const SourceSpec& source,
                                                 Cluster& cluster,
                                                 int64_t records = kSampleRecords);

}  // namespace tailrace
