#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>

#include <arrow/result.h>

#include "record/bytes_builder.h"
#include "tailrace/codec/codec.h"

namespace tailrace {

/// A failure if `values` has outgrown its 32-bit offsets.
inline arrow::Status CheckRoom(BytesBuilder& values) {
  if (values.bytes().size() <= std::numeric_limits<int32_t>::max()) [[likely]] {
    return arrow::Status::OK();
  }
  return arrow::Status::CapacityError("one batch of rows encodes to more than 2 GiB");
}

/// The loop of an encoder that gives one value a row. `write(row, bytes)` appends the value of a
/// row that is not `is_null(row)`, and returns null or what is wrong with the row.
template <typename IsNull, typename Write>
arrow::Result<Encoded> EncodeRows(int64_t rows, IsNull is_null, Write write) {
  constexpr int64_t kSampleRows = 16;
  constexpr int64_t kMaxReserveBytes = 16 << 20;
  Encoded encoded;
  encoded.row_of_value.reserve(rows);
  BytesBuilder values;
  values.Reserve(rows, 4096);
  ByteBuffer& bytes = values.bytes();
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t start = bytes.size();
    if (row == kSampleRows) bytes.Room(std::min(start * rows / 14, kMaxReserveBytes));
    if (is_null(row)) {
      values.Append(std::nullopt);
    } else if (const std::string* problem = write(row, bytes)) [[unlikely]] {
      bytes.Resize(start);
      encoded.faults.Add(row, Reason::kUnencodable, *problem);
      continue;
    } else {
      values.EndValue();
    }
    ARROW_RETURN_NOT_OK(CheckRoom(values));
    encoded.row_of_value.push_back(static_cast<int32_t>(row));
  }
  encoded.values = values.Finish();
  return encoded;
}

}  // namespace tailrace
