#pragma once

#include <memory>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/base/waiter.h"
#include "tailrace/record/sink.h"
#include "tailrace/topology/topology.h"
#include "topology/bad_rows.h"

namespace tailrace {

bool StoresAsJson(const TableSink& sink, const arrow::Field& field);

/// The rows as the sink's table takes them: with or without metadata, nested values as it asks.
arrow::Result<std::shared_ptr<arrow::RecordBatch>> RowsForTable(
    const TableSink& sink, std::shared_ptr<arrow::RecordBatch> batch);

/// Calls `store` with `RowsForTable` of `batch`, and with the batch. If some rows' nested values
/// have no JSON form, it does so for the pieces between them.
arrow::Status ForEachStorable(
    const TableSink& sink, const std::shared_ptr<arrow::RecordBatch>& batch, BadRows& bad,
    const std::function<arrow::Status(const std::shared_ptr<arrow::RecordBatch>& rows,
                                      const std::shared_ptr<arrow::RecordBatch>& whole)>& store);

/// `batch` without the hidden columns.
std::shared_ptr<arrow::RecordBatch> WithoutHidden(const std::shared_ptr<arrow::RecordBatch>& batch);

/// A configuration fault if a database's changes reach `node`. Only a keyed table takes rows back.
arrow::Status RefuseChangeStreams(const Topology& topology, int node);

Keying KeyingOf(const TableSink& sink);

/// Appends or upserts rows that `RowsForTable` gave.
arrow::Result<Faults> WriteRows(const TableSink& sink, Sink& table,
                                const std::shared_ptr<arrow::RecordBatch>& rows);

/// Makes the table ready for batches of `schema`, so that a misfit is refused before any is read.
arrow::Status PrepareTable(const TableSink& sink, Sink& table,
                           const std::shared_ptr<arrow::Schema>& schema, Waiter& waiter);

}  // namespace tailrace
