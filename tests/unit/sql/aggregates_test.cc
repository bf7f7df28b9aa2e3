#include <fmt/format.h>
#include <fmt/ranges.h>

#include "duck/connection.h"
#include "duck/evaluate.h"
#include "tailrace/sql/view.h"
#include "topology/graph.h"
#include "unit/topology/drivers.h"

namespace tailrace::drivers {
namespace {

using testing::AllOf;
using testing::HasSubstr;

const Strings kColumns = {"ts timestamp", "k varchar", "n bigint", "s struct(a int, b int)",
                          "l int[]"};
const Strings kRows = {
    R"({"ts": "2020-01-01T00:00:10", "k": "a", "n": 1, "s": {"a": 1, "b": 2}, "l": [1, 2]})",
    R"({"ts": "2020-01-01T00:00:50", "k": "A", "n": 2, "s": {"a": 1, "b": 2}, "l": [2]})",
    R"({"ts": "2020-01-01T00:01:00", "k": "a", "n": 4, "s": {"a": 1, "b": 3}, "l": []})",
    R"({"ts": "2020-01-01T00:02:30", "k": null, "n": 8, "s": null, "l": null})"};

arrow::Result<Topology> Plan(const std::string& sql) {
  Source source = JsonSource({"in"}, kColumns);
  source.time = {.column = "ts"};
  Topology topology;
  const Node input = topology.AddSource("t", source);
  ARROW_ASSIGN_OR_RAISE(const Node view, AddView(topology, "view", sql, {{"t", input}}));
  topology.AddSink("sink", TableSink{.table = "out"}, view);
  return topology;
}

arrow::Result<Strings> Answer(const std::string& sql, const Strings& rows = kRows) {
  ARROW_ASSIGN_OR_RAISE(const Topology topology, Plan(sql));
  ARROW_ASSIGN_OR_RAISE(const auto driver, TestDriver::Make(topology));
  for (const std::string& row : rows)
    ARROW_RETURN_NOT_OK(driver->Pipe({"in", 0}, {{.value = row}}));
  ARROW_RETURN_NOT_OK(driver->CloseWindows());
  EXPECT_EQ(DrainReasons(*driver), Strings());
  Strings answer = TableRows(*driver, "out");
  std::ranges::sort(answer);
  return answer;
}

std::string Shown(const arrow::Result<Strings>& answer) {
  return answer.ok() ? fmt::format("{}", fmt::join(*answer, " ")) : answer.status().message();
}

TEST(Aggregates, ResolveNamesAsDuckDbDoes) {
  const auto oracle = Ok(duck::Connection::Open());
  Ok(oracle.Texts(fmt::format(
      "CREATE TEMP TABLE t AS SELECT unnest(r) FROM unnest({}::json::struct({})[]) j(r)",
      duck::QuoteText(fmt::format("[{}]", fmt::join(kRows, ","))), fmt::join(kColumns, ", "))));
  for (const char* sql : {
           "SELECT count(*), sum(n), MAX(t.K) FROM t",
           "SELECT K, count(*) AS c, c * 2 AS d FROM t GROUP BY t.k HAVING d > 2",
           "SELECT upper(k) AS u, sum(n) AS n FROM t WHERE u <> 'B' GROUP BY u",
           "SELECT upper(k) AS k, k AS own, count(*) AS c FROM t GROUP BY k",
           "SELECT k, k, k.upper() AS u, k || count(*) AS both FROM t GROUP BY 1",
           "SELECT k || 'x' AS p, k || 'X' AS q, count(*) AS c FROM t GROUP BY ALL",
           "SELECT s, s.b, o.s.a + max(n) AS m FROM t o GROUP BY s",
           "SELECT s.a, 'all' AS label, count_if(n > 1) AS c FROM t GROUP BY ALL",
           "SELECT n, list_transform([1, 2], lambda n: n + 1) AS l FROM t GROUP BY n",
           "SELECT k, list_transform([1], lambda i: i + sum(n)) AS l FROM t GROUP BY k",
           "SELECT i, sum(n) AS total FROM t, unnest(l) u(i) GROUP BY u.i",
           "SELECT * EXCLUDE (ts, n, s, l), count(*) AS c FROM t GROUP BY ALL",
           "SELECT DISTINCT upper(k) AS k FROM t",
           "SELECT k, sum(n) // 2 AS half, typeof(sum(n)) AS type FROM t GROUP BY k",
           "SELECT k, total // 2 AS half FROM (SELECT k, sum(n) AS total FROM t GROUP BY k)",
           "SELECT k, sum(n) AS n FROM t GROUP BY k HAVING n > 4 AND min(n) < 8",
           "SELECT sum(n::hugeint) // 2 AS half, max(n::hugeint) // 3 AS third FROM t",
           "SELECT max(to_days(n::int * 10))::varchar AS most FROM t",
           "SELECT max({'i': [to_months(n::int)]})::varchar AS most FROM t",
           "SELECT 2 AS two, k, count(*) AS c FROM t GROUP BY two, k",
           "SELECT k FROM t GROUP BY k HAVING count(*) IN (SELECT 1)",
           "SELECT k AS name, c FROM (SELECT k, count(*) AS c FROM t GROUP BY k) WHERE c = 1",
           "SELECT k, count(*) AS c FROM (FROM t UNION ALL FROM t WHERE n > 1) GROUP BY k",
       }) {
    Strings want;
    for (const auto& row : Ok(oracle.Texts(fmt::format("SELECT to_json(r) FROM ({}) r", sql)))) {
      want.push_back(row[0]);
    }
    std::ranges::sort(want);
    EXPECT_EQ(Shown(Answer(sql)), Shown(want)) << sql;
  }
}

TEST(Aggregates, FollowWindowsThroughViewsAndOtherWindows) {
  const std::pair<const char*, const char*> cases[] = {
      {"SELECT window_start, sum(t.n) AS n FROM tumble(t, '2 minutes') GROUP BY ALL",
       R"({"window_start":"2020-01-01T00:00:00","n":7} {"window_start":"2020-01-01T00:02:00","n":8})"},
      {"WITH c AS (FROM t WHERE n > 1) SELECT sum(n) AS n FROM TUMBLE(c, INTERVAL 1 MINUTE) "
       "GROUP BY window_end",
       R"({"n":2} {"n":4} {"n":8})"},
      {"SELECT n, minute(window_end) AS m FROM hop((FROM t WHERE n = 4), '2 min', '1 min')",
       R"({"n":4,"m":2} {"n":4,"m":3})"},
      {"SELECT max(window_end - ts)::varchar AS wait FROM tumble(t, '2 min') GROUP BY window_start",
       R"({"wait":"00:01:30"} {"wait":"00:01:50"})"},
      {"WITH m AS (SELECT window_start, sum(n) AS n FROM tumble(t, '1 min') GROUP BY ALL) "
       "SELECT max(n) AS n FROM tumble(m, '2 min') GROUP BY window_start",
       R"({"n":4} {"n":8})"},
      {"SELECT count(*) AS windows FROM (SELECT 1 FROM tumble(t, '1 min') GROUP BY window_start)",
       R"({"windows":3})"},
      {"SELECT i, sum(n) AS n FROM tumble(t, '1 min'), unnest(l) u(i) GROUP BY window_start, i",
       R"({"i":1,"n":1} {"i":2,"n":3})"},
      {"SELECT unnest([min(n), max(n)]) AS n FROM tumble(t, '1 day') GROUP BY window_start",
       R"({"n":1} {"n":8})"},
      {"SELECT sum(n) AS n FROM session(t, '40 s') GROUP BY window_start",
       R"({"n":1} {"n":6} {"n":8})"},
      {"SELECT n FROM deduplicate(t, INTERVAL 1 MINUTE, K)", R"({"n":1} {"n":2} {"n":8})"},
      {"SELECT sum(n) AS n FROM tumble((FROM deduplicate(t, '1 min', k)), '1 day') "
       "GROUP BY window_start",
       R"({"n":11})"},
      {"SELECT sum(n) // 2 AS n FROM (SELECT window_end, sum(n) AS n FROM tumble(t, '1 day') "
       "GROUP BY window_end, k) GROUP BY window_end",
       R"({"n":7})"},
      {"SELECT m.window_start AS w FROM tumble((SELECT {'window_start': 1} AS m FROM t), '1 day') "
       "GROUP BY m.window_start, window_end",
       R"({"w":1})"},
      {"SELECT (date '2020-01-01' + i)::varchar AS d FROM tumble((SELECT to_months(n::int) AS i "
       "FROM t WHERE n < 3), '1 day') GROUP BY window_start, i",
       R"({"d":"2020-02-01 00:00:00"} {"d":"2020-03-01 00:00:00"})"},
      {"SELECT i::varchar AS i FROM session((SELECT [to_hours(n * 36), NULL] AS i FROM t "
       "WHERE n = 1), '1 day') GROUP BY window_start, i",
       R"({"i":"['36:00:00', NULL]"})"},
      {"SELECT __partition AS p, max(__offset) AS last FROM (FROM t) GROUP BY ALL",
       R"({"p":0,"last":3})"},
  };
  for (const auto& [sql, want] : cases) EXPECT_EQ(Shown(Answer(sql)), want) << sql;
}

TEST(Aggregates, ADrainClosesNoMoreWindowsDownstreamThanUpstream) {
  const auto driver = Drive(Ok(Plan(
      "SELECT minute(window_end) AS m, max(n) AS n FROM (SELECT window_end, k, sum(n) AS n FROM "
      "hop(t, '2 min', '1 min') GROUP BY ALL) GROUP BY window_end")));
  for (const std::string& row : {kRows[0], kRows[3]}) {
    Ok(driver->Pipe({"in", 0}, {{.value = row}}));
    Ok(driver->CloseWindows());
  }
  Strings rows = TableRows(*driver, "out");
  std::ranges::sort(rows);
  EXPECT_EQ(Shown(rows), R"({"m":1,"n":1} {"m":2,"n":1} {"m":3,"n":8} {"m":4,"n":8})");
}

TEST(Aggregates, NeverGiveARowWithABadTimeAWindow) {
  const std::pair<const char*, Reason> cases[] = {
      {"SELECT sum(n) AS n FROM tumble(t, '1 min') GROUP BY window_end", Reason::kBadTime},
      {"SELECT sum(n) AS n FROM (FROM tumble(t, '1 min')) GROUP BY window_end", Reason::kBadTime},
      {"SELECT n FROM tumble(t, '1 min')", Reason::kOperatorFailed},
      {"SELECT sum(n) AS n FROM tumble(t, '1 min')", Reason::kOperatorFailed},
  };
  for (const auto& [sql, reason] : cases) {
    const auto driver = Drive(Ok(Plan(sql)));
    Ok(driver->Pipe({"in", 0}, {{.value = R"({"n": 2})"},
                                {.value = R"({"n": 4, "ts": "9000-01-01T00:00:00"})"},
                                {.value = kRows[0]}}));
    Ok(driver->CloseWindows());
    EXPECT_EQ(TableRows(*driver, "out"), Strings{R"({"n":1})"}) << sql;
    const auto has_reason = testing::Field(&TestReject::reason, reason);
    EXPECT_THAT(driver->DrainRejects(), testing::ElementsAre(has_reason, has_reason)) << sql;
  }
}

TEST(Aggregates, AreRefusedByNameWhereTheyCannotBeRight) {
  const std::pair<const char*, const char*> cases[] = {
      {"SELECT max(c) FROM (SELECT k, count(*) c FROM t GROUP BY k)", "results that change"},
      {"FROM tumble((SELECT k, count(*) FROM t GROUP BY k), '1 min')", "results that change"},
      {"SELECT count(*) FROM t UNION ALL SELECT n FROM t", "one row for each key"},
      {"SELECT count(*) FROM t GROUP BY k", R"(Select "k" as it is)"},
      {"SELECT k, n FROM t GROUP BY k",
       "\"n\" must be in GROUP BY, or inside an aggregate\nLINE 1"},
      {"SELECT sum(nn) FROM t", "LINE 1: SELECT sum(nn) FROM t\n"},
      {"SELECT sum(nn) FROM tumble(t, '1 min') GROUP BY window_end", "LINE 1: SELECT sum(nn)"},
      {"SELECT kk, count(*) FROM t GROUP BY k", R"(Did you mean "k"?)"},
      {"SELECT median(n) FROM t", "median() is not supported"},
      {"SELECT k, geomean(n) FROM t GROUP BY k", "geomean(), which uses the aggregate avg()"},
      {"SELECT sum(k) FROM t", "sum() takes a number here, not varchar"},
      {"SELECT max(n, 3) FROM t", "takes one argument"},
      {"SELECT sum(DISTINCT n) FROM t", "DISTINCT is not supported in sum()"},
      {"SELECT sum(max(n)) FROM t", "inside another"},
      {"SELECT max(k COLLATE nocase) FROM t", "COLLATE"},
      {"SELECT k FROM (SELECT k COLLATE nocase AS k FROM t) GROUP BY k", "COLLATE"},
      {"SELECT DISTINCT k COLLATE nocase FROM t", "COLLATE"},
      {"SELECT max(k::enum('b', 'a')) FROM t", "ENUM"},
      {"FROM hop(t, '1 hour', '1 s')", "copied into 3600 windows"},
      {"SELECT max(COLUMNS(*)) FROM t", "Name the columns"},
      {"SELECT count(*) FROM t WHERE sum(n) > 1", "Use HAVING"},
      {"SELECT k FROM t GROUP BY 2", "from 1 to 1"},
      {"SELECT k, count(*) FROM t GROUP BY ROLLUP (k)", "ROLLUP"},
      {"SELECT k, count(*) FROM t GROUP BY k ORDER BY 2", "ORDER BY cannot"},
      {"SELECT DISTINCT ON (k) n FROM t", "DISTINCT ON"},
      {"FROM tumble(t)", "Write it as tumble(orders, INTERVAL 1 MINUTE)"},
      {"FROM tumble(t, ts, '1 min')", "Write it as tumble("},
      {"FROM tumble('t', '1 min')", "belongs in FROM"},
      {"FROM tumble(t, 60)", "not a constant interval"},
      {"FROM tumble(t, INTERVAL 1 MONTH)", "Give it in days"},
      {"FROM tumble(t, INTERVAL 0 SECOND)", "more than zero"},
      {"FROM tumble(t, INTERVAL 2000000000 DAY)", "at most 100 years"},
      {"FROM tumble(tt, '1 min')", R"(Did you mean "t"?)"},
      {"FROM hop(t, '10 s', '1 min')", "The size comes first"},
      {"FROM hop(t, '1 day', '1 s')", "86400 windows"},
      {"FROM session(t, '1 min')", "must GROUP BY window_start"},
      {"SELECT k, count(*) FROM session(t, '1 min') GROUP BY k", "must GROUP BY window_start"},
      {"FROM deduplicate(t, '1 min')", "Write it as deduplicate("},
      {"FROM deduplicate(t, '1 min', lower(k))", "a key must be a column"},
      {"FROM deduplicate(t, '1 min', kk)", R"(no column "kk")"},
  };
  for (const auto& [sql, want] : cases) EXPECT_THAT(Plan(sql).status(), IsConfigFault(want)) << sql;
}

TEST(Aggregates, RefuseAliasesThatWouldGrowWithoutBound) {
  std::string sql = "SELECT sum(n) AS a0";
  for (int i = 0; i < 60; ++i) sql += fmt::format(", a{0} + a{0} AS a{1}", i, i + 1);
  EXPECT_THAT(Plan(sql + " FROM t").status(), IsConfigFault("too large"));
}

TEST(Aggregates, AnOverflowNamesTheViewAndTheGroup) {
  const std::string most = R"({"ts": "2020-01-01T00:00:00", "k": "big", "n": 9223372036854775807})";
  const Strings rows = {most, R"({"ts": "2020-01-01T00:00:00", "k": "small", "n": 1})", most};
  EXPECT_EQ(Shown(Answer("SELECT sum(n) AS n FROM t", rows)), R"({"n":18446744073709551615})");
  for (const char* total : {"sum(n)::bigint", "sum(n::decimal(38) * 10000000000000000000)",
                            "var_pop(if(__offset = 0, -1e300, 1e300))"}) {
    for (const char* from : {"t GROUP BY k", "tumble(t, '1 min') GROUP BY k, window_end"}) {
      EXPECT_THAT(Shown(Answer(fmt::format("SELECT k, {} FROM {}", total, from), rows)),
                  AllOf(HasSubstr("view"), HasSubstr(R"(k = "big": )")));
    }
  }
}

TEST(Aggregates, KeepTheirFingerprintOnlyThroughEditsThatLeaveTheStateTrue) {
  const auto fingerprint = [](const char* sql) {
    std::string all;
    const Topology topology = Ok(Plan(sql));
    for (const auto& entry : topology.entries()) {
      if (const auto* node = RoleOf<Stateful>(entry)) all += entry.name + node->plan->fingerprint;
    }
    return all;
  };
  const std::string first = fingerprint("SELECT k, sum(n), count(*) FROM t GROUP BY k");
  for (const char* same :
       {"SELECT count(*) AS c, SUM(o.N) * 2 AS twice, K AS name FROM t o GROUP BY ALL",
        "SELECT k, sum(n), count(*) FROM (FROM t) WHERE n > 0 GROUP BY 1"}) {
    EXPECT_EQ(fingerprint(same), first) << same;
  }
  for (const char* other : {"SELECT k, sum(n + 1), count(*) FROM t GROUP BY k",
                            "SELECT k, avg(n), count(*) FROM t GROUP BY k",
                            "SELECT k, sum(n), count(*) FILTER (n > 1) FROM t GROUP BY k",
                            "SELECT lower(k) AS k, sum(n), count(*) FROM t GROUP BY 1",
                            "SELECT k, sum(n) FROM t GROUP BY k HAVING count(*) > 1"}) {
    EXPECT_NE(fingerprint(other), first) << other;
  }
  EXPECT_NE(fingerprint("SELECT count(*) FROM tumble(t, '1 min') GROUP BY window_end"),
            fingerprint("SELECT count(*) FROM tumble(t, '2 min') GROUP BY window_end"));
}

}  // namespace
}  // namespace tailrace::drivers
