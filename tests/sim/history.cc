#include "sim/history.h"

#include <algorithm>
#include <list>

#include <fmt/format.h>

#include "pipeline/stages.h"
#include "pipeline/state_setup.h"
#include "sim/catalog_server.h"
#include "sim/clients.h"
#include "sim/feed.h"
#include "sim/simulated_disk.h"
#include "sim/verdict.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"
#include "tailrace/base/waiter.h"
#include "tailrace/lake/admin.h"
#include "tailrace/pipeline/pipeline_file.h"
#include "tailrace/runtime/barriers.h"
#include "topology/placement.h"

namespace tailrace::sim {
namespace {

using std::chrono::milliseconds;

/// How long processes that meet no fault may take over what is left.
constexpr int64_t kPatienceMs = 60'000;

struct Planned {
  PipelineSpec spec;
  Topology topology;
};

/// Planning takes longer than a history does, so each job's is kept.
arrow::Result<Planned> PlanOf(const Job& job) {
  static std::map<std::string, Planned> plans;
  if (plans.contains(job.name)) return plans.at(job.name);
  PipelineDraft draft = ParsePipelineFile(PipelineFileOf(job), "/job.toml");
  ARROW_ASSIGN_OR_RAISE(const Plan plan, PlanPipeline(draft.spec, nullptr, draft.problems));
  ARROW_RETURN_NOT_OK(draft.problems.ToStatus());
  return plans[job.name] = {draft.spec, plan.topology};
}

/// One stage in one process.
struct Copy {
  const StageSpec* stage;
  Process* process = nullptr;
  std::stop_source stop;
  const Runner* runner = nullptr;
  arrow::Status status;
};

class History {
 public:
  History(World& world, const Job& job, Planned planned)
      : world_(world), job_(job), spec_(std::move(planned.spec)), plan_(planned.topology) {}

  ~History() {
    for (Copy& copy : copies_) copy.stop.request_stop();
    world_.KillAll();
  }

  arrow::Status Run() {
    ARROW_RETURN_NOT_OK(Configure());
    world_.set_rates(ChooseRates());
    for (int64_t steps = world_.Between(10, 60); steps > 0; --steps) {
      feed_.SendSome();
      Disturb();
      ARROW_RETURN_NOT_OK(Supervise());
    }
    feed_.Finish();
    world_.set_rates({});
    ARROW_RETURN_NOT_OK(Await("catch up", [&] { return HasCaughtUp(); }));

    wanted_copies_ = 0;
    ARROW_RETURN_NOT_OK(Await("stop", [&] { return copies_.empty(); }));
    // A backlog, so that the last run has more to do than to close windows.
    for (int64_t steps = world_.Between(0, 5); steps > 0; --steps) feed_.SendSome();
    feed_.Finish();
    wanted_copies_ = world_.Between(1, 2);
    draining_ = true;
    world_.set_rates(ChooseRates());
    world_.After(world_.Between(0, 2000), [&world = world_] { world.set_rates({}); });
    ARROW_RETURN_NOT_OK(
        Await("drain", [&] { return copies_.empty() && drained_.size() == stages_.size(); }));

    world_.KillAll();  // A last power cut.
    std::shared_ptr<Lake> lake;
    if (spec_.lake) {
      ARROW_ASSIGN_OR_RAISE(lake, Lake::OpenIfExists(*spec_.lake));
    }
    return Judge(job_, feed_.events(), broker_, lake.get());
  }

 private:
  arrow::Status Configure() {
    spec_.kafka.properties = {{"session.timeout.ms", std::to_string(world_.Between(500, 2000))},
                              {"heartbeat.interval.ms", std::to_string(world_.Between(50, 300))}};
    spec_.commit_every = milliseconds(world_.OneIn(8) ? 0 : world_.Between(50, 1000));
    clients_.set_transaction_timeout_ms(spec_.commit_every->count() + world_.Between(1000, 3000));
    if (world_.OneIn(2)) spec_.state.emplace().store = "/state";
    if (spec_.lake && world_.OneIn(2)) spec_.lake->keep_snapshots = milliseconds(1000);
    ARROW_RETURN_NOT_OK(CountPartitions(spec_, *clients_.MakeCluster(), plan_));
    stages_ = StagesOf(spec_, plan_);
    wanted_copies_ = world_.Between(1, 3);
    return arrow::Status::OK();
  }

  /// Leaving some faults out lets the others get further.
  FaultRates ChooseRates() {
    const auto rate = [&](int64_t least) {
      return world_.OneIn(3) ? 0 : world_.Between(least, 8 * least);
    };
    return {.crash = rate(500),
            .freeze = rate(300),
            .delay = rate(300),
            .refusal = rate(100),
            .lost_reply = rate(100),
            .disk_error = rate(500)};
  }

  /// The faults that come from outside a request.
  void Disturb() {
    if (world_.OneIn(10)) wanted_copies_ = world_.Between(1, 3);
    if (world_.OneIn(30)) broker_.Compact();
    if (world_.OneIn(100)) broker_.ExpireGroupOffsets();
    if (world_.OneIn(40)) {
      world_.StartOutage(static_cast<Service>(world_.Between(0, 2)), world_.Between(1, 3000));
    }
    if (world_.OneIn(40) && !copies_.empty()) {
      world_.Note("cut off");
      copies_.front().process->cut_off_until_ms = world_.SteadyMs() + world_.Between(1, 4000);
    }
    if (world_.OneIn(100) && !job_.partitioned && !HasStatefulNodes(plan_)) {
      world_.Note("new partition");
      broker_.topics().at("a").logs.emplace_back();
    }
    if (spec_.lake && world_.OneIn(15)) RunCommand("upkeep", [this] { return KeepUp(); });
    if (BarriersFor(spec_, stages_[0], stages_) && world_.OneIn(30)) {
      RunCommand("cut", [this] { return Cut(); });
    }
  }

  /// It may give up during an outage.
  void RunCommand(const char* name, const std::function<arrow::Status()>& command) {
    world_.Spawn(name, [this, command] {
      const arrow::Status status = command();
      const Process& process = world_.current();
      if (FailureOf(status) == Failure::kOther && !process.killed && !process.excused) {
        command_failure_ &= At(process.name, status);
      }
    });
  }

  arrow::Status Cut() {
    const auto cluster = clients_.MakeCluster();
    ARROW_ASSIGN_OR_RAISE(const auto topics, cluster->DescribeTopics(job_.topics));
    ARROW_RETURN_NOT_OK(MakeCut(*cluster, spec_.kafka, BarrierGroup(spec_), PartitionsOf(topics)));
    world_.Note("cut");
    return arrow::Status::OK();
  }

  arrow::Status KeepUp() {
    ARROW_ASSIGN_OR_RAISE(const LakeAdmin admin, LakeAdmin::Open(*spec_.lake));
    UpkeepCounts counts;
    ARROW_RETURN_NOT_OK(admin.Compact({}, counts));
    if (counts.files_replaced > 0) world_.Note("table compaction");
    return admin.Expire(counts).status();
  }

  /// Lets some time pass, and then starts and stops copies as an orchestrator would.
  arrow::Status Supervise() {
    world_.SleepMs(world_.Between(1, 300));
    for (const Copy& copy : copies_) {
      const Process& process = *copy.process;
      if (process.killed || process.excused || copy.status.ok()) continue;
      return At(process.name + " stopped by itself", copy.status);
    }
    copies_.remove_if([](const Copy& copy) { return copy.process->ended; });
    for (const StageSpec& stage : stages_) {
      int64_t running = 0;
      for (Copy& copy : copies_) {
        if (copy.stage != &stage || copy.process->killed || copy.stop.stop_requested()) continue;
        if (++running > wanted_copies_) copy.stop.request_stop();
      }
      if (running < wanted_copies_ && !drained_.contains(stage.name)) Start(stage);
    }
    return command_failure_;
  }

  void Start(const StageSpec& stage) {
    Copy& copy = copies_.emplace_back(&stage);
    copy.process =
        &world_.Spawn(stage.name, [&] { copy.status = Catching([&] { return RunCopy(copy); }); });
  }

  arrow::Status RunCopy(Copy& copy) {
    const StageSpec& stage = *copy.stage;
    const auto cluster = clients_.MakeCluster();
    std::shared_ptr<Lake> lake;
    RunnerOptions options{.commit_every_ms = CommitEveryMs(spec_, stage),
                          .until_end = draining_,
                          .drain = draining_,
                          .pipeline = spec_.name,
                          .upstream_done = [this] { return drained_.contains("topics"); },
                          .barriers = BarriersFor(spec_, stage, stages_),
                          .own_topics = OwnTopics(spec_, stages_),
                          .pool = world_.OneIn(4) ? nullptr : &pool_};
    if (spec_.lake) {
      ARROW_ASSIGN_OR_RAISE(lake,
                            Waiter().RetryFor([&] { return Lake::OpenOrCreate(*spec_.lake); }));
      options.lake_id = lake->id();
    }
    if (KeepsState(stage.topology)) {
      ARROW_ASSIGN_OR_RAISE(options.checkpoints, StoreFor(spec_, stage));
    }
    ARROW_ASSIGN_OR_RAISE(const StageClients clients,
                          ConnectStage(spec_, stage, *cluster, lake, nullptr));
    ARROW_ASSIGN_OR_RAISE(const auto runner,
                          Runner::Make(stage.topology, *cluster, *clients.consumer,
                                       *clients.committer, std::move(options)));
    copy.runner = runner.get();
    const arrow::Status status = Catching([&] { return runner->Run(copy.stop.get_token()); });
    copy.runner = nullptr;
    if (status.ok() && runner->done() && !copy.process->killed) drained_.insert(stage.name);
    return status.IsCancelled() && copy.stop.stop_requested() ? arrow::Status::OK() : status;
  }

  bool HasCaughtUp() {
    Offsets committed;
    for (const Copy& copy : copies_) {
      if (!copy.runner) continue;
      for (const auto& [partition, position] : copy.runner->positions()) {
        committed[partition] = std::max(committed[partition], position.next_offset);
      }
    }
    return std::ranges::all_of(feed_.events(), [&](const Event& event) {
      return committed[event.partition] > event.offset;
    });
  }

  arrow::Status Await(const char* what, const std::function<bool()>& is_done) {
    world_.Trace(fmt::format("waits for the copies to {}", what));
    const int64_t deadline_ms = world_.SteadyMs() + kPatienceMs;
    while (!is_done()) {
      if (world_.SteadyMs() > deadline_ms) return arrow::Status::Invalid("copies did not ", what);
      ARROW_RETURN_NOT_OK(Supervise());
    }
    return arrow::Status::OK();
  }

  World& world_;
  const Job& job_;
  PipelineSpec spec_;
  Topology plan_;
  Broker broker_{world_};
  Clients clients_{broker_};
  SimulatedDisk disk_{world_};
  CatalogServer catalog_{world_};
  /// Only commits are large enough to use it.
  ThreadPool pool_{1};
  Feed feed_{broker_, job_};
  std::vector<StageSpec> stages_;
  std::list<Copy> copies_;
  /// Of each stage.
  int64_t wanted_copies_ = 0;
  bool draining_ = false;
  std::set<std::string> drained_;
  arrow::Status command_failure_;
};

}  // namespace

Outcome RunHistory(uint64_t seed, bool verbose) {
  const Job& job = Jobs()[seed % Jobs().size()];
  auto planned = PlanOf(job);
  if (!planned.ok()) return {job.name, planned.status()};
  World world(seed, verbose);
  SetLogHandler([&](LogLevel, std::string_view line) {
    if (verbose) fmt::println("{:6} {:10} logs: {}", world.SteadyMs(), world.current().name, line);
  });
  const arrow::Status verdict = History(world, job, *std::move(planned)).Run();
  SetLogHandler(nullptr);
  return {job.name, verdict, world.counts(), world.trace_hash()};
}

}  // namespace tailrace::sim
