#include "ops/take.h"

#include <cstring>
#include <limits>
#include <mutex>
#include <utility>

#include <arrow/array/array_primitive.h>
#include <arrow/array/concatenate.h>
#include <arrow/array/util.h>
#include <arrow/compute/api_vector.h>
#include <arrow/record_batch.h>
#include <arrow/util/bit_util.h>

#include "base/byte_buffer.h"
#include "record/types.h"

namespace tailrace {
namespace {

using Rows = std::span<const int32_t>;

// An array with the validity of `rows`, to which the caller adds the values.
std::shared_ptr<arrow::ArrayData> StartArray(const arrow::ArrayData& values, Rows rows) {
  auto taken = arrow::ArrayData::Make(values.type, std::ssize(rows), {nullptr}, /*null_count=*/0);
  if (values.GetNullCount() == 0) return taken;
  ByteBuffer validity;
  validity.Resize(arrow::bit_util::BytesForBits(std::ssize(rows)));
  const uint8_t* from = values.buffers[0]->data();
  uint8_t* to = validity.data();
  for (size_t index = 0; index < rows.size(); ++index) {
    to[index / 8] |= arrow::bit_util::GetBit(from, values.offset + rows[index]) << (index % 8);
  }
  taken->buffers[0] = validity.Finish();
  taken->null_count = arrow::kUnknownNullCount;
  return taken;
}

template <int kBytes>
std::shared_ptr<arrow::ArrayData> TakeFixed(const arrow::ArrayData& values, Rows rows) {
  const uint8_t* from = values.GetValues<uint8_t>(1, values.offset * kBytes);
  ByteBuffer buffer;
  uint8_t* to = buffer.Room(std::ssize(rows) * kBytes);
  for (const int64_t row : rows) {
    std::memcpy(to, from + row * kBytes, kBytes);
    to += kBytes;
  }
  buffer.Advance(std::ssize(rows) * kBytes);
  auto taken = StartArray(values, rows);
  taken->buffers.push_back(buffer.Finish());
  return taken;
}

arrow::Result<std::shared_ptr<arrow::ArrayData>> TakeBytes(const arrow::ArrayData& values,
                                                           Rows rows) {
  const int32_t* starts = values.GetValues<int32_t>(1);
  ByteBuffer offsets;
  auto* ends = reinterpret_cast<int32_t*>(offsets.Room((std::ssize(rows) + 1) * 4));
  int64_t total = 0;
  *ends++ = 0;
  for (const int32_t row : rows) {
    total += starts[row + 1] - starts[row];
    *ends++ = static_cast<int32_t>(total);
  }
  offsets.Advance((std::ssize(rows) + 1) * 4);
  if (total > std::numeric_limits<int32_t>::max()) {
    return arrow::Status::CapacityError("a column of the output would take more than 2 GiB");
  }

  // A copy of constant size is inlined and does not branch on the length.
  constexpr int kShortBytes = 48;
  static_assert(kShortBytes <= ByteBuffer::kSlackBytes);
  ByteBuffer bytes;
  uint8_t* to = bytes.Room(total);
  if (total > 0) {
    const uint8_t* from = values.buffers[2]->data();
    const int64_t last_short_start = values.buffers[2]->size() - kShortBytes;
    for (const int32_t row : rows) {
      const int32_t start = starts[row];
      const int32_t length = starts[row + 1] - start;
      if (length <= kShortBytes && start <= last_short_start) {
        std::memcpy(to, from + start, kShortBytes);
      } else {
        std::memcpy(to, from + start, length);
      }
      to += length;
    }
  }
  bytes.Advance(total);
  auto taken = StartArray(values, rows);
  taken->buffers.push_back(offsets.Finish());
  taken->buffers.push_back(bytes.Finish());
  return taken;
}

arrow::Result<std::shared_ptr<arrow::ArrayData>> TakeAny(const arrow::Array& values, Rows rows) {
  EnsureKernels();
  const arrow::Int32Array indexes(std::ssize(rows), arrow::Buffer::Wrap(rows.data(), rows.size()));
  auto taken = arrow::compute::Take(values, indexes, arrow::compute::TakeOptions::NoBoundsCheck());
  if (taken.status().IsNotImplemented()) {
    // The kernel lacks views and run-end encoding.
    arrow::ArrayVector pieces;
    for (const int32_t row : rows) pieces.push_back(values.Slice(row, 1));
    taken = arrow::Concatenate(pieces);
  }
  ARROW_RETURN_NOT_OK(taken);
  return (*taken)->data();
}

class KeptRows final : public arrow::RecordBatch {
 public:
  KeptRows(std::shared_ptr<arrow::RecordBatch> batch, std::vector<int32_t> rows)
      : RecordBatch(batch->schema(), std::ssize(rows)),
        batch_(std::move(batch)),
        rows_(std::move(rows)),
        taken_(num_columns()) {}

  // The array is kept, because callers hold references to it for as long as they hold the batch.
  std::shared_ptr<arrow::Array> column(int index) const override {
    const std::scoped_lock lock(mutex_);
    if (!taken_[index]) {
      // Fewer rows than there were always fit, so only a lack of memory can fail.
      taken_[index] = arrow::MakeArray(TakeRows(batch_->column_data(index), rows_).ValueOrDie());
    }
    return taken_[index];
  }
  std::shared_ptr<arrow::ArrayData> column_data(int index) const override {
    return column(index)->data();
  }

  // Checking our own columns would copy them all.
  arrow::Status Validate() const override { return batch_->Validate(); }

  const arrow::ArrayVector& columns() const override { return Whole().columns(); }
  const arrow::ArrayDataVector& column_data() const override { return Whole().column_data(); }
  arrow::Result<std::shared_ptr<RecordBatch>> AddColumn(
      int index, const std::shared_ptr<arrow::Field>& field,
      const std::shared_ptr<arrow::Array>& column) const override {
    return Whole().AddColumn(index, field, column);
  }
  arrow::Result<std::shared_ptr<RecordBatch>> SetColumn(
      int index, const std::shared_ptr<arrow::Field>& field,
      const std::shared_ptr<arrow::Array>& column) const override {
    return Whole().SetColumn(index, field, column);
  }
  arrow::Result<std::shared_ptr<RecordBatch>> RemoveColumn(int index) const override {
    return Whole().RemoveColumn(index);
  }
  std::shared_ptr<RecordBatch> ReplaceSchemaMetadata(
      const std::shared_ptr<const arrow::KeyValueMetadata>& metadata) const override {
    return Whole().ReplaceSchemaMetadata(metadata);
  }
  std::shared_ptr<RecordBatch> Slice(int64_t offset, int64_t length) const override {
    return Whole().Slice(offset, length);
  }
  const std::shared_ptr<arrow::Device::SyncEvent>& GetSyncEvent() const override {
    return batch_->GetSyncEvent();
  }
  arrow::DeviceAllocationType device_type() const override { return batch_->device_type(); }

 private:
  const RecordBatch& Whole() const {
    std::call_once(whole_made_, [this] {
      arrow::ArrayDataVector columns(num_columns());
      for (int index = 0; index < num_columns(); ++index) columns[index] = column_data(index);
      whole_ = Make(schema_, num_rows_, std::move(columns));
    });
    return *whole_;
  }

  std::shared_ptr<RecordBatch> batch_;
  std::vector<int32_t> rows_;
  mutable std::mutex mutex_;
  mutable arrow::ArrayVector taken_;
  mutable std::once_flag whole_made_;
  mutable std::shared_ptr<RecordBatch> whole_;
};

}  // namespace

bool IsEveryRow(Rows rows, int64_t count) {
  if (std::ssize(rows) != count) return false;
  int32_t differences = 0;
  for (int32_t index = 0; index < count; ++index) differences |= rows[index] ^ index;
  return differences == 0;
}

arrow::Result<std::shared_ptr<arrow::ArrayData>> TakeRows(
    const std::shared_ptr<arrow::ArrayData>& values, Rows rows) {
  if (rows.empty()) return values->Slice(0, 0);
  // Arrow's kernel costs microseconds a call, and several times as much for each string.
  const arrow::Type::type storage = values->type->storage_id();
  if (arrow::is_binary_like(storage)) return TakeBytes(*values, rows);
  if (arrow::is_primitive(storage) || arrow::is_fixed_size_binary(storage)) {
    const int bytes = values->type->byte_width();
    if (bytes == 4) return TakeFixed<4>(*values, rows);
    if (bytes == 8) return TakeFixed<8>(*values, rows);
    if (bytes == 16) return TakeFixed<16>(*values, rows);
  }
  return TakeAny(*arrow::MakeArray(values), rows);
}

std::shared_ptr<arrow::RecordBatch> KeepRows(std::shared_ptr<arrow::RecordBatch> batch,
                                             std::vector<int32_t> rows) {
  if (std::ssize(rows) == batch->num_rows()) return batch;
  return std::make_shared<KeptRows>(std::move(batch), std::move(rows));
}

}  // namespace tailrace
