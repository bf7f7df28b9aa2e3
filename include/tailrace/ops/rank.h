#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tailrace/ops/stateful.h"
#include "tailrace/ops/window.h"

namespace tailrace {

struct SortKey {
  /// Of any type that DuckDB can order. It may be a metadata column, or `kEventTimeColumn`.
  std::string column;
  bool descending = false;
  bool nulls_first = false;
};

/// The column that says which window a row is in.
struct WindowColumn {
  std::string name = kWindowEndColumn;
  /// Or else the start, which will not do for sessions.
  bool is_end = true;
};

struct RankOptions {
  /// Rows are ranked among those with the same values here. Null is a key like any other.
  std::vector<std::string> keys;
  /// Rows that tie go by their offsets, in the direction of the first key, and then in an order
  /// that depends only on their values.
  std::vector<SortKey> order;
  /// How many rows of each key are kept. More than one needs a window.
  int64_t limit = 1;
  /// Also ranks within each window, which the input has from `AssignWindows` or `GroupBy`.
  std::optional<Window> window;
  WindowColumn window_column;
  /// If not empty, a last payload column of this name has each row's place, from 1.
  std::string rank_column;
};

/// Keeps the first rows of each key, and gives them with all their columns.
///
/// - With a window, they are emitted once, when the watermark reaches its end.
/// - Without, if `order` starts with `kEventTimeColumn` ascending, a key's first row is emitted
///   once, when the watermark has passed it. The key is remembered for ever.
/// - Otherwise results change: each commit brings the keys that have a new first row.
///
///     topology.AddStateful("latest",
///         Rank({.keys = {"id"}, .order = {{"updated_at", /*descending=*/true}}}), {orders});
StatefulOperator Rank(RankOptions options);

}  // namespace tailrace
