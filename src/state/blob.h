#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "base/byte_buffer.h"

// A blob of a checkpoint. Integers are little-endian.
//
//     "TRCP", version u32, frames, CRC-32 of the blob's name and all before it u32
//     frame = kind i32 (0 batch, 1 end of a checkpoint), part i32, number i64, then for a batch,
//             that many bytes of Arrow IPC stream. An end's number is the watermark.

namespace tailrace {

class BlobWriter {
 public:
  int64_t size() const { return bytes_.size(); }

  arrow::Status AddBatch(int32_t part, const arrow::RecordBatch& batch);
  void AddEnd(int64_t watermark_us);

  /// Returns the blob, and starts another.
  std::shared_ptr<arrow::Buffer> Finish(const std::string& name);

 private:
  void AddFrame(int32_t kind, int32_t part, int64_t number);

  ByteBuffer bytes_;
};

struct BlobVisitor {
  std::function<arrow::Status(int32_t part, const std::shared_ptr<arrow::RecordBatch>&)> batch;
  std::function<arrow::Status(int64_t watermark_us)> end;
};

/// Says what is wrong with a blob that is missing or damaged; else "".
std::string FaultOfBlob(const std::string& name, const arrow::Buffer* blob);

/// For a blob without a fault. Refuses one of another version.
arrow::Status ReadBlob(const std::shared_ptr<arrow::Buffer>& blob, const BlobVisitor& visit);

}  // namespace tailrace
