#include "lake/rewrite.h"

#include "duck/evaluate.h"
#include "lake/append.h"

namespace tailrace::lake {
namespace {

Table WithRowIds(Table table) {
  table.columns.push_back(kRowIdColumn);
  return table;
}

}  // namespace

Rewrite::Rewrite(const Catalog& catalog, Table table, const FileOptions& options)
    : catalog_(catalog),
      table_(std::move(table)),
      destination_(std::make_shared<Destination>(WithRowIds(table_), options)),
      reader_(catalog.storage(), destination_->table.columns) {}

template <typename Source>
arrow::Result<std::vector<PendingFile>> Rewrite::Copy(const Source& source) {
  PendingRows pending(catalog_, nullptr);
  ARROW_RETURN_NOT_OK(reader_.Read(source, [&](const BatchPtr& batch) -> arrow::Result<bool> {
    ARROW_RETURN_NOT_OK(pending.Add(destination_, batch));
    return true;
  }));
  std::vector<PendingFile> files = pending.Seal();
  for (const PendingFile& each : files) ARROW_RETURN_NOT_OK(each.file->Finish());
  return files;
}

std::vector<ParquetFile*> Rewrite::NewDataFiles() const {
  std::vector<ParquetFile*> all;
  const auto add = [&](const std::vector<PendingFile>& files) {
    for (const PendingFile& pending : files) all.push_back(pending.file.get());
  };
  for (const auto& [id, replacement] : files_) add(replacement.rows);
  for (const auto& [name, files] : inlined_) add(files);
  return all;
}

arrow::Result<Rewrite::Replacement> Rewrite::Replace(const DataFile& file) {
  Replacement replacement{file};
  ARROW_ASSIGN_OR_RAISE(replacement.rows, Copy(file));
  if (!file.inlined_deletions.empty()) {
    ARROW_ASSIGN_OR_RAISE(const Deletions deletions, ReadDeletions(catalog_.storage(), file));
    replacement.deletions = WriteDeleteFile(catalog_.storage(), table_, file.path, deletions);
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
  for (const auto& [name, files] : inlined_) {
    snapshot.Note("inlined_delete", table_.id);
    ARROW_RETURN_NOT_OK(transaction.Run(
        "UPDATE " + duck::QuoteName(name) + " SET end_snapshot = ? WHERE end_snapshot IS NULL",
        snapshot.id));
  }
  std::vector<std::string> paths;
  for (const ParquetFile* file : NewDataFiles()) {
    ARROW_RETURN_NOT_OK(RegisterFile(transaction, snapshot, table_, file->summary()));
    paths.push_back(file->path());
  }
  return CheckPresent(catalog_.storage(), paths);
}

void Rewrite::Keep() {
  for (ParquetFile* file : NewDataFiles()) file->Keep();
  for (const auto& [id, replacement] : files_) {
    if (replacement.deletions.file) replacement.deletions.file->Keep();
  }
}

}  // namespace tailrace::lake
