#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "topology/execution.h"

namespace tailrace::rejects {

/// A stage's graph, as a replay sees it. Nodes are indexes of its topology.
class Routes {
 public:
  /// `topology` must be valid, and outlive this.
  explicit Routes(const Topology& topology);

  const Topology& topology() const { return topology_; }
  const Topology::Entry& entry(int node) const { return topology_.entries()[node]; }

  /// The node that a dead letter names.
  std::optional<int> Find(const std::string& name) const;
  std::string NameOf(int node) const;

  /// Whether the node has state, or is behind one that has.
  bool IsOrdered(int node) const { return ordered_[node]; }
  /// Whether `from` is `node`, or upstream of it.
  bool Feeds(int from, int node) const { return ancestors_[node][from]; }
  /// Where the way from `node` ends: at sinks, and at the first ordered nodes.
  const std::vector<int>& EndsOf(int node) const { return ends_[node]; }

  /// A source that reads `topic` and feeds `node`.
  std::optional<int> SourceOf(int node, const std::string& topic) const;
  /// The table that `topic` reaches through a table sink.
  std::string TableOf(int sink, const std::string& topic) const;

 private:
  const Topology& topology_;
  std::vector<bool> ordered_;
  std::vector<std::vector<bool>> ancestors_;
  std::vector<std::vector<int>> ends_;
  std::map<int, TopicMatcher> matchers_;
};

/// Runs records through some stateless part of a stage. What a node refuses is left in the job.
class Lane {
 public:
  using Use = std::function<arrow::Status(Job&)>;

  /// The ways to the sinks `ends` that pass `through`, or all of them without that. With no `ends`,
  /// the way stops at `through`, which unless it is a table sink becomes one, for the table
  /// `kProbe`. The references must outlive the result.
  static arrow::Result<Lane> Make(const Routes& routes, std::optional<int> through,
                                  const std::vector<int>& ends, Outputs& outputs, Waiter& waiter);
  static constexpr const char* kProbe = "\t";

  /// As `Execution::RunHere`.
  arrow::Status Process(const Records& records, const Use& use,
                        const std::function<arrow::Status()>& commit = arrow::Status::OK) {
    return execution_->RunHere(records, Execution::OnOutage::kWait, use, commit);
  }
  arrow::Status Deliver(Job& job, Position& position) { return execution_->Deliver(job, position); }

  /// The stage's node for one in a job.
  int NodeOf(const Job::Exit& exit) const { return nodes_[exit.node]; }

 private:
  Lane() = default;

  std::vector<int> nodes_;
  std::unique_ptr<Execution> execution_;
};

}  // namespace tailrace::rejects
