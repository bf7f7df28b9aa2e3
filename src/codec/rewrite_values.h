#pragma once

#include <cstdint>

#include "codec/encode_rows.h"
#include "codec/merge_faults.h"

namespace tailrace {

/// Encodes again what was encoded one value a row. `rewrite(value, bytes)` appends the new form of
/// a value that is not null, and returns null or what is wrong with it.
template <typename Rewrite>
arrow::Result<Encoded> RewriteValues(const Encoded& first, Rewrite rewrite) {
  const arrow::BinaryArray& values = *first.values;
  ARROW_ASSIGN_OR_RAISE(
      Encoded second,
      EncodeRows(
          values.length(), [&](int64_t index) { return values.IsNull(index); },
          [&](int64_t index, ByteBuffer& out) { return rewrite(values.GetView(index), out); }));
  for (int32_t& row : second.row_of_value) row = first.row_of_value[row];
  second.faults = MergeFaults(first.faults, second.faults, first.row_of_value);
  return second;
}

}  // namespace tailrace
