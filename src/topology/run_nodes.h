#pragma once

#include <arrow/status.h>

#include "tailrace/topology/topology.h"
#include "topology/bad_rows.h"
#include "topology/job.h"

namespace tailrace {

/// Takes a decoded job through the nodes, in the order they were added, and leaves in it what each
/// sink gets and what each node refused.
arrow::Status RunNodes(const Topology& topology, Job& job);

/// Moves `bad` to the job's rejects.
void AddRejects(const Topology& topology, const Job::Exit& exit, BadRows& bad, Job& job);

}  // namespace tailrace
