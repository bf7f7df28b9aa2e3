#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "tailrace/base/clock.h"
#include "tailrace/base/waiter.h"
#include "tailrace/record/position.h"
#include "tailrace/state/checkpoint_store.h"
#include "topology/flow.h"

namespace tailrace {

using SavedStates = std::map<TopicPartition, SavedState>;

arrow::Result<SavedStates> DecodeStates(const Positions& positions);

/// For a position that any plan may start from, with empty state.
std::string FreshState();

/// A configuration fault that names the node, unless `stored` were made by a plan with the same
/// stateful nodes as this placed topology's.
arrow::Status CheckSamePlan(const Topology& topology, const Positions& stored);

/// The folder with a partition's blobs.
std::string BlobFolderOf(const TopicPartition& partition);

/// A partition's position at each cut that it keeps, by epoch.
using KeptCuts = std::map<int64_t, Position>;

arrow::Result<KeptCuts> ReadKeptCuts(CheckpointStore& store, const SavedState& saved);

/// Of a decoded job. Rows are what takes state, and one record may hold thousands.
int64_t DecodedRows(const Job& job);

struct StateOptions {
  std::string pipeline;
  /// These must outlive the state. The store may be null if no node has checkpoints.
  CheckpointStore* store = nullptr;
  StateBudget* budget = nullptr;
  Clock* clock = &SystemClock();
  /// Lets topics grow, and blames a processor's failure on rows at once, at a cost on each batch.
  bool for_tests = false;
};

/// All that a stage remembers from batch to batch, and its way into and out of commits.
///
/// It uses the store only in `Take`, `Seal` and `Compact`. Call those with no commit under way.
class StageState {
 public:
  /// What a commit must do beside storing the positions.
  struct Checkpoint {
    /// To write first.
    CheckpointStore::Blobs blobs;
    /// To remove once it has succeeded, which shows that nobody else can need them.
    std::vector<std::string> garbage;
    Tally tally;
  };

  /// Null for a topology with no ordered node. The arguments must outlive the result.
  static arrow::Result<std::unique_ptr<StageState>> Make(
      const Topology& topology, Outputs& outputs, RejectPolicy& policy, Waiter& waiter,
      decltype(Flow::Parts::processors) processors, StateOptions options);

  OriginClocks& clocks() { return clocks_; }
  int64_t now_ms() const { return options_.clock->WallUs() / 1000; }

  /// Of a held partition: the least of its sources' or, in an internal topic, of its nodes'.
  int64_t WatermarkOf(const TopicPartition& partition) const;

  /// Says which topics there are, internal ones included. The first call needs what is `stored`.
  arrow::Status SetTopics(const TopicSizes& topics, const Positions& stored = {});
  /// Fails if state is shared among other partitions than these. Any thread may call it.
  static arrow::Status CheckSizes(const Positions& positions, const TopicSizes& topics);

  /// Restores partitions, unless they are as `Release` left them.
  arrow::Status Take(const Positions& positions);
  /// For partitions whose state is all committed. If they are all that is held, it stays in memory
  /// until the next `Take`, and nothing else may be called before that or `Clear`.
  void Release(const std::vector<TopicPartition>& partitions);
  bool is_released() const { return !held_.empty() && held_.begin()->second.released; }
  /// Drops everything.
  void Clear();

  arrow::Status Deliver(const Job& job);
  /// After a change to the clocks. `Seal` emits what it closes.
  void NoteClocks() { dirty_ = true; }

  /// Whether there is anything to commit.
  bool dirty() const { return dirty_; }
  /// Flushes, takes a checkpoint, and names it in `held`, which are all the held positions.
  arrow::Result<Checkpoint> Seal(Positions& held);
  /// Has the next `Seal` keep the positions that it makes, as the cut `epoch`.
  void KeepCut(int64_t epoch, int keep_epochs);
  /// Whether a partition has kept that cut, or a later one.
  bool Keeps(const TopicPartition& partition, int64_t epoch) const;

  /// Whether a large state needs a full checkpoint. Call `Compact` once the commit has ended and
  /// before anything is delivered, so that no transaction waits for it. The next commit names it.
  bool wants_compaction() const { return wants_compaction_; }
  arrow::Status Compact();

  int64_t state_bytes() const { return flow_->state_bytes(); }
  int64_t peak_state_bytes() const { return flow_->peak_state_bytes(); }
  int64_t RowsOf(int node) const { return flow_->RowsOf(node); }
  int64_t checkpoint_bytes() const { return checkpoint_bytes_; }

 private:
  struct Held {
    Position position;
    SavedState saved;
    KeptCuts cuts;
    /// The blobs in its folder that were there before the next commit, or are ours.
    std::set<std::string> blobs;
    bool may_have_garbage = true;
    bool released = false;
  };

  /// How one instance is being checkpointed.
  struct Writer {
    std::string name;
    int64_t next = 0;
    /// What a full checkpoint took of `state_bytes` last time.
    double ratio = 1;
  };
  using InstanceKey = std::pair<int, int32_t>;

  StageState(const Topology& topology, Waiter& waiter, OriginClocks clocks, StateOptions options);

  /// Those whose state is in the positions of `topic`.
  std::vector<int> NodesIn(const std::string& topic) const;
  arrow::Status CheckPaired(int node, int32_t partition) const;
  arrow::Status Restore(int node, const TopicPartition& partition);
  void Forget(const TopicPartition& partition);
  bool IsChainLong(const Flow::Instance& instance, const Writer& writer) const;
  arrow::Status Save(int node, const TopicPartition& partition, bool full);
  arrow::Status AddBlob(Held& held, std::string name, std::shared_ptr<arrow::Buffer> blob);
  arrow::Status WritePending();
  arrow::Status SaveCut(const TopicPartition& partition, Held& held, Position position);
  arrow::Status CollectGarbage(const TopicPartition& partition, Held& held,
                               std::vector<std::string>& garbage);

  const Topology& topology_;
  Waiter& waiter_;
  OriginClocks clocks_;
  const StateOptions options_;
  const PlanPrint plan_;
  std::unique_ptr<Flow> flow_;
  TopicSizes topics_;
  std::map<TopicPartition, Held> held_;
  std::map<InstanceKey, Writer> writers_;
  CheckpointStore::Blobs pending_;
  int64_t pending_bytes_ = 0;
  int64_t checkpoint_bytes_ = 0;
  /// While there are any, a processor has failed on a batch that ends at or before these offsets.
  std::map<TopicPartition, int64_t> suspects_;
  std::map<TopicPartition, int64_t> delivered_;
  std::optional<std::pair<int64_t, int>> cut_;
  bool dirty_ = false;
  bool wants_compaction_ = false;
};

}  // namespace tailrace
