#include <algorithm>
#include <cmath>
#include <ranges>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/count.h"
#include "http/watched.h"

namespace tailrace::http {
namespace {

using PageJson = nlohmann::json;
using HistoryPoint = StageHistory::Point;

/// Beyond these, only those that lag most are shown.
constexpr size_t kPartitionsShown = 16;

struct Verdict {
  /// "good", "quiet", "warn" or "bad".
  const char* tone;
  std::string sentence;
};

std::string SpanText(int64_t ms) {
  const int64_t seconds = std::max<int64_t>(0, ms) / 1000;
  if (seconds < 120) return fmt::format("{} s", seconds);
  if (seconds < 7200) return fmt::format("{} min", seconds / 60);
  return fmt::format("{} h", seconds / 3600);
}

bool IsBehind(const Metrics& stage, const StageHistory& history) {
  const double rate = history.Rate(&HistoryPoint::taken);
  // What takes less than a couple of seconds to read is no backlog.
  if (static_cast<double>(stage.lag) > 2 * rate) return true;
  // A stage that is stuck in a slow step cannot say what it has left unread.
  if (rate == 0 && history.Rate(&HistoryPoint::lag) > 0) return true;
  // Nor does that count internal topics, whose records are stamped as they are written.
  constexpr int64_t kLeftBehindMs = 30'000;
  return !stage.recent_commits.empty() &&
         std::ranges::any_of(std::views::values(stage.partitions), [&](const auto& partition) {
           const CommitMetrics& last = stage.recent_commits.back();
           return partition.internal &&
                  LagMs(partition, last.ended_at_ms - last.took_ms) > kLeftBehindMs;
         });
}

/// For a stage that nothing holds up.
Verdict VerdictOnPace(const Metrics& stage, const StageHistory& history, int64_t now_ms) {
  const double rate = history.Rate(&HistoryPoint::taken);
  const std::string pace =
      rate < 1 ? "under a record a second" : Count(std::llround(rate), "record") + " a second";
  if (IsBehind(stage, history)) {
    return {"warn", fmt::format("Behind by {}, and reading {}", Count(LagOf(stage), "record"),
                                rate > 0 ? pace : "none just now")};
  }
  if (rate > 0) return {"good", "Keeping up, at " + pace};
  if (const int64_t lag = LagOf(stage); lag > 0) {
    return {"good",
            fmt::format("Nothing new to read, with {} left to commit", Count(lag, "record"))};
  }
  if (stage.recent_commits.empty()) return {"good", "Up to date, with nothing to read so far"};
  return {"good", fmt::format("Up to date, with nothing new since the commit {} ago",
                              SpanText(now_ms - stage.recent_commits.back().ended_at_ms))};
}

Verdict VerdictOn(const Metrics& stage, const StageHistory& history, int64_t now_ms) {
  if (stage.wait != Wait::kNone) {
    constexpr const char* kSteps[] = {"", "Reading", "Writing", "The commit", "Decoding"};
    return {"bad", fmt::format("{} has waited for {}: {}", kSteps[std::to_underlying(stage.wait)],
                               SpanText(history.WaitedMs(now_ms)), stage.waiting_for)};
  }
  if (!stage.started) return {"quiet", "Joining its consumer group, and loading any state"};
  if (stage.partitions.empty()) {
    return {"quiet", "Standing by, since its group has given it no partition"};
  }
  if (!stage.windows_wait_for.empty())
    return {"warn", "Windows wait for " + stage.windows_wait_for};
  Verdict verdict = VerdictOnPace(stage, history, now_ms);
  if (const int64_t rejected = history.RejectedInLastMinute(); rejected > 0) {
    verdict = {"warn", fmt::format("{}; {} rejected in the last minute", verdict.sentence,
                                   fmt::group_digits(rejected))};
  }
  return verdict;
}

/// For a pipeline without stages.
Verdict VerdictOn(const WatchedPipeline& pipeline) {
  const std::string& waiting_for = pipeline.metrics.total.waiting_for;
  if (pipeline.state == "failed") return {"bad", "It has failed: " + pipeline.failure};
  if (pipeline.state != "running") return {"quiet", "It has been " + pipeline.state};
  if (!waiting_for.empty()) return {"bad", "It cannot start yet: " + waiting_for};
  return {"quiet", "It is starting"};
}

PageJson VerdictJson(const Verdict& verdict) {
  return {{"tone", verdict.tone},
          {"sentence", Harmless(verdict.sentence) + (verdict.sentence.ends_with('.') ? "" : ".")}};
}

PageJson ChartsJson(const StageHistory& history) {
  std::map<std::string, std::vector<int64_t>> series = {
      {"at_ms", {}}, {"taken", {}}, {"given", {}}, {"memory", {}}, {"lag", {}}};
  const auto& points = history.points();
  for (size_t index = 1; index < points.size(); ++index) {
    const HistoryPoint& before = points[index - 1];
    const HistoryPoint& point = points[index];
    const int64_t span_ms = point.at_ms - before.at_ms;
    series["at_ms"].push_back(point.at_ms);
    series["taken"].push_back(((point.taken - before.taken) * 1000 + span_ms / 2) / span_ms);
    series["given"].push_back(((point.given - before.given) * 1000 + span_ms / 2) / span_ms);
    series["lag"].push_back(point.lag);
    series["memory"].push_back(point.memory_bytes);
  }
  return series;
}

PageJson NodesJson(const Metrics& stage, const StageHistory& history) {
  PageJson nodes = PageJson::array();
  for (const NodeMetrics& node : stage.nodes) {
    nodes.push_back({{"name", Harmless(node.name)},
                     {"kind", node.kind},
                     {"target", Harmless(node.target)},
                     {"parents", node.parents},
                     {"rows", node.rows},
                     {"rate", history.NodeRate(nodes.size())}});
  }
  return nodes;
}

PageJson PartitionsJson(const Metrics& stage, int64_t now_ms) {
  std::vector<std::pair<TopicPartition, PartitionMetrics>> shown(stage.partitions.begin(),
                                                                 stage.partitions.end());
  if (shown.size() > kPartitionsShown) {
    std::ranges::stable_sort(shown, std::greater(),
                             [](const auto& one) { return one.second.lag(); });
    shown.resize(kPartitionsShown);
  }
  PageJson partitions = PageJson::array();
  for (const auto& [name, partition] : shown) {
    PageJson& row = partitions.emplace_back(PageJson{{"topic", Harmless(name.topic)},
                                                     {"partition", name.partition},
                                                     {"lag", partition.lag()},
                                                     {"lag_ms", LagMs(partition, now_ms)}});
    if (partition.watermark_us) row["watermark_ms"] = *partition.watermark_us / 1000;
  }
  return partitions;
}

PageJson CommitsJson(const Metrics& stage) {
  PageJson commits = PageJson::array();
  for (const CommitMetrics& commit : std::views::reverse(stage.recent_commits)) {
    commits.push_back({{"at_ms", commit.ended_at_ms},
                       {"took_ms", commit.took_ms},
                       {"records", commit.records_in},
                       {"rows", commit.rows_out},
                       {"rejected", commit.rejected}});
  }
  return commits;
}

PageJson RejectsJson(const Tally& tally, bool with_records) {
  PageJson rejects = PageJson::array();
  for (const RejectSample& sample : std::views::reverse(tally.reject_samples)) {
    PageJson& row = rejects.emplace_back(PageJson{{"at_ms", sample.committed_at_ms},
                                                  {"node", Harmless(sample.node)},
                                                  {"topic", Harmless(sample.topic)},
                                                  {"partition", sample.partition},
                                                  {"offset", sample.offset},
                                                  {"reason", sample.reason}});
    if (!with_records) continue;
    // A detail may name the record's fields, or quote its values.
    row["detail"] = Harmless(sample.detail);
    row["key"] = Harmless(sample.key);
    row["value"] = Harmless(sample.value);
    row["bytes_left_out"] = std::max<int64_t>(0, sample.value_bytes - std::ssize(sample.value));
  }
  return rejects;
}

PageJson StageJson(const std::string& name, const Metrics& stage, const StageHistory& history,
                   int64_t now_ms, bool with_records) {
  const Tally& tally = stage.committed;
  return {{"name", name},
          {"verdict", VerdictJson(VerdictOn(stage, history, now_ms))},
          {"taken", history.Rate(&HistoryPoint::taken)},
          {"given", history.Rate(&HistoryPoint::given)},
          {"lag", LagOf(stage)},
          {"memory", history.points().back().memory_bytes},
          {"charts", ChartsJson(history)},
          {"records_in", tally.records_in},
          {"records_written", tally.records_written},
          {"records_filtered", tally.records_filtered},
          {"records_rejected", tally.records_rejected},
          {"nodes", NodesJson(stage, history)},
          {"partition_count", stage.partitions.size()},
          {"partitions", PartitionsJson(stage, now_ms)},
          {"commits", CommitsJson(stage)},
          {"reasons", tally.rejected_by_reason},
          {"rejects", RejectsJson(tally, with_records)}};
}

}  // namespace

std::string StatusJson(const Report& report, bool with_records) {
  const Sight& sight = report.sight;
  PageJson status = {{"version", report.version},     {"began_at_ms", report.began_at_ms},
                     {"now_ms", report.now_ms},       {"is_worker", sight.is_worker},
                     {"shows_records", with_records}, {"pipelines", PageJson::array()}};
  if (!sight.worker_waits_for.empty()) {
    status["verdict"] = VerdictJson({"bad", "The worker is starting: " + sight.worker_waits_for});
  } else if (sight.pipelines.empty()) {
    status["verdict"] = VerdictJson({"quiet", "The worker has no connector"});
  }
  for (const WatchedPipeline& pipeline : sight.pipelines) {
    PageJson& shown = status["pipelines"].emplace_back(
        PageJson{{"name", Harmless(pipeline.metrics.name)}, {"stages", PageJson::array()}});
    if (pipeline.metrics.stages.empty()) shown["verdict"] = VerdictJson(VerdictOn(pipeline));
    // In the way of the data: the topic stage feeds the table stage.
    for (const auto& [name, stage] : std::views::reverse(pipeline.metrics.stages)) {
      shown["stages"].push_back(
          StageJson(name, stage, report.HistoryOf(pipeline, name), report.now_ms, with_records));
    }
  }
  return status.dump();
}

}  // namespace tailrace::http
