#include "lake/pending_rows.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include <arrow/array/array_base.h>
#include <arrow/array/util.h>
#include <arrow/buffer.h>
#include <arrow/record_batch.h>

#include "base/memory.h"
#include "ops/take.h"
#include "record/key_table.h"
#include "tailrace/base/status.h"

namespace tailrace::lake {
namespace {

constexpr size_t kManyFiles = 1000;
/// What an array's own objects take, which is most of a batch of one row.
constexpr int64_t kArrayOverheadBytes = 400;
/// A run and its charge, in vectors that have room to grow.
constexpr int64_t kRunOverheadBytes = 72;
/// What a file takes for each column until it is closed.
constexpr int64_t kColumnOverheadBytes = 2048;

int64_t MaxOpenFiles(const Table& table) {
  // An upload gathers a part of 10 MiB, while earlier ones are on their way.
  const int64_t file_bytes = IsRemote(table.folder) ? 32 << 20 : 512 << 10;
  return std::clamp<int64_t>(BytesFor(MemoryUse::kFiles) / file_bytes, 1, 64);
}

arrow::Result<ArrayPtr> Take(const ArrayPtr& values, std::span<const int32_t> rows) {
  return TakeRows(values->data(), rows).Map(arrow::MakeArray);
}

}  // namespace

int64_t MemoryOf(const arrow::ArrayDataVector& arrays) {
  int64_t bytes = 0;
  for (const auto& array : arrays) {
    bytes += kArrayOverheadBytes + MemoryOf(array->child_data);
    for (const auto& buffer : array->buffers) bytes += buffer ? buffer->capacity() : 0;
  }
  return bytes;
}

PendingRows::PendingRows(const Catalog& catalog, ThreadPool* pool)
    : catalog_(catalog), pool_(pool) {}

PendingRows::~PendingRows() = default;

arrow::Status PendingRows::Add(const std::shared_ptr<const Destination>& destination,
                               const BatchPtr& rows, std::vector<RowPlace>* places) {
  const int64_t count = rows->num_rows();
  if (count == 0) return arrow::Status::OK();
  Target& target = targets_[destination->table.id];
  if (target.destination != destination) Redirect(target, destination);
  std::span<RowPlace> placed;
  if (places != nullptr) {
    places->resize(places->size() + count);
    placed = std::span(*places).last(count);
  }
  if (!target.partitions) return AddSorted(target, rows, {{{0, count}}}, placed);

  ARROW_ASSIGN_OR_RAISE(const std::vector<uint32_t> buffer_of, Route(target, *rows));
  std::vector<int32_t> starts(target.buffers.size());
  for (const uint32_t buffer : buffer_of) ++starts[buffer];
  std::vector<std::pair<uint32_t, int64_t>> rows_by_buffer;
  for (uint32_t buffer = 0; buffer < starts.size(); ++buffer) {
    if (starts[buffer] > 0) rows_by_buffer.emplace_back(buffer, starts[buffer]);
  }
  if (std::ranges::is_sorted(buffer_of)) return AddSorted(target, rows, rows_by_buffer, placed);

  std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), 0);
  std::vector<int32_t> order(count);
  for (int32_t row = 0; row < count; ++row) order[starts[buffer_of[row]]++] = row;
  arrow::ArrayVector columns = rows->columns();
  for (ArrayPtr& column : columns) {
    ARROW_ASSIGN_OR_RAISE(column, Take(column, order));
  }
  std::vector<RowPlace> sorted_places(placed.size());
  ARROW_RETURN_NOT_OK(AddSorted(target, arrow::RecordBatch::Make(rows->schema(), count, columns),
                                rows_by_buffer, sorted_places));
  for (size_t index = 0; index < placed.size(); ++index)
    placed[order[index]] = sorted_places[index];
  return arrow::Status::OK();
}

arrow::Result<std::vector<uint32_t>> PendingRows::Route(Target& target,
                                                        const arrow::RecordBatch& rows) {
  const auto& [table, options] = *target.destination;
  arrow::ArrayVector values;
  for (const PartitionKey& key : table.partition_keys) {
    ArrayPtr column = rows.GetColumnByName(key.column);
    if (!column) {
      const TypePtr type = ArrowType(*FindColumn(table.columns, key.column));
      ARROW_ASSIGN_OR_RAISE(column, arrow::MakeArrayOfNull(type, rows.num_rows()));
    }
    ARROW_ASSIGN_OR_RAISE(values.emplace_back(), Transform(key, column));
  }
  ARROW_ASSIGN_OR_RAISE(const auto keys, EncodedKeys::Encode(values, rows.num_rows()));
  std::vector<uint32_t> buffer_of(rows.num_rows());
  target.partitions->Insert(keys, buffer_of);

  // Ids count up in order of first appearance.
  std::vector<int32_t> first_rows;
  for (int32_t row = 0; target.buffers.size() + first_rows.size() < target.partitions->id_limit();
       ++row) {
    if (buffer_of[row] == target.buffers.size() + first_rows.size()) first_rows.push_back(row);
  }
  if (first_rows.empty()) return buffer_of;
  std::vector<Partition> partitions(first_rows.size(), {table.partition_id});
  for (const ArrayPtr& column : values) {
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr firsts, Take(column, first_rows));
    ARROW_ASSIGN_OR_RAISE(auto texts, PartitionTexts(firsts));
    for (size_t index = 0; index < texts.size(); ++index) {
      partitions[index].values.push_back(std::move(texts[index]));
    }
  }
  for (Partition& partition : partitions) {
    if (options.hive_folders) partition.folder = HiveFolder(table.partition_keys, partition.values);
    target.buffers.push_back({target.destination, std::move(partition)});
  }
  return buffer_of;
}

arrow::Status PendingRows::AddSorted(Target& target, const BatchPtr& rows,
                                     std::span<const std::pair<uint32_t, int64_t>> rows_by_buffer,
                                     std::span<RowPlace> places) {
  const FileOptions& options = target.destination->options;
  const int64_t group_bytes = std::min(options.row_group_bytes, BytesFor(MemoryUse::kRowGroup));
  const int64_t bytes =
      MemoryOf(rows->column_data()) + std::ssize(rows_by_buffer) * kRunOverheadBytes;
  const int64_t row_bytes = bytes / rows->num_rows() + 1;
  buffered_bytes_ += bytes;
  Charge charge(nullptr, [this, bytes](void* /*nothing*/) { buffered_bytes_ -= bytes; });
  int64_t start = 0;
  for (const auto& [index, count] : rows_by_buffer) {
    Buffer& buffer = target.buffers[index];
    for (const int64_t end = start + count; start < end;) {
      const int64_t length = std::min(
          {end - start, options.row_group_rows - buffer.rows, group_bytes / row_bytes + 1});
      if (!places.empty()) {
        if (buffer.serial == 0) buffer.serial = ++last_serial_;
        buffer.has_places = true;
        auto position = static_cast<uint32_t>(buffer.file_rows + buffer.rows);
        for (RowPlace& place : places.subspan(start, length)) place = {buffer.serial, position++};
      }
      buffer.runs.push_back({rows, start, length});
      buffer.charges.push_back(charge);
      buffer.rows += length;
      buffer.bytes += length * row_bytes;
      start += length;
      if (buffer.rows >= options.row_group_rows || buffer.bytes >= group_bytes) {
        Flush(buffer);
        ARROW_RETURN_NOT_OK(AwaitEncoding());
      }
    }
  }
  charge.reset();
  return KeepWithinMemory();
}

void PendingRows::Redirect(Target& target, const std::shared_ptr<const Destination>& destination) {
  const Table& table = destination->table;
  // Rows that only lack new columns can wait for the next file, unless their places are known.
  const bool can_wait = target.destination &&
                        target.destination->table.partition_id == table.partition_id &&
                        OnlyAdds(target.destination->table.columns, table.columns);
  for (Buffer& buffer : target.buffers) {
    if (!can_wait || buffer.has_places || buffer.rows >= destination->options.row_group_rows)
      Flush(buffer);
    CloseFile(buffer);
    buffer.destination = destination;
  }
  target.destination = destination;
  if (can_wait) return;
  target.buffers.clear();
  target.partitions = table.partition_id ? std::make_unique<KeyTable>() : nullptr;
  if (!target.partitions) target.buffers.push_back({destination});
}

void PendingRows::Flush(Buffer& buffer) {
  if (buffer.rows == 0) return;
  const auto& [table, options] = *buffer.destination;
  if (buffer.open_file == nullptr) {
    buffer.bytes += std::ssize(table.columns) * kColumnOverheadBytes;
    auto file = std::make_unique<ParquetFile>(catalog_.storage(), table.folder, "", table.columns,
                                              options, buffer.partition);
    buffer.open_file = file.get();
    if (buffer.serial == 0) buffer.serial = ++last_serial_;
    ++open_files_;
    files_.push_back(
        {buffer.destination, std::move(file), catalog_.clock().WallUs(), buffer.serial});
  }
  encoding_.push_back(
      {buffer.open_file->AddRuns(std::exchange(buffer.runs, {}), pool_), buffer.bytes});
  encoding_bytes_ += buffer.bytes;
  buffer.charges = std::vector<Charge>();
  buffer.has_places = false;
  buffer.file_rows += buffer.rows;
  buffer.rows = buffer.bytes = 0;
  const bool full = buffer.open_file->is_full() || buffer.file_rows > kMaxFileRows;
  has_full_file_ |= full;
  if (full || open_files_ > MaxOpenFiles(table)) CloseFile(buffer);
}

void PendingRows::CloseFile(Buffer& buffer) {
  if (buffer.open_file == nullptr) return;
  std::exchange(buffer.open_file, nullptr)->Close(pool_);
  buffer.file_rows = buffer.serial = 0;
  --open_files_;
}

arrow::Status PendingRows::KeepWithinMemory() {
  const int64_t max_bytes = BytesFor(MemoryUse::kRows);
  if (buffered_bytes_ <= max_bytes) return AwaitEncoding();
  std::vector<Buffer*> largest_first;
  for (auto& [id, target] : targets_) {
    for (Buffer& buffer : target.buffers) largest_first.push_back(&buffer);
  }
  std::ranges::sort(largest_first, std::greater(), &Buffer::bytes);
  for (Buffer* buffer : largest_first) {
    if (buffered_bytes_ <= max_bytes) break;
    Flush(*buffer);
    ARROW_RETURN_NOT_OK(AwaitEncoding());
  }
  return arrow::Status::OK();
}

arrow::Status PendingRows::AwaitEncoding() {
  while (!encoding_.empty() &&
         (encoding_bytes_ > BytesFor(MemoryUse::kEncoding) || IsDone(encoding_.front().done))) {
    const Encoding oldest = std::move(encoding_.front());
    encoding_.pop_front();
    encoding_bytes_ -= oldest.bytes;
    const arrow::Status& status = oldest.done.get();
    // The file remembers an outage, and its commit waits for the end of that.
    if (FailureOf(status) != Failure::kRetryable) ARROW_RETURN_NOT_OK(status);
  }
  return arrow::Status::OK();
}

std::vector<PendingFile> PendingRows::Seal() {
  for (auto& [id, target] : targets_) {
    for (Buffer& buffer : target.buffers) {
      Flush(buffer);
      CloseFile(buffer);
      std::ignore = AwaitEncoding();  // The file tells its commit of a failure.
    }
  }
  targets_.clear();
  has_full_file_ = false;
  return std::exchange(files_, {});
}

void PendingRows::Clear() {
  targets_.clear();
  files_.clear();
  encoding_.clear();
  encoding_bytes_ = open_files_ = 0;
  has_full_file_ = false;
}

bool PendingRows::wants_commit() const {
  return has_full_file_ || files_.size() >= kManyFiles ||
         (!files_.empty() && catalog_.clock().WallUs() - files_[0].begun_us > kMaxPendingUs / 2);
}

}  // namespace tailrace::lake
