#include "topology/result_writer.h"

#include <arrow/array/util.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>

#include "topology/table_feed.h"
#include "topology/topic_writer.h"

namespace tailrace {

using BatchPtr = std::shared_ptr<arrow::RecordBatch>;

arrow::Result<BatchPtr> AsDeletes(const arrow::RecordBatch& keys) {
  ARROW_ASSIGN_OR_RAISE(const auto marks,
                        arrow::MakeArrayFromScalar(arrow::BooleanScalar(true), keys.num_rows()));
  return keys.AddColumn(keys.num_columns(), std::string(kDeleteColumn), marks);
}

arrow::Status WriteResults(const TableSink& sink, const BatchPtr& rows, Outputs& outputs,
                           BadRows& bad, Tally& tally) {
  ARROW_ASSIGN_OR_RAISE(Sink * table, outputs.Table(sink.table));
  return ForEachStorable(sink, rows, bad, [&](const BatchPtr& stored, const BatchPtr& whole) {
    ARROW_ASSIGN_OR_RAISE(const Faults faults, WriteRows(sink, *table, stored));
    tally.rows_out += stored->num_rows() - faults.size();
    for (const auto& fault : faults) {
      bad.AddRow(*whole, fault.index, fault.reason, faults.detail(fault));
    }
    return arrow::Status::OK();
  });
}

arrow::Status WriteResults(const TopicSink& sink, const StreamFacts& facts, const BatchPtr& rows,
                           bool deletes, Outputs& outputs, BadRows& bad, Tally& tally) {
  const bool by_group = facts.changing || !facts.key.empty();
  ARROW_ASSIGN_OR_RAISE(const Records records, deletes ? EncodeDeletes(sink, rows, bad)
                                                       : EncodeResults(sink, rows, by_group, bad));
  ARROW_ASSIGN_OR_RAISE(const Faults faults, outputs.Send(records));
  tally.rows_out += records.size() - faults.size();
  for (const auto& fault : faults) {
    bad.AddOutput(records[fault.index], fault.reason, faults.detail(fault));
  }
  return arrow::Status::OK();
}

}  // namespace tailrace
