#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/record/records.h"
#include "tailrace/topology/topology.h"
#include "topology/bad_rows.h"

namespace tailrace {

/// A configuration fault unless the sink can encode batches of `schema`.
arrow::Status CheckColumns(const TopicSink& sink, const std::shared_ptr<arrow::Schema>& schema);

/// Has the encoders of each topic sink whose columns are known ask their registry now, so that a
/// schema that it refuses stops the run before any record is read.
arrow::Status Prewarm(const Topology& topology);

struct TopicRecords {
  /// In the order of the input records that they came from, with the input's tombstones in place.
  Records records;
  /// The first input offset whose record left under another key than it came with.
  std::optional<int64_t> first_rekeyed;
};

/// Encodes what `input` became.
arrow::Result<TopicRecords> EncodeForTopic(const TopicSink& sink, const Records& input,
                                           const arrow::RecordBatchVector& batches, BadRows& bad);

/// Encodes rows that belong to no record. With `by_group`, each gets a key, also for a null group.
arrow::Result<Records> EncodeResults(const TopicSink& sink,
                                     const std::shared_ptr<arrow::RecordBatch>& rows, bool by_group,
                                     BadRows& bad);

/// Makes a tombstone for each of the groups `keys`.
arrow::Result<Records> EncodeDeletes(const TopicSink& sink,
                                     const std::shared_ptr<arrow::RecordBatch>& keys, BadRows& bad);

/// Returns `records` without the tombstones that came from `input` at or after `offset`, which
/// become bad rows: their keys would delete something else.
Records RejectTombstones(const Records& records, const Records& input, int64_t offset,
                         BadRows& bad);

}  // namespace tailrace
