#include <algorithm>
#include <ranges>
#include <set>

#include <fmt/format.h>

#include "base/text.h"
#include "pipeline/connect/takeover.h"
#include "pipeline/rejects/order_guard.h"
#include "pipeline/rejects/witness.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"
#include "topology/graph.h"
#include "topology/keyed_feed.h"
#include "topology/row_counts.h"

namespace tailrace {
namespace rejects {
namespace {

constexpr int64_t kRunRecords = 8192;
constexpr int64_t kRunBytes = 1 << 20;
constexpr int kMaxSetbacks = 10;
constexpr size_t kMaxKindsKept = 100;

constexpr const char* kMeetsState =
    "it would feed a window, join or aggregate, whose state has moved on";
constexpr const char* kPartlyWritten = "it holds several rows, and some of them have been written";

using Kind = Verdict::Kind;

/// A node's refusal of a letter in this replay.
struct Refusal {
  int node;
  std::string_view reason;
  std::string_view detail;
};

std::vector<int> EndsToWrite(const Case& each) {
  std::vector<int> ends;
  for (const auto& [end, verdict] : each.verdicts) {
    if (verdict.kind == Kind::kWrite) ends.push_back(end);
  }
  return ends;
}

/// Letters that can go through a lane as one batch, and those among them that go nowhere.
struct LetterRun {
  /// Takes as many as it can from the front of `rest`. `ends_of` gives none to go nowhere.
  LetterRun(std::span<Case>& rest, int64_t max_records,
            const std::function<std::vector<int>(const Case&)>& ends_of) {
    RecordsBuilder builder;
    const Case* last = nullptr;
    size_t count = 0;
    for (; count < rest.size() && builder.size() < max_records && builder.bytes() < kRunBytes;
         ++count) {
      Case& each = rest[count];
      std::vector<int> its_ends = ends_of(each);
      if (its_ends.empty()) continue;
      if (last &&
          (each.node != node || its_ends != ends || each.letter->origin != last->letter->origin ||
           each.letter->offset <= last->letter->offset)) {
        break;
      }
      last = by_offset[each.letter->offset] = &each;
      node = each.node;
      ends = std::move(its_ends);
      builder.Append(each.letter->view());
    }
    if (last) records = builder.Finish(last->letter->origin);
    cases = rest.first(count);
    rest = rest.subspan(count);
  }

  std::span<Case> cases;
  Records records;
  std::map<int64_t, Case*> by_offset;
  int node = -1;
  std::vector<int> ends;
};

/// Replays one stage's letters.
class Replayer {
 public:
  Replayer(const StoredPipeline& pipeline, StoredStage stage, ReplayCounts& counts,
           const std::stop_token& stop)
      : pipeline_(pipeline),
        stage_(std::move(stage)),
        counts_(counts),
        stop_(stop),
        waiter_(stop),
        routes_(stage_.topology),
        box_(BoxOf(pipeline, stage_)) {}

  arrow::Status Run() {
    arrow::Status status;
    do {
      if (!status.ok())
        Log(LogLevel::kWarning, status.message() + ". Going back to the last commit");
      status = Waiter(stop_).Retry([&] { return Attempt(); });
    } while (FailureOf(status) == Failure::kStale && ++setbacks_ < kMaxSetbacks);
    for (const auto& [why, count] : kept_) counts_.kept[why] += count;
    if (FailureOf(status) != Failure::kFenced) return status;
    return arrow::Status::Invalid("the pipeline or another replay has been started, so this one ",
                                  "stops. What it has committed stands. Run it again later");
  }

 private:
  arrow::Status Attempt() {
    lanes_.clear();
    kept_.clear();
    unsealed_ = {};
    bool has_letters = false;
    // Only opening a topic ends the transaction that a killed replay has left in it.
    arrow::Status looked = box_->ForEach([&](const Letter& /*letter*/) {
      has_letters = true;
      return false;
    });
    if (looked.ok() && !has_letters) return looked;
    if (stage_.to_lake || FailureOf(looked) != Failure::kRetryable) ARROW_RETURN_NOT_OK(looked);

    ARROW_ASSIGN_OR_RAISE(const auto keyed_targets, FindKeyedTargets());
    if (!keyed_targets.empty()) ARROW_RETURN_NOT_OK(CheckStopped(keyed_targets.begin()->second[0]));
    positions_ = stage_.positions.value_or(Positions());
    ARROW_RETURN_NOT_OK(box_->Open(/*alone=*/!keyed_targets.empty()));
    ARROW_ASSIGN_OR_RAISE(const LetterOffsets all_letters,
                          keyed_targets.empty() ? LetterOffsets() : ListLetters());
    const GuardedStage guarded{pipeline_, stage_, routes_, *box_, all_letters, waiter_, stop_};
    for (;;) {
      ARROW_ASSIGN_OR_RAISE(const std::vector<Letter> letters, box_->NextRound());
      if (letters.empty()) return arrow::Status::OK();
      std::vector<Case> cases;
      cases.reserve(letters.size());
      for (const Letter& letter : letters) cases.push_back(Route(letter));
      ARROW_RETURN_NOT_OK(KeepPartlyWritten(cases));
      for (const auto& [target, sinks] : keyed_targets) {
        ARROW_RETURN_NOT_OK(GuardOrder(guarded, sinks, cases));
      }
      ARROW_RETURN_NOT_OK(Write(cases));
    }
  }

  arrow::Result<LetterOffsets> ListLetters() {
    LetterOffsets offsets;
    ARROW_RETURN_NOT_OK(box_->ForEach([&](const Letter& letter) {
      const auto node = routes_.Find(letter.node);
      if (node && letter.offset >= 0) offsets[*node][letter.origin].push_back(letter.offset);
      return true;
    }));
    return offsets;
  }

  /// The sinks of each keyed table and compacted topic, where order decides what remains.
  arrow::Result<std::map<std::string, std::vector<int>>> FindKeyedTargets() const {
    std::map<std::string, std::vector<int>> targets;
    for (int node = 0; node < std::ssize(stage_.topology.entries()); ++node) {
      const Topology::Entry& entry = routes_.entry(node);
      if (routes_.IsOrdered(node) || !IsSink(entry)) continue;
      if (const auto* table = RoleOf<TableSink>(entry)) {
        if (table->key.empty() && !FollowsRecords(stage_.topology, node)) continue;
        targets[Lower(table->table)].push_back(node);
        continue;
      }
      const auto* sink = RoleOf<TopicSink>(entry);
      const std::string& topic = sink ? sink->topic : RoleOf<PassThroughSink>(entry)->topic;
      ARROW_ASSIGN_OR_RAISE(const auto found, pipeline_.cluster->DescribeTopics({topic}));
      if (found.empty()) continue;
      ARROW_ASSIGN_OR_RAISE(const TopicRules rules, pipeline_.cluster->RulesOf(topic));
      if (rules.needs_keys) targets[topic].push_back(node);
    }
    return targets;
  }

  arrow::Status CheckStopped(int keyed_sink) {
    ARROW_ASSIGN_OR_RAISE(const bool is_running, pipeline_.IsRunning(stage_));
    if (!is_running) ARROW_RETURN_NOT_OK(pipeline_.Read(stage_));
    if (!is_running && stage_.positions) return arrow::Status::OK();
    return arrow::Status::Invalid(
        Describe(routes_.entry(keyed_sink)), " keeps each key's last row, and the pipeline ",
        is_running ? "is running, so a replay could undo what it writes meanwhile. Stop every copy"
                   : "has no positions to say what it has written. Run it",
        " first");
  }

  Case Route(const Letter& letter) const {
    Case routed{&letter, routes_.Find(letter.node).value_or(-1), WhyBarred(letter)};
    if (!routed.why_kept.empty()) return routed;
    if (routed.node >= 0 && routes_.IsOrdered(routed.node)) {
      routed.why_kept = kMeetsState;
    } else if (letter.offset < 0) {
      routed.why_kept = "it is a result, which comes from no single record";
    } else if (letter.detail.starts_with(kPartlyRefusedMark)) {
      routed.why_kept = kPartlyWritten;
    } else if (routed.node < 0) {
      routed.why_kept = "the pipeline no longer has the node " + Quoted(letter.node);
    } else if (!routes_.SourceOf(routed.node, letter.origin.topic)) {
      routed.why_kept =
          fmt::format("{} no longer gets topic {}", Describe(routes_.entry(routed.node)),
                      Quoted(letter.origin.topic));
    } else {
      for (const int end : routes_.EndsOf(routed.node)) {
        routed.verdicts[end] =
            routes_.IsOrdered(end) ? Verdict{Kind::kBar, kMeetsState} : Verdict();
      }
    }
    return routed;
  }

  /// A record that now brings its node more rows than were refused, or that is refused before it
  /// gets there, may have other rows that were written, or that have letters of their own.
  arrow::Status KeepPartlyWritten(std::span<Case> cases) {
    Witness witness(stage_.to_lake ? &box_->committer() : nullptr);
    std::map<int, Lane> probes;
    const auto ends_of = [&](const Case& each) {
      const bool takes_rows = !EndsToWrite(each).empty() &&
                              !RoleOf<Source>(routes_.entry(each.node)) &&
                              !RoleOf<PassThroughSink>(routes_.entry(each.node));
      return takes_rows ? std::vector{each.node} : std::vector<int>();
    };
    while (!cases.empty()) {
      const LetterRun run(cases, kRunRecords, ends_of);
      if (run.records.empty()) continue;
      if (!probes.contains(run.node)) {
        ARROW_ASSIGN_OR_RAISE(Lane probe, Lane::Make(routes_, run.node, {}, witness, waiter_));
        probes.emplace(run.node, std::move(probe));
      }
      Lane& probe = probes.at(run.node);
      ARROW_RETURN_NOT_OK(probe.Process(run.records, [&](Job& job) {
        const auto keep = [&](int64_t offset, std::string_view why) {
          if (!run.by_offset.contains(offset)) return;
          run.by_offset.at(offset)->why_kept = why;
          run.by_offset.at(offset)->verdicts.clear();
        };
        for (const auto& [offset, rows] :
             RowsAtSink(job, job.tables.empty() ? -1 : job.tables[0].node)) {
          if (rows > 1 && run.by_offset.contains(offset) &&
              rows != RowsRefused(run.by_offset.at(offset)->letter->detail)) {
            keep(offset, kPartlyWritten);
          }
        }
        for (const Job::NodeRejects& found : job.rejects) {
          if (probe.NodeOf(found) == run.node) continue;
          for (const auto& fault : found.rejects.faults) {
            keep(found.rejects.input[fault.index].offset, found.rejects.faults.detail(fault));
          }
        }
        return arrow::Status::OK();
      }));
    }
    return arrow::Status::OK();
  }

  arrow::Status Write(std::span<Case> cases) {
    const int64_t every_ms =
        CommitEveryMs(pipeline_.spec, stage_).value_or(box_->committer().default_commit_every_ms());
    const int64_t max_records =
        std::min(kRunRecords, pipeline_.spec.commit_rows.value_or(INT64_MAX));
    int64_t commit_at_ms = SystemClock().SteadyMs() + every_ms;
    while (!cases.empty()) {
      ARROW_RETURN_NOT_OK(WriteRun(LetterRun(cases, max_records, EndsToWrite)));
      const bool is_stopped = stop_.stop_requested() && !cases.empty();
      if (cases.empty() || is_stopped || box_->committer().wants_commit() ||
          SystemClock().SteadyMs() >= commit_at_ms) {
        ARROW_RETURN_NOT_OK(CommitSettled());
        commit_at_ms = SystemClock().SteadyMs() + every_ms;
      }
      if (is_stopped) return arrow::Status::Cancelled("the replay was stopped");
    }
    return arrow::Status::OK();
  }

  arrow::Status WriteRun(const LetterRun& run) {
    auto next = run.cases.begin();
    if (!run.records.empty()) {
      for (const int end : run.ends) {
        if (!RoleOf<TableSink>(routes_.entry(end))) continue;
        ARROW_RETURN_NOT_OK(box_->CheckSameTable(routes_.TableOf(end, run.records.origin().topic)));
      }
      const std::pair way(run.node, run.ends);
      if (!lanes_.contains(way)) {
        ARROW_ASSIGN_OR_RAISE(Lane lane,
                              Lane::Make(routes_, run.node, run.ends, box_->committer(), waiter_));
        lanes_.emplace(way, std::move(lane));
      }
      Lane& lane = lanes_.at(way);
      // Each job's letters are settled with it, since a commit may come before the next job.
      const auto deliver = [&](Job& job) {
        Position unread;
        const auto stored = positions_.find(job.input.origin());
        ARROW_RETURN_NOT_OK(
            lane.Deliver(job, stored == positions_.end() ? unread : stored->second));
        unsealed_.rows_out += job.tally.rows_out;
        std::map<const Case*, std::vector<Refusal>> refusals;
        for (const Job::NodeRejects& found : job.rejects) {
          for (const auto& fault : found.rejects.faults) {
            const auto refused = run.by_offset.find(found.rejects.input[fault.index].offset);
            if (refused == run.by_offset.end()) {
              return arrow::Status::Invalid(
                  "node ", Quoted(found.rejects.node), " refuses a row ",
                  "that has lost its __offset. Keep the metadata columns");
            }
            refusals[refused->second].emplace_back(lane.NodeOf(found), ReasonName(fault.reason),
                                                   found.rejects.faults.detail(fault));
          }
        }
        const Case* last = run.by_offset.at(job.input[job.input.size() - 1].offset);
        for (; next != run.cases.end() && &*next <= last; ++next) Settle(*next, refusals[&*next]);
        return arrow::Status::OK();
      };
      ARROW_RETURN_NOT_OK(lane.Process(run.records, deliver, [&] { return CommitSettled(); }));
    }
    for (; next != run.cases.end(); ++next) Settle(*next, {});
    return arrow::Status::OK();
  }

  /// A letter for each place that the record has still not got past, and why for the first of them.
  std::pair<std::vector<Letter>, std::string> SuccessorsOf(
      const Case& each, std::span<const Refusal> refusals) const {
    std::map<int, Letter> letters;
    std::string why;
    const auto add = [&](int node, std::string_view reason, std::string_view detail) -> Letter& {
      Letter& letter = letters.try_emplace(node, *each.letter).first->second;
      letter.node = routes_.NameOf(node);
      letter.reason = reason;
      letter.detail = detail;
      return letter;
    };
    // A new letter above a barred table would look younger than the change that bars it.
    const bool goes_by_end = std::ranges::any_of(each.verdicts, [&](const auto& entry) {
      return entry.second.kind == Kind::kBar && !routes_.IsOrdered(entry.first);
    });
    for (const auto& [node, reason, detail] : refusals) {
      if (why.empty()) why = detail;
      if (!goes_by_end) add(routes_.Feeds(node, each.node) ? each.node : node, reason, detail);
      for (const int end : goes_by_end ? EndsToWrite(each) : std::vector<int>()) {
        if (routes_.Feeds(node, end)) add(end, reason, detail);
      }
    }
    const bool covers_all = !goes_by_end && letters.contains(each.node);
    for (const auto& [end, verdict] : each.verdicts) {
      if (covers_all || verdict.kind == Kind::kWrite || verdict.kind == Kind::kSuperseded) continue;
      if (why.empty()) why = verdict.why;
      Letter& letter = add(end, each.letter->reason, each.letter->detail);
      if (verdict.kind == Kind::kBar) letter = Barred(letter, verdict.why);
    }
    return {std::ranges::to<std::vector>(std::views::values(letters)), why};
  }

  void Settle(const Case& each, std::span<const Refusal> refusals) {
    const Letter& letter = *each.letter;
    auto [successors, why] = SuccessorsOf(each, refusals);
    const auto has = [&](Kind kind) {
      return std::ranges::contains(std::views::values(each.verdicts), kind, &Verdict::kind);
    };
    const bool is_tried = has(Kind::kWrite) || has(Kind::kSuperseded);
    if (is_tried && successors.empty()) {
      ++(has(Kind::kWrite) ? unsealed_.replayed : unsealed_.superseded);
      return box_->Replace(letter, {});
    }
    if (!each.why_kept.empty()) why = each.why_kept;
    ++kept_[kept_.size() < kMaxKindsKept || kept_.contains(why) ? why : "other reasons"];
    const bool is_same = successors.size() == 1 && successors[0].node == letter.node &&
                         successors[0].detail == letter.detail;
    return !is_tried || is_same ? box_->Keep(letter) : box_->Replace(letter, std::move(successors));
  }

  arrow::Status CommitSettled() {
    ARROW_ASSIGN_OR_RAISE(const auto commit, box_->Seal(positions_));
    if (!commit) return arrow::Status::OK();
    ARROW_RETURN_NOT_OK(waiter_.Retry([&] { return commit->Publish(); }));
    counts_.replayed += unsealed_.replayed;
    counts_.superseded += unsealed_.superseded;
    counts_.rows_out += unsealed_.rows_out;
    ++counts_.commits;
    unsealed_ = {};
    setbacks_ = 0;
    return arrow::Status::OK();
  }

  const StoredPipeline& pipeline_;
  StoredStage stage_;
  ReplayCounts& counts_;
  const std::stop_token stop_;
  Waiter waiter_;
  const Routes routes_;
  const std::unique_ptr<LetterBox> box_;
  /// By the node that refused some letters, and the ends that they are written at.
  std::map<std::pair<int, std::vector<int>>, Lane> lanes_;
  Positions positions_;
  ReplayCounts unsealed_;
  std::map<std::string, int64_t> kept_;
  int setbacks_ = 0;
};

}  // namespace
}  // namespace rejects

arrow::Status ReplayRejects(const PipelineSpec& spec, ReplayCounts& counts,
                            const std::stop_token& stop) {
  if (rejects::HasConnectsLetters(spec)) {
    return ConfigFault(
        "a connector's topic of dead letters cannot be replayed: a letter there may repeat, or be "
        "of a record that was written after all. Send its records to their topic again. Without "
        "errors.deadletterqueue.topic.name, rejects go to a table, and can be");
  }
  const auto open = [&]() -> arrow::Result<StoredPipeline> {
    PipelineSpec checked = spec;
    Problems problems;
    if (spec.connector) ARROW_RETURN_NOT_OK(connect::CheckTables(checked, nullptr, problems));
    ARROW_RETURN_NOT_OK(problems.ToStatus());
    return StoredPipeline::Open(std::move(checked), /*to_run=*/true);
  };
  ARROW_ASSIGN_OR_RAISE(const StoredPipeline pipeline, Waiter(stop).RetryFor(open));
  for (const StoredStage& stage : pipeline.stages) {
    ARROW_RETURN_NOT_OK(rejects::Replayer(pipeline, stage, counts, stop).Run());
  }
  return arrow::Status::OK();
}

}  // namespace tailrace
