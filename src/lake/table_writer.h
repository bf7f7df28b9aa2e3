#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lake/evolve.h"
#include "lake/keyed_commit.h"
#include "lake/pending_rows.h"
#include "lake/row_fitter.h"
#include "tailrace/record/sink.h"

namespace tailrace::lake {

/// What a stage's tables have taken since its last commit.
struct Backlog {
  int64_t rows = 0;
  /// Upserts wait in memory, since only a commit can tell which of them stand.
  int64_t change_bytes = 0;
};

/// Appends to, or upserts into, one table of a lake.
class TableWriter final : public Sink {
 public:
  /// The references must outlive it.
  TableWriter(Catalog& catalog, PendingRows& pending, Backlog& backlog, std::string name,
              TableCheck check)
      : catalog_(catalog),
        pending_(pending),
        backlog_(backlog),
        name_(std::move(name)),
        check_(std::move(check)) {}

  void PartitionBy(const std::vector<std::string>& keys) override;
  arrow::Result<std::shared_ptr<arrow::Schema>> Adopt(const arrow::Schema& proposed) override;
  arrow::Result<Faults> Write(const BatchPtr& rows) override;
  arrow::Result<Faults> Upsert(const BatchPtr& rows, const Keying& keying) override;
  arrow::Status Truncate(std::optional<int64_t> sequence) override;
  arrow::Result<bool> HasRows() override;

  /// Hands over the upserts, deletes and truncates since the last call. Null if there are none.
  std::unique_ptr<KeyedCommit> SealChanges(ThreadPool* pool);

  /// No commit may be under way.
  int64_t index_bytes() const { return legacy_->index ? legacy_->index->memory_bytes() : 0; }

  /// Drops its changes, and all that it knows of the table but the index of its last commit.
  void Forget();

 private:
  arrow::Status Refresh(const arrow::Schema& proposed);
  /// Null if there is no table yet and `schema` has nothing to make one of.
  arrow::Result<RowFitter*> FitterFor(const std::shared_ptr<arrow::Schema>& schema);
  arrow::Result<Faults> Append(const arrow::RecordBatch& rows);
  arrow::Result<Faults> AddChanges(const BatchPtr& rows, const Keying& keying);
  arrow::Status FitUpserts(const BatchPtr& rows, std::vector<int32_t>& upserts, ChangeBatch& batch,
                           Faults& faults);
  /// The deletes' key columns, in order, and then their sequences if they have any.
  arrow::Result<BatchPtr> FitDeletes(const BatchPtr& rows, std::vector<int32_t>& deletes,
                                     Faults& faults);
  arrow::Status InTable(const arrow::Status& status) const;

  Catalog& catalog_;
  PendingRows& pending_;
  Backlog& backlog_;
  const std::string name_;
  const TableCheck check_;
  std::vector<std::string> partition_by_;
  /// Null while there is no table, or before we have looked.
  std::shared_ptr<const Destination> destination_;
  FixedTypes fixed_;
  std::vector<RowFitter> fitters_;

  bool appends_ = false;
  std::optional<Keying> keying_;
  ChangeSet changes_;
  /// Changes that a commit found to have no row to keep their unchanged values from.
  std::set<ChangeName> baseless_;
  const std::shared_ptr<KeyedCommit::Legacy> legacy_ = std::make_shared<KeyedCommit::Legacy>();
};

}  // namespace tailrace::lake
