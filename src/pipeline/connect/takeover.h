#pragma once

#include <string>

#include <arrow/status.h>

#include "tailrace/kafka/cluster.h"
#include "tailrace/pipeline/spec.h"

// Carrying on from a Kafka Connect connector, for a pipeline that has a `connector`. Each function
// makes one attempt, so an outage is a retryable failure.

namespace tailrace::connect {

/// Fails while a task of Kafka Connect is a member of the group.
arrow::Status CheckNoTask(Cluster& cluster, const std::string& group);

/// Adds to `problems` what the lake's tables and a sample of the records show. Writes nothing.
/// `cluster` may be null.
arrow::Status CheckTables(PipelineSpec& spec, Cluster* cluster, Problems& problems);

/// Checks the tables, and makes a new pipeline start at its group's offsets, first giving the group
/// those that it lacks. Refuses, having changed nothing, where that could lose or repeat records.
arrow::Status TakeOver(PipelineSpec& spec, Problems& problems);

/// `status`, with a connector's key in place of the pipeline's key that its remedy names.
arrow::Status InConnectsWords(const arrow::Status& status);

}  // namespace tailrace::connect
