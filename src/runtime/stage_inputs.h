#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "tailrace/kafka/cluster.h"
#include "tailrace/runtime/committer.h"
#include "tailrace/runtime/runner.h"
#include "topology/execution.h"

namespace tailrace {

/// The topics that a stage reads, where it begins in them, and whether its positions still make
/// sense. Each call makes one attempt, and may be repeated after a retryable failure.
class StageInputs {
 public:
  /// The arguments must outlive this object.
  StageInputs(Execution& execution, Cluster& cluster, Committer& committer,
              const RunnerOptions& options, std::string group);

  /// Finds the topics, readies the outputs, and returns the stored positions, which it first
  /// stores if the stage is new. Refuses, having changed nothing, a stage that cannot go on.
  arrow::Result<Positions> Open();

  /// Looks for new topics, and checks that those of `held` and the group are still ours.
  arrow::Status Refresh(const Positions& held);

  std::vector<std::string> topic_names() const;

  /// Takes partitions over.
  arrow::Result<Positions> Claim(const std::vector<TopicPartition>& partitions);

  /// Fails if a topic was made again since `positions` were read, or has more partitions than their
  /// state is shared among. Any thread may call this, and the next.
  arrow::Status CheckTopics(const Positions& positions) const;
  bool IsInternal(const std::string& topic) const { return internal_.contains(topic); }

  /// `failure` to restore `positions`; or fenced, if it is because another process has moved on
  /// from them and swept their checkpoints.
  arrow::Status UnlessMovedOn(const Positions& positions, const arrow::Status& failure);

  /// Fails unless each position is within its partition, whose end it notes.
  arrow::Status CheckRange(const Positions& positions);

  /// The high watermarks as last seen.
  const Offsets& ends() const { return ends_; }

  /// Where each partition ended at `Open`, for those that had something left to read.
  const Offsets& backlog() const { return backlog_; }

 private:
  using Topics = std::map<std::string, TopicInfo>;

  arrow::Status FindAll();
  arrow::Status CreateInternalTopics();
  arrow::Status TellState(const Positions& stored = {});
  arrow::Status CheckRange(const Positions& positions, const Offsets& starts);
  std::string FirstState() const;
  arrow::Status ReportMissingTopics();
  arrow::Status CheckGroup(bool is_new);
  arrow::Status PrepareOutputs();
  arrow::Result<Positions> StartPositions();
  arrow::Status CheckTablesEmpty(int source, const Topics& topics);
  arrow::Status Begin();
  arrow::Status NoteBacklog(const Positions& stored);

  Execution& execution_;
  Cluster& cluster_;
  Committer& committer_;
  const RunnerOptions& options_;
  std::string group_;
  std::vector<std::string> own_topics_;
  std::map<std::string, std::shared_ptr<const Exchange>> internal_;
  /// The internal topics, which it may only write.
  Topics internal_topics_;
  Topics topics_;
  /// A topic that was not among these came after the start, whatever `start` says.
  std::optional<Topics> first_topics_;
  std::set<std::string> reported_missing_;
  Offsets ends_;
  Offsets backlog_;
  /// The offsets that `Open` found within their partitions, and where those started. A claim that
  /// follows at once need not ask again.
  Offsets checked_;
  Offsets checked_starts_;
};

}  // namespace tailrace
