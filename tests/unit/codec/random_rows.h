#pragma once

#include <cstdint>
#include <memory>
#include <random>
#include <string>

#include <arrow/type_fwd.h>

namespace tailrace::codecs {

struct RandomRows {
  std::shared_ptr<arrow::RecordBatch> batch;
  /// The same rows as a JSON array of objects, written without our encoder.
  std::string json;
};

/// Up to `max_rows` rows of a few columns of numbers, booleans and text, with nulls. The batch is a
/// slice, so its arrays have offsets.
RandomRows MakeRandomRows(std::mt19937_64& random, int max_rows, bool nested = true);

}  // namespace tailrace::codecs
