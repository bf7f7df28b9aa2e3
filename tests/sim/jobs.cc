#include "sim/jobs.h"

#include <algorithm>
#include <map>

#include <fmt/format.h>

namespace tailrace::sim {
namespace {

using Events = std::vector<Event>;

constexpr int64_t kGapMs = 400;

Rows Every(const Events& events) {
  Rows rows;
  for (const Event& e : events) rows.push_back(fmt::format("{} {} {}", e.id, e.k, e.v));
  return rows;
}

Rows Filtered(Events events) {
  std::erase_if(events, [](const Event& e) { return e.v % 3 == 0; });
  return Every(events);
}

Rows Evolved(const Events& events) {
  Rows rows;
  for (const Event& e : events) {
    rows.push_back(e.is_novel ? fmt::format("{0} {1}.5 {0}", e.id, e.v)
                              : fmt::format("{} {} null", e.id, e.v));
  }
  return rows;
}

Rows Latest(const Events& events) {
  std::map<int64_t, Event> latest;
  for (const Event& e : events) latest[e.k] = e;
  std::erase_if(latest, [](const auto& e) { return e.second.kind == Event::Kind::kTombstone; });
  return Every(std::ranges::to<Events>(std::views::values(latest)));
}

/// A count and a sum for each group, which is named by its leading values.
Rows Summed(const Events& events, const std::function<std::string(const Event&)>& group_of) {
  std::map<std::string, std::pair<int64_t, int64_t>> groups;
  for (const Event& e : events) {
    auto& [count, sum] = groups[group_of(e)];
    ++count;
    sum += e.v;
  }
  Rows rows;
  for (const auto& [group, totals] : groups) {
    rows.push_back(fmt::format("{} {} {}", group, totals.first, totals.second));
  }
  return rows;
}

Rows Totals(const Events& events) {
  return Summed(events, [](const Event& e) { return std::to_string(e.k); });
}

Rows Windows(const Events& events) {
  return Summed(events,
                [](const Event& e) { return fmt::format("{} {}", e.k, e.t - e.t % kWindowMs); });
}

Rows Sessions(Events events) {
  std::ranges::stable_sort(events, {}, &Event::t);
  std::map<int64_t, std::pair<int64_t, int64_t>> spans;
  return Summed(events, [&](const Event& e) {
    auto& [first, last] = spans[e.k];
    if (e.t - last >= kGapMs) first = e.t;
    last = e.t;
    return fmt::format("{} {}", e.k, first);
  });
}

Rows Deduplicated(Events events) {
  std::ranges::sort(events, {},
                    [](const Event& e) { return std::tie(e.t, e.partition, e.offset); });
  std::map<int64_t, int64_t> kept_at;
  Events kept;
  for (const Event& e : events) {
    if (e.t - kept_at[e.k] < kGapMs) continue;
    kept_at[e.k] = e.t;
    kept.push_back(e);
  }
  return Every(kept);
}

Rows LeftJoined(const Events& events) {
  Rows rows;
  for (const Event& a : events) {
    if (a.partition.topic != "a") continue;
    const size_t before = rows.size();
    for (const Event& b : events) {
      if (b.partition.topic != "b" || b.k != a.k || b.t < a.t || b.t > a.t + kGapMs) continue;
      rows.push_back(fmt::format("{} {}", a.id, b.id));
    }
    if (rows.size() == before) rows.push_back(fmt::format("{} null", a.id));
  }
  return rows;
}

std::vector<Job> MakeJobs() {
  using enum Job::Lateness;
  const std::vector<std::string> plain = {"id", "k", "v"};
  const std::string sums = "count(*) AS n, sum(v)::bigint AS total";
  const std::string starts = "SELECT k, epoch_ms(window_start) AS since, " + sums;
  const Job totals = {.name = "totals",
                      .sql = "SELECT k, " + sums + " FROM a GROUP BY k",
                      .columns = {"k", "n", "total"},
                      .changing = true,
                      .model = Totals};
  const Job windows = {.name = "windows",
                       .sql = fmt::format("{} FROM tumble(a, INTERVAL {} MILLISECOND) GROUP BY k, "
                                          "window_start",
                                          starts, kWindowMs),
                       .columns = {"k", "since", "n", "total"},
                       .lateness = kByWindow,
                       .model = Windows};
  const auto to_table = [](Job job) {
    job.name += " to a table";
    job.to_table = true;
    job.changing = false;
    return job;
  };
  const auto partitioned = [](Job job) {
    job.name = "partitioned " + job.name;
    job.source_keys = "partitioned_by = 'k'";
    job.partitioned = true;
    return job;
  };
  Job idling = windows;
  idling.name = "idling windows";
  idling.idles = true;

  return {
      {.name = "filter",
       .sql = "SELECT id, k, v FROM a WHERE v % 3 <> 0",
       .columns = plain,
       .model = Filtered},
      {.name = "append",
       .to_table = true,
       .sink_keys = "partition_by = 'bucket(2, k)'",
       .columns = plain,
       .model = Every},
      {.name = "evolving append",
       .to_table = true,
       .columns = {"id", "v", "w"},
       .evolves = true,
       .model = Evolved},
      {.name = "upsert",
       .to_table = true,
       .sink_keys = "key = 'k'",
       .columns = plain,
       .partitioned = true,
       .has_tombstones = true,
       .model = Latest},
      totals,
      partitioned(totals),
      partitioned(to_table(totals)),
      windows,
      idling,
      to_table(windows),
      partitioned(to_table(windows)),
      {.name = "sessions",
       .sql = fmt::format("{} FROM session(a, INTERVAL {} MILLISECOND) GROUP BY k, window_start",
                          starts, kGapMs),
       .columns = windows.columns,
       .lateness = kByTime,
       .model = Sessions},
      {.name = "deduplication",
       .sql =
           fmt::format("SELECT id, k, v FROM deduplicate(a, INTERVAL {} MILLISECOND, k)", kGapMs),
       .columns = plain,
       .lateness = kByTime,
       .model = Deduplicated},
      {.name = "left join",
       .topics = {"a", "b"},
       .sql = fmt::format("SELECT a.id, b.id AS other FROM a LEFT JOIN b ON b.k = a.k AND b.t "
                          "BETWEEN a.t AND a.t + {}",
                          kGapMs),
       .columns = {"id", "other"},
       .lateness = kByTime,
       .model = LeftJoined},
  };
}

}  // namespace

const std::vector<Job>& Jobs() {
  static const std::vector<Job> jobs = MakeJobs();
  return jobs;
}

std::string PipelineFileOf(const Job& job) {
  std::string text = "name = 'job'\nkafka.brokers = 'simulated:9092'\n";
  if (job.to_table) text += "[lake]\ncatalog = 'sqlite:/lake/catalog'\ndata = '/lake/data'\n";
  for (const std::string& topic : job.topics) {
    text += fmt::format("[source.{0}]\ntopic = '{0}'\n{1}\n", topic, job.source_keys);
    if (!job.evolves) text += "columns = ['id bigint', 'k bigint', 'v bigint', 't bigint']\n";
    if (job.lateness == Job::Lateness::kNever) continue;
    text += fmt::format("time = 't'\nmax_delay = '{}ms'\nidle_after = '{}'\n", kMaxDelayMs,
                        job.idles ? "500ms" : "1h");
  }
  if (!job.sql.empty()) text += fmt::format("[view.results]\nsql = '{}'\n", job.sql);
  return text + fmt::format("[sink.out]\nfrom = '{}'\n{} = 'out'\n{}\n",
                            job.sql.empty() ? "a" : "results", job.to_table ? "table" : "topic",
                            job.sink_keys);
}

}  // namespace tailrace::sim
