#include <random>
#include <ranges>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "duck/connection.h"
#include "duck/evaluate.h"
#include "tailrace/sql/view.h"
#include "unit/topology/drivers.h"

namespace tailrace::drivers {
namespace {

const Strings kLoggedColumns = {"ts bigint", "id bigint", "k varchar",      "n bigint",
                                "x double",  "b boolean", "d decimal(9,2)", "l integer[]"};

struct LoggedRow {
  int64_t time_ms;
  std::string json;
};

/// A streaming query, and a batch query over the table `t` that means the same.
struct AggregateQuery {
  std::string ours;
  std::string duckdbs;
  int columns = 0;
  /// The least watermark at which a row is late. Null if none ever is.
  std::function<int64_t(int64_t time_ms)> late_from;
};

class AggregateGenerator {
 public:
  explicit AggregateGenerator(int seed) : random_(seed) {}

  int Below(int bound) { return static_cast<int>(random_() % bound); }

  /// Disordered, and skewed towards one key and one partition.
  std::vector<std::vector<LoggedRow>> Log(int count, bool partitioned_by_k) {
    std::vector<std::vector<LoggedRow>> log(3);
    int64_t now_ms = -300;
    for (int id = 0; id < count; ++id) {
      now_ms += Below(40) == 0 ? Below(300) : Below(8);
      const int64_t time_ms = now_ms - (Below(10) == 0 ? Below(150) : Below(20));
      const int k = Below(2) == 0 ? 1 : Below(12);
      const int partition = partitioned_by_k ? k % 3 : Below(Below(3) + 1);
      log[partition].emplace_back(
          time_ms,
          fmt::format(R"({{"ts":{},"id":{},"k":{},"n":{},"x":{},"b":{},"d":{},"l":{}}})", time_ms,
                      id, k == 0 ? "null" : fmt::format(R"("{}{}")", k, std::string(2 * k, 'k')),
                      OrNull(Below(30) == 0 ? INT64_MAX : Below(21) - 10),
                      OrNull((Below(41) - 20) / 4.0), OrNull(Below(5) > 0),
                      OrNull(fmt::format("{}.{:02}", Below(200) - 100, Below(100))),
                      Pick({"null", "[]", "[1]", "[1, null]", "[2, 1, 2]"})));
    }
    return log;
  }

  AggregateQuery Next() {
    Strings keys;
    for (int count = Below(3); count > 0; --count) {
      keys.push_back(Pick({"k", "k", "k", "w.K", "n % 3", "x", "l", "encode(k)", "d > 0",
                           "{'k': k, 'b': b}", "round(d, -2)"}));
    }
    const std::string where = Pick({"", "", "WHERE b", "WHERE id % 3 > 0"});
    const int kind = Below(7);
    AggregateQuery query = kind < 2   ? AggregateQuery{"t", "t"}
                           : kind < 5 ? Fixed(kind > 2)
                                      : Session(keys, where);
    const bool windowed = kind >= 2;
    if (windowed) keys.append_range(Strings{"window_start", "window_end"});

    Strings items = keys;
    for (int count = Below(4) + (keys.empty() ? 1 : 0); count > 0; --count) items.push_back(Call());
    const std::string having = Pick({"", "", "HAVING count(*) % 3 > 0", "HAVING sum(x) > 0"});
    const std::string group_by = keys.empty() ? ""
                                 : Below(2) == 0
                                     ? "GROUP BY ALL"
                                     : fmt::format("GROUP BY {}", fmt::join(keys, ", "));
    query.columns = static_cast<int>(items.size());
    for (int column = 0; column < query.columns; ++column) {
      items[column] += fmt::format(" AS c{}", column);
    }
    const int outer = Below(5);
    const size_t end = keys.size() - 1;
    for (std::string* sql : {&query.ours, &query.duckdbs}) {
      *sql = fmt::format("SELECT {} FROM {} w {} {} {}", fmt::join(items, ", "), *sql, where,
                         group_by, having);
      if (outer == 0 && windowed) {
        *sql = fmt::format("SELECT c{} AS c0, count(*) AS c1, max(c0) AS c2 FROM ({}) GROUP BY 1",
                           end, *sql);
        query.columns = 3;
      } else if (outer == 1) {
        *sql = fmt::format("WITH g AS ({}) FROM g WHERE c{} IS NOT NULL", *sql, items.size() - 1);
      }
    }
    return query;
  }

 private:
  std::string Pick(const Strings& choices) { return choices[Below(std::ssize(choices))]; }

  template <typename T>
  std::string OrNull(T value) {
    return Below(8) == 0 ? "null" : fmt::format("{}", value);
  }

  std::string Call() {
    const std::string any = Pick({"k", "n", "x", "b", "d", "l", "n::hugeint", "epoch_ms(ts)"});
    const std::string number = Pick({"n % 100", "x", "d", "(id % 100)::utinyint"});
    const std::string filter = Pick({"", "", "", " FILTER (b)", " FILTER (WHERE x > 4)"});
    if (Below(4) == 0) {
      return fmt::format("round({}({}){} + 1e-7, 4)",
                         Pick({"avg", "var_samp", "var_pop", "stddev", "stddev_pop"}), number,
                         filter);
    }
    if (Below(10) == 0) return "sum(n)" + filter + " // 7 + count(*)";
    return Pick({"count(*)", "count(" + any + ")", "count(DISTINCT " + any + ")",
                 "approx_count_distinct(" + Pick({any, "id"}) + ")", "sum(n)",
                 "sum(" + number + ")", "min(" + any + ")", "max(" + any + ")",
                 "arg_min(" + any + ", id)", "arg_max(" + any + ", id::varchar)", "bool_and(b)",
                 "bool_or(x > 4)"}) +
           filter;
  }

  AggregateQuery Fixed(bool hops) {
    const int size = 10 + Below(100);
    const int slide = hops ? size / (1 + Below(4)) - Below(2) : size;
    AggregateQuery query{
        hops ? fmt::format("hop(t, INTERVAL {} MILLISECOND, '{} ms')", size, slide)
             : fmt::format("tumble(t, INTERVAL {} MILLISECOND)", size),
        fmt::format("(SELECT t.*, to_timestamp(0) + to_milliseconds(s) AS window_start, "
                    "window_start + to_milliseconds({0}) AS window_end FROM t, "
                    "(SELECT (ts // {1} + i) * {1} AS s FROM range(-12, 2) r(i)) "
                    "WHERE s <= ts AND ts < s + {0})",
                    size, slide)};
    // This takes the other path, on which each row is first given its windows.
    if (Below(3) == 0) query.ours = "(FROM " + query.ours + ")";
    query.late_from = [size, slide](int64_t time_ms) {
      int64_t end_ms = (time_ms / slide - 12) * slide + size;
      while (end_ms <= time_ms) end_ms += slide;
      return end_ms;
    };
    return query;
  }

  AggregateQuery Session(const Strings& keys, const std::string& where) {
    const int gap = 5 + Below(60);
    const std::string by =
        fmt::format("PARTITION BY 0{}{}", keys.empty() ? "" : ", ", fmt::join(keys, ", "));
    return {fmt::format("session(t, INTERVAL {} MILLISECOND)", gap),
            fmt::format(
                "(SELECT *, to_timestamp(0) + to_milliseconds(min(ts) OVER ({0}, visit)) AS "
                "window_start, to_timestamp(0) + to_milliseconds(max(ts) OVER ({0}, visit) + {1}) "
                "AS window_end FROM (SELECT *, count(opens) OVER ({0} ORDER BY ts) AS visit FROM "
                "(SELECT *, if(ts - lag(ts) OVER ({0} ORDER BY ts) >= {1}, 1, NULL) AS opens "
                "FROM t w {2}) w) w)",
                by, gap, where),
            0, [](int64_t time_ms) { return time_ms + 1; }};
  }

  std::mt19937 random_;
};

std::string RowAsText(int columns) {
  Strings texts;
  for (int column = 0; column < columns; ++column) texts.push_back(fmt::format("c{}", column));
  return fmt::format("row({})::varchar", fmt::join(texts, ", "));
}

Strings DuckDbsGroups(const AggregateQuery& query, const std::vector<std::vector<LoggedRow>>& log,
                      int delay_ms) {
  Strings in_time;
  for (const std::vector<LoggedRow>& partition : log) {
    int64_t watermark_ms = INT64_MIN;
    for (const auto& [time_ms, json] : partition) {
      if (!query.late_from || query.late_from(time_ms) > watermark_ms) in_time.push_back(json);
      watermark_ms = std::max(watermark_ms, time_ms - delay_ms);
    }
  }
  const auto oracle = Ok(duck::Connection::Open());
  Ok(
      oracle.Texts(fmt::format("CREATE TEMP TABLE t AS SELECT unnest(r) FROM "
                               "unnest({}::json::struct({})[]) j(r)",
                               duck::QuoteText(fmt::format("[{}]", fmt::join(in_time, ","))),
                               fmt::join(kLoggedColumns, ", "))));
  Strings rows;
  for (const auto& row : Ok(oracle.Texts(
           fmt::format("SELECT {} FROM ({})", RowAsText(query.columns), query.duckdbs)))) {
    rows.push_back(row[0]);
  }
  std::ranges::sort(rows);
  return rows;
}

/// Pipes partitions in any order and batches of any size, with commits and crashes between.
Strings OurGroups(const Topology& topology, int columns,
                  const std::vector<std::vector<LoggedRow>>& log, int most_rows,
                  AggregateGenerator& generator) {
  // A fourth partition is empty, and holds every window open to the end.
  const int partitions = generator.Below(5) == 0 ? 4 : 3;
  const auto driver = Ok(
      TestDriver::Make(topology, {.partitions = {{"in", partitions}}, .commit_each_pipe = false}));
  const auto left = [&](int partition) {
    return std::span(log[partition]).subspan(driver->NextOffset({"in", partition}));
  };
  while (!left(0).empty() || !left(1).empty() || !left(2).empty()) {
    const int partition = generator.Below(3);
    std::vector<TestRecord> records;
    for (const LoggedRow& row :
         left(partition) | std::views::take(1 + generator.Below(most_rows))) {
      records.push_back({.value = row.json});
    }
    if (records.empty()) continue;
    Ok(driver->Pipe({"in", partition}, records));
    if (generator.Below(3) == 0) Ok(driver->Commit());
    if (generator.Below(8) == 0) Ok(driver->Restart());
  }
  Ok(driver->CloseWindows());
  for (const TestReject& reject : driver->DrainRejects()) {
    EXPECT_EQ(reject.reason, Reason::kLate) << reject.detail;
  }
  Strings rows;
  const auto table = driver->Table("out");
  if (!table.ok() || (*table)->num_rows() == 0) return rows;
  const auto texts =
      Ok(duck::Evaluate(RowAsText(columns), Ok((*table)->CombineChunksToBatch()), arrow::utf8()));
  for (const auto text : static_cast<const arrow::StringArray&>(*texts)) rows.emplace_back(*text);
  std::ranges::sort(rows);
  return rows;
}

void CheckAggregateSeed(int seed, size_t& rows_seen) {
  AggregateGenerator generator(seed);
  const AggregateQuery query = generator.Next();
  SCOPED_TRACE(fmt::format("seed {}: {}", seed, query.ours));
  const bool partitioned = generator.Below(3) == 0;
  const auto log = generator.Log(300, partitioned);
  const int delay_ms = generator.Below(80);

  Source source = JsonSource({"in"}, kLoggedColumns);
  source.time = {.max_delay_ms = delay_ms, .column = "ts"};
  if (partitioned) source.partitioned_by = {"k"};
  Topology topology;
  const Node input = topology.AddSource("t", source);
  const auto view = AddView(topology, "view", query.ours, {{"t", input}});
  ASSERT_TRUE(view.ok()) << view.status();
  topology.AddSink("sink", TableSink{.table = "out"}, *view);

  const Strings want = DuckDbsGroups(query, log, delay_ms);
  rows_seen += want.size();
  for (const int most_rows : {300, 12}) {
    Strings got;
    ASSERT_NO_THROW(got = OurGroups(topology, query.columns, log, most_rows, generator));
    Strings missing;
    Strings extra;
    std::ranges::set_difference(want, got, std::back_inserter(missing));
    std::ranges::set_difference(got, want, std::back_inserter(extra));
    ASSERT_EQ(extra, missing) << "batches of up to " << most_rows;
  }
}

// Each repeat of --gtest_repeat goes on to new seeds.
TEST(RandomAggregates, GiveWhatDuckDbGivesOnTheRowsThatWereNotLate) {
  static int seed = 0;
  size_t rows_seen = 0;
  for (const int end = seed + 100; seed < end; ++seed) CheckAggregateSeed(seed, rows_seen);
  EXPECT_GT(rows_seen, 2000);
}

}  // namespace
}  // namespace tailrace::drivers
