#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include <arrow/array/array_primitive.h>
#include <arrow/record_batch.h>

#include "tailrace/ops/stateful.h"

namespace tailrace {

/// 0, 1, ... up to `count`.
template <typename T>
std::vector<T> FirstNumbers(size_t count) {
  std::vector<T> numbers(count);
  std::iota(numbers.begin(), numbers.end(), T{0});
  return numbers;
}

inline std::shared_ptr<arrow::Array> Int64Column(std::vector<int64_t> values) {
  const int64_t count = std::ssize(values);
  return std::make_shared<arrow::Int64Array>(count, arrow::Buffer::FromVector(std::move(values)));
}

/// The values of a column of 64-bit integers or times.
inline const int64_t* Int64Values(const arrow::RecordBatch& batch, int column) {
  return batch.column_data(column)->GetValues<int64_t>(1);
}

/// For a checkpoint, whose columns are known by their places.
inline std::shared_ptr<arrow::RecordBatch> UnnamedBatch(const arrow::ArrayVector& columns) {
  arrow::FieldVector fields;
  for (const auto& column : columns) fields.push_back(arrow::field("", column->type()));
  return arrow::RecordBatch::Make(arrow::schema(fields), columns[0]->length(), columns);
}

/// Calls `visit` on successive parts of `ids`, each small enough for one batch, until it fails.
template <typename BytesOf, typename Visit>
arrow::Status InBatches(std::span<const uint32_t> ids, BytesOf bytes_of, Visit&& visit) {
  constexpr size_t kBatchBytes = 4 << 20;
  while (!ids.empty()) {
    const size_t most = std::min<size_t>(ids.size(), Emitter::kBatchRows);
    size_t count = 0;
    for (size_t bytes = 0; count < most && bytes < kBatchBytes;) bytes += bytes_of(ids[count++]);
    ARROW_RETURN_NOT_OK(visit(ids.first(count)));
    ids = ids.subspan(count);
  }
  return arrow::Status::OK();
}

}  // namespace tailrace
