#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

namespace tailrace {

/// Whether `rows` are 0, 1, ... up to `count`.
bool IsEveryRow(std::span<const int32_t> rows, int64_t count);

/// The values at `rows`, which must be in range and may repeat.
arrow::Result<std::shared_ptr<arrow::ArrayData>> TakeRows(
    const std::shared_ptr<arrow::ArrayData>& values, std::span<const int32_t> rows);

/// The `rows` of `batch`, which ascend strictly. A column is copied when it is first read, so one
/// that the next operator drops costs nothing.
std::shared_ptr<arrow::RecordBatch> KeepRows(std::shared_ptr<arrow::RecordBatch> batch,
                                             std::vector<int32_t> rows);

}  // namespace tailrace
