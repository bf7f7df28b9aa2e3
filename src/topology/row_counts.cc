#include "topology/row_counts.h"

#include <charconv>

#include <arrow/record_batch.h>

#include "tailrace/record/metadata.h"

namespace tailrace {
namespace {

void CountOffsets(const arrow::Array* column, RowCounts& rows) {
  const auto* offsets = dynamic_cast<const arrow::Int64Array*>(column);
  if (offsets == nullptr) return;
  for (const auto offset : *offsets) {
    if (offset) ++rows.try_emplace(rows.end(), *offset)->second;
  }
}

void CountOffsets(const arrow::RecordBatch& batch, RowCounts& rows) {
  CountOffsets(batch.GetColumnByName(std::string(kOffsetColumn)).get(), rows);
}

}  // namespace

RowCounts RowsIn(const arrow::RecordBatchVector& batches) {
  RowCounts rows;
  for (const auto& batch : batches) CountOffsets(*batch, rows);
  return rows;
}

RowCounts RowsAtSink(const Job& job, int node) {
  RowCounts rows;
  for (const Job::TableRows& output : job.tables) {
    if (output.node != node) continue;
    if (output.traced) {
      CountOffsets(*output.traced, rows);
      continue;
    }
    for (const int32_t record : output.feed->decoded.record_of_row) {
      ++rows.try_emplace(rows.end(), job.input[record].offset)->second;
    }
  }
  for (const Job::TopicOutput& output : job.topics) {
    if (output.node == node) CountOffsets(output.records.columns().offsets.get(), rows);
  }
  return rows;
}

int64_t RowsRefused(std::string_view detail) {
  int64_t rows = 1;
  const auto* end = std::from_chars(detail.begin(), detail.end(), rows).ptr;
  return std::string_view(end, detail.end()).starts_with(" of its rows were bad") ? rows : 1;
}

void MarkPartlyRefused(const RowCounts& brought, Rejects& rejects) {
  Faults marked;
  for (const Faults::Fault& fault : rejects.faults) {
    const std::string& detail = rejects.faults.detail(fault);
    const auto rows = brought.find(rejects.input[fault.index].offset);
    if (rows != brought.end() && rows->second > RowsRefused(detail)) {
      marked.Add(fault.index, fault.reason, std::string(kPartlyRefusedMark) + detail);
    } else {
      marked.Add(fault.index, fault.reason, detail);
    }
  }
  rejects.faults = std::move(marked);
}

}  // namespace tailrace
