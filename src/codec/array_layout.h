#pragma once

#include <cstdint>

#include <arrow/type_fwd.h>

namespace tailrace {

// Finding values in valid arrays of any layout. Indexes do not include the array's offset.

/// `type`, or what it is stored as if it is an extension.
const arrow::DataType& StorageType(const arrow::DataType& type);

struct ItemRange {
  int64_t start;
  int64_t size;
};

/// Where one list, of any kind, or one map lies in the array's child.
ItemRange ItemsOf(const arrow::ArrayData& lists, int64_t index);

/// Where a value that is not null lies in the array's dictionary or in its runs' values.
int64_t SharedValueOf(const arrow::ArrayData& data, int64_t index);

struct UnionSlot {
  int child;
  int64_t index;
};

UnionSlot SlotOf(const arrow::ArrayData& unions, int64_t index);

/// Takes from `budget` the bytes that a range needs once nothing in it is shared, and at least one
/// for each value. Returns false, without finishing, once it has run out.
bool SpendOnValues(const arrow::ArrayData& data, int64_t start, int64_t length, int64_t& budget);
/// The same for `count` nulls, which take room too.
bool SpendOnNulls(const arrow::DataType& type, int64_t count, int64_t& budget);

}  // namespace tailrace
