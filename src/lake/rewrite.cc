#include "lake/rewrite.h"

#include <arrow/array/builder_primitive.h>
#include <arrow/array/util.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/byte_size.h>

#include "duck/evaluate.h"
#include "lake/append.h"

namespace tailrace::lake {
namespace {

Columns WithRowIds(Columns columns) {
  columns.push_back(kRowIdColumn);
  return columns;
}

arrow::Result<std::unique_ptr<ParquetFile>> WriteDeleteFile(const Storage& storage,
                                                            const Table& table,
                                                            const DataFile& file) {
  const Columns columns = {
      {2147483646, "file_path", "varchar"}, {2147483645, "pos", "int64"}, kSnapshotColumn};
  ARROW_ASSIGN_OR_RAISE(const Deletions deletions, ReadDeletions(storage, file));
  arrow::Int64Builder positions;
  arrow::Int64Builder snapshots;
  for (const auto& [position, snapshot] : deletions) {
    ARROW_RETURN_NOT_OK(positions.Append(position));
    ARROW_RETURN_NOT_OK(snapshots.Append(snapshot));
  }
  const int64_t rows = std::ssize(deletions);
  arrow::ArrayVector arrays(columns.size());
  ARROW_ASSIGN_OR_RAISE(arrays[0],
                        arrow::MakeArrayFromScalar(arrow::StringScalar(file.path), rows));
  ARROW_ASSIGN_OR_RAISE(arrays[1], positions.Finish());
  ARROW_ASSIGN_OR_RAISE(arrays[2], snapshots.Finish());
  auto written =
      std::make_unique<ParquetFile>(storage, table.folder, "-delete", columns, FileOptions());
  written->Add({arrow::RecordBatch::Make(ArrowSchema(columns), rows, arrays)}, nullptr);
  ARROW_RETURN_NOT_OK(written->Finish());
  return written;
}

}  // namespace

Rewrite::Rewrite(Storage storage, Table table, const FileOptions& options)
    : storage_(std::move(storage)),
      table_(std::move(table)),
      options_(options),
      file_columns_(WithRowIds(table_.columns)),
      reader_(storage_, file_columns_) {}

template <typename Source>
arrow::Result<std::unique_ptr<ParquetFile>> Rewrite::Copy(const Source& source) {
  std::unique_ptr<ParquetFile> file;
  arrow::RecordBatchVector group;
  int64_t rows = 0;
  int64_t bytes = 0;
  const auto flush = [&] {
    if (!file) {
      file = std::make_unique<ParquetFile>(storage_, table_.folder, "", file_columns_, options_);
    }
    rows = bytes = 0;
    return file->Add(std::exchange(group, {}), nullptr).get();
  };
  ARROW_RETURN_NOT_OK(reader_.Read(source, [&](const BatchPtr& batch) -> arrow::Result<bool> {
    group.push_back(batch);
    rows += batch->num_rows();
    bytes += arrow::util::TotalBufferSize(*batch);
    if (rows >= options_.row_group_rows || bytes >= options_.row_group_bytes) {
      ARROW_RETURN_NOT_OK(flush());
    }
    return true;
  }));
  if (rows > 0) ARROW_RETURN_NOT_OK(flush());
  if (file) ARROW_RETURN_NOT_OK(file->Finish());
  return file;
}

arrow::Result<Rewrite::Replacement> Rewrite::Replace(const DataFile& file) {
  Replacement replacement{file};
  ARROW_ASSIGN_OR_RAISE(replacement.rows, Copy(file));
  if (!file.inlined_deletions.empty()) {
    ARROW_ASSIGN_OR_RAISE(replacement.deletions, WriteDeleteFile(storage_, table_, file));
  }
  return replacement;
}

arrow::Status Rewrite::Prepare(const LiveRows& live) {
  auto earlier = std::exchange(files_, {});
  for (const DataFile& file : live.files) {
    if (auto done = earlier.extract(file.id); done && done.mapped().old == file) {
      files_.insert(std::move(done));
    } else {
      ARROW_ASSIGN_OR_RAISE(files_[file.id], Replace(file));
    }
  }
  inlined_.clear();
  for (const InlinedRows& inlined : live.inlined) {
    ARROW_ASSIGN_OR_RAISE(inlined_[inlined.table], Copy(inlined));
  }
  return arrow::Status::OK();
}

/// Left inlined, they would get a second delete file at DuckDB's next flush, and time travel would
/// then read the old file twice.
arrow::Status Rewrite::MoveDeletions(Transaction& transaction, Snapshot& snapshot,
                                     const Replacement& replacement) {
  const DataFile& old = replacement.old;
  if (old.delete_file) {
    ARROW_RETURN_NOT_OK(transaction.Run("DELETE FROM ducklake_delete_file WHERE delete_file_id = ?",
                                        old.delete_file->id));
    ARROW_RETURN_NOT_OK(
        transaction.Run("INSERT INTO ducklake_files_scheduled_for_deletion (data_file_id, path, "
                        "path_is_relative, schedule_start) VALUES (?, ?, ?, ?)",
                        old.delete_file->id, old.delete_file->path, false, snapshot.time));
  }
  const FileSummary& file = replacement.deletions->summary();
  const Bounds& snapshots = *file.stats.at(kSnapshotColumn.id).bounds;
  ARROW_RETURN_NOT_OK(transaction.Run(
      "INSERT INTO ducklake_delete_file (delete_file_id, table_id, begin_snapshot, partial_max, "
      "data_file_id, path, path_is_relative, format, delete_count, file_size_bytes, footer_size) "
      "VALUES (?, ?, ?, ?, ?, ?, ?, 'parquet', ?, ?, ?)",
      snapshot.next_file_id++, table_.id, static_cast<int64_t>(std::get<Int128>(snapshots.min)),
      static_cast<int64_t>(std::get<Int128>(snapshots.max)), old.id, file.name, true, file.rows,
      file.bytes, file.footer_bytes));
  snapshot.Note("inlined_delete", table_.id);
  return transaction.Run("DELETE FROM " + InlinedDeletionsTable(table_) + " WHERE file_id = ?",
                         old.id);
}

arrow::Status Rewrite::Apply(Transaction& transaction, Snapshot& snapshot) {
  if (files_.empty() && inlined_.empty()) return arrow::Status::OK();
  // Between them, these make any DuckDB transaction that overlaps this one fail.
  for (const char* change : {"rewrite_delete", "deleted_from_table", "inserted_into_table"}) {
    snapshot.Note(change, table_.id);
  }
  for (const auto& [id, replacement] : files_) {
    if (replacement.deletions)
      ARROW_RETURN_NOT_OK(MoveDeletions(transaction, snapshot, replacement));
  }
  for (const std::string files : {"ducklake_data_file", "ducklake_delete_file"}) {
    ARROW_RETURN_NOT_OK(transaction.Run(
        "UPDATE " + files + " SET end_snapshot = ? WHERE table_id = ? AND end_snapshot IS NULL",
        snapshot.id, table_.id));
  }
  for (const auto& [id, replacement] : files_) {
    if (!replacement.rows) continue;
    ARROW_RETURN_NOT_OK(
        RegisterFile(transaction, snapshot, table_, replacement.rows->summary(), std::nullopt));
  }
  for (const auto& [name, file] : inlined_) {
    snapshot.Note("inlined_delete", table_.id);
    ARROW_RETURN_NOT_OK(transaction.Run(
        "UPDATE " + duck::QuoteName(name) + " SET end_snapshot = ? WHERE end_snapshot IS NULL",
        snapshot.id));
    ARROW_RETURN_NOT_OK(RegisterFile(transaction, snapshot, table_, file->summary(), std::nullopt));
  }
  return arrow::Status::OK();
}

void Rewrite::Keep() {
  for (const auto& [id, replacement] : files_) {
    if (replacement.rows) replacement.rows->Keep();
    if (replacement.deletions) replacement.deletions->Keep();
  }
  for (const auto& [name, file] : inlined_) file->Keep();
}

}  // namespace tailrace::lake
