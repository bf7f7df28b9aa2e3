#pragma once

#include <vector>

#include <arrow/result.h>

#include "tailrace/topology/topology.h"

namespace tailrace {

/// Plans `op` for its parents, with every input's `columns` set, and checks that it can run there.
arrow::Result<StatefulPlan> PlanStateful(const Topology& topology, const StatefulOperator& op,
                                         const std::vector<Node>& parents);

/// What column `column` of `parent` is called at its child `node`, a stateless one; or "".
std::string FollowColumn(const Topology& topology, int node, int parent, const std::string& column);

}  // namespace tailrace
