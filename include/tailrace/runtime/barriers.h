#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/result.h>

#include "tailrace/kafka/cluster.h"
#include "tailrace/kafka/consumer.h"
#include "tailrace/runtime/committer.h"
#include "tailrace/state/checkpoint_store.h"
#include "tailrace/topology/topology.h"

namespace tailrace {

// Each function makes one attempt, so an outage is a retryable failure. docs/state.md has the
// format of the topic.

inline constexpr std::string_view kBarrierTopic = "__barrier_state";

/// A point in every partition of a barrier group. Records below their marker come before it.
struct Cut {
  std::string group;
  int64_t epoch = 0;
  int64_t triggered_at_ms = 0;
  int64_t completed_at_ms = 0;
  Offsets markers;

  bool operator==(const Cut&) const = default;
};

/// Follows one group's cuts, on a consumer of its own.
class CutReader {
 public:
  /// `cluster` must outlive the reader.
  CutReader(Cluster& cluster, ClientOptions client, std::string group);

  /// Reads all that has been published, and returns whether the topic exists. Fails on a record
  /// that is malformed.
  arrow::Result<bool> CatchUp();
  /// Takes in one record of the topic, as `CatchUp` does.
  arrow::Status Apply(const RecordView& record);

  /// The complete ones that have not expired, by epoch.
  const std::map<int64_t, Cut>& cuts() const { return cuts_; }
  /// The epochs that are announced and not yet published, and their records' timestamps.
  const std::map<int64_t, int64_t>& announced() const { return announced_; }
  /// The highest that any record has named, or 0.
  int64_t last_epoch() const { return last_epoch_; }

 private:
  Cluster& cluster_;
  ClientOptions client_;
  std::string group_;
  std::unique_ptr<Consumer> consumer_;
  Offsets next_;
  std::map<int64_t, Cut> cuts_;
  std::map<int64_t, int64_t> announced_;
  std::set<int64_t> published_;
  int64_t last_epoch_ = 0;
};

/// Makes a cut on any Kafka, at the present ends of `partitions`. It takes a second or so.
arrow::Result<Cut> MakeCut(Cluster& cluster, const ClientOptions& client, const std::string& group,
                           const std::vector<TopicPartition>& partitions);

/// The epochs whose state every partition of a stage keeps.
arrow::Result<std::vector<int64_t>> KeptEpochs(const Positions& stored, CheckpointStore& store);

/// A configuration fault if the stage reads or writes an internal data topic.
arrow::Status CheckRestorable(const Topology& stage);

/// What a stopped stage's positions become at `cut`: pass them to `ResetPositions`. Fails, listing
/// the epochs that are kept, if its state there is not. `store` may be null if it has no state.
arrow::Result<Positions> PositionsAtCut(const Cut& cut, const Topology& stage,
                                        const Positions& stored, CheckpointStore* store);

}  // namespace tailrace
