#include "lake/deletions.h"

#include <algorithm>

#include <arrow/array/array_primitive.h>
#include <arrow/record_batch.h>
#include <fmt/format.h>

#include "base/byte_buffer.h"
#include "lake/append.h"

namespace tailrace::lake {
namespace {

const Column kPathColumn = {2147483646, "file_path", "varchar"};
const Column kPositionColumn = {2147483645, "pos", "int64"};
constexpr size_t kRowGroupRows = 1 << 20;

ArrayPtr Widened(std::span<const Deletion> deletions, uint32_t Deletion::* part) {
  ByteBuffer bytes;
  const auto size = static_cast<int64_t>(deletions.size() * sizeof(int64_t));
  auto* next = reinterpret_cast<int64_t*>(bytes.Room(size));
  for (const Deletion& deletion : deletions) *next++ = deletion.*part;
  bytes.Advance(size);
  return std::make_shared<arrow::Int64Array>(std::ssize(deletions), bytes.Finish());
}

}  // namespace

arrow::Result<Deletion> Deletion::Make(int64_t position, int64_t snapshot) {
  if (!std::in_range<uint32_t>(position) || !std::in_range<uint32_t>(snapshot)) {
    return arrow::Status::NotImplemented("a deleted row has position ", position, " and snapshot ",
                                         snapshot, ", and neither may reach 2^32");
  }
  return Deletion{static_cast<uint32_t>(position), static_cast<uint32_t>(snapshot)};
}

Deletions Merge(const Deletions& first, const Deletions& second) {
  Deletions merged;
  merged.reserve(first.size() + second.size());
  auto next = first.begin();
  for (const Deletion& added : second) {
    const auto end = std::find_if(
        next, first.end(), [&](const Deletion& old) { return old.position >= added.position; });
    merged.insert(merged.end(), next, end);
    next = end;
    if (next == first.end() || next->position != added.position) merged.push_back(added);
  }
  merged.insert(merged.end(), next, first.end());
  return merged;
}

std::string InlinedDeletionsTable(const Table& table) {
  return fmt::format("ducklake_inlined_delete_{}", table.id);
}

NewDeleteFile WriteDeleteFile(const Storage& storage, const Table& table,
                              const std::string& data_file_path, const Deletions& deletions,
                              ThreadPool* pool) {
  uint32_t first = UINT32_MAX;
  uint32_t last = 0;
  for (const Deletion& deletion : deletions) {
    first = std::min(first, deletion.snapshot);
    last = std::max(last, deletion.snapshot);
  }
  Columns columns = {kPathColumn, kPositionColumn};
  if (first != last) columns.push_back(kSnapshotColumn);
  const auto schema = ArrowSchema(Columns(columns.begin() + 1, columns.end()));
  auto file =
      std::make_unique<ParquetFile>(storage, table.folder, "-delete", columns, FileOptions());
  file->Fill(kPathColumn.id, data_file_path);
  for (size_t start = 0; start < deletions.size(); start += kRowGroupRows) {
    const auto group =
        std::span(deletions).subspan(start, std::min(kRowGroupRows, deletions.size() - start));
    arrow::ArrayVector arrays = {Widened(group, &Deletion::position)};
    if (first != last) arrays.push_back(Widened(group, &Deletion::snapshot));
    file->Add({arrow::RecordBatch::Make(schema, std::ssize(group), std::move(arrays))}, pool);
  }
  file->Close(pool);
  return {std::move(file), first, last};
}

arrow::Result<DeleteFile> ReplaceDeleteFile(Transaction& transaction, Snapshot& snapshot,
                                            const Table& table, const DataFile& file,
                                            const NewDeleteFile& written) {
  if (file.delete_file) {
    ARROW_RETURN_NOT_OK(transaction.Run("DELETE FROM ducklake_delete_file WHERE delete_file_id = ?",
                                        file.delete_file->id));
    ARROW_RETURN_NOT_OK(
        ScheduleDeletion(transaction, snapshot.time, file.delete_file->id, file.delete_file->path));
  }
  const FileSummary& summary = written.file->summary();
  DeleteFile entry{snapshot.next_file_id++, written.file->path(), "parquet", written.first_snapshot,
                   summary.rows};
  const SqlValue partial_max =
      written.first_snapshot == written.last_snapshot ? SqlValue() : written.last_snapshot;
  ARROW_RETURN_NOT_OK(transaction.Run(
      "INSERT INTO ducklake_delete_file (delete_file_id, table_id, begin_snapshot, partial_max, "
      "data_file_id, path, path_is_relative, format, delete_count, file_size_bytes, footer_size) "
      "VALUES (?, ?, ?, ?, ?, ?, ?, 'parquet', ?, ?, ?)",
      entry.id, table.id, entry.begin_snapshot, partial_max, file.id, summary.name, true,
      summary.rows, summary.bytes, summary.footer_bytes));
  if (!file.inlined_deletions.empty()) {
    snapshot.Note("inlined_delete", table.id);
    ARROW_RETURN_NOT_OK(transaction.Run(
        "DELETE FROM " + InlinedDeletionsTable(table) + " WHERE file_id = ?", file.id));
  }
  return entry;
}

arrow::Status EndDataFile(Transaction& transaction, const Snapshot& snapshot,
                          const DataFile& file) {
  for (const std::string files : {"ducklake_data_file", "ducklake_delete_file"}) {
    ARROW_RETURN_NOT_OK(transaction.Run(
        "UPDATE " + files + " SET end_snapshot = ? WHERE data_file_id = ? AND end_snapshot IS NULL",
        snapshot.id, file.id));
  }
  return arrow::Status::OK();
}

}  // namespace tailrace::lake
