#include "ops/row_store.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <map>
#include <utility>

#include <arrow/array/array_base.h>
#include <arrow/array/concatenate.h>
#include <arrow/array/util.h>
#include <arrow/record_batch.h>
#include <arrow/type_traits.h>
#include <arrow/util/bit_util.h>

#include "base/byte_buffer.h"
#include "ops/state_batches.h"
#include "ops/take.h"

namespace tailrace {
namespace {

using Data = std::shared_ptr<arrow::ArrayData>;

constexpr int64_t kMostBytes = std::numeric_limits<int32_t>::max();
// What Arrow and the allocator take for an array, beside its values.
constexpr int64_t kArrayBytes = 512;
// A chunk with less than this for each column is mostly overhead.
constexpr int64_t kTinyBytes = 4 * kArrayBytes;
constexpr size_t kMostLooseChunks = 16;
constexpr int64_t kMostLooseBytes = 256 << 10;

// In bytes; 0 unless the values are one buffer of whole bytes.
int WidthOf(const arrow::DataType& type) {
  const arrow::Type::type id = type.storage_id();
  return arrow::is_primitive(id) || arrow::is_fixed_size_binary(id) ? type.byte_width() : 0;
}

int64_t BytesOf(const arrow::ArrayData& values, int64_t start, int64_t end) {
  const arrow::Type::type id = values.type->storage_id();
  const bool is_list = id == arrow::Type::LIST || id == arrow::Type::MAP;
  if (start == end) return 0;
  if (is_list || arrow::is_binary_like(id)) {
    const int32_t* offsets = values.GetValues<int32_t>(1);
    const int64_t first = offsets[start], last = offsets[end];
    return 4 * (end - start) +
           (is_list ? BytesOf(*values.child_data[0], first, last) : last - first);
  }
  if (id != arrow::Type::STRUCT) return (end - start) * std::max(WidthOf(*values.type), 1);
  int64_t bytes = 0;
  for (const Data& field : values.child_data) {
    bytes += BytesOf(*field, values.offset + start, values.offset + end);
  }
  return bytes;
}

std::vector<int64_t> BytesOfRows(const arrow::ArrayDataVector& columns, int64_t rows) {
  int64_t fixed = 0;
  for (const Data& column : columns) fixed += WidthOf(*column->type);
  std::vector<int64_t> bytes(rows, fixed);
  for (const Data& column : columns) {
    if (arrow::is_binary_like(column->type->storage_id())) {
      const int32_t* offsets = column->GetValues<int32_t>(1);
      for (int64_t row = 0; row < rows; ++row) bytes[row] += 4 + offsets[row + 1] - offsets[row];
    } else if (WidthOf(*column->type) == 0) {
      for (int64_t row = 0; row < rows; ++row) bytes[row] += BytesOf(*column, row, row + 1);
    }
  }
  return bytes;
}

}  // namespace

RowStore::RowStore(std::shared_ptr<arrow::Schema> schema)
    : schema_(std::move(schema)), buffers_(schema_->num_fields()) {}

std::vector<RowStore::Id> RowStore::Add(const arrow::RecordBatch& rows) {
  std::vector<Id> ids(rows.num_rows());
  if (ids.empty()) return ids;
  const std::vector<int64_t> bytes = BytesOfRows(rows.column_data(), rows.num_rows());
  for (size_t row = 0; row < ids.size(); ++row) {
    if (free_ids_.empty()) {
      ids[row] = static_cast<Id>(places_.size());
      places_.emplace_back();
    } else {
      ids[row] = free_ids_.back();
      free_ids_.pop_back();
    }
    Place& place = places_[ids[row]];
    place.bytes = std::min(bytes[row], kMostBytes);
    if (!place.listed) new_ids_.push_back(ids[row]);
    place.listed = 1;
  }
  AddChunk(rows.column_data(), ids);
  return ids;
}

void RowStore::AddChunk(arrow::ArrayDataVector columns, Ids ids) {
  if (free_chunks_.empty()) {
    free_chunks_.push_back(chunks_.size());
    chunks_.emplace_back();
    for (auto& column : buffers_) column.emplace_back();
  }
  const uint32_t index = free_chunks_.back();
  free_chunks_.pop_back();
  Chunk& chunk = chunks_[index];
  chunk = {std::move(columns), {ids.begin(), ids.end()}, std::ssize(ids)};
  for (uint32_t row = 0; row < ids.size(); ++row) {
    Place& place = places_[ids[row]];
    place.chunk = index;
    place.row = row;
    chunk.bytes += place.bytes + int64_t{sizeof(Id)};
  }
  for (size_t column = 0; column < buffers_.size(); ++column) {
    const arrow::ArrayData& values = *chunk.columns[column];
    Buffers& buffers = buffers_[column][index] = {.first_bit = values.offset};
    if (values.MayHaveNulls()) buffers.validity = values.buffers[0]->data();
    if (const int width = WidthOf(*values.type)) {
      buffers.values = values.GetValues<uint8_t>(1, values.offset * width);
    } else if (arrow::is_binary_like(values.type->storage_id())) {
      buffers.values = values.GetValues<uint8_t>(1, values.offset * 4);
      buffers.bytes = values.GetValues<char>(2, 0);
    }
  }
  const bool tiny = chunk.bytes < kTinyBytes * std::ssize(buffers_);
  chunk.bytes += kArrayBytes * std::ssize(buffers_);
  chunk_bytes_ += chunk.bytes;
  if (tiny) Loosen(index);
}

void RowStore::Loosen(uint32_t chunk) {
  chunks_[chunk].loose = true;
  loose_chunks_.push_back(chunk);
  loose_bytes_ += chunks_[chunk].bytes;
}

void RowStore::Free(uint32_t chunk) {
  chunk_bytes_ -= chunks_[chunk].bytes;
  chunks_[chunk] = {};
  free_chunks_.push_back(chunk);
}

void RowStore::Remove(Id id) {
  Place& place = places_[id];
  Chunk& chunk = chunks_[place.chunk];
  chunk.ids[place.row] = kNone;
  if (--chunk.held * 2 <= std::ssize(chunk.ids) && !chunk.loose) Loosen(place.chunk);
  place.chunk = kNone;
  free_ids_.push_back(id);
}

arrow::Status RowStore::Tidy() {
  if (loose_chunks_.size() < kMostLooseChunks && loose_bytes_ < kMostLooseBytes) {
    return arrow::Status::OK();
  }
  loose_bytes_ = 0;
  std::vector<uint32_t> emptied;
  std::vector<Id> ids;
  int64_t bytes_held = 0;
  const std::vector<uint32_t> loose = std::exchange(loose_chunks_, {});
  // A few at a time, so that little is ever held twice.
  for (const uint32_t chunk : loose) {
    for (const Id id : chunks_[chunk].ids) {
      if (id != kNone) ids.push_back(id);
      bytes_held += bytes(id);
    }
    emptied.push_back(chunk);
    if (chunk != loose.back() && !IsFull(ids.size(), bytes_held)) continue;
    ARROW_RETURN_NOT_OK(InBatches(ids, [&](Ids run) {
      ARROW_ASSIGN_OR_RAISE(auto columns, GatherRows(schema_->num_fields(), run));
      AddChunk(std::move(columns), run);
      return arrow::Status::OK();
    }));
    for (const uint32_t each : std::exchange(emptied, {})) Free(each);
    ids.clear();
    bytes_held = 0;
  }
  return arrow::Status::OK();
}

int64_t RowStore::memory_bytes() const {
  return chunk_bytes_ + static_cast<int64_t>(places_.capacity() * sizeof(Place) +
                                             (free_ids_.capacity() + new_ids_.size()) * sizeof(Id));
}

// An array with the validity of `ids`, to which the caller adds the values.
Data RowStore::StartArray(int column, Ids ids) const {
  auto array = arrow::ArrayData::Make(schema_->field(column)->type(), std::ssize(ids), {nullptr},
                                      /*null_count=*/0);
  const Buffers* buffers = buffers_[column].data();
  const auto is_valid = [&](Id id) {
    if (id == kNone) return false;
    const Buffers& own = buffers[places_[id].chunk];
    return !own.validity || arrow::bit_util::GetBit(own.validity, own.first_bit + places_[id].row);
  };
  if (std::ranges::all_of(ids, is_valid)) return array;
  ByteBuffer validity;
  validity.Resize(arrow::bit_util::BytesForBits(std::ssize(ids)));
  for (size_t index = 0; index < ids.size(); ++index) {
    validity.data()[index / 8] |= is_valid(ids[index]) << (index % 8);
  }
  array->buffers[0] = validity.Finish();
  array->null_count = arrow::kUnknownNullCount;
  return array;
}

template <int kWidth>
Data RowStore::GatherFixed(int column, Ids ids) const {
  const Buffers* buffers = buffers_[column].data();
  ByteBuffer values;
  values.Resize(std::ssize(ids) * kWidth);
  uint8_t* to = values.data();
  for (const Id id : ids) {
    if (id != kNone) {
      const Place& place = places_[id];
      std::memcpy(to, buffers[place.chunk].values + int64_t{place.row} * kWidth, kWidth);
    }
    to += kWidth;
  }
  Data array = StartArray(column, ids);
  array->buffers.push_back(values.Finish());
  return array;
}

arrow::Result<Data> RowStore::GatherBytes(int column, Ids ids) const {
  std::vector<std::string_view> values(ids.size());
  int64_t total = 0;
  for (size_t index = 0; index < ids.size(); ++index) {
    if (ids[index] != kNone) values[index] = Bytes(column, ids[index]);
    total += std::ssize(values[index]);
  }
  if (total > kMostBytes) {
    return arrow::Status::CapacityError("a column of the output would take more than 2 GiB");
  }
  ByteBuffer offsets, bytes;
  offsets.Room((std::ssize(ids) + 1) * 4);
  offsets.Push<int32_t>(0);
  bytes.Room(total);
  for (const std::string_view value : values) {
    bytes.Append(value);
    offsets.Push(static_cast<int32_t>(bytes.size()));
  }
  Data array = StartArray(column, ids);
  array->buffers.push_back(offsets.Finish());
  array->buffers.push_back(bytes.Finish());
  return array;
}

// Takes from each chunk in turn, and then puts the values in order.
arrow::Result<Data> RowStore::GatherAny(int column, Ids ids) const {
  std::map<uint32_t, std::vector<int32_t>> wanted;  // By chunk: indexes into `ids`.
  for (int32_t index = 0; index < std::ssize(ids); ++index) {
    if (ids[index] != kNone) wanted[places_[ids[index]].chunk].push_back(index);
  }
  ARROW_ASSIGN_OR_RAISE(auto null, arrow::MakeArrayOfNull(schema_->field(column)->type(), 1));
  arrow::ArrayVector pieces = {std::move(null)};
  std::vector<int32_t> order(ids.size(), 0);
  int32_t taken = 1;
  for (auto& [chunk, rows] : wanted) {
    for (int32_t& index : rows) {
      order[index] = taken++;
      index = static_cast<int32_t>(places_[ids[index]].row);
    }
    ARROW_ASSIGN_OR_RAISE(const Data piece, TakeRows(chunks_[chunk].columns[column], rows));
    pieces.push_back(arrow::MakeArray(piece));
  }
  ARROW_ASSIGN_OR_RAISE(const auto all, arrow::Concatenate(pieces));
  return TakeRows(all->data(), order);
}

arrow::Result<Data> RowStore::Gather(int column, Ids ids) const {
  const arrow::DataType& type = *schema_->field(column)->type();
  if (arrow::is_binary_like(type.storage_id())) return GatherBytes(column, ids);
  switch (WidthOf(type)) {
    case 4:
      return GatherFixed<4>(column, ids);
    case 8:
      return GatherFixed<8>(column, ids);
    case 16:
      return GatherFixed<16>(column, ids);
    default:
      return GatherAny(column, ids);
  }
}

arrow::Result<arrow::ArrayDataVector> RowStore::GatherRows(int columns, Ids ids) const {
  arrow::ArrayDataVector gathered(columns);
  for (int column = 0; column < columns; ++column) {
    ARROW_ASSIGN_OR_RAISE(gathered[column], Gather(column, ids));
  }
  return gathered;
}

arrow::Status RowStore::InBatches(Ids ids, const std::function<arrow::Status(Ids)>& visit) const {
  return tailrace::InBatches(ids, [&](Id id) { return bytes(id); }, visit);
}

std::vector<RowStore::Id> RowStore::TakeNew(bool all) {
  std::vector<Id> ids = std::exchange(new_ids_, {});
  for (const Id id : ids) places_[id].listed = 0;
  if (all) {
    ids.clear();
    for (const Chunk& chunk : chunks_) ids.append_range(chunk.ids);
  }
  std::erase_if(ids, [&](Id id) { return id == kNone || places_[id].chunk == kNone; });
  return ids;
}

}  // namespace tailrace
