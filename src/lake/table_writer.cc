#include "lake/table_writer.h"

#include <arrow/record_batch.h>

#include "base/text.h"
#include "lake/live_rows.h"
#include "lake/stored_type.h"
#include "record/types.h"
#include "tailrace/base/status.h"

namespace tailrace::lake {
namespace {

/// Several sources may take turns at one table, each with its own schema.
constexpr size_t kMaxFitters = 16;

}  // namespace

arrow::Status TableWriter::InTable(const arrow::Status& status) const {
  // An outage is the lake's, and is reported once however many tables wait for it.
  if (status.ok() || FailureOf(status) == Failure::kRetryable) return status;
  return At("table " + Quoted(name_), status);
}

arrow::Status TableWriter::Refresh(const arrow::Schema& proposed) {
  ARROW_ASSIGN_OR_RAISE(Evolved now, Evolve(catalog_, name_, proposed, check_, fixed_));
  if (destination_ && destination_->table == now.table && destination_->options == now.options) {
    return arrow::Status::OK();
  }
  fitters_.clear();
  destination_ =
      now.table ? std::make_shared<Destination>(*std::move(now.table), now.options) : nullptr;
  return arrow::Status::OK();
}

arrow::Result<std::shared_ptr<arrow::Schema>> TableWriter::Adopt(const arrow::Schema& proposed) {
  ARROW_RETURN_NOT_OK(InTable(Refresh(proposed)));
  if (!destination_) return arrow::schema({});
  const auto tag = [&](const Column& column, std::shared_ptr<arrow::Field> field) {
    if (const auto why = fixed_.find(column.id); why != fixed_.end()) {
      field = WithTag(*field, kFixedTypeTag, why->second);
    }
    return column.default_sql.empty() ? field : WithTag(*field, kHasDefaultTag, "true");
  };
  return ArrowSchema(destination_->table.columns, tag);
}

arrow::Result<RowFitter*> TableWriter::FitterFor(const std::shared_ptr<arrow::Schema>& schema) {
  for (RowFitter& fitter : fitters_) {
    if (fitter.Takes(schema)) return &fitter;
  }
  ARROW_RETURN_NOT_OK(CheckFields(*schema));
  ARROW_RETURN_NOT_OK(Refresh(*schema));
  if (!destination_) return nullptr;
  ARROW_ASSIGN_OR_RAISE(auto fitter, RowFitter::Make(schema, destination_->table.columns, fixed_));
  if (fitters_.size() == kMaxFitters) fitters_.erase(fitters_.begin());
  return &fitters_.emplace_back(std::move(fitter));
}

arrow::Result<Faults> TableWriter::Append(const arrow::RecordBatch& rows) {
  ARROW_ASSIGN_OR_RAISE(RowFitter * fitter, FitterFor(rows.schema()));
  Faults faults;
  if (fitter == nullptr) {
    for (int64_t row = 0; row < rows.num_rows(); ++row) {
      faults.Add(row, Reason::kUnencodable,
                 "the row has no values, and the table has no columns yet. Declare some");
    }
  } else if (rows.num_rows() > 0) {
    ARROW_ASSIGN_OR_RAISE(const BatchPtr fitted, fitter->Fit(rows, faults));
    ARROW_RETURN_NOT_OK(pending_.Add(destination_, fitted));
  }
  return faults;
}

arrow::Result<Faults> TableWriter::Write(const BatchPtr& rows) {
  auto faults = Append(*rows);
  ARROW_RETURN_NOT_OK(InTable(faults.status()));
  return faults;
}

arrow::Result<bool> TableWriter::HasRows() {
  ARROW_ASSIGN_OR_RAISE(Transaction transaction, catalog_.Read());
  ARROW_ASSIGN_OR_RAISE(const auto table, FindTable(transaction, catalog_.data_path(), name_));
  if (!table) return false;
  ARROW_ASSIGN_OR_RAISE(const LiveRows live, ListLiveRows(transaction, *table));
  return live.count() > 0;
}

void TableWriter::Forget() {
  destination_.reset();
  fixed_.clear();
  fitters_.clear();
}

}  // namespace tailrace::lake
