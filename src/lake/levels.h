#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <arrow/type_fwd.h>

#include "base/byte_buffer.h"
#include "lake/column.h"

namespace tailrace::lake {

/// A leaf column and those that it is nested in, outermost first.
using LeafPath = std::vector<const Column*>;

/// Values of a leaf that follow one another in an array. Some may be null.
struct ValueRange {
  const arrow::ArrayData* array;
  int64_t start;  ///< From the start of the buffers: the array's offset is included.
  int64_t length;
};

struct Shredded {
  std::vector<ValueRange> ranges;
  /// One for each value, null, and empty or null parent.
  int64_t levels = 0;
  int64_t values = 0;
};

/// Finds one leaf's values in `batches`, and appends its repetition and definition levels to
/// `page`. Columns and fields go by their exact names, and are null where a batch lacks them.
Shredded Shred(const LeafPath& path, std::span<const std::shared_ptr<arrow::RecordBatch>> batches,
               ByteBuffer& page);

/// Appends a run of the hybrid encoding below: `count` copies of `value`.
void AppendRun(int64_t count, uint32_t value, int width, ByteBuffer& out);

/// Appends values of `width` bits in Parquet's hybrid of runs and packed bits.
template <typename Value>
void AppendHybrid(std::span<const Value> values, int width, ByteBuffer& out);

}  // namespace tailrace::lake
