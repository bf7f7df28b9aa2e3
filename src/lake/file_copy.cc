#include "lake/file_copy.h"

#include <algorithm>
#include <utility>

#include <arrow/array/util.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/byte_size.h>

#include "base/memory.h"
#include "base/text.h"
#include "lake/append.h"
#include "tailrace/base/status.h"

namespace tailrace::lake {
namespace {

Columns FileColumns(Columns columns, bool with_snapshots) {
  columns.push_back(kRowIdColumn);
  if (with_snapshots) columns.push_back(kSnapshotColumn);
  return columns;
}

/// Fills the last column if the file lacks it, which is when all its rows came in one snapshot.
arrow::Result<BatchPtr> WithSnapshots(const BatchPtr& rows, int64_t snapshot) {
  const int last = rows->num_columns() - 1;
  if (rows->column_data(last)->GetNullCount() == 0) return rows;
  ARROW_ASSIGN_OR_RAISE(const auto snapshots,
                        arrow::MakeArrayFromScalar(arrow::Int64Scalar(snapshot), rows->num_rows()));
  return rows->SetColumn(last, rows->schema()->field(last), snapshots);
}

/// Adds to `carried` the copy's positions of those of `all` that were not `dropped`.
arrow::Status Carry(const Deletions& dropped, const Deletions& all, int64_t first_position,
                    int64_t snapshot_id, Deletions& carried) {
  int64_t before = 0;
  for (const Deletion& deletion : all) {
    if (before < std::ssize(dropped) && dropped[before].position == deletion.position) {
      ++before;
      continue;
    }
    ARROW_ASSIGN_OR_RAISE(carried.emplace_back(),
                          Deletion::Make(first_position + deletion.position - before, snapshot_id));
  }
  return before == std::ssize(dropped) ? arrow::Status::OK() : Stale("deleted rows have come back");
}

}  // namespace

FileCopy::FileCopy(Storage storage, Table table, const FileOptions& options,
                   const Partition& partition, bool with_snapshots)
    : storage_(std::move(storage)),
      table_(std::move(table)),
      options_(options),
      with_snapshots_(with_snapshots),
      output_(std::make_unique<ParquetFile>(storage_, table_.folder, "",
                                            FileColumns(table_.columns, with_snapshots), options,
                                            partition)),
      reader_(storage_, output_->columns()) {}

arrow::Status FileCopy::Add(const DataFile& file, int64_t snapshot, const std::stop_token& stop) {
  Source& source = sources_.emplace_back(file);
  ARROW_ASSIGN_OR_RAISE(source.dropped, ReadDeletions(storage_, file));
  const int64_t expected_rows = rows_ + file.rows - std::ssize(source.dropped);
  ARROW_RETURN_NOT_OK(reader_.Read(file, source.dropped, [&](BatchPtr rows) -> arrow::Result<bool> {
    if (stop.stop_requested()) return arrow::Status::Cancelled("upkeep was stopped");
    if (with_snapshots_) {
      ARROW_ASSIGN_OR_RAISE(rows, WithSnapshots(rows, snapshot));
    }
    ARROW_RETURN_NOT_OK(Append(rows));
    return true;
  }));
  if (rows_ == expected_rows) return arrow::Status::OK();
  return arrow::Status::IOError("\"", Printable(file.path), "\" does not hold the rows that the ",
                                "catalog says. Nothing was changed");
}

arrow::Status FileCopy::Append(const BatchPtr& rows) {
  group_bytes_ += arrow::util::TotalBufferSize(*rows);
  rows_ += rows->num_rows();
  for (int64_t start = 0; start < rows->num_rows();) {
    const int64_t length =
        std::min(rows->num_rows() - start, options_.row_group_rows - group_rows_);
    group_.push_back({rows, start, length});
    group_rows_ += length;
    start += length;
    if (group_rows_ == options_.row_group_rows ||
        group_bytes_ >= std::min(options_.row_group_bytes, BytesFor(MemoryUse::kRowGroup))) {
      ARROW_RETURN_NOT_OK(Flush());
    }
  }
  return arrow::Status::OK();
}

arrow::Status FileCopy::Flush() {
  if (group_.empty()) return arrow::Status::OK();
  group_rows_ = group_bytes_ = 0;
  return output_->AddRuns(std::exchange(group_, {}), nullptr).get();
}

arrow::Status FileCopy::Finish() {
  ARROW_RETURN_NOT_OK(Flush());
  if (rows_ > 0) return output_->Finish();
  output_.reset();
  return arrow::Status::OK();
}

arrow::Status FileCopy::Replace(Transaction& transaction, Snapshot& snapshot, const Table& table,
                                std::span<const DataFile> now) {
  delete_files_.clear();
  Deletions carried;
  int64_t first_position = 0;
  for (size_t index = 0; index < now.size(); ++index) {
    const DataFile& file = now[index];
    const Source& source = sources_[index];
    if (file != source.file || !file.inlined_deletions.empty()) {
      ARROW_ASSIGN_OR_RAISE(const Deletions all, ReadDeletions(storage_, file));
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

arrow::Status FileCopy::StoreDeletions(Transaction& transaction, Snapshot& snapshot,
                                       const DataFile& file, const Deletions& deletions) {
  const NewDeleteFile& written =
      delete_files_.emplace_back(WriteDeleteFile(storage_, table_, file.path, deletions));
  ARROW_RETURN_NOT_OK(written.file->Finish());
  return ReplaceDeleteFile(transaction, snapshot, table_, file, written).status();
}

void FileCopy::Keep() {
  if (output_) output_->Keep();
  for (const NewDeleteFile& written : delete_files_) written.file->Keep();
}

}  // namespace tailrace::lake
