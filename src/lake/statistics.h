#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include <arrow/type_fwd.h>

namespace tailrace::lake {

using Int128 = __int128;

/// A value as Parquet holds it: an integer for booleans, decimals and times too; bytes for text,
/// blobs and UUIDs.
using Bound = std::variant<Int128, double, std::string>;

struct Bounds {
  Bound min;
  Bound max;

  void Widen(const Bounds& other);
};

/// What is known of one leaf column in a row group or a file.
struct ColumnStats {
  int64_t values = 0;  ///< Not counting nulls.
  int64_t nulls = 0;
  int64_t bytes = 0;
  bool has_nan = false;
  /// Of the values other than NaN. Unset if there are none, or if `unbounded`.
  std::optional<Bounds> bounds;
  bool unbounded = false;

  void Add(const ColumnStats& other);
};

/// Text and blobs longer than this have their bounds cut.
inline constexpr size_t kMaxBoundBytes = 256;

/// Short bounds around `min` and `max`, which stay UTF-8 if they are `text`. Nothing if no short
/// value is as great as `max`.
std::optional<Bounds> CutBounds(std::string_view min, std::string_view max, bool text);

/// A bound of a column of `type` as the catalog holds it. Nothing if DuckDB might misread it.
std::optional<std::string> FormatBound(const Bound& bound, const arrow::DataType& type);

/// The inverse, which also takes what DuckDB writes. Nothing if the meaning is in doubt.
std::optional<Bound> ParseBound(std::string_view text, const arrow::DataType& type);

}  // namespace tailrace::lake
