#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "state/blob.h"
#include "tailrace/state/budget.h"
#include "topology/exchange.h"
#include "topology/job.h"
#include "topology/origin_clocks.h"
#include "topology/reject_policy.h"

namespace tailrace {

/// For each entry, whether it runs in order on the stage's thread, rather than as part of a job:
/// stateful nodes, exchanges, and all that follows them.
std::vector<bool> OrderedNodes(const Topology& topology);

BlobVisitor RestoreInto(StatefulProcessor& processor);

/// Runs the ordered nodes. Rows are pushed through them to the outputs, so nothing piles up.
class Flow {
 public:
  /// What it works with, all of which must outlive it.
  struct Parts {
    const Topology& topology;
    Outputs& outputs;
    RejectPolicy& policy;
    OriginClocks& clocks;
    std::function<arrow::Result<const std::vector<std::unique_ptr<Processor>>*>(int32_t)>
        processors;
    std::string pipeline;
    StateBudget* budget;
  };

  /// A stateful node in one partition.
  struct Instance {
    std::unique_ptr<StatefulProcessor> processor;
    SavedNode saved;
    Progress output;
    /// Since its last checkpoint.
    bool changed = false;
    /// Its changes have been read, so the next checkpoint cannot be of them.
    bool needs_full = false;
    /// As the budget has it.
    int64_t bytes = 0;
  };

  static arrow::Result<std::unique_ptr<Flow>> Make(Parts parts);
  ~Flow();

  /// The topics that hold a stateful node's rows; empty for any other node.
  const std::vector<std::string>& TopicsOf(int node) const { return nodes_[node].topics; }

  /// `topics` are all that the stage reads or writes internally. One with no partitions is gone.
  void SetTopics(TopicSizes topics) { topics_ = std::move(topics); }
  /// Starts combiners and writers anew, for other origins. They must have been flushed.
  void SetHeld(std::vector<TopicPartition> held);

  /// Replaces the instance, if there is one, with an empty one.
  arrow::Result<Instance*> Create(int node, int32_t partition);
  std::map<int32_t, Instance>& InstancesOf(int node) { return nodes_[node].instances; }
  void Drop(int node, int32_t partition);
  /// Tells the budget what an instance holds now, and fails if that is too much.
  arrow::Status Weigh(Instance& instance);
  int64_t state_bytes() const { return state_bytes_; }
  int64_t peak_state_bytes() const { return peak_state_bytes_; }

  /// Runs what a job left for the ordered nodes. Follow with `Advance`.
  arrow::Status Deliver(const Job& job);
  /// Passes watermarks on, in one partition or in all.
  arrow::Status Advance(std::optional<int32_t> partition);
  /// Leaves nothing that a commit should have in a combiner, a writer or a processor.
  arrow::Status Flush();

  /// Makes processors that blame rows keep a copy of their state, so as to try halves of a batch.
  /// Otherwise their failure is stale, and sets `suspect`.
  void set_careful(bool careful) { careful_ = careful; }
  bool TakeSuspect() { return std::exchange(suspect_, false); }

  int64_t RowsOf(int node) const { return nodes_[node].rows; }
  Tally TakeTally() { return std::exchange(tally_, {}); }

 private:
  using BatchPtr = std::shared_ptr<arrow::RecordBatch>;
  class Results;

  /// Where rows are, and the records that they can be traced to, if any.
  struct Place {
    TopicPartition origin;
    Records records;
  };

  struct Edge {
    int node;
    int input;
  };

  struct NodeState {
    std::vector<Edge> children;
    /// Given out, or for a sink taken in.
    int64_t rows = 0;
    /// The first behind it, whose policy its rejects follow.
    const Source* source = nullptr;
    /// For a stateful node, a combiner, or a repartition's writer: whose rows it takes.
    const StatefulPlan* plan = nullptr;
    Topology::Entry shown;
    /// By input; not for a writer after a combiner.
    std::vector<std::shared_ptr<arrow::Schema>> inputs;
    std::vector<std::string> topics;
    bool follows_exchange = false;
    /// A combiner's is in partition -1.
    std::map<int32_t, Instance> instances;
    /// For a combiner: what it has been advanced to.
    Progress combined;
    std::optional<ExchangeWriter> writer;
    /// Of all the inputs of its repartition, since the one with few holds the other's in state.
    int64_t unannounced_rows = 0;

    /// For a changing node: its sinks.
    std::vector<int> sinks;
    /// For a sink.
    StreamFacts facts;
    /// For such a node's sink: which rows of the batch being emitted have reached it.
    std::vector<bool> reached;
  };

  explicit Flow(Parts parts) : parts_(std::move(parts)) {}

  const Topology::Entry& entry(int node) const { return parts_.topology.entries()[node]; }
  bool combines(int node) const;
  arrow::Status Link(int index);
  int64_t CombinerLimit() const;
  Place PlaceOf(int node, int32_t partition) const;
  static Place Untraced(TopicPartition origin);

  arrow::Status Forward(int node, const BatchPtr& rows, const Place& place);
  arrow::Status Push(Edge edge, const BatchPtr& rows, const Place& place);
  arrow::Status Admit(Edge edge, const BatchPtr& rows, const Place& place);
  arrow::Status Receive(int source, const Message& message, const Place& place);
  arrow::Result<BatchPtr> Prune(Edge edge, const arrow::RecordBatch& rows) const;
  arrow::Status Process(Edge edge, const BatchPtr& rows, const BatchPtr& whole, const Place& place);
  arrow::Status Halve(Edge edge, const BatchPtr& rows, const BatchPtr& whole, const Place& place);
  /// Calls an instance, and names the node in its failure.
  arrow::Status Call(int node, Instance& instance, Results& results,
                     const std::function<arrow::Status()>& call);
  arrow::Status EmitChanges(int node, const BatchPtr& rows, const Place& place);
  arrow::Status Delete(int sink, const BatchPtr& keys, const Place& place);
  arrow::Status Write(int sink, const BatchPtr& rows, bool deletes, const Place& place);
  arrow::Status Reject(int node, BadRows& bad);

  arrow::Result<Instance*> InstanceFor(int node, const Place& place);
  arrow::Result<ExchangeWriter*> WriterOf(int node);
  /// Nothing if rows of `origin` do not reach the node's output.
  std::optional<Progress> ProgressAt(int node, const TopicPartition& origin) const;
  Progress InputProgress(int node, int32_t partition, const Instance& instance) const;
  arrow::Status AdvanceInstance(int node, int32_t partition, Instance& instance,
                                const Progress& input);
  arrow::Status AdvanceCombiner(int node);
  bool Reaches(int node, const std::string& topic) const;
  arrow::Status Announce(int node, bool flushed);

  Parts parts_;
  std::vector<NodeState> nodes_;
  TopicSizes topics_;
  std::vector<TopicPartition> held_;
  Tally tally_;
  int64_t state_bytes_ = 0;
  int64_t peak_state_bytes_ = 0;
  bool careful_ = false;
  bool suspect_ = false;
};

}  // namespace tailrace
