#include "tailrace/record/records.h"

#include <algorithm>
#include <span>

#include <fmt/format.h>

#include "base/text.h"
#include "record/bytes_builder.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

// Three offsets and two int64s.
constexpr int64_t kBytesPerRecord = 28;

template <typename Array>
std::shared_ptr<Array> SliceOf(const std::shared_ptr<Array>& array, int64_t start, int64_t length) {
  return std::static_pointer_cast<Array>(array->Slice(start, length));
}

}  // namespace

std::string TopicPartition::ToString() const {
  return fmt::format("topic {} partition {}", Quoted(topic), partition);
}

Records::Records(TopicPartition origin, Columns columns)
    : origin_(std::move(origin)), columns_(std::move(columns)) {
  TAILRACE_CHECK(columns_.keys->length() == size() && columns_.headers->length() == size());
  TAILRACE_CHECK(columns_.timestamps_ms->length() == size());
  TAILRACE_CHECK(columns_.offsets->length() == size());
}

int64_t Records::bytes() const {
  if (empty()) return 0;
  return columns_.keys->total_values_length() + columns_.values->total_values_length() +
         columns_.headers->total_values_length() + size() * kBytesPerRecord;
}

std::optional<int64_t> Records::Find(int64_t offset) const {
  if (empty()) return std::nullopt;
  const std::span offsets(columns_.offsets->raw_values(), size());
  const auto found = std::ranges::lower_bound(offsets, offset);
  if (found == offsets.end() || *found != offset) return std::nullopt;
  return found - offsets.begin();
}

Records Records::Slice(int64_t start, int64_t length) const {
  if (empty()) return *this;
  return {origin_,
          {SliceOf(columns_.keys, start, length), SliceOf(columns_.values, start, length),
           SliceOf(columns_.timestamps_ms, start, length), SliceOf(columns_.offsets, start, length),
           SliceOf(columns_.headers, start, length)}};
}

static_assert(RecordsBuilder::kPaddingBytes <= ByteBuffer::kSlackBytes);

struct RecordsBuilder::Buffers {
  BytesBuilder keys;
  BytesBuilder values;
  ByteBuffer timestamps_ms;
  ByteBuffer offsets;
  BytesBuilder headers;
};

RecordsBuilder::RecordsBuilder() : buffers_(std::make_unique<Buffers>()) {}
RecordsBuilder::RecordsBuilder(RecordsBuilder&&) noexcept = default;
RecordsBuilder& RecordsBuilder::operator=(RecordsBuilder&&) noexcept = default;
RecordsBuilder::~RecordsBuilder() = default;

void RecordsBuilder::ReserveLike(const Records& model) {
  if (model.empty()) return;
  const auto with_margin = [](int64_t amount) { return amount + amount / 8; };
  const int64_t size = with_margin(model.size());
  const Records::Columns& columns = model.columns();
  buffers_->keys.Reserve(size, with_margin(columns.keys->total_values_length()));
  buffers_->values.Reserve(size, with_margin(columns.values->total_values_length()));
  buffers_->headers.Reserve(size, with_margin(columns.headers->total_values_length()));
  buffers_->timestamps_ms.Room(size * int64_t{sizeof(int64_t)});
  buffers_->offsets.Room(size * int64_t{sizeof(int64_t)});
}

void RecordsBuilder::Append(const RecordView& record) {
  buffers_->keys.Append(record.key);
  buffers_->values.Append(record.value);
  buffers_->timestamps_ms.Push(record.timestamp_ms);
  buffers_->offsets.Push(record.offset);
  // A copy of a known size is one store instead of a call.
  if (record.headers == kNoHeaders) [[likely]] {
    buffers_->headers.bytes().Append(kNoHeaders);
  } else {
    buffers_->headers.bytes().Append(record.headers);
  }
  buffers_->headers.EndValue();
  ++size_;
  bytes_ += std::ssize(record.key.value_or("")) + std::ssize(record.value.value_or("")) +
            std::ssize(record.headers) + kBytesPerRecord;
}

Records RecordsBuilder::Finish(TopicPartition origin) {
  Records records(std::move(origin),
                  {buffers_->keys.Finish(), buffers_->values.Finish(),
                   std::make_shared<arrow::Int64Array>(size_, buffers_->timestamps_ms.Finish()),
                   std::make_shared<arrow::Int64Array>(size_, buffers_->offsets.Finish()),
                   buffers_->headers.Finish()});
  size_ = bytes_ = 0;
  return records;
}

}  // namespace tailrace
