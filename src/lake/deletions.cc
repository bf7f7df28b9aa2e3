#include "lake/deletions.h"

#include <algorithm>
#include <functional>
#include <utility>

#include <fmt/format.h>

#include "base/byte_buffer.h"
#include "lake/append.h"
#include "lake/bit_packing.h"
#include "lake/chunk_encoder.h"

namespace tailrace::lake {
namespace {

const Column kPathColumn = {2147483646, "file_path", "varchar"};
const Column kPositionColumn = {2147483645, "pos", "int64"};
constexpr size_t kRowGroupRows = 1 << 20;

/// The start of a data page without nulls: its definition levels.
ByteBuffer PageWithoutNulls(int64_t rows) {
  ByteBuffer levels;
  AppendRun(rows, 1, 1, levels);
  ByteBuffer page;
  page.Push(static_cast<int32_t>(levels.size()));
  page.Append({levels.as<char>(), static_cast<size_t>(levels.size())});
  return page;
}

EncodedChunk ChunkOfPage(parquet::Encoding::type encoding, ByteBuffer& page, int64_t rows) {
  const int64_t page_bytes = page.size();
  return {.encoding = encoding,
          .page = page.Finish(),
          .uncompressed_page_bytes = page_bytes,
          .stats = {.values = rows, .unbounded = true}};
}

EncodedChunk PathChunk(const std::string& path, int64_t rows) {
  ByteBuffer page = PageWithoutNulls(rows);
  page.Push<uint8_t>(1);  // The width of a dictionary index.
  AppendRun(rows, 0, 1, page);
  EncodedChunk chunk = ChunkOfPage(parquet::Encoding::RLE_DICTIONARY, page, rows);
  ByteBuffer dictionary;
  dictionary.Push(static_cast<int32_t>(path.size()));
  dictionary.Append(path);
  chunk.dictionary = dictionary.Finish();
  chunk.dictionary_entries = 1;
  return chunk;
}

/// Each commit writes all of a file's deletions again, so they skip `EncodeChunk` and its passes.
EncodedChunk NumberChunk(std::span<const Deletion> deletions, uint32_t Deletion::* part) {
  ByteBuffer page = PageWithoutNulls(std::ssize(deletions));
  page.Room(std::ssize(deletions));
  AppendDeltas<uint64_t>(deletions, std::mem_fn(part), page);
  return ChunkOfPage(parquet::Encoding::DELTA_BINARY_PACKED, page, std::ssize(deletions));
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
  Deletions merged(first.size() + second.size());
  auto out = merged.begin();
  auto next = first.begin();
  for (const Deletion& added : second) {
    while (next != first.end() && next->position < added.position) *out++ = *next++;
    if (next == first.end() || next->position != added.position) *out++ = added;
  }
  merged.erase(std::copy(next, first.end(), out), merged.end());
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
  auto file =
      std::make_unique<ParquetFile>(storage, table.folder, "-delete", columns, FileOptions());
  for (size_t start = 0; start < deletions.size(); start += kRowGroupRows) {
    const auto group =
        std::span(deletions).subspan(start, std::min(kRowGroupRows, deletions.size() - start));
    std::vector chunks = {PathChunk(data_file_path, std::ssize(group)),
                          NumberChunk(group, &Deletion::position)};
    if (first != last) chunks.push_back(NumberChunk(group, &Deletion::snapshot));
    file->AddChunks(std::move(chunks), std::ssize(group), pool);
  }
  file->Close(pool);
  return {std::move(file), first, last};
}

arrow::Result<DeleteFile> ReplaceDeleteFile(Transaction& transaction, Snapshot& snapshot,
                                            const Table& table, const DataFile& file,
                                            const NewDeleteFile& written) {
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
  if (const auto& old = file.delete_file) {
    ARROW_RETURN_NOT_OK(
        transaction.TakePlaceOf(old->id, entry.id, "ducklake_delete_file", "delete_file_id"));
    ARROW_RETURN_NOT_OK(
        transaction.Run("DELETE FROM ducklake_delete_file WHERE delete_file_id = ?", old->id));
    ARROW_RETURN_NOT_OK(ScheduleDeletion(transaction, snapshot.time, old->id, old->path));
  }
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
