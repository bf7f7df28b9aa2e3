#include "lake/compaction.h"

#include <algorithm>

#include <arrow/array/util.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/byte_size.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "lake/append.h"
#include "lake/expiry.h"
#include "lake/live_rows.h"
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
    ARROW_RETURN_NOT_OK(Begin());
    ARROW_RETURN_NOT_OK(Write(stop));
    const int64_t deadline_ms = catalog_.clock().SteadyMs() + kPatienceMs;
    arrow::Status status;
    while (FailureOf(status = Commit()) == Failure::kRetryable && !stop.stop_requested() &&
           catalog_.clock().SteadyMs() < deadline_ms) {
      catalog_.clock().SleepMs(100);
    }
    ARROW_RETURN_NOT_OK(status);
    counts.files_replaced += std::ssize(sources_);
    counts.files_written += output_ ? 1 : 0;
    return arrow::Status::OK();
  }

 private:
  struct Source {
    const Candidate* candidate;
    /// What the output lacks of it.
    Deletions dropped;
    DataFile file;
  };

  std::string Ids() const {
    std::vector<int64_t> ids;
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

  arrow::Status Begin() {
    ARROW_ASSIGN_OR_RAISE(Transaction transaction, catalog_.Read());
    ARROW_ASSIGN_OR_RAISE(const auto files, ListSources(transaction));
    for (size_t index = 0; index < files.size(); ++index) {
      sources_.push_back({&job_.sources[index], {}, files[index]});
    }
    if (job_.merges) {
      ARROW_ASSIGN_OR_RAISE(table_.columns,
                            ReadColumns(transaction, table_.id, job_.sources[0].first_snapshot));
    }
    const auto unknown = [](const Column& column) { return !ArrowType(column); };
    const auto column = std::ranges::find_if(table_.columns, unknown);
    if (column == table_.columns.end()) return arrow::Status::OK();
    return arrow::Status::NotImplemented("column ", Quoted(column->name), " has the type ",
                                         TypeText(*column), ", which Tailrace cannot copy. ",
                                         "Compact this table with DuckDB");
  }

  arrow::Status Write(const std::stop_token& stop) {
    Columns columns = table_.columns;
    columns.push_back(kRowIdColumn);
    if (job_.merges) columns.push_back(kSnapshotColumn);
    output_ = std::make_unique<ParquetFile>(catalog_.storage(), table_.folder, "", columns,
                                            options_, job_.sources[0].partition);
    RowReader reader(catalog_.storage(), columns);
    for (Source& source : sources_) {
      ARROW_ASSIGN_OR_RAISE(source.dropped, ReadDeletions(catalog_.storage(), source.file));
      const int64_t expected_rows = rows_ + source.file.rows - std::ssize(source.dropped);
      ARROW_RETURN_NOT_OK(
          reader.Read(source.file, source.dropped, [&](BatchPtr rows) -> arrow::Result<bool> {
            if (stop.stop_requested()) return arrow::Status::Cancelled("compaction was stopped");
            if (job_.merges) {
              ARROW_ASSIGN_OR_RAISE(rows, WithSnapshots(rows, source.candidate->first_snapshot));
            }
            ARROW_RETURN_NOT_OK(Add(rows));
            return true;
          }));
      if (rows_ != expected_rows) {
        return arrow::Status::IOError("\"", Printable(source.file.path),
                                      "\" does not hold the rows ",
                                      "that the catalog says. Nothing was changed");
      }
    }
    ARROW_RETURN_NOT_OK(Flush());
    if (rows_ > 0) return output_->Finish();
    output_.reset();
    return arrow::Status::OK();
  }

  /// Fills the last column if the file lacks it, which is when all its rows came in one snapshot.
  static arrow::Result<BatchPtr> WithSnapshots(const BatchPtr& rows, int64_t snapshot) {
    const int last = rows->num_columns() - 1;
    if (rows->column_data(last)->GetNullCount() == 0) return rows;
    ARROW_ASSIGN_OR_RAISE(
        const auto snapshots,
        arrow::MakeArrayFromScalar(arrow::Int64Scalar(snapshot), rows->num_rows()));
    return rows->SetColumn(last, rows->schema()->field(last), snapshots);
  }

  arrow::Status Add(const BatchPtr& rows) {
    group_bytes_ += arrow::util::TotalBufferSize(*rows);
    rows_ += rows->num_rows();
    for (int64_t start = 0; start < rows->num_rows();) {
      const int64_t length =
          std::min(rows->num_rows() - start, options_.row_group_rows - group_rows_);
      group_.push_back({rows, start, length});
      group_rows_ += length;
      start += length;
      if (group_rows_ == options_.row_group_rows || group_bytes_ >= options_.row_group_bytes) {
        ARROW_RETURN_NOT_OK(Flush());
      }
    }
    return arrow::Status::OK();
  }

  arrow::Status Flush() {
    if (group_.empty()) return arrow::Status::OK();
    group_rows_ = group_bytes_ = 0;
    return output_->AddRuns(std::exchange(group_, {}), nullptr).get();
  }

  arrow::Status Commit() {
    ARROW_ASSIGN_OR_RAISE(Transaction transaction, catalog_.Write());
    ARROW_ASSIGN_OR_RAISE(auto snapshot, Snapshot::Claim(transaction, catalog_.clock().WallUs()));
    ARROW_ASSIGN_OR_RAISE(const auto files, ListSources(transaction));
    if (output_) ARROW_RETURN_NOT_OK(CheckPresent(catalog_.storage(), {output_->path()}));
    delete_files_.clear();
    ARROW_RETURN_NOT_OK(job_.merges ? SwapMerged(transaction, snapshot)
                                    : SwapRewritten(transaction, snapshot, files));
    // So that an inlined delete in DuckDB, which checks for no compaction, fails and is not lost.
    snapshot.Note("inserted_into_table", table_.id);
    ARROW_RETURN_NOT_OK(transaction.Run(
        "DELETE FROM tailrace_upkeep WHERE table_id = ? AND owner = ?", table_.id, owner_));
    ARROW_RETURN_NOT_OK(snapshot.Finish(
        transaction, job_.merges ? "Merge small files" : "Rewrite files without deleted rows"));
    arrow::Status status = transaction.Commit();
    if (status.ok() || FailureOf(status) == Failure::kStale) {
      if (output_) output_->Keep();
      for (const NewDeleteFile& written : delete_files_) written.file->Keep();
    }
    return status;
  }

  arrow::Status SwapMerged(Transaction& transaction, Snapshot& snapshot) {
    ARROW_ASSIGN_OR_RAISE(const SqlValue deleted,
                          transaction.Value("SELECT 1 FROM ducklake_delete_file WHERE " + Ids()));
    if (!deleted.is_null()) return Overtaken();
    Origin origin{.first_snapshot = job_.sources[0].first_snapshot};
    std::vector<ListedFile> old_files;
    for (const Source& source : sources_) {
      origin.last_snapshot =
          std::max(origin.last_snapshot.value_or(0), source.candidate->last_snapshot);
      old_files.push_back({source.file.id, source.file.path});
    }
    snapshot.Note("merge_adjacent", table_.id);
    ARROW_RETURN_NOT_OK(ForgetDataFiles(transaction, snapshot.time, old_files));
    if (!output_) return arrow::Status::OK();
    return RegisterFile(transaction, snapshot, table_, output_->summary(), origin).status();
  }

  /// Upserts delete from every file all the time, so those made meanwhile are carried over.
  arrow::Status SwapRewritten(Transaction& transaction, Snapshot& snapshot,
                              const std::vector<DataFile>& files) {
    ARROW_ASSIGN_OR_RAISE(const Table table, CurrentTable(catalog_, transaction, table_));
    Deletions carried;
    int64_t first_position = 0;
    for (size_t index = 0; index < files.size(); ++index) {
      const DataFile& file = files[index];
      const Source& source = sources_[index];
      if (file != source.file || !file.inlined_deletions.empty()) {
        ARROW_ASSIGN_OR_RAISE(const Deletions all, ReadDeletions(catalog_.storage(), file));
        ARROW_RETURN_NOT_OK(Carry(source.dropped, all, first_position, snapshot.id, carried));
        if (!file.inlined_deletions.empty()) {
          ARROW_RETURN_NOT_OK(StoreDeletions(transaction, snapshot, file, all));
        }
      }
      ARROW_RETURN_NOT_OK(EndDataFile(transaction, snapshot, file));
      first_position += file.rows - std::ssize(source.dropped);
    }
    snapshot.Note("rewrite_delete", table.id);
    if (!output_) return arrow::Status::OK();
    ARROW_ASSIGN_OR_RAISE(const int64_t id,
                          RegisterFile(transaction, snapshot, table, output_->summary()));
    if (carried.empty()) return arrow::Status::OK();
    return StoreDeletions(transaction, snapshot, {id, output_->path()}, carried);
  }

  /// Adds to `carried` the output's positions of those of `all` that were not `dropped`.
  static arrow::Status Carry(const Deletions& dropped, const Deletions& all, int64_t first_position,
                             int64_t snapshot_id, Deletions& carried) {
    size_t before = 0;
    for (const Deletion& deletion : all) {
      if (before < dropped.size() && dropped[before].position == deletion.position) {
        ++before;
        continue;
      }
      ARROW_ASSIGN_OR_RAISE(
          carried.emplace_back(),
          Deletion::Make(first_position + deletion.position - static_cast<int64_t>(before),
                         snapshot_id));
    }
    return before == dropped.size() ? arrow::Status::OK() : Overtaken();
  }

  arrow::Status StoreDeletions(Transaction& transaction, Snapshot& snapshot, const DataFile& file,
                               const Deletions& deletions) {
    const NewDeleteFile& written = delete_files_.emplace_back(
        WriteDeleteFile(catalog_.storage(), table_, file.path, deletions));
    ARROW_RETURN_NOT_OK(written.file->Finish());
    return ReplaceDeleteFile(transaction, snapshot, table_, file, written).status();
  }

  Catalog& catalog_;
  /// With the columns that the output has.
  Table table_;
  const FileOptions& options_;
  const CompactionJob& job_;
  const std::string owner_;
  std::vector<Source> sources_;
  /// Null if no row is left.
  std::unique_ptr<ParquetFile> output_;
  int64_t rows_ = 0;
  std::vector<RowRun> group_;
  int64_t group_rows_ = 0;
  int64_t group_bytes_ = 0;
  std::vector<NewDeleteFile> delete_files_;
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
    ARROW_ASSIGN_OR_RAISE(candidates, ListCandidates(transaction, *table, options, policy));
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
