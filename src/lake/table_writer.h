#pragma once

#include <memory>
#include <string>
#include <vector>

#include "lake/evolve.h"
#include "lake/pending_rows.h"
#include "lake/row_fitter.h"
#include "tailrace/record/sink.h"

namespace tailrace::lake {

/// Appends to one table of a lake.
class TableWriter final : public Sink {
 public:
  /// `catalog` and `pending` must outlive it.
  TableWriter(Catalog& catalog, PendingRows& pending, std::string name, TableCheck check)
      : catalog_(catalog), pending_(pending), name_(std::move(name)), check_(std::move(check)) {}

  arrow::Result<std::shared_ptr<arrow::Schema>> Adopt(const arrow::Schema& proposed) override;
  arrow::Result<Faults> Write(const BatchPtr& rows) override;
  arrow::Result<bool> HasRows() override;

  /// Drops all that it knows of the table.
  void Forget();

 private:
  arrow::Status Refresh(const arrow::Schema& proposed);
  /// Null if there is no table yet and `schema` has nothing to make one of.
  arrow::Result<RowFitter*> FitterFor(const std::shared_ptr<arrow::Schema>& schema);
  arrow::Result<Faults> Append(const arrow::RecordBatch& rows);
  arrow::Status InTable(const arrow::Status& status) const;

  Catalog& catalog_;
  PendingRows& pending_;
  const std::string name_;
  const TableCheck check_;
  /// Null while there is no table, or before we have looked.
  std::shared_ptr<const Destination> destination_;
  FixedTypes fixed_;
  std::vector<RowFitter> fitters_;
};

}  // namespace tailrace::lake
