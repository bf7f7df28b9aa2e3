#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/codec/arrow_ipc.h"

namespace arrow::ipc {
class RecordBatchStreamReader;
}

namespace tailrace {

inline constexpr std::string_view kEndOfArrowStream{"\xff\xff\xff\xff\0\0\0\0", 8};

/// What Arrow spends on an array besides its buffers, which matters when batches are tiny.
inline constexpr int64_t kBytesPerArrowArray = 256;

/// Arrow's full validation, with a short cut for text. The array's buffers must be large enough.
arrow::Status ValidateValues(const arrow::ArrayData& data);

/// What one IPC stream holds, fully validated. It may point into the value that it was read from.
struct ArrowStream {
  /// The same object for neighbouring streams with the same schema message.
  std::shared_ptr<arrow::Schema> schema;
  arrow::RecordBatchVector batches;
  int64_t rows = 0;
  /// Roughly the memory that the rows take once dictionaries, runs and views are written out.
  int64_t bytes = 0;
};

/// Reads untrusted IPC streams, one after another, on the calling thread.
class ArrowStreamReader {
 public:
  explicit ArrowStreamReader(const ArrowLimits& limits);

  /// A CapacityError if the stream is past a limit. Any other failure means that it is malformed.
  arrow::Result<ArrowStream> Read(const std::shared_ptr<arrow::Buffer>& value);

  /// The bytes that the last good stream began with.
  const std::string& schema_message() const { return schema_message_; }

 private:
  class Messages;

  arrow::Status Open(const std::shared_ptr<arrow::Buffer>& value);
  arrow::Status ReadBatches(ArrowStream& stream);

  ArrowLimits limits_;
  std::shared_ptr<arrow::ipc::RecordBatchStreamReader> reader_;
  Messages* messages_ = nullptr;  // Owned by `reader_`.
  std::string schema_message_;
  std::shared_ptr<arrow::Schema> schema_;
  bool has_dictionaries_ = false;
};

}  // namespace tailrace
