#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <string_view>

#include <arrow/type_fwd.h>

namespace tailrace {

/// A growing buffer from Arrow's pool, for hot loops: appends are inline and return no status.
/// Running out of memory aborts.
class ByteBuffer {
 public:
  /// Bytes past the size, and past any `Room`, that may always be read or scribbled on.
  static constexpr int64_t kSlackBytes = 64;

  uint8_t* data() { return data_; }
  const uint8_t* data() const { return data_; }
  int64_t size() const { return size_; }

  template <typename T>
  T* as() {
    return reinterpret_cast<T*>(data_);
  }

  /// Returns the end, after making sure that `bytes` more fit. Follow with `Advance`.
  uint8_t* Room(int64_t bytes) {
    if (size_ + bytes > capacity_) [[unlikely]] {
      Grow(size_ + bytes);
    }
    return data_ + size_;
  }
  void Advance(int64_t bytes) { size_ += bytes; }

  void Append(std::string_view bytes) {
    uint8_t* end = Room(std::ssize(bytes));
    if (!bytes.empty()) std::memcpy(end, bytes.data(), bytes.size());
    size_ += std::ssize(bytes);
  }

  template <typename T>
  void Push(T value) {
    std::memcpy(Room(sizeof(T)), &value, sizeof(T));
    size_ += sizeof(T);
  }

  /// Sets the size. New bytes are zero.
  void Resize(int64_t size);

  /// Hands over the bytes, with their slack zeroed, and starts again.
  std::shared_ptr<arrow::Buffer> Finish();

 private:
  void Grow(int64_t min_capacity);

  std::shared_ptr<arrow::ResizableBuffer> buffer_;
  uint8_t* data_ = nullptr;
  int64_t size_ = 0;
  int64_t capacity_ = -1;  // So that the first `Room` allocates, even for no bytes.
};

}  // namespace tailrace
