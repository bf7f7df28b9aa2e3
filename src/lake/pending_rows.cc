#include "lake/pending_rows.h"

#include <algorithm>
#include <utility>

#include <arrow/array/data.h>
#include <arrow/buffer.h>
#include <arrow/record_batch.h>

namespace tailrace::lake {
namespace {

/// Of all tables together: rows that wait for a row group to fill, and row groups being encoded.
constexpr int64_t kMaxBufferedBytes = 64 << 20;
constexpr int64_t kMaxEncodingBytes = 64 << 20;
constexpr int kMaxOpenFiles = 64;
constexpr size_t kManyFiles = 1000;
/// What an array's own objects take, which is most of a batch of one row.
constexpr int64_t kArrayOverheadBytes = 400;

int64_t MemoryOf(const arrow::ArrayDataVector& arrays) {
  int64_t bytes = 0;
  for (const auto& array : arrays) {
    bytes += kArrayOverheadBytes + MemoryOf(array->child_data);
    for (const auto& buffer : array->buffers) bytes += buffer ? buffer->capacity() : 0;
  }
  return bytes;
}

}  // namespace

arrow::Status PendingRows::Add(const std::shared_ptr<const Destination>& destination,
                               const BatchPtr& rows) {
  Buffer& buffer = buffers_[destination->table.id];
  if (buffer.destination != destination) Redirect(buffer, destination);
  const FileOptions& options = destination->options;
  const int64_t total_rows = rows->num_rows();
  const int64_t row_bytes = MemoryOf(rows->column_data()) / std::max<int64_t>(total_rows, 1) + 1;
  for (int64_t start = 0; start < total_rows;) {
    const int64_t length = std::min({total_rows - start, options.row_group_rows - buffer.rows,
                                     options.row_group_bytes / row_bytes + 1});
    buffer.batches.push_back(length == total_rows ? rows : rows->Slice(start, length));
    buffer.rows += length;
    buffer.bytes += length * row_bytes;
    buffered_bytes_ += length * row_bytes;
    start += length;
    if (buffer.rows >= options.row_group_rows || buffer.bytes >= options.row_group_bytes) {
      Flush(buffer);
    }
    ARROW_RETURN_NOT_OK(KeepWithinMemory());
  }
  return arrow::Status::OK();
}

void PendingRows::Redirect(Buffer& buffer, const std::shared_ptr<const Destination>& destination) {
  // Rows that only lack new columns can wait for the next file.
  if (buffer.destination &&
      (!OnlyAdds(buffer.destination->table.columns, destination->table.columns) ||
       buffer.rows >= destination->options.row_group_rows)) {
    Flush(buffer);
  }
  CloseFile(buffer);
  buffer.destination = destination;
}

void PendingRows::Flush(Buffer& buffer) {
  if (buffer.rows == 0) return;
  if (buffer.open_file == nullptr) {
    const auto& [table, options] = *buffer.destination;
    auto file =
        std::make_unique<ParquetFile>(catalog_.storage(), table.folder, "", table.columns, options);
    buffer.open_file = file.get();
    ++open_files_;
    files_.push_back({buffer.destination, std::move(file), catalog_.clock().WallUs()});
  }
  encoding_.push_back(
      {buffer.open_file->Add(std::exchange(buffer.batches, {}), pool_), buffer.bytes});
  encoding_bytes_ += buffer.bytes;
  buffered_bytes_ -= buffer.bytes;
  buffer.rows = buffer.bytes = 0;
  const bool full = buffer.open_file->is_full();
  has_full_file_ |= full;
  if (full || open_files_ > kMaxOpenFiles) CloseFile(buffer);
}

void PendingRows::CloseFile(Buffer& buffer) {
  if (buffer.open_file == nullptr) return;
  std::exchange(buffer.open_file, nullptr)->Close(pool_);
  --open_files_;
}

arrow::Status PendingRows::KeepWithinMemory() {
  while (buffered_bytes_ > kMaxBufferedBytes) {
    const auto bytes_of = [](const auto& entry) { return entry.second.bytes; };
    Flush(std::ranges::max_element(buffers_, {}, bytes_of)->second);
  }
  while (!encoding_.empty() &&
         (encoding_bytes_ > kMaxEncodingBytes || IsDone(encoding_.front().done))) {
    const Encoding oldest = std::move(encoding_.front());
    encoding_.pop_front();
    encoding_bytes_ -= oldest.bytes;
    ARROW_RETURN_NOT_OK(oldest.done.get());
  }
  return arrow::Status::OK();
}

std::vector<PendingFile> PendingRows::Seal() {
  for (auto& [id, buffer] : buffers_) {
    Flush(buffer);
    CloseFile(buffer);
  }
  buffers_.clear();
  has_full_file_ = false;
  return std::exchange(files_, {});
}

void PendingRows::Clear() {
  buffers_.clear();
  files_.clear();
  encoding_.clear();
  buffered_bytes_ = encoding_bytes_ = open_files_ = 0;
  has_full_file_ = false;
}

bool PendingRows::wants_commit() const {
  return has_full_file_ || files_.size() >= kManyFiles ||
         (!files_.empty() && catalog_.clock().WallUs() - files_[0].begun_us > kMaxPendingUs / 2);
}

}  // namespace tailrace::lake
