#include "lake/parquet_file.h"

#include <atomic>
#include <mutex>
#include <optional>
#include <utility>

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>
#include <fmt/format.h>
#include <parquet/column_page.h>
#include <parquet/column_writer.h>
#include <parquet/file_writer.h>
#include <parquet/metadata.h>
#include <parquet/schema.h>

#include "base/text.h"
#include "lake/chunk_encoder.h"
#include "record/types.h"
#include "tailrace/base/status.h"

namespace tailrace::lake {
namespace {

using parquet::LogicalType;
using parquet::Repetition;
using parquet::schema::GroupNode;
using parquet::schema::NodePtr;

constexpr std::string_view kMagic = "PAR1";
/// The footer's length and the closing magic.
constexpr int64_t kTrailerBytes = 8;
/// The footer stays in memory until the end, at about a kilobyte for each column of a row group.
constexpr int64_t kMaxChunks = 20'000;

struct ParquetType {
  parquet::Type::type physical;
  std::shared_ptr<const LogicalType> logical = LogicalType::None();
  int length = -1;
};

ParquetType ParquetTypeOf(const arrow::DataType& type) {
  using enum parquet::Type::type;
  using Unit = LogicalType::TimeUnit;
  if (arrow::is_integer(type.id())) {
    return {type.bit_width() == 64 ? INT64 : INT32,
            LogicalType::Int(type.bit_width(), arrow::is_signed_integer(type.id()))};
  }
  switch (type.id()) {
    case arrow::Type::BOOL:
      return {BOOLEAN};
    case arrow::Type::FLOAT:
      return {FLOAT};
    case arrow::Type::DOUBLE:
      return {DOUBLE};
    case arrow::Type::DECIMAL128: {
      const auto& decimal = static_cast<const arrow::Decimal128Type&>(type);
      auto logical = LogicalType::Decimal(decimal.precision(), decimal.scale());
      if (decimal.precision() > 18) return {FIXED_LEN_BYTE_ARRAY, logical, 16};
      return {decimal.precision() > 9 ? INT64 : INT32, logical};
    }
    case arrow::Type::DATE32:
      return {INT32, LogicalType::Date()};
    case arrow::Type::TIME64:
      return {INT64, LogicalType::Time(false, Unit::MICROS)};
    case arrow::Type::TIMESTAMP: {
      const auto& timestamp = static_cast<const arrow::TimestampType&>(type);
      const auto unit = timestamp.unit() == arrow::TimeUnit::NANO    ? Unit::NANOS
                        : timestamp.unit() == arrow::TimeUnit::MILLI ? Unit::MILLIS
                                                                     : Unit::MICROS;
      return {INT64, LogicalType::Timestamp(!timestamp.timezone().empty(), unit)};
    }
    case arrow::Type::BINARY:
      return {BYTE_ARRAY};
    default:
      if (IsUuid(type)) return {FIXED_LEN_BYTE_ARRAY, LogicalType::UUID(), 16};
      return {BYTE_ARRAY, IsJson(type) ? LogicalType::JSON() : LogicalType::String()};
  }
}

/// Also adds the path of each leaf below `path` to `leaves`.
NodePtr NodeOf(const LeafPath& path, Repetition::type repetition, std::vector<LeafPath>& leaves) {
  const Column& column = *path.back();
  const auto id = static_cast<int>(column.id);
  if (column.is_leaf()) {
    leaves.push_back(path);
    const auto [physical, logical, length] = ParquetTypeOf(*ArrowType(column));
    return parquet::schema::PrimitiveNode::Make(column.name, repetition, logical, physical, length,
                                                id);
  }
  const bool map = column.type == "map";
  parquet::schema::NodeVector children;
  for (const Column& child : column.children) {
    LeafPath child_path = path;
    child_path.push_back(&child);
    const bool key = map && children.empty();
    children.push_back(
        NodeOf(child_path, key ? Repetition::REQUIRED : Repetition::OPTIONAL, leaves));
  }
  if (column.type == "struct")
    return GroupNode::Make(column.name, repetition, children, nullptr, id);
  return GroupNode::Make(
      column.name, repetition,
      {GroupNode::Make(map ? "key_value" : "list", Repetition::REPEATED, children)},
      map ? LogicalType::Map() : LogicalType::List(), id);
}

std::shared_ptr<parquet::WriterProperties> Properties(arrow::Compression::type compression) {
  return parquet::WriterProperties::Builder().compression(compression)->build();
}

parquet::EncodedStatistics StatisticsOf(const EncodedChunk& chunk) {
  parquet::EncodedStatistics statistics;
  statistics.set_null_count(chunk.stats.nulls);
  // DuckDB sorts NaN above every number, so bounds that leave it out would hide rows.
  if (chunk.stats.bounds && !chunk.stats.has_nan) {
    statistics.set_min(chunk.encoded_min).set_max(chunk.encoded_max);
    statistics.is_min_value_exact = statistics.is_max_value_exact = chunk.exact_bounds;
  }
  return statistics;
}

/// A row group whose leaves any number of threads encode, each taking the next that is left.
struct RowGroup {
  std::vector<RowRun> runs;
  std::once_flag sliced;
  arrow::RecordBatchVector batches;
  std::vector<EncodedChunk> chunks;
  std::atomic<size_t> next_leaf = 0;

  int64_t rows() const {
    int64_t rows = 0;
    for (const RowRun& run : runs) rows += run.length;
    return rows;
  }
};

/// What a file needs only until its footer is written. A commit may hold thousands that are.
struct FileLayout {
  FileLayout(Columns file_columns, arrow::Compression::type compression)
      : columns(std::move(file_columns)), compressed(Properties(compression)) {
    parquet::schema::NodeVector nodes;
    for (const Column& column : columns) {
      nodes.push_back(NodeOf({&column}, Repetition::OPTIONAL, leaves));
    }
    schema.Init(GroupNode::Make("schema", Repetition::REQUIRED, nodes));
    footer = parquet::FileMetaDataBuilder::Make(&schema, uncompressed);
  }

  const Columns columns;
  const std::shared_ptr<parquet::WriterProperties> compressed;
  const std::shared_ptr<parquet::WriterProperties> uncompressed =
      Properties(arrow::Compression::UNCOMPRESSED);
  std::vector<LeafPath> leaves;
  parquet::SchemaDescriptor schema;
  /// Used by one appending task at a time.
  std::unique_ptr<parquet::FileMetaDataBuilder> footer;
};

}  // namespace

class ParquetFile::Impl {
 public:
  Impl(Storage storage, const std::string& folder, const std::string& name, Columns columns,
       const FileOptions& options, const Partition& partition)
      : storage_(std::move(storage)),
        path_(folder + partition.folder + name),
        options_(options),
        layout_(std::make_unique<FileLayout>(std::move(columns), options.compression)),
        summary_{.name = partition.folder + name, .partition = partition} {}

  ~Impl() {
    if (last_.valid()) last_.wait();
    if (closing_.valid()) closing_.wait();
    if (out_ && !out_->closed()) std::ignore = out_->Abort();
    if (!kept_) storage_.Remove(path_);
  }

  std::shared_future<arrow::Status> Add(std::vector<RowRun> runs, ThreadPool* pool) {
    auto group = std::make_shared<RowGroup>(std::move(runs));
    chunks_ += std::ssize(layout_->leaves);
    // The last task waits only for tasks submitted before it, so the pool cannot deadlock.
    std::vector<std::shared_future<arrow::Status>> earlier;
    if (pool != nullptr && pool->threads() > 2) {
      for (size_t task = 1; task < std::min<size_t>(pool->threads(), layout_->leaves.size());
           ++task) {
        earlier.push_back(Submit(pool, [this, group] { return Encode(*group); }));
      }
    }
    if (last_.valid()) earlier.push_back(last_);
    last_ = Submit(pool, [this, group, earlier = std::move(earlier)] {
      arrow::Status status = Catching([&] { return Encode(*group); });
      for (const auto& task : earlier) status &= task.get();
      ARROW_RETURN_NOT_OK(status);
      return Explain(Catching([&] { return Append(group->chunks, group->rows()); }));
    });
    return last_;
  }

  void AddChunks(std::vector<EncodedChunk> chunks, int64_t rows, ThreadPool* pool) {
    chunks_ += std::ssize(layout_->leaves);
    last_ = Submit(pool, [this, earlier = last_, chunks = std::move(chunks), rows]() mutable {
      if (earlier.valid()) ARROW_RETURN_NOT_OK(earlier.get());
      // The task lives as long as its result, and the chunks need not.
      auto taken = std::move(chunks);
      return Explain(Catching([&] { return Append(taken, rows); }));
    });
  }

  void Close(ThreadPool* pool) {
    if (std::exchange(closed_, true)) return;
    last_ = Submit(pool, [this, earlier = last_] {
      ARROW_RETURN_NOT_OK(earlier.get());
      return Explain(Catching([&] { return WriteFooter(); }));
    });
  }

  arrow::Status Finish() {
    Close(nullptr);
    const arrow::Status written = last_.get().ok() ? Explain(closing_.get()) : last_.get();
    if (FailureOf(written) == Failure::kRetryable) {
      ARROW_RETURN_NOT_OK(storage_.Put(path_, std::make_shared<arrow::Buffer>(kMagic)));
      return Stale(fmt::format("the upload of \"{}\" was cut short", Printable(path_)));
    }
    ARROW_RETURN_NOT_OK(written);
    if (!IsRemote(path_)) ARROW_RETURN_NOT_OK(CheckPresent(storage_, {path_}));
    // A sync that failed may succeed next time without having written anything.
    if (!synced_) synced_ = Explain(storage_.MakeDurable(path_));
    return *synced_;
  }

 private:
  friend class ParquetFile;

  arrow::Status Explain(const arrow::Status& status) const {
    if (status.ok() || FailureOf(status) == Failure::kRetryable) return status;
    if (IsRemote(path_)) return At(fmt::format("cannot write \"{}\"", Printable(path_)), status);
    return arrow::Status::IOError(
        "cannot write \"", Printable(path_),
        "\": ", Printable(status.ToStringWithoutContextLines()),
        ". What was committed before is safe. If the disk is full, free some space and run again");
  }

  arrow::Status Encode(RowGroup& group) const {
    std::call_once(group.sliced, [&] {
      group.chunks.resize(layout_->leaves.size());
      for (const auto& [batch, offset, length] : group.runs) {
        group.batches.push_back(length == batch->num_rows() ? batch : batch->Slice(offset, length));
      }
    });
    for (size_t leaf = group.next_leaf++; leaf < layout_->leaves.size(); leaf = group.next_leaf++) {
      ARROW_ASSIGN_OR_RAISE(group.chunks[leaf],
                            EncodeChunk(layout_->leaves[leaf], group.batches, options_));
    }
    return arrow::Status::OK();
  }

  arrow::Status Append(std::span<EncodedChunk> chunks, int64_t rows) {
    if (!out_) {
      ARROW_ASSIGN_OR_RAISE(out_, storage_.Create(path_));
      ARROW_RETURN_NOT_OK(out_->Write(kMagic));
    }
    parquet::RowGroupMetaDataBuilder& entry = *layout_->footer->AppendRowGroup();
    int64_t uncompressed_bytes = 0;
    for (size_t leaf = 0; leaf < layout_->leaves.size(); ++leaf) {
      EncodedChunk& chunk = chunks[leaf];
      uncompressed_bytes += AppendChunk(chunk, *entry.NextColumnChunk());
      summary_.stats[layout_->leaves[leaf].back()->id].Add(chunk.stats);
    }
    entry.set_num_rows(rows);
    entry.Finish(uncompressed_bytes);
    summary_.rows += rows;
    ARROW_ASSIGN_OR_RAISE(bytes_written_, out_->Tell());
    return arrow::Status::OK();
  }

  /// Sets the chunk's size in its statistics, and returns its size before compression.
  int64_t AppendChunk(EncodedChunk& chunk, const parquet::ColumnChunkMetaDataBuilder& place) {
    // The footer takes a chunk's codec from the properties, so each chunk gets its own builder.
    const auto entry = parquet::ColumnChunkMetaDataBuilder::Make(
        chunk.compression == arrow::Compression::UNCOMPRESSED ? layout_->uncompressed
                                                              : layout_->compressed,
        place.descr(), const_cast<void*>(place.contents()));
    const auto pages = parquet::PageWriter::Open(out_, chunk.compression, entry.get());
    int64_t bytes = 0;
    if (chunk.dictionary) {
      bytes += pages->WriteDictionaryPage(
          {chunk.dictionary, chunk.dictionary_entries, parquet::Encoding::PLAIN});
    }
    bytes += pages->WriteDataPage(parquet::DataPageV1(
        chunk.page, static_cast<int32_t>(chunk.stats.values + chunk.stats.nulls), chunk.encoding,
        parquet::Encoding::RLE, parquet::Encoding::RLE, chunk.uncompressed_page_bytes));
    entry->SetStatistics(StatisticsOf(chunk));
    pages->Close(chunk.dictionary != nullptr, /*fallback=*/false);
    chunk.stats.bytes = entry->total_compressed_size();
    return bytes;
  }

  arrow::Status WriteFooter() {
    parquet::WriteFileMetaData(*layout_->footer->Finish(), out_.get());
    layout_.reset();
    ARROW_ASSIGN_OR_RAISE(summary_.bytes, out_->Tell());
    summary_.footer_bytes = summary_.bytes - bytes_written_ - kTrailerBytes;
    closing_ = storage_.Close(path_, std::exchange(out_, nullptr));
    return arrow::Status::OK();
  }

  const Storage storage_;
  const std::string path_;
  const FileOptions options_;
  std::unique_ptr<FileLayout> layout_;

  // Used by one appending task at a time.
  std::shared_ptr<arrow::io::OutputStream> out_;
  FileSummary summary_;
  std::atomic<int64_t> bytes_written_ = 0;
  std::shared_future<arrow::Status> closing_;

  int64_t chunks_ = 0;
  std::shared_future<arrow::Status> last_;
  std::optional<arrow::Status> synced_;
  bool closed_ = false;
  bool kept_ = false;
};

ParquetFile::ParquetFile(Storage storage, const std::string& folder, std::string_view name_suffix,
                         Columns columns, const FileOptions& options, const Partition& partition)
    : impl_(std::make_unique<Impl>(std::move(storage), folder,
                                   fmt::format("ducklake-{}{}.parquet", NewUuid(), name_suffix),
                                   std::move(columns), options, partition)) {}

ParquetFile::~ParquetFile() = default;

std::shared_future<arrow::Status> ParquetFile::Add(arrow::RecordBatchVector batches,
                                                   ThreadPool* pool) {
  std::vector<RowRun> runs;
  for (BatchPtr& batch : batches) {
    const int64_t length = batch->num_rows();
    runs.push_back({std::move(batch), 0, length});
  }
  return AddRuns(std::move(runs), pool);
}

std::shared_future<arrow::Status> ParquetFile::AddRuns(std::vector<RowRun> runs, ThreadPool* pool) {
  return impl_->Add(std::move(runs), pool);
}

void ParquetFile::AddChunks(std::vector<EncodedChunk> chunks, int64_t rows, ThreadPool* pool) {
  impl_->AddChunks(std::move(chunks), rows, pool);
}

void ParquetFile::Close(ThreadPool* pool) { impl_->Close(pool); }
arrow::Status ParquetFile::Finish() { return impl_->Finish(); }
void ParquetFile::Keep() { impl_->kept_ = true; }
const std::string& ParquetFile::path() const { return impl_->path_; }
const Columns& ParquetFile::columns() const { return impl_->layout_->columns; }

bool ParquetFile::is_full() const {
  return impl_->bytes_written_ >= impl_->options_.target_file_bytes || impl_->chunks_ >= kMaxChunks;
}

const FileSummary& ParquetFile::summary() const { return impl_->summary_; }

arrow::Status CheckPresent(const Storage& storage, const std::vector<std::string>& paths) {
  ARROW_ASSIGN_OR_RAISE(const auto missing, storage.FindMissing(paths));
  if (!missing) return arrow::Status::OK();
  return Stale(fmt::format("the uncommitted file \"{}\" has been deleted", Printable(*missing)));
}

}  // namespace tailrace::lake
