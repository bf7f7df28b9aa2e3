#include "topology/table_feed.h"

#include <algorithm>

#include <arrow/array/array_base.h>
#include <arrow/record_batch.h>
#include <fmt/format.h>

#include "codec/conform.h"
#include "tailrace/base/status.h"
#include "tailrace/codec/json_encoder.h"
#include "tailrace/record/metadata.h"
#include "topology/graph.h"

namespace tailrace {
namespace {

using SchemaPtr = std::shared_ptr<arrow::Schema>;
using FieldPtr = std::shared_ptr<arrow::Field>;

}  // namespace

bool StoresAsJson(const TableSink& sink, const arrow::Field& field) {
  return sink.nested_as_json && arrow::is_nested(field.type()->id());
}

arrow::Result<std::shared_ptr<arrow::RecordBatch>> RowsForTable(
    const TableSink& sink, std::shared_ptr<arrow::RecordBatch> batch) {
  if (!sink.metadata &&
      std::ranges::any_of(batch->schema()->fields(), IsMetadataColumn, &arrow::Field::name)) {
    batch = WithoutMetadata(*batch);
  }
  batch = WithoutHidden(batch);
  for (int index = 0; index < batch->num_columns(); ++index) {
    const FieldPtr field = batch->schema()->field(index);
    if (!StoresAsJson(sink, *field)) continue;
    ARROW_ASSIGN_OR_RAISE(const auto text, ToJsonText(*batch->column(index)));
    ARROW_ASSIGN_OR_RAISE(batch, batch->SetColumn(index, field->WithType(text->type()), text));
  }
  return batch;
}

arrow::Status ForEachStorable(
    const TableSink& sink, const std::shared_ptr<arrow::RecordBatch>& batch, BadRows& bad,
    const std::function<arrow::Status(const std::shared_ptr<arrow::RecordBatch>&,
                                      const std::shared_ptr<arrow::RecordBatch>&)>& store) {
  const int64_t count = batch->num_rows();
  if (count == 0) return arrow::Status::OK();
  const auto rows = RowsForTable(sink, batch);
  if (rows.ok()) return store(*rows, batch);
  if (!rows.status().IsInvalid()) return rows.status();
  if (count == 1) {
    bad.AddRow(*batch, 0, Reason::kUnencodable, rows.status().message());
    return arrow::Status::OK();
  }
  ARROW_RETURN_NOT_OK(ForEachStorable(sink, batch->Slice(0, count / 2), bad, store));
  return ForEachStorable(sink, batch->Slice(count / 2), bad, store);
}

std::shared_ptr<arrow::RecordBatch> WithoutHidden(
    const std::shared_ptr<arrow::RecordBatch>& batch) {
  std::vector<int> shown;
  for (int index = 0; index < batch->num_columns(); ++index) {
    if (!IsHiddenColumn(batch->column_name(index))) shown.push_back(index);
  }
  if (std::ssize(shown) == batch->num_columns()) return batch;
  return batch->SelectColumns(shown).ValueOrDie();
}

arrow::Status RefuseChangeStreams(const Topology& topology, int node) {
  for (const auto [index, source] : Behind<Source>(topology, node)) {
    if (!source->decoder || !source->decoder->reads_changes()) continue;
    return ConfigFault(fmt::format(
        "{} is a Debezium stream, whose updates and deletes an aggregate or a join could not take "
        "back. Mirror it to a table, and query that",
        Describe(topology.entries()[index])));
  }
  return arrow::Status::OK();
}

Keying KeyingOf(const TableSink& sink) {
  Keying keying{
      {}, PayloadColumn(sink.order_by), sink.on_absent, sink.key_is_group, sink.insert_only};
  for (const std::string& name : sink.key) keying.columns.push_back(PayloadColumn(name));
  // Users may mean the record's own timestamp or offset.
  if (sink.metadata && IsMetadataColumn(sink.order_by)) keying.order_by = sink.order_by;
  return keying;
}

arrow::Result<Faults> WriteRows(const TableSink& sink, Sink& table,
                                const std::shared_ptr<arrow::RecordBatch>& rows) {
  const bool appends = sink.key.empty() && !sink.key_is_group;
  return appends ? table.Write(rows) : table.Upsert(rows, KeyingOf(sink));
}

arrow::Status PrepareTable(const TableSink& sink, Sink& table, const SchemaPtr& schema,
                           Waiter& waiter) {
  ARROW_ASSIGN_OR_RAISE(auto rows, EmptyBatch(schema));
  ARROW_ASSIGN_OR_RAISE(rows, RowsForTable(sink, rows));
  return waiter.Retry([&] { return WriteRows(sink, table, rows).status(); });
}

}  // namespace tailrace
