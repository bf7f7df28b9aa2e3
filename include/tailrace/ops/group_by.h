#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <arrow/type_fwd.h>

#include "tailrace/ops/formula.h"
#include "tailrace/ops/stateful.h"
#include "tailrace/ops/window.h"

namespace tailrace {

/// One result for each group. The functions are DuckDB's: they pass over nulls, and give null for a
/// group with no values, except that the counts give 0.
struct Aggregate {
  enum class Function : uint8_t {
    kCount,  ///< Of rows, or with an argument of its values.
    kCountDistinct,
    kApproxCountDistinct,
    kSum,  ///< Exact for integers, as a 64-bit one, and decimals, with 38 digits or else 76.
    kAvg,
    kMin,
    kMax,
    kArgMin,  ///< The first argument in the row where the second is least.
    kArgMax,
    kBoolAnd,
    kBoolOr,
    kVarSamp,
    kVarPop,
    kStddevSamp,
    kStddevPop,
  };

  std::string name;
  Function function = Function::kCount;
  /// Columns of the input. `WithColumns` can compute them first.
  std::vector<std::string> arguments;
  /// A boolean column: only rows where it is true count.
  std::string filter;
  /// Instead of the function's own. A result that does not fit stops the run.
  std::shared_ptr<arrow::DataType> type;
};

struct GroupByOptions {
  /// Columns of any type. Null is a key like any other. With none, all rows are one group.
  std::vector<std::string> keys;
  std::vector<Aggregate> aggregates;
  /// With a window, each group of each window is emitted once, when the watermark reaches its end.
  /// Without, each commit brings the groups whose results have changed.
  std::optional<Window> window;
  /// For a tumbling window: emit changes at each commit instead, and go on taking rows until the
  /// watermark is more than this past the window's end.
  std::optional<Window::Duration> retention;
  /// A condition on the output's columns. Where results change, a group that stops meeting it is
  /// deleted.
  std::optional<Formula> having;
};

/// Gives `window_start` and `window_end` if there is a window, then the keys, then the aggregates.
///
///     using enum Aggregate::Function;
///     topology.AddStateful("per_minute",
///         GroupBy({.keys = {"country"},
///                  .aggregates = {{"orders", kCount}, {"total", kSum, {"amount"}}},
///                  .window = Window::Tumble(std::chrono::minutes(1))}),
///         {orders});
StatefulOperator GroupBy(GroupByOptions options);

}  // namespace tailrace
