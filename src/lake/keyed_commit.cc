#include "lake/keyed_commit.h"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "duck/evaluate.h"
#include "lake/append.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"

namespace tailrace::lake {
namespace {

constexpr size_t kIdsPerStatement = 1000;
/// Building a smaller index is not worth a line in the log.
constexpr int64_t kLoggedRows = 100'000;
constexpr int64_t kMaxClockSkewMs = int64_t{10} * 60 * 1000;

TableIndex::Layout LayoutOf(const Table& table, const Keying& keying) {
  TableIndex::Layout layout{table.uuid};
  for (const std::string& name : keying.columns) {
    if (const Column* column = FindColumn(table.columns, name)) layout.key.push_back(*column);
  }
  if (const Column* column = FindColumn(table.columns, keying.order_by)) layout.order_by = *column;
  return layout;
}

}  // namespace

arrow::Status StoreTruncate(Transaction& transaction, const std::string& table, int64_t sequence,
                            int64_t now_us) {
  return transaction.Run(
      "INSERT INTO tailrace_truncates (table_name, last_sequence, stored_ms) VALUES (?, ?, ?) ON "
      "CONFLICT (table_name) DO UPDATE SET last_sequence = excluded.last_sequence, stored_ms = "
      "excluded.stored_ms WHERE excluded.last_sequence > tailrace_truncates.last_sequence",
      Lower(table), sequence, now_us / 1000);
}

KeyedCommit::KeyedCommit(Catalog& catalog, ThreadPool* pool,
                         std::shared_ptr<const Destination> destination, Keying keying,
                         ChangeSet changes, std::shared_ptr<Legacy> legacy)
    : catalog_(catalog),
      pool_(pool),
      destination_(std::move(destination)),
      keying_(std::move(keying)),
      changes_(std::move(changes)),
      legacy_(std::move(legacy)) {}

arrow::Result<TableIndex::Listing> KeyedCommit::Look(Transaction& transaction) {
  ARROW_ASSIGN_OR_RAISE(Table now, CurrentTable(catalog_, transaction, table()));
  const TableIndex::Layout layout = LayoutOf(now, keying_);
  const Destination* checked = nullptr;
  for (const ChangeBatch& batch : changes_.batches) {
    if (std::exchange(checked, batch.destination.get()) == batch.destination.get()) continue;
    // A field that is added to a struct changes its keys.
    if (!OnlyAdds(checked->table.columns, now.columns) ||
        LayoutOf(checked->table, keying_).key != layout.key) {
      return Stale(fmt::format("table {} has changed since its rows were made", Quoted(now.name)));
    }
  }
  if (now != table()) {
    // Stored rows may have values to keep in columns that are new to us.
    destination_ = std::make_shared<Destination>(std::move(now), destination_->options);
    resolution_.reset();
  }
  if (!legacy_->index || index().layout() != layout) {
    legacy_->index = std::make_unique<TableIndex>(catalog_.storage(), layout);
    resolution_.reset();
  }
  ARROW_RETURN_NOT_OK(ReadTruncate(transaction));
  return index().List(transaction, table());
}

arrow::Status KeyedCommit::ReadTruncate(Transaction& transaction) {
  if (std::ranges::all_of(changes_.batches, std::logical_not(), &ChangeBatch::sequences)) {
    return arrow::Status::OK();
  }
  ARROW_ASSIGN_OR_RAISE(
      const SqlRows stored,
      transaction.Query(
          "SELECT last_sequence, stored_ms FROM tailrace_truncates WHERE table_name = ?",
          Lower(table().name)));
  const int64_t truncated_at = stored.empty() ? INT64_MIN : stored[0][0].integer();
  if (std::exchange(truncated_at_, truncated_at) != truncated_at) resolution_.reset();
  for (const ChangeBatch& batch : changes_.batches) {
    if (!batch.latest || batch.latest->sequence >= truncated_at ||
        batch.latest->time_ms <= stored[0][1].integer() + kMaxClockSkewMs) {
      continue;
    }
    return arrow::Status::Invalid(
        "table ", Quoted(table().name), ": a change was made after its last truncate, but has an ",
        "earlier place in the log, so the database's log has begun again. Nothing since the last ",
        "commit is kept. Mirror the database into a table of another name");
  }
  return arrow::Status::OK();
}

arrow::Status KeyedCommit::Resolve(TableIndex::Listing listing) {
  const bool was_built = index().is_built();
  const int64_t began_ms = catalog_.clock().SteadyMs();
  const arrow::Status caught_up = index().CatchUp(std::move(listing));
  if (caught_up.IsOutOfMemory()) return At("table " + Quoted(table().name), caught_up);
  ARROW_RETURN_NOT_OK(caught_up);
  if (!was_built && index().live_rows() >= kLoggedRows) {
    Log(LogLevel::kInfo,
        fmt::format("table {}: indexed {} rows in {} ms, in {} bytes", Quoted(table().name),
                    index().live_rows(), catalog_.clock().SteadyMs() - began_ms,
                    index().memory_bytes()));
  }
  if (resolution_ && resolved_version_ == index().version()) return arrow::Status::OK();
  const std::optional<Resolution> earlier = std::exchange(resolution_, std::nullopt);
  snapshot_ = 0;
  losses_.clear();
  ARROW_ASSIGN_OR_RAISE(Resolution resolution,
                        Resolution::Make(changes_, index(), table(), truncated_at_));
  if (!resolution.baseless().empty()) {
    // This commit's rejects are sealed, so their records must be read again.
    legacy_->baseless = resolution.baseless();
    return Stale(fmt::format("table {} has no row for {} updates that leave a value out",
                             Quoted(table().name), resolution.baseless().size()));
  }
  if (!files_are_final_ && (!earlier || !earlier->WritesSameAs(resolution))) {
    files_.clear();
    places_.clear();
    PendingRows rows(catalog_, pool_);
    const arrow::Status written = resolution.Write(index(), destination_, rows, places_);
    // Such a write frees the rows as it goes, so only their records can give them again.
    if (resolution.is_final() && FailureOf(written) == Failure::kRetryable) {
      return Stale(written.message());
    }
    ARROW_RETURN_NOT_OK(written);
    files_ = rows.Seal();
    files_are_final_ = resolution.is_final();
  }
  resolution_ = std::move(resolution);
  resolved_version_ = index().version();
  return arrow::Status::OK();
}

/// A delete file holds the id of the snapshot that lists it.
arrow::Status KeyedCommit::WriteDeletions(int64_t snapshot) {
  if (snapshot_ == snapshot) return arrow::Status::OK();
  snapshot_ = 0;
  losses_.clear();
  ARROW_ASSIGN_OR_RAISE(const Deletion model, Deletion::Make(0, snapshot));
  const std::vector<RowNumber>& dead = resolution_->dead();
  Deletions added;
  size_t finished = 0;
  for (auto next = dead.begin(); next != dead.end();) {
    const Segment& segment = index().SegmentOf(*next);
    for (added.clear(); next != dead.end() && *next < segment.first + segment.file.rows; ++next) {
      added.emplace_back(static_cast<uint32_t>(*next - segment.first), model.snapshot);
    }
    Loss& loss = losses_.emplace_back(segment.first, segment.file, Merge(segment.deletions, added));
    const bool is_emptied =
        std::ssize(loss.deletions) == loss.file.rows && loss.file.inlined_deletions.empty();
    if (segment.inlined || is_emptied) continue;
    loss.written =
        WriteDeleteFile(catalog_.storage(), table(), loss.file.path, loss.deletions, pool_);
    // Files that wait for the pool hold their positions in memory.
    for (constexpr size_t kMaxWaiting = 32; finished + kMaxWaiting < losses_.size(); ++finished) {
      if (const auto& file = losses_[finished].written.file) ARROW_RETURN_NOT_OK(file->Finish());
    }
  }
  snapshot_ = snapshot;
  written_us_ = catalog_.clock().WallUs();
  return arrow::Status::OK();
}

arrow::Status KeyedCommit::FinishFiles() {
  arrow::Status status;
  for (const PendingFile& pending : files_) {
    if (status.ok()) status = pending.file->Finish();
  }
  for (const Loss& loss : losses_) {
    if (status.ok() && loss.written.file) status = loss.written.file->Finish();
  }
  if (!status.ok()) resolution_.reset();  // So that another attempt writes again what it can.
  return status;
}

arrow::Result<bool> KeyedCommit::Prepare() {
  TableIndex::Listing listing;
  {
    ARROW_ASSIGN_OR_RAISE(Transaction transaction, catalog_.Read());
    ARROW_ASSIGN_OR_RAISE(listing, Look(transaction));
  }
  expected_snapshot_ = listing.snapshot.id + 1;
  ARROW_RETURN_NOT_OK(Resolve(std::move(listing)));
  // In a busy lake, the id is not worth guessing.
  if (legacy_->was_undisturbed) ARROW_RETURN_NOT_OK(WriteDeletions(expected_snapshot_));
  ARROW_RETURN_NOT_OK(FinishFiles());
  if (resolution_->outdated() > 0) {
    Log(LogLevel::kInfo,
        fmt::format("table {}: {} changes are left out, since a truncate overtook them",
                    Quoted(table().name), resolution_->outdated()));
  }
  return !files_.empty() || !resolution_->dead().empty() || !changes_.truncations.empty();
}

arrow::Status KeyedCommit::ApplyLoss(Transaction& transaction, Snapshot& snapshot, Loss& loss) {
  const Segment& segment = index().SegmentOf(loss.first);
  if (loss.written.file) {
    ARROW_ASSIGN_OR_RAISE(loss.file.delete_file, ReplaceDeleteFile(transaction, snapshot, table(),
                                                                   segment.file, loss.written));
    loss.file.inlined_deletions.clear();
    return arrow::Status::OK();
  }
  if (!segment.inlined) return EndDataFile(transaction, snapshot, segment.file);
  snapshot.Note("inlined_delete", table().id);
  std::vector<int64_t> ids;
  for (const Deletion& deletion : loss.deletions) {
    if (deletion.snapshot != snapshot.id) continue;
    ids.push_back(segment.inlined->rows[deletion.position][0].integer());
  }
  for (size_t start = 0; start < ids.size(); start += kIdsPerStatement) {
    const auto some = std::span(ids).subspan(start, std::min(kIdsPerStatement, ids.size() - start));
    ARROW_RETURN_NOT_OK(transaction.Run(
        fmt::format("UPDATE {} SET end_snapshot = {} WHERE end_snapshot IS NULL AND row_id IN ({})",
                    duck::QuoteName(segment.inlined->table), snapshot.id, fmt::join(some, ","))));
  }
  return arrow::Status::OK();
}

arrow::Status KeyedCommit::Apply(Transaction& transaction, Snapshot& snapshot) {
  legacy_->was_undisturbed = snapshot.id == expected_snapshot_;
  ARROW_ASSIGN_OR_RAISE(TableIndex::Listing listing, Look(transaction));
  ARROW_RETURN_NOT_OK(Resolve(std::move(listing)));
  if (snapshot_ == snapshot.id) {
    // The wait for the lock gave DuckDB's cleanup time to run.
    std::vector<std::string> paths;
    for (const Loss& loss : losses_) {
      if (loss.written.file) paths.push_back(loss.written.file->path());
    }
    ARROW_RETURN_NOT_OK(CheckPresent(catalog_.storage(), paths));
    if (catalog_.clock().WallUs() - written_us_ > kMaxPendingUs) snapshot_ = 0;
  }
  ARROW_RETURN_NOT_OK(WriteDeletions(snapshot.id));
  ARROW_RETURN_NOT_OK(FinishFiles());
  ARROW_ASSIGN_OR_RAISE(const auto appended,
                        AppendPending(catalog_, transaction, snapshot, files_));
  file_ids_.clear();
  for (const AppendedFile& file : appended) file_ids_.push_back(file.id);
  // Between them, these make any change of DuckDB's that overlaps this one fail.
  snapshot.Note("inserted_into_table", table().id);
  if (!losses_.empty()) snapshot.Note("deleted_from_table", table().id);
  for (Loss& loss : losses_) ARROW_RETURN_NOT_OK(ApplyLoss(transaction, snapshot, loss));

  for (const auto& [after_batches, sequence] : changes_.truncations) {
    if (!sequence) continue;
    ARROW_RETURN_NOT_OK(
        StoreTruncate(transaction, table().name, *sequence, catalog_.clock().WallUs()));
  }
  snapshot_time_us_ = ParseTime(snapshot.time);
  return arrow::Status::OK();
}

void KeyedCommit::Keep(bool committed) {
  for (const PendingFile& pending : files_) pending.file->Keep();
  for (const Loss& loss : losses_) {
    if (loss.written.file) loss.written.file->Keep();
  }
  if (committed) UpdateIndex();
}

void KeyedCommit::UpdateIndex() {
  TableIndex& index = this->index();
  std::map<uint32_t, size_t> segment_of_serial;
  for (size_t file = 0; file < files_.size(); ++file) {
    const ParquetFile& written = *files_[file].file;
    segment_of_serial[files_[file].serial] = index.segments().size();
    index.AddFile(
        {file_ids_[file], written.path(), written.summary().rows, written.summary().bytes});
  }
  const auto& winners = resolution_->winners();
  const bool is_ordered = index.layout().order_by.has_value();
  Segment* segment = nullptr;
  std::vector<int32_t> items;
  std::vector<RowNumber> rows;
  for (size_t winner = 0; winner < winners.size(); ++winner) {
    const auto [serial, position] = places_[winner];
    const auto [batch, item] = winners[winner];
    if (winner == 0 || serial != places_[winner - 1].file) {
      segment = &index.segment(segment_of_serial.at(serial));
    }
    if (is_ordered) {
      const Ranks& ranks = resolution_->ranks(batch);
      if (segment->ranks.empty()) segment->ranks.Reset(segment->file.rows, ranks);
      segment->ranks.Copy(position, ranks, item);
    }
    items.push_back(item);
    rows.push_back(segment->first + position);
    if (winner + 1 < winners.size() && winners[winner + 1].batch == batch) continue;
    index.Exchange(changes_.batches[batch].keys, items, rows);
    items.clear();
    rows.clear();
  }
  index.MarkDeleted(resolution_->dead());
  for (Loss& loss : losses_) {
    const bool is_emptied = !loss.written.file && std::ssize(loss.deletions) == loss.file.rows;
    index.Replace(loss.first, std::move(loss.file),
                  is_emptied ? std::nullopt : std::optional(std::move(loss.deletions)));
  }
  index.Committed({snapshot_, snapshot_time_us_});
}

}  // namespace tailrace::lake
