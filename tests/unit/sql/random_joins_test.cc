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

constexpr int kDelayMs = 40;

struct Row {
  int64_t time_ms;
  std::string json;
};

/// A topic, a source and a table of DuckDB's. The key's type differs from one to the next.
struct Input {
  std::string name;
  std::string key_type;
  std::vector<std::vector<Row>> partitions;

  Strings columns() const {
    return {"t timestamp", name + "_id bigint", "k " + key_type, "s varchar",
            "x integer",   "flag boolean",      "l integer[]"};
  }
};

/// Both sides run the same text.
struct Query {
  std::string sql;
  /// Rows are late by their time if this is 1, by their first window if it is more, and else never.
  int slide_ms = 1;
};

class Generator {
 public:
  explicit Generator(int seed) : random_(seed) {}

  int Below(int bound) { return static_cast<int>(random_() % bound); }

  /// Disordered, with one hot key, and with many equal times.
  Input Rows(const std::string& name, const std::string& key_type, int partitions, int count) {
    Input input{name, key_type, std::vector<std::vector<Row>>(partitions)};
    int64_t now_ms = 1000;
    for (int id = 0; id < count; ++id) {
      now_ms += 5 * (Below(30) == 0 ? Below(30) : Below(3));
      const int64_t time_ms = now_ms - 5 * (Below(10) == 0 ? Below(20) : Below(4));
      input.partitions[Below(partitions)].emplace_back(
          time_ms,
          fmt::format(R"({{"t":"1970-01-01 00:00:{:02}.{:03}","{}_id":{},"k":{},"s":{},"x":{},)"
                      R"("flag":{},"l":{}}})",
                      time_ms / 1000, time_ms % 1000, name, id, OrNull(Below(3) ? Below(9) : 1),
                      Pick({"null", R"("")", R"("é")", R"("a text too long to be inlined")"}),
                      OrNull(Below(7) - 3), OrNull(Below(2) == 0),
                      Pick({"null", "[]", "[1, null]", "[2, 1, 2]"})));
    }
    return input;
  }

  Query Join() {
    const std::string items = Pick({"*", "b.*, a_id", "* EXCLUDE (a.t, l)", "a.x + b.x, b_id",
                                    "a_id, b.s, b.l[1] AS first, a.flag"});
    switch (Below(7)) {
      case 0: {
        const auto [call, slide_ms] = WindowCall();
        return {fmt::format("SELECT {} FROM {} a {} {} b ON {} AND {} {} {}", items, call("a"),
                            Kind(), call("b"), Keys("a", "b"), SameWindow(), Further(), Where()),
                slide_ms};
      }
      case 1: {
        const auto [call, slide_ms] = WindowCall();
        const std::string groups = "(SELECT window_start, window_end, k, count(*) AS n FROM ";
        return {fmt::format("SELECT a.window_end, count(*), sum(b.n)::bigint FROM {} a {} {}{} "
                            "GROUP BY ALL) b ON {} {} GROUP BY ALL",
                            Pick({groups + call("a") + " GROUP BY ALL)", call("a")}),
                            Pick({"JOIN", "LEFT JOIN"}), groups, call("b"), SameWindow(),
                            Pick({"AND a.k = b.k", "AND a.k < b.n"})),
                slide_ms};
      }
      case 2:
        return {fmt::format(
            "SELECT a_id, b_id, c_id, c.s FROM a {} b ON {} AND {} {} c ON {} AND {} {}", Kind(),
            Keys("a", "b"), Bound("a", "b"), Kind(), Keys(Pick({"a", "b"}), "c"),
            Bound(Pick({"a", "b"}), "c"), Where())};
      case 3:
        return {fmt::format(
            "WITH j AS (SELECT greatest(a.t, b.t) AS t, a.k, b.x FROM a {} b ON {} "
            "AND {} {}) SELECT window_start, k, count(*), max(x) FROM {} GROUP BY ALL",
            Kind(), Keys("a", "b"), Bound("a", "b"), Further(), WindowCall().first("j"))};
      case 4:
        return {
            Pick({"SELECT * FROM a JOIN b USING (k, s) WHERE " + Bound("a", "b"),
                  "SELECT * FROM a, b WHERE a.k = b.k AND a.x > 0 AND " + Bound("a", "b"),
                  "SELECT b.a_id, a.* FROM a LEFT JOIN a b ON a.k = b.x AND " + Bound("a", "b"),
                  "SELECT a_id, v FROM a JOIN b ON a.k = b.k AND a.t = b.t, unnest(b.l) u(v)"})};
      default:
        return {fmt::format("SELECT {} FROM a {} b ON {} AND {} {} {}", items, Kind(),
                            Keys("a", "b"), Bound("a", "b"), Further(), Where())};
    }
  }

  Query Lookup() {
    return {Below(4) == 0
                ? "SELECT a_id, z.* FROM z JOIN a USING (k) WHERE z.x < 2"
                : fmt::format("SELECT {} FROM a {} z b ON {} {} {}", Pick({"*", "a_id, b.l, z_id"}),
                              Pick({"JOIN", "LEFT JOIN"}), Keys("a", "b"), Further(), Where()),
            0};
  }

  Query Ranking() {
    const std::string order =
        Pick({"x", "x DESC", "s DESC NULLS FIRST, flag", "l, x * x", "t DESC", "a.k DESC"}) +
        ", a_id";
    const std::string keys = Pick({"k", "k, s", "l", "flag, a.x"});
    const std::string where = Pick({"", "WHERE flag"});
    const auto [call, slide_ms] = WindowCall();
    switch (Below(6)) {
      case 0:
        return {
            fmt::format("SELECT * FROM a {} QUALIFY row_number() OVER (PARTITION BY {} ORDER BY "
                        "{}) = 1 {}",
                        where, keys, order, Pick({"", "AND x > 0"})),
            0};
      case 1:
        return {
            fmt::format("SELECT a_id, t FROM a {} QUALIFY row_number() OVER (PARTITION BY {} "
                        "ORDER BY t, a_id DESC) = 1",
                        where, Pick({keys, "a_id // 2"}))};
      case 2:
        return {fmt::format("SELECT window_start, k, count(*) AS n FROM {} GROUP BY 1, 2 QUALIFY "
                            "row_number() OVER (PARTITION BY window_start ORDER BY n DESC, k) <= 2",
                            call("a")),
                slide_ms};
      default:
        return {
            fmt::format(
                "SELECT {} FROM {} a {} WINDOW w AS (PARTITION BY {}{} ORDER BY {}) "
                "QUALIFY {}",
                Pick({"*, row_number() OVER w AS place", "a_id, -x AS x",
                      "10 * row_number() OVER w AS score, s, a_id"}),
                call("a"), where, Pick({"window_start", "window_end", "window_start, window_end"}),
                Pick({"", ", " + keys}), order,
                Pick({"row_number() OVER w <= 3", "row_number() OVER w = 2",
                      "3 > row_number() OVER w AND flag", "row_number() OVER w BETWEEN 2 AND 20"})),
            slide_ms};
    }
  }

 private:
  std::string Pick(const Strings& choices) { return choices[Below(std::ssize(choices))]; }

  template <typename T>
  std::string OrNull(T value) {
    return Below(8) == 0 ? "null" : fmt::format("{}", value);
  }

  std::string Kind() { return Pick({"JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN"}); }

  std::string Keys(const std::string& left, const std::string& right) {
    const std::string form = Pick(
        {"{0}.k = {1}.k", "{0}.k = {1}.k", "{1}.s = {0}.s AND {0}.k = {1}.k", "{0}.x + 3 = {1}.k",
         "{0}.l = {1}.l AND {0}.flag = {1}.flag", "{0}.x::varchar = {1}.x"});
    return fmt::format(fmt::runtime(form), left, right);
  }

  std::string Bound(const std::string& left, const std::string& right) {
    const int least_ms = 5 * (Below(30) - 20);
    const std::string form = Pick(
        {"{1}.t BETWEEN {0}.t + {2} AND {0}.t + {3}", "{1}.t > {0}.t + {2} AND {0}.t > {1}.t - {3}",
         "{1}.t - {0}.t BETWEEN {2} AND {3}", "{0}.t + {2} <= {1}.t AND {3} + {0}.t > {1}.t"});
    return fmt::format(fmt::runtime(form), left, right,
                       fmt::format("to_milliseconds({})", least_ms),
                       fmt::format("INTERVAL '{} ms'", least_ms + 5 + 5 * Below(25)));
  }

  std::string Further() {
    return Pick(
        {"", "", "AND a.x < b.x", "AND b.flag", "AND a.flag", "AND (a.x = 0 OR b.s = 'é')"});
  }

  std::string Where() {
    return Pick({"", "", "WHERE a.x > -2", "WHERE b.x IS NULL", "WHERE a.flag <> b.flag"});
  }

  std::string SameWindow() {
    return Pick({"a.window_start = b.window_start", "b.window_end = a.window_end",
                 "a.window_start = b.window_start AND a.window_end = b.window_end"});
  }

  std::pair<std::function<std::string(std::string)>, int> WindowCall() {
    const int slide_ms = 10 * (1 + Below(10)), slides = 1 + Below(3);
    return {[=](const std::string& input) {
              return slides == 1 ? fmt::format("tumble({}, INTERVAL '{} ms')", input, slide_ms)
                                 : fmt::format("hop({}, INTERVAL '{} ms', INTERVAL '{} ms')", input,
                                               slides * slide_ms, slide_ms);
            },
            slide_ms};
  }

  std::mt19937 random_;
};

Strings OnTime(const Input& input, int slide_ms) {
  Strings rows;
  for (const std::vector<Row>& partition : input.partitions) {
    int64_t watermark_ms = INT64_MIN;
    for (const auto& [time_ms, json] : partition) {
      if (slide_ms == 0 || (time_ms / slide_ms + 1) * slide_ms > watermark_ms) rows.push_back(json);
      watermark_ms = std::max(watermark_ms, time_ms - kDelayMs);
    }
  }
  return rows;
}

Strings DuckDbsRows(const Query& query, const std::vector<Input>& inputs) {
  const auto oracle = Ok(duck::Connection::Open());
  Ok(oracle.Texts(
      "CREATE TEMP MACRO hop(r, size, slide) AS TABLE SELECT * EXCLUDE (i), time_bucket(slide, t, "
      "TIMESTAMP '1970-01-01') - i * slide AS window_start, window_start + size AS window_end FROM "
      "query_table(r), range(3) steps(i) WHERE window_end > t;"
      "CREATE TEMP MACRO tumble(r, size) AS TABLE FROM hop(r, size, size)"));
  for (const Input& input : inputs) {
    const Strings rows = OnTime(input, query.slide_ms);
    Ok(oracle.Texts(fmt::format(
        "CREATE TEMP TABLE {} AS SELECT unnest(r) FROM unnest({}::json::struct({})[]) j(r)",
        input.name, duck::QuoteText(fmt::format("[{}]", fmt::join(rows, ","))),
        fmt::join(input.columns(), ", "))));
  }
  Strings rows;
  for (const auto& row :
       Ok(oracle.Texts(fmt::format("SELECT r::varchar FROM ({}) r", query.sql)))) {
    rows.push_back(row[0]);
  }
  std::ranges::sort(rows);
  return rows;
}

/// Pipes partitions in any order and batches of any size, with commits and crashes between.
Strings OurRows(const Topology& topology, std::span<const Input> streams, int most_rows,
                Generator& generator) {
  TestOptions options{.commit_each_pipe = false};
  for (const Input& input : streams) options.partitions[input.name] = std::ssize(input.partitions);
  const auto driver = Ok(TestDriver::Make(topology, options));
  while (true) {
    // By the time of the next row, and so sometimes in step and sometimes far apart.
    std::multimap<int64_t, std::pair<TopicPartition, std::span<const Row>>> unread;
    for (const Input& input : streams) {
      for (int32_t partition = 0; partition < std::ssize(input.partitions); ++partition) {
        const TopicPartition origin{input.name, partition};
        const auto rest =
            std::span(input.partitions[partition]).subspan(driver->NextOffset(origin));
        if (!rest.empty()) unread.insert({rest[0].time_ms + generator.Below(200), {origin, rest}});
      }
    }
    if (unread.empty()) break;
    const auto& [origin, rest] = unread.begin()->second;
    std::vector<TestRecord> records;
    for (const Row& row : rest | std::views::take(1 + generator.Below(most_rows))) {
      records.push_back({.value = row.json});
    }
    Ok(driver->Pipe(origin, records));
    if (generator.Below(3) == 0) Ok(driver->Commit());
    if (generator.Below(12) == 0) Ok(driver->Restart());
  }
  Ok(driver->CloseWindows());
  for (const TestReject& reject : driver->DrainRejects()) {
    EXPECT_EQ(reject.reason, Reason::kLate) << reject.detail;
  }
  Strings rows, members;
  const auto table = driver->Table("out");
  if (!table.ok() || (*table)->num_rows() == 0) return rows;
  for (const std::string& name : (*table)->ColumnNames()) {
    members.push_back(fmt::format("{0} := {0}", duck::QuoteName(name)));
  }
  const auto texts = Ok(duck::Evaluate(fmt::format("struct_pack({})", fmt::join(members, ", ")),
                                       Ok((*table)->CombineChunksToBatch()), arrow::utf8()));
  for (const auto text : static_cast<const arrow::StringArray&>(*texts)) rows.emplace_back(*text);
  std::ranges::sort(rows);
  return rows;
}

void CheckSeed(int seed, Query (Generator::*next)(), size_t& rows_seen) {
  Generator generator(seed);
  const Query query = (generator.*next)();
  SCOPED_TRACE(fmt::format("seed {}: {}", seed, query.sql));
  const std::vector<Input> inputs = {
      generator.Rows("a", "integer", 2, 100), generator.Rows("b", "bigint", 3, 100),
      generator.Rows("c", "decimal(4,1)", 1, 100), generator.Rows("z", "double", 1, 12)};
  const Strings read = Ok(RelationsOf(query.sql));
  std::vector<Input> streams;
  Topology topology;
  std::map<std::string, Node> relations;
  Lookups lookups;
  for (const Input& input : inputs) {
    if (!std::ranges::contains(read, input.name)) continue;
    Source source = JsonSource({input.name}, input.columns());
    if (input.name == "z") {
      const Strings rows = OnTime(input, 0);
      lookups["z"] = std::make_shared<LookupTable>(source.decoder->columns());
      Ok(lookups["z"]->Replace({Decode(*source.decoder, Values(rows.begin(), rows.end())).rows}));
      continue;
    }
    source.time = {.max_delay_ms = kDelayMs, .column = "t"};
    relations[input.name] = topology.AddSource(input.name, source);
    streams.push_back(input);
  }
  const auto view = AddView(topology, "view", query.sql, relations, lookups);
  ASSERT_TRUE(view.ok()) << view.status();
  topology.AddSink("sink", TableSink{.table = "out"}, *view);

  Strings want;
  ASSERT_NO_THROW(want = DuckDbsRows(query, inputs));
  rows_seen += want.size();
  for (const int most_rows : {100, 10}) {
    Strings got, missing, extra;
    ASSERT_NO_THROW(got = OurRows(topology, streams, most_rows, generator));
    std::ranges::set_difference(want, got, std::back_inserter(missing));
    std::ranges::set_difference(got, want, std::back_inserter(extra));
    ASSERT_EQ(extra, missing) << "batches of up to " << most_rows;
  }
}

// Each repeat of --gtest_repeat goes on to new seeds.
void CheckSeeds(int& seed, int count, Query (Generator::*next)()) {
  size_t rows_seen = 0;
  for (const int end = seed + count; seed < end; ++seed) CheckSeed(seed, next, rows_seen);
  EXPECT_GT(rows_seen, 10 * count);
}

TEST(RandomJoins, GiveWhatDuckDbGivesOnTheRowsThatWereNotLate) {
  static int seed = 0;
  CheckSeeds(seed, 35, &Generator::Join);
}

TEST(RandomJoins, GiveWhatDuckDbGivesWithALookUpTable) {
  static int seed = 0;
  CheckSeeds(seed, 12, &Generator::Lookup);
}

TEST(RandomRankings, GiveWhatDuckDbGivesOnTheRowsThatWereNotLate) {
  static int seed = 0;
  CheckSeeds(seed, 25, &Generator::Ranking);
}

}  // namespace
}  // namespace tailrace::drivers
