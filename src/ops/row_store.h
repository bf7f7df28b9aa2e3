#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

namespace tailrace {

/// Holds whole rows under small ids, so that what belongs to a row can live in plain vectors.
///
/// Rows stay in the batches that they came in. `Tidy` merges batches that are tiny or mostly
/// removed, so memory follows the rows that are held, at an amortised cost of one copy each.
class RowStore {
 public:
  using Id = uint32_t;
  using Ids = std::span<const Id>;
  /// Stands for a row of nulls.
  static constexpr Id kNone = ~Id{0};

  /// Whether a batch of so many rows and bytes should take no more.
  static bool IsFull(size_t rows, int64_t bytes) { return rows >= 8192 || bytes >= 4 << 20; }

  explicit RowStore(std::shared_ptr<arrow::Schema> schema);

  /// Returns each row's id. Those of removed rows are given out again.
  std::vector<Id> Add(const arrow::RecordBatch& rows);
  void Remove(Id id);
  arrow::Status Tidy();

  /// Every id is below this.
  size_t id_limit() const { return places_.size(); }
  /// Roughly the size of a row's values.
  int64_t bytes(Id id) const { return id == kNone ? 0 : places_[id].bytes; }
  int64_t memory_bytes() const;

  /// A value that is not null, of a binary column.
  std::string_view Bytes(int column, Id id) const {
    const Buffers& buffers = buffers_[column][places_[id].chunk];
    const int32_t* start = reinterpret_cast<const int32_t*>(buffers.values) + places_[id].row;
    return {buffers.bytes + start[0], static_cast<size_t>(start[1] - start[0])};
  }
  arrow::Result<std::shared_ptr<arrow::ArrayData>> Gather(int column, Ids ids) const;
  /// The first `columns` columns.
  arrow::Result<arrow::ArrayDataVector> GatherRows(int columns, Ids ids) const;

  /// Calls `visit` on runs of `ids` that each make one batch.
  arrow::Status InBatches(Ids ids, const std::function<arrow::Status(Ids)>& visit) const;

  /// The rows that were added since the last call and are still held, or `all` that are.
  std::vector<Id> TakeNew(bool all);

 private:
  struct Place {
    uint32_t chunk;  ///< `kNone` once the row is removed.
    uint32_t row;
    uint32_t bytes : 31;
    uint32_t listed : 1;  ///< In `new_ids_`.
  };

  struct Chunk {
    arrow::ArrayDataVector columns;
    std::vector<Id> ids;  ///< By row; `kNone` once it is removed.
    int64_t held = 0;
    int64_t bytes = 0;
    bool loose = false;  ///< In `loose_chunks_`.
  };

  /// One column of one chunk, where the type is flat.
  struct Buffers {
    const uint8_t* validity = nullptr;  ///< Null if there are no nulls.
    int64_t first_bit = 0;
    const uint8_t* values = nullptr;  ///< Or offsets; from the first row.
    const char* bytes = nullptr;
  };

  void AddChunk(arrow::ArrayDataVector columns, Ids ids);
  void Loosen(uint32_t chunk);
  void Free(uint32_t chunk);
  std::shared_ptr<arrow::ArrayData> StartArray(int column, Ids ids) const;
  template <int kWidth>
  std::shared_ptr<arrow::ArrayData> GatherFixed(int column, Ids ids) const;
  arrow::Result<std::shared_ptr<arrow::ArrayData>> GatherBytes(int column, Ids ids) const;
  arrow::Result<std::shared_ptr<arrow::ArrayData>> GatherAny(int column, Ids ids) const;

  std::shared_ptr<arrow::Schema> schema_;
  std::vector<Place> places_;  // By id.
  std::vector<Id> free_ids_;
  std::vector<Id> new_ids_;
  std::vector<Chunk> chunks_;
  std::vector<std::vector<Buffers>> buffers_;  // By column and chunk.
  std::vector<uint32_t> free_chunks_;
  std::vector<uint32_t> loose_chunks_;
  int64_t loose_bytes_ = 0;
  int64_t chunk_bytes_ = 0;
};

}  // namespace tailrace
