#pragma once

#include <arrow/status.h>

#include "tailrace/topology/topology.h"
#include "topology/bad_rows.h"
#include "topology/job.h"

namespace tailrace {

/// Takes a decoded job through the nodes, in the order they were added, and leaves in it what each
/// sink gets and what each node refused.
/// It stops before the nodes that are `ordered`.
arrow::Status RunNodes(const Topology& topology, const std::vector<bool>& ordered, int64_t now_us,
                       Job& job);

/// Runs a processor, halving a batch that fails until the bad rows stand alone.
/// If `may_split`, a CapacityError is passed on instead, for the caller to run fewer records.
arrow::Status Bisect(Processor& processor, const std::shared_ptr<arrow::RecordBatch>& batch,
                     arrow::RecordBatchVector& forward, BadRows& bad, bool may_split = false);

/// Moves `bad` to the job's rejects.
void AddRejects(const Topology& topology, const Job::Exit& exit, BadRows& bad, Job& job);

}  // namespace tailrace
