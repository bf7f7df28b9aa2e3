#include <arrow/array/util.h>
#include <gmock/gmock.h>

#include "tailrace/base/status.h"
#include "unit/sql/views.h"

namespace tailrace::batches {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

Batch Rows() {
  return MakeBatch({"a bigint", "s varchar", "l bigint[]"},
                   R"([[1, "x", [7, 8]], [2, "5", []], [3, null, [9]]])");
}

TEST(View, GivesDuckDbsColumnsAndEachRowsMetadata) {
  const std::pair<const char*, const char*> cases[] = {
      {"FROM T SELECT a WHERE a > 1;", "a=2,3 @1,2"},
      {"SELECT * EXCLUDE (l) REPLACE (a * 2 AS a) FROM t", "a=2,4,6 s=x,5,null @0,1,2"},
      {"SELECT a, a, a + 1 FROM t WHERE a = 1", "a=1 a_1=1 (a + 1)=2 @0"},
      {"SELECT unnest(l) AS v FROM t", "v=7,8,9 @0,0,2"},
      {"SELECT s, v FROM t, unnest(l) u(v)", "s=x,x,null v=7,8,9 @0,0,2"},
      {"SELECT a FROM t UNION ALL SELECT -a FROM t WHERE a < 3", "a=1,-1,2,-2,3 @0,0,1,1,2"},
      {"SELECT q FROM (SELECT a FROM t WHERE a = 1 UNION ALL BY NAME SELECT s FROM t WHERE a = 2) "
       "v(p, q)",
       "q=null,5 @0,1"},
      {"SELECT __offset + 1 AS n, v.__KEY::varchar AS k FROM (SELECT a FROM t) v WHERE a = 3",
       "n=3 k=k2 @2"},
      {"SELECT __key.decode() AS k FROM t WHERE __timestamp = 1001", "k=k1 @1"},
      {"SELECT a AS __offset, __partition FROM t WHERE a = 3",
       "__payload___offset=3 __payload___partition=3 @2"},
      {"SELECT __key AS k FROM (SELECT s AS __key FROM t) WHERE k = 'x'", "k=x @0"},
      {"SELECT COLUMNS('.*') FROM (SELECT a FROM t) WHERE __offset = 0", "a=1 @0"},
      {"SELECT COLUMNS('([as]).*') AS 'x_\\1' FROM t WHERE a = 1", "x_a=1 x_s=x @0"},
      {"SELECT COLUMNS(c -> c != 'l') FROM t WHERE COLUMNS(*) IS NOT NULL", "a=1,2 s=x,5 @0,1"},
      {"SELECT to_json(t)::varchar AS j FROM t WHERE a = 2", R"(j={"a":2,"s":"5","l":[]} @1)"},
      {"WITH c(n) AS (SELECT max(x) FROM range(3) r(x)) SELECT (FROM c) AS m FROM t WHERE a IN "
       "(FROM c)",
       "m=2 @1"},
      {"WITH t AS (SELECT a + 1 AS b FROM t) FROM t", "b=2,3,4 @0,1,2"},
      {"SELECT (SELECT sum(v) FROM unnest(l) u(v)) AS n FROM t", "n=15,null,9 @0,1,2"},
      {"SELECT w FROM t JOIN (VALUES (3, 'c'), (1, 'a')) d(a, w) USING (a)", "w=a,c @0,2"},
      {"SELECT typeof(1e3) AS d, typeof(1.) FROM t WHERE a = 1",
       "d=DOUBLE typeof(1)=DECIMAL(1,0) @0"},
      {"SELECT n FROM (SELECT a, s::int AS n FROM t) WHERE a = 2", "n=5 @1"},
  };
  for (const auto& [sql, want] : cases) EXPECT_EQ(Show(RunView(sql, Rows())), want) << sql;
}

TEST(View, RefusesWhatCannotStreamByName) {
  const std::pair<const char*, const char*> cases[] = {
      {"SELECT count(*) FROM t", "the aggregate count()"},
      {"SELECT geomean(a) FROM t", "geomean(), which uses the aggregate avg()"},
      {"SELECT (SELECT sum(a)) FROM t", "an aggregate of the stream's columns"},
      {"SELECT a FROM t GROUP BY a", "GROUP BY"},
      {"SELECT a FROM t GROUP BY ALL", "GROUP BY"},
      {"SELECT 1 FROM t HAVING true", "HAVING"},
      {"FROM (SELECT DISTINCT a FROM t)", "DISTINCT cannot"},
      {"FROM t JOIN t u USING (a)", "a join of two streams"},
      {"FROM range(3) r(a) LEFT JOIN t USING (a)", "LEFT join"},
      {"FROM t FULL JOIN range(3) r(a) USING (a)", "FULL join"},
      {"FROM t POSITIONAL JOIN range(3)", "POSITIONAL join"},
      {"SELECT lag(a) OVER () FROM t", "the window function lag()"},
      {"FROM t QUALIFY row_number() OVER () = 1", "QUALIFY"},
      {"FROM t ORDER BY a", "ORDER BY cannot"},
      {"FROM t UNION ALL FROM t LIMIT 1", "LIMIT cannot"},
      {"FROM t OFFSET 1", "OFFSET cannot"},
      {"FROM t USING SAMPLE 1", "SAMPLE cannot"},
      {"FROM t TABLESAMPLE 10%", "SAMPLE cannot"},
      {"FROM t UNION FROM t", "UNION without ALL"},
      {"FROM t EXCEPT ALL FROM t", "EXCEPT cannot"},
      {"FROM t INTERSECT FROM t", "INTERSECT cannot"},
      {"WITH c AS (SELECT a FROM t) FROM t WHERE a IN (FROM c)", R"(a subquery over "t")"},
      {"SELECT a FROM t UNION ALL SELECT 1", "no stream"},
      {"WITH RECURSIVE r AS (SELECT a FROM t UNION ALL FROM r) FROM r", "recursive CTE"},
      {"PIVOT t ON a", "PIVOT"},
      {"FROM t PIVOT (sum(a) FOR s IN ('x'))", "PIVOT cannot"},
      {"SELECT count(*) FROM tumble(t, INTERVAL 1 MINUTE)", "the window tumble()"},
      {"FROM hop(t, 1, 2)", "the window hop()"},
      {"FROM session(t, 1)", "the window session()"},
      {"DESCRIBE t", "DESCRIBE"},
      {"DELETE FROM t", "expected one SELECT"},
      {"FROM t; FROM t", "found 2 statements"},
      {"-- nothing", "found 0 statements"},
      {"FROM t WHERE a = $1", "parameter"},
      {"SELECT #4 FROM t", "positional reference"},
      {"FROM t, read_csv('x.csv')", "read_csv() is not available"},
      {"SELECT (FROM read_text('x') SELECT 1) FROM t", "read_text() is not available"},
      {"SELECT setseed(0.5) FROM t", "setseed() is not available"},
      {"FROM 'x.csv'", R"(no source or view "x.csv")"},
      {"SELECT __key, a AS __payload___key FROM t", "two output columns"},
      {"SELECT a AS \"__row (metadata)\" FROM t", "reserved"},
  };
  for (const auto& [sql, want] : cases) {
    const arrow::Status status = PlanView(sql, {{"t", Rows()}}).status();
    EXPECT_THAT(status.message(), HasSubstr(want)) << sql;
    EXPECT_EQ(FailureOf(status), Failure::kConfig) << sql;
  }
}

TEST(View, PointsIntoTheUsersTextAndShowsNoneOfOurs) {
  const std::pair<const char*, const char*> cases[] = {
      {"SELECT a,\r\n  ss FROM t;", "LINE 2:   ss FROM t\n          ^"},
      {"SELECT __key, b FROM t", "LINE 1: SELECT __key, b FROM t\n                      ^"},
      {"SELECT a FORM t", "LINE 1: SELECT a FORM t\n                      ^"},
      {"SELECT uper(s) FROM t", "Did you mean \"upper\"?"},
      {"SELECT max(a) FROM t", "LINE 1: SELECT max(a) FROM t\n               ^"},
      {"SELECT __key, b FROM (SELECT a FROM t)", "\"b\" not found"},
  };
  for (const auto& [sql, want] : cases) {
    const std::string message = Show(RunView(sql, Rows()));
    EXPECT_THAT(message, HasSubstr(want));
    EXPECT_THAT(message, Not(::testing::ContainsRegex("metadata|tailrace")));
  }
}

TEST(View, TakesKeywordsAndQuotesAsNames) {
  const Batch batch = MakeBatch({R"("from" bigint)", R"("it's ""x""" varchar)", "__key varchar"},
                                R"([[1, "a", "p"], [2, "b", "q"]])");
  EXPECT_EQ(Show(RunView(R"(SELECT "se""l.ect".*, "from" + 1 AS "to" FROM "se""l.ect"
                            WHERE "it's ""x""" = 'b')",
                         batch, R"(se"l.ect)")),
            R"(from=2 it's "x"=b __payload___key=q to=3 @1)");
}

TEST(View, PassesUntouchedColumnsByEvenOnesThatDuckDbCannotRead) {
  const auto wide = arrow::MakeArrayOfNull(arrow::decimal256(70, 0), 3).ValueOrDie();
  const Batch batch = Rows()->AddColumn(0, "wide", wide).ValueOrDie();
  const Batch output = RunView("SELECT s AS r, wide, a + 1 FROM (FROM t)", batch).ValueOrDie();
  EXPECT_EQ(output->column_data(0), batch->column_data(2));
  EXPECT_EQ(output->column_data(1), wide->data());
  EXPECT_EQ(Show(RunView("SELECT wide FROM t, unnest(l) WHERE a = 1", batch)),
            "wide=null,null @0,0");
  EXPECT_THAT(Show(RunView("SELECT wide::varchar FROM t", batch)), HasSubstr("not compute with"));
}

TEST(View, PlansAgainWhenTheInputGrowsAndSurvivesABadRow) {
  const Batch before = MakeBatch({"s varchar"}, R"([["4"]])");
  const auto view = PlanView("SELECT s::int AS n, * FROM t", {{"t", before}}).ValueOrDie().at("t");
  const auto failed = Apply(*view, Rows());
  EXPECT_THAT(Show(failed), HasSubstr("Could not convert"));
  EXPECT_EQ(FailureOf(failed.status()), Failure::kOther);
  EXPECT_THAT(Show(Apply(*view, Rows()->Slice(1, 1))), ::testing::StartsWith("n=5 a=2 s=5 l="));
  EXPECT_EQ(Show(Apply(*view, before)), "n=4 s=4 @0");
}

TEST(View, GivesEachSourceOfAUnionTheSameColumns) {
  const Batch other = MakeBatch({"b varchar", "a double"}, R"([["y", 0.5]])");
  const auto branches =
      PlanView("SELECT a, s FROM t UNION ALL BY NAME FROM u", {{"t", Rows()}, {"u", other}})
          .ValueOrDie();
  const auto left = Apply(*branches.at("t"), Rows());
  const auto right = Apply(*branches.at("u"), other);
  EXPECT_EQ(Show(left), "a=1,2,3 s=x,5,null b=null,null,null @0,1,2");
  EXPECT_EQ(Show(right), "a=0.5 s=null b=y @0");
  EXPECT_TRUE((*left)->schema()->Equals(*(*right)->schema()));
}

TEST(View, ListsItsRelationsWithoutCtes) {
  EXPECT_THAT(
      RelationsOf("WITH c AS (FROM b) FROM c UNION ALL FROM \"A.x\" UNION ALL FROM B").ValueOrDie(),
      ElementsAre("b", "A.x"));
}

}  // namespace
}  // namespace tailrace::batches
