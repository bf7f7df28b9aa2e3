#pragma once

#include <memory>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "base/byte_buffer.h"

namespace tailrace {

/// Appends `batch` as an Arrow IPC stream of its own, whose size is a multiple of eight.
arrow::Status AppendIpc(const arrow::RecordBatch& batch, ByteBuffer& out);

/// Reads and validates what `AppendIpc` wrote. The batch may point into `stream`.
arrow::Result<std::shared_ptr<arrow::RecordBatch>> ReadIpc(
    const std::shared_ptr<arrow::Buffer>& stream);

}  // namespace tailrace
