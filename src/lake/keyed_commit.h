#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <arrow/result.h>

#include "lake/change_set.h"

namespace tailrace::lake {

/// Remembers a table's truncate, for the partitions that are behind. The table need not exist.
arrow::Status StoreTruncate(Transaction& transaction, const std::string& table, int64_t sequence,
                            int64_t now_us);

/// One table's upserts, deletes and truncates on their way into a commit: an append of the rows
/// that stand, and a delete by position of those that they replace.
class KeyedCommit {
 public:
  /// What one commit leaves for the next.
  struct Legacy {
    std::unique_ptr<TableIndex> index;
    /// Whether no other writer took the snapshot id that it had expected.
    bool was_undisturbed = true;
    /// What made it stale, for the writer to reject once it has gone back.
    std::set<ChangeName> baseless;
  };

  /// `catalog` and `pool`, which may be null, must outlive it.
  KeyedCommit(Catalog& catalog, ThreadPool* pool, std::shared_ptr<const Destination> destination,
              Keying keying, ChangeSet changes, std::shared_ptr<Legacy> legacy);

  /// Does the work for the table as it is now, without holding up other writers. Returns whether
  /// there is anything to commit.
  arrow::Result<bool> Prepare();

  /// Does again what other writers have made wrong since, and lists the files.
  arrow::Status Apply(Transaction& transaction, Snapshot& snapshot);

  const Table& table() const { return destination_->table; }
  const std::vector<PendingFile>& files() const { return files_; }

  /// Call this if the transaction has or may have committed. The index follows only if it has.
  void Keep(bool committed);

 private:
  /// What becomes of a segment that loses rows.
  struct Loss {
    RowNumber first;
    /// As it is after the commit.
    DataFile file;
    /// All of them.
    Deletions deletions;
    /// Without a file if the rows are inlined, or if none is left.
    NewDeleteFile written;
  };

  arrow::Result<TableIndex::Listing> Look(Transaction& transaction);
  arrow::Status ReadTruncate(Transaction& transaction);
  arrow::Status Resolve(TableIndex::Listing listing);
  arrow::Status WriteDeletions(int64_t snapshot);
  arrow::Status FinishFiles();
  arrow::Status ApplyLoss(Transaction& transaction, Snapshot& snapshot, Loss& loss);
  void UpdateIndex();
  TableIndex& index() const { return *legacy_->index; }

  Catalog& catalog_;
  ThreadPool* const pool_;
  std::shared_ptr<const Destination> destination_;
  const Keying keying_;
  ChangeSet changes_;
  const std::shared_ptr<Legacy> legacy_;

  int64_t expected_snapshot_ = 0;
  int64_t truncated_at_ = INT64_MIN;
  /// Unset while there is none that holds.
  std::optional<Resolution> resolution_;
  int64_t resolved_version_ = 0;
  std::vector<PendingFile> files_;
  /// Whether they hold for any state of the table. Like an append's, they are then written once.
  bool files_are_final_ = false;
  std::vector<RowPlace> places_;
  std::vector<int64_t> file_ids_;
  std::vector<Loss> losses_;
  /// The snapshot that `losses_` were written for, or 0.
  int64_t snapshot_ = 0;
  int64_t written_us_ = 0;
  std::optional<int64_t> snapshot_time_us_;
};

}  // namespace tailrace::lake
