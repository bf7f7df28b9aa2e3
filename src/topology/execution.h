#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "tailrace/base/waiter.h"
#include "tailrace/record/position.h"
#include "tailrace/record/sink.h"
#include "tailrace/topology/topology.h"
#include "topology/job.h"
#include "topology/keyed_feed.h"
#include "topology/reject_policy.h"
#include "topology/source_columns.h"
#include "topology/stage_state.h"
#include "topology/topic_matcher.h"

namespace tailrace {

/// A topology at work: its sources' columns, its processors, and the steps of a job.
///
/// A job is bound, decoded, processed and delivered. `Decode` and `Process` may run on any thread;
/// everything else belongs to one thread, which delivers each partition's jobs in order.
class Execution {
 public:
  /// What happens if a decoder meets one.
  enum class OnOutage : uint8_t { kWait, kFail };

  /// `outputs` and `waiter` must outlive the result.
  static arrow::Result<std::unique_ptr<Execution>> Make(const Topology& topology, Outputs& outputs,
                                                        Waiter& waiter, RejectPolicy policy,
                                                        StateOptions options);
  ~Execution();

  /// With its repartitions in place.
  const Topology& topology() const { return topology_; }
  /// Null if nothing is remembered or repartitioned. A job's partition must have been taken there.
  StageState* state() { return state_.get(); }

  /// The rows that a node has given out so far, or for a sink taken in.
  int64_t RowsOf(int node) const {
    return rows_by_node_[node] + (state_ ? state_->RowsOf(node) : 0);
  }

  /// Whether jobs of one logical partition may be processed at once, and more than once.
  bool concurrent() const { return concurrent_; }

  /// The tables that the records of `topic` reach through `source`.
  std::vector<std::string> TablesFedBy(int source, const std::string& topic) const;

  /// Creates or checks the tables whose columns are known before a record of `topic` is read.
  arrow::Status Prepare(const std::string& topic);

  /// Readies a job, or readies it again, for the present columns.
  arrow::Status Bind(Job& job);
  arrow::Status Decode(Job& job) const;
  /// Not for a job that wants columns.
  arrow::Status Process(Job& job) const;
  /// Hands the results to the outputs and completes the job's tally.
  arrow::Status Deliver(Job& job, Position& position);

  /// Changes the columns that the first job wants, to suit all of `jobs`, which must be idle and
  /// then be bound again. Calls `commit` before a type changes.
  arrow::Status Evolve(std::span<Job* const> jobs, const std::function<arrow::Status()>& commit);

  /// Binds, decodes and processes `records` on this thread, and calls `use` with the job, or with
  /// several in order if one would be too large. `commit` is as for `Evolve`.
  arrow::Status RunHere(const Records& records, OnOutage on_outage,
                        const std::function<arrow::Status(Job&)>& use,
                        const std::function<arrow::Status()>& commit = arrow::Status::OK);

  /// Forgets what was learnt from uncommitted records and from the outputs. No job may be bound.
  void Rewind();

  /// A logical partition's processors, by node; null for all but operators.
  arrow::Result<const std::vector<std::unique_ptr<Processor>>*> ProcessorsOf(int32_t partition);
  void Release(int32_t partition);

 private:
  Execution(Topology topology, Outputs& outputs, Waiter& waiter, RejectPolicy policy, Clock& clock)
      : topology_(std::move(topology)),
        outputs_(outputs),
        waiter_(waiter),
        policy_(std::move(policy)),
        clock_(clock),
        ordered_(OrderedNodes(topology_)),
        rows_by_node_(ordered_.size()) {}

  const Topology::Entry& entry(int index) const { return topology_.entries()[index]; }
  const Source& source(int index) const { return std::get<Source>(entry(index).role); }
  std::string TableName(int sink, int source, const std::string& topic) const;
  arrow::Result<SourceColumns*> ColumnsOf(int source, const std::string& topic);
  arrow::Status DeliverTable(Job& job, const Job::TableRows& output);
  arrow::Result<Sink*> TableOf(int sink, int source, const std::string& topic);
  arrow::Status DeliverKeyed(Job& job, Position& position);
  arrow::Status DeliverOrdered(Job& job);
  arrow::Status DeliverTopic(Job& job, const Job::TopicOutput& output, Position& position);

  Topology topology_;
  Outputs& outputs_;
  Waiter& waiter_;
  RejectPolicy policy_;
  Clock& clock_;
  std::vector<bool> ordered_;
  std::vector<int64_t> rows_by_node_;
  bool concurrent_ = true;
  std::map<int, TopicMatcher> matchers_;
  /// By source, and by topic where each has its own table.
  std::map<std::pair<int, std::string>, SourceColumns> columns_;
  std::map<std::string, std::vector<Job::Feed>> feeds_by_topic_;
  /// By topic, and then by the node of each sink that follows records.
  std::map<std::string, std::map<int, KeyedFeed>> keyed_feeds_;
  std::map<int32_t, std::vector<std::unique_ptr<Processor>>> processors_;
  std::unique_ptr<StageState> state_;
};

}  // namespace tailrace
