#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/codec/codec.h"

namespace tailrace {

/// A larger value is a bad record.
inline constexpr int64_t kJsonMaxBytes = 32 << 20;
/// So is one whose objects and arrays nest more deeply, the outermost included.
inline constexpr int kJsonMaxDepth = 128;

enum class OnMismatch : uint8_t {
  kReject,  ///< The record is bad.
  kRescue,  ///< The value is null, and `_rescued` keeps the whole top-level field.
  kNull,    ///< The value is null, and is counted.
};

enum class OnUnknownField : uint8_t { kIgnore, kRescue, kReject };

struct JsonDecoderOptions {
  /// The columns, under the names that records use. With `infer`, only those whose type is pinned.
  arrow::FieldVector columns;
  /// Adds and widens columns as records need.
  bool infer = false;
  /// Infers structs and lists for objects and arrays, instead of JSON text.
  bool infer_nested = false;
  /// Inference stops at this many columns, nested fields included. Further fields are mismatches.
  int max_columns = 1000;
  OnMismatch on_mismatch = OnMismatch::kReject;
  /// Without `infer`, and within pinned structs.
  OnUnknownField on_unknown_field = OnUnknownField::kIgnore;
  /// The unit of a number in a timestamp column. Unset, a column named in `columns` takes
  /// milliseconds, apart from numbers that look like seconds, and any other takes no numbers.
  std::optional<arrow::TimeUnit::type> time_unit;
};

/// Decodes one JSON object per record, by the rules in docs/json.md. A failure is a configuration
/// fault, such as two columns of one name or a type that JSON cannot fill.
arrow::Result<std::shared_ptr<Decoder>> MakeJsonDecoder(JsonDecoderOptions options);

}  // namespace tailrace
