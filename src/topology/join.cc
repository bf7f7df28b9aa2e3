#include "tailrace/topology/join.h"

#include <utility>

#include "ops/stream_join.h"
#include "tailrace/base/status.h"

namespace tailrace {

arrow::Result<Node> AddJoin(Topology& topology, const std::string& name, Node left, Node right,
                            const JoinSpan& span, const JoinOptions& options) {
  StreamJoinOptions join{options};
  if (const auto* window = std::get_if<Window>(&span)) {
    ARROW_RETURN_NOT_OK(window->Validate());
    join.window = *window;
  } else if (options.on.empty()) {
    return ConfigFault("a join needs equal keys. Add some, as in .on = {{\"id\", \"order_id\"}}");
  } else {
    join.bound = std::get<TimeBound>(span);
  }
  ARROW_ASSIGN_OR_RAISE(const auto left_columns, topology.SchemaOf(left));
  ARROW_ASSIGN_OR_RAISE(const auto right_columns, topology.SchemaOf(right));
  if (!left_columns || !right_columns) {
    return ConfigFault("a join needs the columns of both sides before it runs. Declare them");
  }
  ARROW_ASSIGN_OR_RAISE(const JoinNodes nodes, PlanStreamJoin(join, left_columns, right_columns));

  Topology added = topology;
  if (nodes.before[0]) left = added.AddOperator(name + " (left keys)", nodes.before[0], left);
  if (nodes.before[1]) right = added.AddOperator(name + " (right keys)", nodes.before[1], right);
  const Node node = added.AddStateful(name, nodes.join, {left, right});
  ARROW_RETURN_NOT_OK(added.SchemaOf(node));
  topology = std::move(added);
  return node;
}

}  // namespace tailrace
