#pragma once

#include <memory>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "tailrace/topology/topology.h"
#include "topology/exchange.h"
#include "topology/saved_state.h"

namespace tailrace {

/// `topology` as it runs: with a repartition before each stateful node that needs one, an internal
/// topic before each table whose state the topic stage keeps, and sinks keyed by their group. One
/// that is not valid, or is placed already, comes back as it is.
Topology Placed(const Topology& topology);

/// Gives the sources of a placed topology's exchanges their topics' full names.
Topology WithExchangeTopics(const Topology& topology, const std::string& pipeline);

/// Those that a placed topology reads or writes.
std::vector<std::shared_ptr<const Exchange>> ExchangesOf(const Topology& topology);

/// Whether a placed topology has a node with checkpoints.
bool KeepsState(const Topology& topology);

/// The columns that a stateful node takes from a parent with `schema`.
std::shared_ptr<arrow::Schema> InputSchema(const StatefulPlan& plan, int input,
                                           const arrow::Schema& schema);

/// Whether a node needs watermarks, for itself or to pass on.
bool TracksTime(const StatefulPlan& plan);

/// The topics behind a node that has no repartition before it, sorted.
std::vector<std::string> TopicsBehind(const Topology& topology, int node);

PlanPrint PrintOf(const Topology& topology);

/// A configuration fault unless the sink at `index` can take its rows, if they have met state.
arrow::Status CheckStatefulSink(const Topology& topology, int index);

}  // namespace tailrace
