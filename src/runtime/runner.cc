#include "tailrace/runtime/runner.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "runtime/barrier_gate.h"
#include "runtime/group_marks.h"
#include "runtime/job_queue.h"
#include "runtime/publisher.h"
#include "runtime/run_end.h"
#include "runtime/stage_inputs.h"
#include "runtime/stage_reader.h"
#include "runtime/stage_watch.h"
#include "runtime/time_keeper.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"
#include "tailrace/base/waiter.h"

namespace tailrace {
namespace {

/// After an assignment, so that a takeover shows soon.
constexpr int64_t kFirstCommitMs = 500;
constexpr int64_t kRefreshEveryMs = 2000;
/// Less than this is finished before the next poll, which then finds a larger batch.
constexpr int64_t kTrickleBytes = 256 << 10;

class StageRunner final : public Runner {
 public:
  StageRunner(Cluster& cluster, Consumer& consumer, Committer& committer, RunnerOptions options)
      : cluster_(cluster),
        consumer_(consumer),
        committer_(committer),
        options_(std::move(options)),
        clock_(*options_.clock),
        commit_every_ms_(options_.commit_every_ms.value_or(committer.default_commit_every_ms())) {}

  ~StageRunner() override { give_up_.request_stop(); }

  arrow::Status Build(const Topology& topology) {
    ARROW_ASSIGN_OR_RAISE(execution_,
                          Execution::Make(topology, committer_, waiter_,
                                          {options_.on_bad_record, options_.max_bad_in_a_row, true},
                                          {options_.pipeline, options_.checkpoints.get(),
                                           options_.state_budget.get(), &clock_}));
    state_ = execution_->state();
    if (state_ && !committer_.fences()) {
      return ConfigFault(
          "state and repartitions need exactly-once commits. Give the committer a "
          "transactional producer");
    }
    inputs_.emplace(*execution_, cluster_, committer_, options_, consumer_.group());
    jobs_.emplace(*execution_, options_.pool, held_);
    end_.emplace(*execution_, cluster_, committer_, options_, held_);
    publisher_.emplace(cluster_, *inputs_, options_, publish_waiter_);
    watch_.emplace(*execution_, *inputs_, cluster_, committer_, options_, held_);
    if (state_) time_.emplace(*state_, cluster_, consumer_, committer_, options_, held_, *end_);
    if (options_.barriers) {
      barriers_.emplace(*options_.barriers, cluster_, consumer_, held_, state_, clock_);
    }
    reader_.emplace(StageReader::Parts{consumer_, committer_, *inputs_, *jobs_, *watch_, held_,
                                       barriers_ ? &*barriers_ : nullptr, waiter_, clock_,
                                       [this] { return CommitAll(); }});
    return arrow::Status::OK();
  }

  arrow::Status RunOnce(int64_t timeout_ms) override {
    const arrow::Status status = Guard(Cycle(timeout_ms));
    return IsSetback(status) ? arrow::Status::OK() : status;
  }

  arrow::Status Flush() override {
    // After a failure the state may hold records that the positions have gone back from.
    return recovery_ == Recovery::kNone ? Guard(CommitAll()) : arrow::Status::OK();
  }

  arrow::Status Run(const std::stop_token& stop) override {
    Waiter patience(stop, clock_);
    while (!stop.stop_requested() && !done()) {
      const arrow::Status status = patience.Retry([&] { return RunOnce(100); });
      if (!status.IsCancelled() || !stop.stop_requested()) ARROW_RETURN_NOT_OK(status);
    }
    bool dropped = false;
    for (const auto& [partition, held] : held_) dropped |= DropWaiting(partition);
    const arrow::Status status = patience.Retry([&] { return Flush(); });
    if (dropped) recovery_ = std::max(recovery_, Recovery::kRewind);  // For a later cycle.
    if (status.ok()) publisher_->Trim();
    if (status.ok() && done() && time_) time_->LogOpenWindows();
    return IsSetback(status) ? arrow::Status::OK() : status;
  }

  bool done() const override { return end_->done(); }

  Positions positions() const override { return PositionsOf(held_, &Held::committed); }

  Metrics metrics() const override {
    Metrics metrics = watch_->Read();
    for (const auto& [waiter, wait] : {std::pair(&waiter_, Wait::kOutput),
                                       {&publish_waiter_, Wait::kCommit},
                                       {&outage_, Wait::kInput},
                                       {&reader_->parked(), Wait::kSchema}}) {
      if (metrics.wait != Wait::kNone) break;
      metrics.waiting_for = waiter->reason();
      if (!metrics.waiting_for.empty()) metrics.wait = wait;
    }
    return metrics;
  }

 private:
  enum class Recovery : uint8_t { kNone, kRewind, kRejoin };

  bool manual() const { return !options_.partitions.empty(); }

  /// A failure that going back to the last commit mends.
  bool IsSetback(const arrow::Status& status) const {
    return FailureOf(status) == Failure::kStale ||
           (FailureOf(status) == Failure::kFenced && !manual());
  }

  /// Makes one attempt at a step that an outage merely puts off. Returns whether it is done.
  arrow::Result<bool> Attempt(const std::function<arrow::Status()>& step) {
    const int64_t began_ms = clock_.SteadyMs();
    const arrow::Status status = step();
    if (FailureOf(status) != Failure::kRetryable) {
      ARROW_RETURN_NOT_OK(status);
      if (!refresh_fails_) outage_.Clear();
      return true;
    }
    outage_.Note(status.message(), clock_.SteadyMs() - began_ms);
    clock_.SleepMs(kStepMs);
    return false;
  }

  arrow::Status Cycle(int64_t timeout_ms) {
    if (!opened_ || recovery_ != Recovery::kNone || (manual() && held_.empty())) {
      ARROW_ASSIGN_OR_RAISE(const bool ready, Attempt([&] { return GetReady(); }));
      if (!ready) return arrow::Status::OK();
    }
    if (done()) return arrow::Status::OK();
    if (clock_.SteadyMs() >= refresh_at_ms_) {
      refresh_at_ms_ = clock_.SteadyMs() + kRefreshEveryMs;
      ARROW_RETURN_NOT_OK(Attempt([&] {
        arrow::Status status = Refresh();
        refresh_fails_ = FailureOf(status) == Failure::kRetryable;
        return status;
      }));
    }

    const int64_t bytes_before = jobs_->bytes();
    ARROW_ASSIGN_OR_RAISE(Polled polled, reader_->Poll(PollTimeoutMs(timeout_ms)));
    if (polled.rebalance) return Answer(*polled.rebalance);
    just_recovered_ = false;
    ARROW_RETURN_NOT_OK(reader_->Accept(polled.batches));
    ARROW_RETURN_NOT_OK(PassCut());
    if (commit_every_ms_ == 0 || end_->Reached()) {
      ARROW_RETURN_NOT_OK(CommitAll());
    } else {
      ARROW_RETURN_NOT_OK(Advance(/*wait=*/jobs_->bytes() - bytes_before < kTrickleBytes));
      ARROW_RETURN_NOT_OK(CommitIfDue());
    }
    ARROW_RETURN_NOT_OK(KeepTime());
    return Finish();
  }

  arrow::Status GetReady() {
    if (recovery_ != Recovery::kNone) ARROW_RETURN_NOT_OK(Recover());
    if (!opened_) {
      ARROW_ASSIGN_OR_RAISE(const Positions stored, inputs_->Open());
      end_->Begin(inputs_->backlog());
      if (end_->backlog().empty()) ARROW_RETURN_NOT_OK(end_->Look());
      opened_ = true;
      refresh_at_ms_ = clock_.SteadyMs() + kRefreshEveryMs;
      // The last run may have ended between its commit and the copy. It fails if others run.
      if (done()) {
        ARROW_UNUSED(
            cluster_.WriteGroup(consumer_.group(), MarkedOffsets(stored, options_.lake_id)));
        return arrow::Status::OK();
      }
    }
    if (!manual()) return reader_->FollowTopics();
    return held_.empty() ? Take(options_.partitions) : arrow::Status::OK();
  }

  arrow::Status Refresh() {
    ARROW_RETURN_NOT_OK(inputs_->Refresh(positions()));
    ARROW_RETURN_NOT_OK(reader_->CheckBacklog(end_->backlog()));
    return manual() ? arrow::Status::OK() : reader_->FollowTopics();
  }

  /// The wait for records ends when a commit is due.
  int64_t PollTimeoutMs(int64_t timeout_ms) const {
    if (!jobs_->empty() || !Unsealed()) return timeout_ms;
    return std::clamp<int64_t>(commit_at_ms_ - clock_.SteadyMs(), 1,
                               std::max<int64_t>(1, timeout_ms));
  }

  /// For a partition that is being left. Batches out of their turn would only swell its state.
  bool DropWaiting(const TopicPartition& partition) {
    return jobs_->order() && held_.contains(partition) && jobs_->order()->Drop(partition);
  }

  arrow::Status Answer(const Rebalance& rebalance) {
    if (rebalance.kind == Rebalance::Kind::kLost) {
      size_t lost = 0;
      for (const TopicPartition& partition : rebalance.partitions) lost += held_.erase(partition);
      if (lost > 0) return Stale("partitions were lost, to another copy or with their topic");
    }
    if (rebalance.kind == Rebalance::Kind::kRevoked) {
      for (const TopicPartition& partition : rebalance.partitions) DropWaiting(partition);
    }
    // A member that the group has dropped can commit nothing until it has answered.
    if (!just_recovered_ && (!rebalance.partitions.empty() || state_)) {
      ARROW_RETURN_NOT_OK(CommitAll());
    }
    if (state_) jobs_->Clear();
    if (barriers_) ARROW_RETURN_NOT_OK(barriers_->Reset());
    if (rebalance.kind == Rebalance::Kind::kAssigned) {
      return Attempt([&] { return Take(rebalance.partitions); }).status();
    }
    for (const TopicPartition& partition : rebalance.partitions) held_.erase(partition);
    if (state_) state_->Release(rebalance.partitions);
    for (const TopicPartition& partition : rebalance.partitions) {
      const auto numbers =
          std::views::keys(held_) | std::views::transform(&TopicPartition::partition);
      if (!std::ranges::contains(numbers, partition.partition))
        execution_->Release(partition.partition);
    }
    return consumer_.Unassign(rebalance.partitions);
  }

  arrow::Status Take(const std::vector<TopicPartition>& partitions) {
    // The group refuses offsets while it rebalances, and no later commit need follow.
    Mirror(positions(), 0);
    if (partitions.empty()) watch_->NoteAssigned();
    if (partitions.empty()) return Restore({}) & consumer_.Assign({});
    ARROW_ASSIGN_OR_RAISE(const Positions claimed, inputs_->Claim(partitions));
    ARROW_RETURN_NOT_OK(Restore(claimed));
    Offsets starts;
    for (const auto& [partition, position] : claimed) starts[partition] = position.next_offset;
    ARROW_RETURN_NOT_OK(consumer_.Assign(starts));
    for (const auto& [partition, position] : claimed) {
      held_[partition] = {position, position, position, position.next_offset,
                          inputs_->ends().at(partition)};
    }
    commit_at_ms_ = clock_.SteadyMs() + std::min(kFirstCommitMs, commit_every_ms_);
    end_->NoteCommitted(claimed);
    Mirror(claimed, 0);
    watch_->NoteAssigned();
    return arrow::Status::OK();
  }

  arrow::Status Restore(const Positions& positions) {
    if (!state_) return arrow::Status::OK();
    const int64_t began_ms = clock_.SteadyMs();
    arrow::Status status = state_->Take(positions);
    if (!status.ok()) return inputs_->UnlessMovedOn(positions, status);
    watch_->NoteRestore(clock_.SteadyMs() - began_ms);
    return status;
  }

  /// Delivers the jobs that are done. With `wait`, waits a little for one at least.
  arrow::Status Advance(bool wait) {
    for (; !jobs_->empty(); wait = jobs_->bytes() < kTrickleBytes) {
      ARROW_ASSIGN_OR_RAISE(JobQueue::Entry * entry, jobs_->Ready(wait ? kStepMs : 0));
      if (!entry || (entry->job.wants_columns() && reader_->Sampling())) break;
      // Writing on while a commit is stuck would take memory without bound.
      if (!committer_.writes_during_commit() || committer_.wants_commit()) {
        ARROW_RETURN_NOT_OK(Reap(wait ? kStepMs : 0));
        if (publisher_->busy()) break;
      }
      ARROW_RETURN_NOT_OK(Deliver(*entry));
      if (CommitIsDue()) break;
    }
    return arrow::Status::OK();
  }

  arrow::Status Deliver(JobQueue::Entry& entry) {
    Held& held = held_.at(entry.job.input.origin());
    if (!entry.waiting_for.empty()) return reader_->Park(entry);
    if (entry.job.wants_columns()) {
      reader_->EndSampling();
      ARROW_RETURN_NOT_OK(Reap(std::nullopt));
      return jobs_->Evolve([&] { return CommitDelivered(); });
    }
    ARROW_RETURN_NOT_OK(execution_->Deliver(entry.job, held.delivered));
    held.delivered.next_offset = entry.next_offset;
    held.stuck = false;
    tally_ += entry.job.tally;
    jobs_->Pop();
    return arrow::Status::OK();
  }

  bool Unsealed() const {
    return std::ranges::any_of(std::views::values(held_), [&](const Held& held) {
      return held.delivered != held.sealed || (state_ && state_->dirty());
    });
  }

  bool CommitIsDue() const {
    return !publisher_->busy() && (clock_.SteadyMs() >= commit_at_ms_ || committer_.wants_commit());
  }

  arrow::Status CommitIfDue() {
    ARROW_RETURN_NOT_OK(Reap(0));
    ARROW_RETURN_NOT_OK(Settle(/*now=*/false));  // Here, even if commits follow without a gap.
    if (CommitIsDue()) ARROW_RETURN_NOT_OK(Seal());
    return Reap(0);
  }

  arrow::Status CommitDelivered() {
    ARROW_RETURN_NOT_OK(Reap(std::nullopt));
    ARROW_RETURN_NOT_OK(Seal());
    return Reap(std::nullopt);
  }

  arrow::Status CommitAll() {
    const int64_t commits_before = watch_->commits();
    jobs_->Flush();
    while (!jobs_->empty()) {
      // Slow work must not keep a transaction open until it times out.
      if (commit_every_ms_ > 0 && clock_.SteadyMs() >= commit_at_ms_) {
        ARROW_RETURN_NOT_OK(CommitDelivered());
      }
      ARROW_ASSIGN_OR_RAISE(JobQueue::Entry * entry, jobs_->Ready(kStepMs));
      if (!entry) continue;
      if (!committer_.writes_during_commit()) ARROW_RETURN_NOT_OK(Reap(std::nullopt));
      ARROW_RETURN_NOT_OK(Deliver(*entry));
    }
    ARROW_RETURN_NOT_OK(CommitDelivered());
    if (Unsealed()) ARROW_RETURN_NOT_OK(CommitDelivered());  // To name a compaction.
    if (watch_->commits() != commits_before) Mirror(positions(), kRefreshEveryMs);
    return arrow::Status::OK();
  }

  /// Starts to commit what has been delivered, if anything. No commit may be under way.
  arrow::Status Seal() {
    StageState::Checkpoint checkpoint;
    if (state_) {
      Positions delivered = PositionsOf(held_, &Held::delivered);
      ARROW_ASSIGN_OR_RAISE(checkpoint, state_->Seal(delivered));
      for (auto& [partition, held] : held_) held.delivered = delivered.at(partition);
      tally_ += checkpoint.tally;
    }
    Positions next;
    for (auto& [partition, held] : held_) {
      if (held.delivered != held.sealed) next[partition] = held.sealed = held.delivered;
    }
    if (next.empty()) return arrow::Status::OK();
    ARROW_ASSIGN_OR_RAISE(std::shared_ptr<Commit> commit,
                          waiter_.RetryFor([&] { return committer_.Seal(next); }));
    commit_at_ms_ = clock_.SteadyMs() + commit_every_ms_;
    publisher_->Start(std::move(commit), std::move(checkpoint),
                      {std::move(next), std::exchange(tally_, {})});
    if (!state_ || !state_->wants_compaction()) return arrow::Status::OK();
    ARROW_RETURN_NOT_OK(Reap(std::nullopt));
    return state_->Compact();
  }

  /// Takes in the outcome of the commit under way, if it comes within the time.
  arrow::Status Reap(std::optional<int64_t> timeout_ms) {
    ARROW_ASSIGN_OR_RAISE(const auto published, publisher_->Reap(timeout_ms));
    if (!published) return arrow::Status::OK();
    for (const auto& [partition, position] : published->next) {
      if (held_.contains(partition)) held_[partition].committed = position;
    }
    end_->NoteCommitted(published->next);
    Mirror(published->next, 0);
    setbacks_ = 0;
    // After a slow commit the next would be due at once, and so would each take just one batch.
    commit_at_ms_ = std::max(
        commit_at_ms_, published->ended_at_ms + std::min(published->took_ms, commit_every_ms_));
    watch_->NoteCommit(*published);
    return arrow::Status::OK();
  }

  /// The group's offsets are only for lag monitors, so a failure waits for the next commit.
  void Mirror(const Positions& committed, int64_t timeout_ms) {
    if (committer_.commits_group_offsets() || held_.empty()) return;
    ARROW_UNUSED(consumer_.Commit(MarkedOffsets(committed, options_.lake_id), timeout_ms));
  }

  /// Moves a run with `until_end` on to its next step, if it is time.
  arrow::Status Finish() {
    while (end_->WantsLook(clock_.SteadyMs())) {
      ARROW_RETURN_NOT_OK(CommitAll());
      ARROW_RETURN_NOT_OK(Settle(/*now=*/true));
      ARROW_RETURN_NOT_OK(CommitAll());
      ARROW_RETURN_NOT_OK(Attempt([&] { return end_->Look(); }));
    }
    return arrow::Status::OK();
  }

  arrow::Status Settle(bool now) {
    if (!time_) return arrow::Status::OK();
    return Attempt([&] { return time_->Settle(now, /*may_hear=*/!publisher_->busy()); }).status();
  }

  arrow::Status KeepTime() {
    if (!time_) return arrow::Status::OK();
    ARROW_RETURN_NOT_OK(Settle(/*now=*/false));
    if (time_->Pace(jobs_->order())) commit_at_ms_ = 0;
    jobs_->Refill();
    const std::string& held_by = time_->Watch();
    watch_->NoteTime(held_by, time_->windows_wait_for());
    return arrow::Status::OK();
  }

  arrow::Status PassCut() {
    const Cut* cut = barriers_ ? barriers_->Aligned() : nullptr;
    if (!cut) return arrow::Status::OK();
    ARROW_RETURN_NOT_OK(CommitAll());
    // A decoder that is waiting may have sent its partition back.
    if (!barriers_->Aligned()) return arrow::Status::OK();
    if (state_) state_->KeepCut(cut->epoch, options_.barriers->keep_epochs);
    ARROW_RETURN_NOT_OK(CommitAll());
    return barriers_->Pass();
  }

  /// After any failure there is one way on: drop what is in memory and go back to the last commit.
  arrow::Status Guard(arrow::Status status) {
    if (status.ok()) return status;
    jobs_->Clear();
    const arrow::Status published = Reap(std::nullopt);
    const bool fenced =
        FailureOf(status) == Failure::kFenced || FailureOf(published) == Failure::kFenced;
    if (IsSetback(status) && !published.ok()) status = published;
    tally_ = {};
    reader_->EndSampling();
    for (Held& held : std::views::values(held_)) held.delivered = held.sealed = held.committed;
    recovery_ = std::max(recovery_, fenced ? Recovery::kRejoin : Recovery::kRewind);
    watch_->NoteFailure();
    if (IsSetback(status)) {
      Log(LogLevel::kWarning, status.message() + ". Going back to the last commit");
      clock_.SleepMs(std::min(setbacks_++ * kStepMs, kRefreshEveryMs));
    }
    return status;
  }

  arrow::Status Recover() {
    jobs_->Clear();
    ARROW_ASSIGN_OR_RAISE(const Positions stored, committer_.Rewind());
    execution_->Rewind();
    end_->NoteCommitted(stored);
    Offsets offsets;
    for (auto& [partition, held] : held_) {
      if (stored.contains(partition)) held.committed = stored.at(partition);
      held = {held.committed, held.committed, held.committed, held.committed.next_offset, held.end};
      offsets[partition] = held.read;
    }
    if (recovery_ == Recovery::kRewind) {
      ARROW_RETURN_NOT_OK(Restore(positions()));
      ARROW_RETURN_NOT_OK(consumer_.Seek(offsets));
    } else {
      held_.clear();
      ARROW_RETURN_NOT_OK(manual() ? consumer_.Unassign(options_.partitions) : consumer_.Rejoin());
    }
    if (barriers_) ARROW_RETURN_NOT_OK(barriers_->Reset());
    recovery_ = Recovery::kNone;
    just_recovered_ = true;
    commit_at_ms_ = 0;  // So that the first batch counts, whatever befalls the next.
    return arrow::Status::OK();
  }

  Cluster& cluster_;
  Consumer& consumer_;
  Committer& committer_;
  const RunnerOptions options_;
  Clock& clock_;
  const int64_t commit_every_ms_;

  std::stop_source give_up_;
  std::stop_callback<std::function<void()>> follow_give_up_{options_.give_up,
                                                            [this] { give_up_.request_stop(); }};
  Waiter waiter_{give_up_.get_token(), clock_};
  Waiter publish_waiter_{give_up_.get_token(), clock_};
  Waiter outage_{{}, clock_};

  std::unique_ptr<Execution> execution_;
  std::optional<StageInputs> inputs_;
  std::optional<JobQueue> jobs_;
  StageState* state_ = nullptr;
  std::optional<RunEnd> end_;
  std::optional<TimeKeeper> time_;
  std::optional<BarrierGate> barriers_;
  std::optional<Publisher> publisher_;

  bool opened_ = false;
  HeldPartitions held_;
  /// Of what is delivered but not sealed.
  Tally tally_;
  Recovery recovery_ = Recovery::kNone;
  /// Nothing has been read since, so a rebalance needs no commit.
  bool just_recovered_ = false;
  /// Since the last commit.
  int64_t setbacks_ = 0;
  int64_t commit_at_ms_ = 0;
  int64_t refresh_at_ms_ = 0;
  /// While it does, the success of a step that needs no broker does not end the outage.
  bool refresh_fails_ = false;

  std::optional<StageWatch> watch_;
  std::optional<StageReader> reader_;
};

}  // namespace

arrow::Result<std::unique_ptr<Runner>> Runner::Make(const Topology& topology, Cluster& cluster,
                                                    Consumer& consumer, Committer& committer,
                                                    RunnerOptions options) {
  if (options.pipeline.empty()) options.pipeline = consumer.group();
  auto runner = std::make_unique<StageRunner>(cluster, consumer, committer, std::move(options));
  ARROW_RETURN_NOT_OK(runner->Build(topology));
  return runner;
}

}  // namespace tailrace
