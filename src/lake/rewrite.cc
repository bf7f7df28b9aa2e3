#include "lake/rewrite.h"

#include <utility>

#include "duck/evaluate.h"
#include "lake/append.h"
#include "lake/compaction_plan.h"

namespace tailrace::lake {

arrow::Result<Rewrite::Listing> Rewrite::Listing::Read(Transaction& transaction,
                                                       const Table& table) {
  Listing listing;
  ARROW_ASSIGN_OR_RAISE(listing.live, ListLiveRows(transaction, table));
  ARROW_ASSIGN_OR_RAISE(auto files, ListCandidates(transaction, table, INT64_MAX));
  for (Candidate& file : files) listing.partitions[file.id] = std::move(file.partition);
  return listing;
}

arrow::Result<int64_t> Rewrite::Prepare(const Listing& listing) {
  auto earlier = std::exchange(copies_, {});
  int64_t bytes = 0;
  for (const DataFile& file : listing.live.files) {
    if (auto done = earlier.extract(file.id)) {
      copies_.insert(std::move(done));
      continue;
    }
    const Partition& partition = listing.partitions.at(file.id);
    FileCopy& copy =
        copies_.try_emplace(file.id, catalog_.storage(), table_, options_, partition).first->second;
    const arrow::Status status = copy.Add(file);
    unfit_column_ = copy.unfit_column();
    ARROW_RETURN_NOT_OK(status);
    ARROW_RETURN_NOT_OK(copy.Finish());
    bytes += file.bytes;
  }
  ARROW_RETURN_NOT_OK(CopyInlined(listing.live.inlined));
  return bytes;
}

/// These have no partition yet.
arrow::Status Rewrite::CopyInlined(const std::vector<InlinedRows>& tables) {
  const auto destination = std::make_shared<Destination>(table_, options_);
  destination->table.columns.push_back(kRowIdColumn);
  RowReader reader(catalog_.storage(), destination->table.columns);
  PendingRows pending(catalog_, nullptr);
  for (const InlinedRows& inlined : tables) {
    const auto status = reader.Read(inlined, [&](const BatchPtr& rows) -> arrow::Result<bool> {
      ARROW_RETURN_NOT_OK(pending.Add(destination, rows));
      return true;
    });
    unfit_column_ = reader.unfit_column();
    ARROW_RETURN_NOT_OK(status);
  }
  inlined_ = pending.Seal();
  for (const PendingFile& each : inlined_) ARROW_RETURN_NOT_OK(each.file->Finish());
  return arrow::Status::OK();
}

arrow::Status Rewrite::Apply(Transaction& transaction, Snapshot& snapshot, const LiveRows& live) {
  if (copies_.empty() && inlined_.empty()) return arrow::Status::OK();
  // Between them, these make any DuckDB transaction that overlaps this one fail.
  for (const char* change : {"rewrite_delete", "deleted_from_table", "inserted_into_table"}) {
    snapshot.Note(change, table_.id);
  }
  std::vector<std::string> paths;
  for (const DataFile& file : live.files) {
    FileCopy& copy = copies_.at(file.id);
    ARROW_RETURN_NOT_OK(copy.Replace(transaction, snapshot, table_, {&file, 1}));
    if (copy.output() != nullptr) paths.push_back(copy.output()->path());
  }
  for (const InlinedRows& inlined : live.inlined) {
    snapshot.Note("inlined_delete", table_.id);
    ARROW_RETURN_NOT_OK(transaction.Run("UPDATE " + duck::QuoteName(inlined.table) +
                                            " SET end_snapshot = ? WHERE end_snapshot IS NULL",
                                        snapshot.id));
  }
  for (const PendingFile& each : inlined_) {
    ARROW_RETURN_NOT_OK(RegisterFile(transaction, snapshot, table_, each.file->summary()));
    paths.push_back(each.file->path());
  }
  return CheckPresent(catalog_.storage(), paths);
}

void Rewrite::Keep() {
  for (auto& [id, copy] : copies_) copy.Keep();
  for (const PendingFile& each : inlined_) each.file->Keep();
}

}  // namespace tailrace::lake
