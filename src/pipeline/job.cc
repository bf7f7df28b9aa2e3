#include "tailrace/pipeline/job.h"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/log_setup.h"
#include "base/memory.h"
#include "base/text.h"
#include "pipeline/connect/connector.h"
#include "pipeline/connect/takeover.h"
#include "pipeline/stages.h"
#include "pipeline/state_setup.h"
#include "pipeline/total_metrics.h"
#include "state/process_budget.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"
#include "tailrace/base/waiter.h"
#include "tailrace/lake/upkeep.h"
#include "tailrace/pipeline/inspect.h"
#include "topology/placement.h"
#include "topology/stage_state.h"
#include "topology/topic_writer.h"

namespace tailrace {
namespace {

/// How long a stop waits for an outage to end.
constexpr std::chrono::seconds kGrace{5};
constexpr std::chrono::seconds kLogRepeatsEvery{5};

struct Stage {
  StageSpec spec;
  StageClients clients;
  std::unique_ptr<Runner> runner;  // Null once the stage has ended.
  Metrics last_metrics;
};

MemoryLimit::Holds WhatIsHeld(const PipelineSpec& spec, const Topology& topology) {
  if (HasStatefulNodes(topology)) return MemoryLimit::Holds::kState;
  const auto upserts = [](const SinkSpec& sink) {
    return !sink.table.empty() && !sink.key.empty();
  };
  const bool mirrors =
      spec.lake && std::ranges::contains(spec.sources, std::optional(Envelope::kDebezium),
                                         &SourceSpec::envelope);
  return mirrors || std::ranges::any_of(spec.sinks, upserts) ? MemoryLimit::Holds::kIndex
                                                             : MemoryLimit::Holds::kNothing;
}

}  // namespace

class PipelineJob::State {
 public:
  State(PipelineSpec spec, Problems problems, JobOptions options)
      : spec_(std::move(spec)), problems_(std::move(problems)), options_(options) {}

  arrow::Status Run(const std::stop_token& stop) {
    const std::stop_callback forward(stop, [this] { stop_.request_stop(); });
    const LogSource source(spec_.connector ? ShownName() : "");
    MemoryLimit memory(options_.memory_limit_bytes);
    arrow::Status status = Prepare(memory);
    std::optional<LakeUpkeep> upkeep;
    if (status.ok() && lake_) upkeep.emplace(lake_, *spec_.lake);
    ShowUpkeep(upkeep ? &*upkeep : nullptr);
    if (status.ok()) status = Catching([&] { return WithLine(RunStages()); });
    if (status.ok() && upkeep) upkeep->Finish(stop);
    ShowUpkeep(nullptr);
    if (status.IsCancelled() && stop.stop_requested()) {
      Log(LogLevel::kWarning,
          status.message() + ". Records that were not committed will be read again");
      return arrow::Status::OK();
    }
    return spec_.connector ? connect::InConnectsWords(status) : status;
  }

  JobMetrics metrics() const {
    const std::scoped_lock lock(mutex_);
    JobMetrics metrics{.name = name_,
                       .upkeep = upkeep_ ? upkeep_->metrics() : last_upkeep_,
                       .state_limit_bytes = state_limit_bytes_};
    for (const Stage& stage : stages_) {
      metrics.stages[stage.spec.name] = stage.runner ? stage.runner->metrics() : stage.last_metrics;
    }
    metrics.total = TotalMetrics(metrics.stages);
    if (stages_.empty()) metrics.total.waiting_for = waiter_.reason();
    return metrics;
  }

 private:
  void ShowUpkeep(const LakeUpkeep* upkeep) {
    const std::scoped_lock lock(mutex_);
    if (upkeep_) last_upkeep_ = upkeep_->metrics();
    upkeep_ = upkeep;
  }

  std::string ShownName() const { return spec_.connector ? spec_.connector->name : spec_.name; }

  arrow::Status Prepare(MemoryLimit& memory) {
    if (spec_.connector)
      ARROW_RETURN_NOT_OK(waiter_.Retry([&] { return connect::TakeOver(spec_, problems_); }));
    const auto registry = RegistryFor(spec_.kafka);
    ARROW_ASSIGN_OR_RAISE(Plan plan, waiter_.RetryFor([&] {
      return CheckPipeline(spec_, problems_, registry.ValueOr(nullptr));
    }));
    ARROW_RETURN_NOT_OK(problems_.ToStatus());
    ARROW_RETURN_NOT_OK(registry.status());
    ARROW_RETURN_NOT_OK(memory.ShareOut(std::ssize(StagesOf(spec_, plan.topology)),
                                        WhatIsHeld(spec_, plan.topology)));
    if (*registry)
      ARROW_RETURN_NOT_OK(WithLine(waiter_.Retry([&] { return Prewarm(plan.topology); })));
    ARROW_ASSIGN_OR_RAISE(cluster_, MakeCluster(spec_.kafka));
    if (spec_.lake) {
      ARROW_ASSIGN_OR_RAISE(lake_,
                            waiter_.RetryFor([&] { return Lake::OpenOrCreate(*spec_.lake); }));
      spec_.name = ResolveName(spec_.name, lake_.get());
    }
    pool_.emplace(options_.threads > 0 ? options_.threads : ThreadPool::DefaultThreads());
    std::vector<Stage> stages;
    ARROW_RETURN_NOT_OK(
        waiter_.Retry([&] { return CountPartitions(spec_, *cluster_, plan.topology); }));
    const std::vector<StageSpec> specs = StagesOf(spec_, plan.topology);
    for (const StageSpec& spec : specs) {
      Stage& stage = stages.emplace_back(spec);
      ARROW_ASSIGN_OR_RAISE(stage.clients,
                            ConnectStage(spec_, stage.spec, *cluster_, lake_, &*pool_));
      ARROW_ASSIGN_OR_RAISE(RunnerOptions options, MakeRunnerOptions(spec, specs));
      ARROW_ASSIGN_OR_RAISE(stage.runner,
                            Runner::Make(spec.topology, *cluster_, *stage.clients.consumer,
                                         *stage.clients.committer, std::move(options)));
    }
    ARROW_RETURN_NOT_OK(WithLine(CheckEdits(stages)));
    const std::scoped_lock lock(mutex_);
    stages_ = std::move(stages);
    name_ = ShownName();
    state_limit_bytes_ = BytesForState();
    return arrow::Status::OK();
  }

  /// Each stage checks its own, but an edit that one refuses must not have let the other begin.
  arrow::Status CheckEdits(const std::vector<Stage>& stages) {
    const auto is_stateful = [](const Stage& stage) {
      return !PrintOf(stage.spec.topology).empty();
    };
    if (stages.size() < 2 || std::ranges::none_of(stages, is_stateful)) return arrow::Status::OK();
    for (const Stage& stage : stages) {
      ARROW_ASSIGN_OR_RAISE(const auto stored,
                            waiter_.RetryFor([&] { return stage.clients.committer->Stored(); }));
      ARROW_RETURN_NOT_OK(CheckSamePlan(stage.spec.topology, stored.value_or(Positions())));
    }
    return arrow::Status::OK();
  }

  /// Some faults show only once a stage runs. Their messages start with the node.
  arrow::Status WithLine(const arrow::Status& status) {
    if (FailureOf(status) != Failure::kConfig || problems_.file().empty()) return status;
    const auto blame = [&](const auto& sections, const char* section, const std::string& node) {
      for (const auto& each : sections) {
        const std::string place = node + " " + Quoted(each.name) + ": ";
        if (!status.message().starts_with(place)) continue;
        problems_.Add({section, each.name}, status.message().substr(place.size()));
      }
    };
    blame(spec_.sources, "source", "source");
    blame(spec_.views, "view", "node");
    blame(spec_.sinks, "sink", "sink");
    return problems_.ToStatus() & status;
  }

  arrow::Result<RunnerOptions> MakeRunnerOptions(const StageSpec& stage,
                                                 const std::vector<StageSpec>& stages) {
    RunnerOptions options;
    options.on_bad_record = spec_.on_bad_record;
    options.max_bad_in_a_row = spec_.max_bad_in_a_row.value_or(options.max_bad_in_a_row);
    options.commit_every_ms = CommitEveryMs(spec_, stage);
    options.until_end = options_.until_end || options_.drain;
    options.drain = options_.drain;
    options.pipeline = spec_.name;
    options.upstream_done = [this] { return topics_done_.load(); };
    if (KeepsState(stage.topology)) {
      ARROW_ASSIGN_OR_RAISE(options.checkpoints, StoreFor(spec_, stage));
    }
    options.state_budget = ProcessBudget();
    options.barriers = BarriersFor(spec_, stage, stages);
    if (lake_) options.lake_id = lake_->id();
    options.own_topics = OwnTopics(spec_, stages);
    if (spec_.connector) {
      options.check_group = [this] { return connect::CheckNoTask(*cluster_, spec_.name); };
    }
    options.follows_ends = options_.follows_ends;
    options.pool = &*pool_;
    options.give_up = give_up_.get_token();
    return options;
  }

  arrow::Status RunStages() {
    running_ = std::ssize(stages_);
    std::vector<std::jthread> threads;
    threads.reserve(stages_.size());
    for (Stage& stage : stages_) threads.emplace_back([&] { RunStage(stage); });

    std::unique_lock lock(mutex_);
    const auto all_ended = [&] { return running_ == 0; };
    while (!ended_.wait_for(lock, stop_.get_token(), kLogRepeatsEvery, all_ended) &&
           !stop_.stop_requested()) {
      lock.unlock();
      LogDueRepeats();
      lock.lock();
    }
    if (!ended_.wait_for(lock, kGrace, all_ended)) give_up_.request_stop();
    ended_.wait(lock, all_ended);
    return failure_;
  }

  void RunStage(Stage& stage) {
    const LogSource source(ShownName() + "/" + stage.spec.name);
    const arrow::Status status = Catching([&] { return stage.runner->Run(stop_.get_token()); });
    if (status.ok() && !stage.spec.to_lake) topics_done_ = stage.runner->done();
    std::unique_ptr<Runner> runner;
    {
      const std::scoped_lock lock(mutex_);
      stage.last_metrics = stage.runner->metrics();
      runner = std::move(stage.runner);
      if (!status.ok() && (failure_.ok() || failure_.IsCancelled())) failure_ = status;
    }
    if (!status.ok()) stop_.request_stop();
    // Leaves the group now, so that other processes do not wait for the stage that goes on.
    runner.reset();
    {
      const StageClients closing = std::move(stage.clients);
    }
    const std::scoped_lock lock(mutex_);
    --running_;
    ended_.notify_all();
  }

  PipelineSpec spec_;
  Problems problems_;
  const JobOptions options_;
  std::stop_source stop_;
  std::stop_source give_up_;
  Waiter waiter_{stop_.get_token()};
  std::unique_ptr<Cluster> cluster_;
  std::shared_ptr<Lake> lake_;
  std::optional<ThreadPool> pool_;
  std::atomic<bool> topics_done_ = false;

  mutable std::mutex mutex_;  // Guards what follows.
  std::condition_variable_any ended_;
  std::vector<Stage> stages_;
  std::string name_ = ShownName();
  int64_t state_limit_bytes_ = 0;
  const LakeUpkeep* upkeep_ = nullptr;
  std::optional<UpkeepMetrics> last_upkeep_;
  int64_t running_ = 0;
  arrow::Status failure_;
};

PipelineJob::PipelineJob(PipelineSpec spec, Problems problems, JobOptions options)
    : state_(std::make_unique<State>(std::move(spec), std::move(problems), options)) {}

PipelineJob::~PipelineJob() = default;

arrow::Status PipelineJob::Run(const std::stop_token& stop) { return state_->Run(stop); }

JobMetrics PipelineJob::metrics() const { return state_->metrics(); }

}  // namespace tailrace
