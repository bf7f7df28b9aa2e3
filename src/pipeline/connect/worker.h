#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include <arrow/result.h>

#include "pipeline/connect/config_log.h"
#include "tailrace/kafka/cluster.h"
#include "tailrace/pipeline/job.h"

namespace tailrace::connect {

/// A connector as one worker sees it.
struct ConnectorStatus {
  /// As it was posted, with no provider expanded.
  Properties config;
  Wish wish = Wish::kRunning;
  /// What its task here is doing, which lags behind `wish` while the task commits and stops.
  Wish task = Wish::kRunning;
  /// Why the task has failed, or "".
  std::string failure;
  /// Those that it has committed records of.
  std::set<std::string> topics;
  /// Those of its task here, while that runs.
  JobMetrics metrics;
};

/// Runs every connector in its group's log, each as a pipeline on threads of its own. Thread-safe.
class Worker {
 public:
  /// Starts the connectors. An outage is a retryable failure.
  static arrow::Result<std::unique_ptr<Worker>> Make(WorkerSettings settings, JobOptions options);
  /// Stops the connectors, which commit first.
  ~Worker();

  const WorkerSettings& settings() const { return settings_; }
  /// Every change goes through this.
  ConfigLog& log() { return *log_; }

  std::map<std::string, ConnectorStatus> connectors();
  /// Waits a while for the connector's task here to do what it was last told.
  void AwaitTask(const std::string& name);
  void ForgetTopics(const std::string& name);

  /// The lake's positions, or before there are any, the group's.
  arrow::Result<Offsets> OffsetsOf(const Properties& config) const;
  /// Moves a stopped connector. A partition without an offset, or with no `offsets` every
  /// partition, goes where `auto.offset.reset` says.
  arrow::Status Move(const Properties& config,
                     const std::map<TopicPartition, std::optional<int64_t>>& offsets) const;

 private:
  struct Slot;

  Worker(WorkerSettings settings, JobOptions options);

  arrow::Result<PipelineSpec> PipelineOf(const Properties& config, bool logs_notes = false) const;
  void Apply(const std::vector<Change>& changes);
  void Supervise(const std::string& name, Slot& slot);
  arrow::Status RunTask(Slot& slot, std::unique_lock<std::mutex>& lock);

  const WorkerSettings settings_;
  const JobOptions options_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, std::unique_ptr<Slot>> slots_;
  std::unique_ptr<ConfigLog> log_;
};

}  // namespace tailrace::connect
