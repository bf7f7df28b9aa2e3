#pragma once

#include <string>
#include <variant>

#include <arrow/result.h>

#include "tailrace/ops/join.h"
#include "tailrace/topology/topology.h"

namespace tailrace {

/// Which rows of two streams are close enough to match. With a `Window`, those whose `window_end`
/// is equal: each side comes from `AssignWindows` or `GroupBy` with that window.
using JoinSpan = std::variant<TimeBound, Window>;

/// Adds the nodes that join two streams, and returns the last, which is called `name`. Both are
/// repartitioned if need be, and their rows are kept until the watermark rules out a match.
///
/// A pair is emitted as soon as both its rows have come, with the later of their event times. A
/// left row without a match follows when the watermark has passed its span. A failure is a
/// configuration fault.
///
///     ARROW_ASSIGN_OR_RAISE(Node paid, AddJoin(topology, "paid", orders, payments,
///         TimeBound{.most = std::chrono::minutes(10)}, {.on = {{"id", "order_id"}}}));
arrow::Result<Node> AddJoin(Topology& topology, const std::string& name, Node left, Node right,
                            const JoinSpan& span, const JoinOptions& options);

}  // namespace tailrace
