#include "base/byte_buffer.h"

#include <algorithm>
#include <utility>

#include <arrow/buffer.h>
#include <arrow/result.h>

#include "tailrace/base/status.h"

namespace tailrace {

void ByteBuffer::Grow(int64_t min_capacity) {
  capacity_ = std::max(min_capacity, 2 * capacity_);
  auto grown = arrow::AllocateResizableBuffer(capacity_ + kSlackBytes);
  TAILRACE_CHECK(grown.ok() && "out of memory");
  if (size_ > 0) std::memcpy((*grown)->mutable_data(), data_, size_);
  buffer_ = std::move(*grown);
  data_ = buffer_->mutable_data();
}

void ByteBuffer::Resize(int64_t size) {
  if (size > size_) std::memset(Room(size - size_), 0, size - size_);
  size_ = size;
}

std::shared_ptr<arrow::Buffer> ByteBuffer::Finish() {
  std::memset(Room(0), 0, kSlackBytes);
  TAILRACE_CHECK(buffer_->Resize(size_, /*shrink_to_fit=*/false).ok());
  return std::exchange(*this, ByteBuffer()).buffer_;
}

}  // namespace tailrace
