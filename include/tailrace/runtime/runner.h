#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "tailrace/base/clock.h"
#include "tailrace/base/thread_pool.h"
#include "tailrace/kafka/cluster.h"
#include "tailrace/kafka/consumer.h"
#include "tailrace/runtime/committer.h"
#include "tailrace/runtime/metrics.h"
#include "tailrace/state/budget.h"
#include "tailrace/state/checkpoint_store.h"
#include "tailrace/topology/topology.h"

namespace tailrace {

struct Cut;

/// Makes a runner stop at each cut of a barrier group, and keep its state as it is there.
struct BarrierOptions {
  std::string group;
  /// For the consumer that reads `__barrier_state`.
  ClientOptions client;
  /// How many cuts' state each partition keeps.
  int keep_epochs = 100;
  /// Whether it is an error for that topic to be missing.
  bool required = true;
  /// Called on the runner's thread, once a cut is committed for all the partitions that it holds.
  std::function<void(const Cut&)> on_cut;
};

struct RunnerOptions {
  BadRecordPolicy on_bad_record = BadRecordPolicy::kDeadLetter;
  /// This many undecodable records in a row stop the run. 0 never does.
  int64_t max_bad_in_a_row = 1000;
  /// Unset takes the committer's default. 0 commits in every cycle, before it returns.
  std::optional<int64_t> commit_every_ms;
  /// Makes `done()` true once all that the topics held at the start is committed, by any process.
  bool until_end = false;
  /// With `until_end`: then closes every window.
  bool drain = false;
  /// Internal topics are called `<pipeline>-<node>-repartition`. Empty takes the consumer's group.
  std::string pipeline;
  /// With `until_end`, for a table stage that reads internal topics: whether the topic stage, which
  /// writes them, is done. Any thread may call it.
  std::function<bool()> upstream_done;
  /// Needed for a topology with state. No two stages may share one.
  std::shared_ptr<CheckpointStore> checkpoints;
  /// The run stops, naming the largest node, before state outgrows it. Null sets no limit.
  std::shared_ptr<StateBudget> state_budget;
  std::optional<BarrierOptions> barriers;
  /// Reads just these partitions, without joining the group. Nobody else may read them.
  std::vector<TopicPartition> partitions;
  /// The id of the pipeline's lake, if it has one. A group that serves another lake is refused.
  std::string lake_id;
  /// If set, called at the start, before each assignment and now and then. Its failure is the
  /// run's.
  std::function<arrow::Status()> check_group;
  /// Topics that a `topic_pattern` must not match, beside the topology's own sinks.
  std::vector<std::string> own_topics;
  /// Decodes and runs operators; must outlive the runner. With a pool, commits also run in the
  /// background. Null does everything on the caller's thread.
  ThreadPool* pool = nullptr;
  /// Asks the brokers for the partitions' ends on a thread of its own, so that the lag in `Metrics`
  /// stays true while reading is held up.
  bool follows_ends = false;
  /// Once requested, a wait for an outage to end fails as Cancelled.
  std::stop_token give_up;
  Clock* clock = &SystemClock();
};

/// Drives one stage: a topology between a consumer and a committer. One thread calls it.
class Runner {
 public:
  /// Touches no service. The clients and the committer must
  /// outlive the runner.
  static arrow::Result<std::unique_ptr<Runner>> Make(const Topology& topology, Cluster& cluster,
                                                     Consumer& consumer, Committer& committer,
                                                     RunnerOptions options = {});
  /// Drops what is not committed.
  virtual ~Runner() = default;

  /// One cycle: waits up to `timeout_ms` for records, moves work along, and commits if it is time.
  /// The first also finds the positions and joins the group. An outage is no failure: the
  /// cycle gets nowhere, and `Metrics::waiting_for` says why. Nor is losing partitions.
  ///
  /// After any failure, uncommitted work has been dropped and the next cycle reads it again.
  virtual arrow::Status RunOnce(int64_t timeout_ms = 100) = 0;

  /// Commits everything read so far, and waits for that.
  virtual arrow::Status Flush() = 0;

  /// Cycles until `stop` is requested or `done()`, then flushes. Retryable failures are waited out.
  virtual arrow::Status Run(const std::stop_token& stop) = 0;

  virtual bool done() const = 0;

  /// The committed positions of the partitions that this runner holds.
  virtual Positions positions() const = 0;

  /// Any thread may call this one.
  virtual Metrics metrics() const = 0;
};

}  // namespace tailrace
