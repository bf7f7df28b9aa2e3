#include "lake/rewrite.h"

#include <arrow/record_batch.h>
#include <arrow/util/byte_size.h>

#include "duck/evaluate.h"
#include "lake/append.h"

namespace tailrace::lake {
namespace {

Columns WithRowIds(Columns columns) {
  columns.push_back(kRowIdColumn);
  return columns;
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
    ARROW_ASSIGN_OR_RAISE(const Deletions deletions, ReadDeletions(storage_, file));
    replacement.deletions = WriteDeleteFile(storage_, table_, file.path, deletions);
    ARROW_RETURN_NOT_OK(replacement.deletions.file->Finish());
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

arrow::Status Rewrite::Apply(Transaction& transaction, Snapshot& snapshot) {
  if (files_.empty() && inlined_.empty()) return arrow::Status::OK();
  // Between them, these make any DuckDB transaction that overlaps this one fail.
  for (const char* change : {"rewrite_delete", "deleted_from_table", "inserted_into_table"}) {
    snapshot.Note(change, table_.id);
  }
  for (const auto& [id, replacement] : files_) {
    if (!replacement.deletions.file) continue;
    ARROW_RETURN_NOT_OK(
        ReplaceDeleteFile(transaction, snapshot, table_, replacement.old, replacement.deletions));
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
    if (replacement.deletions.file) replacement.deletions.file->Keep();
  }
  for (const auto& [name, file] : inlined_) file->Keep();
}

}  // namespace tailrace::lake
