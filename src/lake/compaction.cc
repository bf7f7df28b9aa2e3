#include "lake/compaction.h"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "lake/append.h"
#include "lake/expiry.h"
#include "lake/file_copy.h"
#include "tailrace/base/status.h"

namespace tailrace::lake {
namespace {

/// Two processes may both do a smaller job. One then finds that it was not needed.
constexpr int64_t kLeaseBytes = 8 << 20;
/// How long finished work waits for the catalog.
constexpr int64_t kPatienceMs = 10'000;

arrow::Status Overtaken() { return Stale("the files have changed"); }

/// Whether `owner` has the table to itself for as long as a slow machine takes over `bytes`.
arrow::Result<bool> TakeLease(Catalog& catalog, int64_t table_id, const std::string& owner,
                              int64_t bytes) {
  const int64_t now_us = catalog.clock().WallUs();
  ARROW_ASSIGN_OR_RAISE(Transaction transaction, catalog.Write());
  ARROW_RETURN_NOT_OK(transaction.Run(
      "DELETE FROM tailrace_upkeep WHERE table_id = ? AND (owner = ? OR until_us < ?)", table_id,
      owner, now_us));
  ARROW_ASSIGN_OR_RAISE(
      const SqlValue held,
      transaction.Value("SELECT 1 FROM tailrace_upkeep WHERE table_id = ?", table_id));
  if (!held.is_null()) return false;
  ARROW_RETURN_NOT_OK(
      transaction.Run("INSERT INTO tailrace_upkeep (table_id, owner, until_us) VALUES (?, ?, ?)",
                      table_id, owner, now_us + 10'000'000 + bytes / 2));
  ARROW_RETURN_NOT_OK(transaction.CommitRepeatable());
  return true;
}

/// One job. It fails as stale if someone else has got there first.
class Compaction {
 public:
  Compaction(Catalog& catalog, Table table, const FileOptions& options, const CompactionJob& job,
             std::string owner)
      : catalog_(catalog),
        table_(std::move(table)),
        options_(options),
        job_(job),
        owner_(std::move(owner)) {}

  arrow::Status Run(const std::stop_token& stop, UpkeepCounts& counts) {
    ARROW_ASSIGN_OR_RAISE(const std::vector<DataFile> files, Begin());
    copy_.emplace(catalog_.storage(), table_, options_, job_.sources[0].partition, job_.merges);
    for (size_t index = 0; index < files.size(); ++index) {
      ARROW_RETURN_NOT_OK(copy_->Add(files[index], job_.sources[index].first_snapshot, stop));
    }
    ARROW_RETURN_NOT_OK(copy_->Finish());
    const int64_t deadline_ms = catalog_.clock().SteadyMs() + kPatienceMs;
    arrow::Status status;
    while (FailureOf(status = Commit()) == Failure::kRetryable && !stop.stop_requested() &&
           catalog_.clock().SteadyMs() < deadline_ms) {
      catalog_.clock().SleepMs(100);
    }
    ARROW_RETURN_NOT_OK(status);
    counts.files_replaced += std::ssize(files);
    counts.files_written += copy_->output() != nullptr ? 1 : 0;
    return arrow::Status::OK();
  }

 private:
  std::string Ids() const {
    std::vector<int64_t> ids;
    ids.reserve(job_.sources.size());
    for (const Candidate& source : job_.sources) ids.push_back(source.id);
    return fmt::format("data_file_id IN ({})", fmt::join(ids, ", "));
  }

  /// The sources as they are now, in the job's order.
  arrow::Result<std::vector<DataFile>> ListSources(Transaction& transaction) const {
    ARROW_ASSIGN_OR_RAISE(const auto live, ListFiles(transaction, table_, "f." + Ids()));
    if (live.size() != job_.sources.size()) return Overtaken();
    std::vector<DataFile> files;
    for (const Candidate& source : job_.sources) {
      const DataFile& file =
          files.emplace_back(*std::ranges::lower_bound(live, source.id, {}, &DataFile::id));
      if (job_.merges && (file.delete_file || !file.inlined_deletions.empty())) return Overtaken();
    }
    return files;
  }

  /// Returns the sources.
  arrow::Result<std::vector<DataFile>> Begin() {
    ARROW_ASSIGN_OR_RAISE(Transaction transaction, catalog_.Read());
    ARROW_ASSIGN_OR_RAISE(auto files, ListSources(transaction));
    if (job_.merges) {
      ARROW_ASSIGN_OR_RAISE(table_.columns,
                            ReadColumns(transaction, table_.id, job_.sources[0].first_snapshot));
    }
    const auto unknown = [](const Column& column) { return !ArrowType(column); };
    const auto column = std::ranges::find_if(table_.columns, unknown);
    if (column == table_.columns.end()) return files;
    return arrow::Status::NotImplemented("column ", Quoted(column->name), " has the type ",
                                         TypeText(*column), ", which Tailrace cannot copy. ",
                                         "Compact this table with DuckDB");
  }

  arrow::Status Commit() {
    const auto turn = catalog_.UpkeepTurn();
    ARROW_ASSIGN_OR_RAISE(Transaction transaction, catalog_.Write());
    ARROW_ASSIGN_OR_RAISE(auto snapshot, Snapshot::Claim(transaction, catalog_.clock().WallUs()));
    ARROW_ASSIGN_OR_RAISE(const auto files, ListSources(transaction));
    if (const ParquetFile* output = copy_->output()) {
      ARROW_RETURN_NOT_OK(CheckPresent(catalog_.storage(), {output->path()}));
    }
    ARROW_RETURN_NOT_OK(job_.merges ? SwapMerged(transaction, snapshot, files)
                                    : SwapRewritten(transaction, snapshot, files));
    // So that an inlined delete in DuckDB, which checks for no compaction, fails and is not lost.
    snapshot.Note("inserted_into_table", table_.id);
    ARROW_RETURN_NOT_OK(transaction.Run(
        "DELETE FROM tailrace_upkeep WHERE table_id = ? AND owner = ?", table_.id, owner_));
    ARROW_RETURN_NOT_OK(snapshot.Finish(
        transaction, job_.merges ? "Merge small files" : "Rewrite files without deleted rows"));
    arrow::Status status = transaction.Commit();
    if (status.ok() || FailureOf(status) == Failure::kStale) copy_->Keep();
    return status;
  }

  arrow::Status SwapMerged(Transaction& transaction, Snapshot& snapshot,
                           const std::vector<DataFile>& files) {
    ARROW_ASSIGN_OR_RAISE(const SqlValue deleted,
                          transaction.Value("SELECT 1 FROM ducklake_delete_file WHERE " + Ids()));
    if (!deleted.is_null()) return Overtaken();
    std::vector<ListedFile> old_files;
    old_files.reserve(files.size());
    for (const DataFile& file : files) old_files.push_back({file.id, file.path});
    snapshot.Note("merge_adjacent", table_.id);
    if (copy_->output() != nullptr) ARROW_RETURN_NOT_OK(RegisterMerged(transaction, snapshot));
    return ForgetDataFiles(transaction, snapshot.time, old_files);
  }

  arrow::Status RegisterMerged(Transaction& transaction, Snapshot& snapshot) {
    const Candidate& oldest = job_.sources[0];
    const Origin origin{
        .first_snapshot = oldest.first_snapshot,
        .last_snapshot =
            std::ranges::max(job_.sources, {}, &Candidate::last_snapshot).last_snapshot};
    ARROW_ASSIGN_OR_RAISE(const int64_t id, RegisterFile(transaction, snapshot, table_,
                                                         copy_->output()->summary(), origin));
    ARROW_RETURN_NOT_OK(
        transaction.TakePlaceOf(oldest.id, id, "ducklake_data_file", "data_file_id"));
    // Its statistics may stay out of a reader's sight: a file without any is never passed over.
    return transaction.TakePlaceOf(oldest.id, id, "ducklake_file_partition_value", "data_file_id",
                                   "partition_key_index");
  }

  arrow::Status SwapRewritten(Transaction& transaction, Snapshot& snapshot,
                              const std::vector<DataFile>& files) {
    ARROW_ASSIGN_OR_RAISE(const Table table, CurrentTable(catalog_, transaction, table_));
    return copy_->Replace(transaction, snapshot, table, files);
  }

  Catalog& catalog_;
  /// With the columns that the output has.
  Table table_;
  const FileOptions& options_;
  const CompactionJob& job_;
  const std::string owner_;
  std::optional<FileCopy> copy_;
};

}  // namespace

arrow::Result<CompactionRound> CompactTable(Catalog& catalog, int64_t table_id,
                                            const CompactionPolicy& policy,
                                            const std::string& owner, const std::stop_token& stop,
                                            UpkeepCounts& counts) {
  CompactionRound round;
  std::optional<Table> table;
  FileOptions options;
  std::vector<Candidate> candidates;
  {
    ARROW_ASSIGN_OR_RAISE(Transaction transaction, catalog.Read());
    ARROW_ASSIGN_OR_RAISE(table, FindTable(transaction, catalog.data_path(), table_id));
    if (!table) return round;
    ARROW_ASSIGN_OR_RAISE(options, ReadFileOptions(transaction, *table));
    if (!owner.empty() && !options.auto_compact) return round;
    ARROW_ASSIGN_OR_RAISE(candidates,
                          ListCandidates(transaction, *table, SmallBytes(options, policy)));
    ARROW_ASSIGN_OR_RAISE(
        const SqlValue files,
        transaction.Value(
            "SELECT count(*) FROM ducklake_data_file WHERE table_id = ? AND end_snapshot IS NULL",
            table_id));
    round.files = files.integer();
  }
  round.candidates = std::ssize(candidates);
  arrow::Status first_failure;
  for (const CompactionJob& job : PlanCompaction(candidates, options, policy)) {
    int64_t bytes = 0;
    for (const Candidate& source : job.sources) bytes += source.bytes;
    if (!owner.empty() && bytes > kLeaseBytes) {
      ARROW_ASSIGN_OR_RAISE(const bool ours, TakeLease(catalog, table_id, owner, bytes));
      if (!ours) break;
    }
    const arrow::Status status = Compaction(catalog, *table, options, job, owner).Run(stop, counts);
    if (status.IsCancelled() || FailureOf(status) == Failure::kRetryable) return status;
    if (status.ok()) {
      ++round.done;
    } else if (FailureOf(status) == Failure::kStale) {
      ++round.overtaken;
    } else {
      first_failure &= status;  // A damaged file should not keep the others from being merged.
    }
  }
  ARROW_RETURN_NOT_OK(At("table " + Quoted(table->name), first_failure));
  return round;
}

}  // namespace tailrace::lake
