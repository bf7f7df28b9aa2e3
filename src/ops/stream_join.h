#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string_view>

#include "tailrace/ops/join.h"
#include "tailrace/ops/rank.h"
#include "tailrace/ops/stateful.h"

namespace tailrace {

/// Starts the fingerprint of a join's plan.
inline constexpr std::string_view kJoinFingerprint = "join ";
/// On a field of a join's output that was a side's time: how far it may be behind the pair's.
inline constexpr std::string_view kLagTag = "tailrace.time_lag";

struct StreamJoinOptions {
  JoinOptions join;
  TimeBound bound;
  /// Instead of `bound`.
  std::optional<Window> window;
  std::array<WindowColumn, 2> window_columns;
};

struct JoinNodes {
  /// By side: what computes its keys, or null if they are columns already.
  std::array<std::shared_ptr<Operator>, 2> before;
  StatefulOperator join;
};

/// A failure is a configuration fault.
arrow::Result<JoinNodes> PlanStreamJoin(const StreamJoinOptions& options,
                                        const std::shared_ptr<arrow::Schema>& left,
                                        const std::shared_ptr<arrow::Schema>& right);

}  // namespace tailrace
