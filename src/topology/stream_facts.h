#pragma once

#include <vector>

#include <arrow/result.h>

#include "tailrace/topology/topology.h"

namespace tailrace {

/// Null if it is not known yet.
inline std::shared_ptr<arrow::Schema> SchemaAt(const Topology& topology, int node) {
  return topology.SchemaOf(topology.node(node)).ValueOr(nullptr);
}

/// Plans `op` for its parents, with every input's `columns` set, and checks that it can run there.
arrow::Result<StatefulPlan> PlanStateful(const Topology& topology, const StatefulOperator& op,
                                         const std::vector<Node>& parents);

/// What column `column` of `parent` is called at its child `node`, a stateless one; or "".
std::string FollowColumn(const Topology& topology, int node, int parent, const std::string& column);

}  // namespace tailrace
