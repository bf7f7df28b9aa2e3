#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include <arrow/type_fwd.h>

#include "base/byte_buffer.h"

namespace tailrace {

/// Builds a binary array of under 2 GiB, whose bytes are followed by `ByteBuffer::kSlackBytes`.
class BytesBuilder {
 public:
  BytesBuilder() { offsets_.Push<int32_t>(0); }

  int64_t size() const { return offsets_.size() / int64_t{sizeof(int32_t)} - 1; }

  void Reserve(int64_t values, int64_t bytes) {
    offsets_.Room(values * int64_t{sizeof(int32_t)});
    bytes_.Room(bytes);
  }

  void Append(std::optional<std::string_view> value) {
    if (value) {
      bytes_.Append(*value);
    } else {
      nulls_.push_back(static_cast<int32_t>(size()));
    }
    EndValue();
  }

  /// To write a value in place, add to `bytes()` and then call `EndValue`.
  ByteBuffer& bytes() { return bytes_; }
  void EndValue() { offsets_.Push(static_cast<int32_t>(bytes_.size())); }

  /// Returns what was appended, and starts again.
  std::shared_ptr<arrow::BinaryArray> Finish();

 private:
  ByteBuffer offsets_;
  ByteBuffer bytes_;
  std::vector<int32_t> nulls_;
};

}  // namespace tailrace
