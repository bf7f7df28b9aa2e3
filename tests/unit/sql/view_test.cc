#include <ranges>

#include <arrow/array/array_nested.h>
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
      {"SELECT typeof(.5) AS d FROM t WHERE a = 1", "d=DECIMAL(1,1) @0"},
      {"SELECT (SELECT t::varchar FROM range(1) t(k)) AS r FROM t WHERE a = 1", "r={'k': 0} @0"},
      {"SELECT try(a > 'x') AS p, if(a > 5, 'x'::int, 1) AS q FROM t WHERE a = 1", "p=null q=1 @0"},
      {"SELECT name, value FROM t, (VALUES ('p', a), ('q', -a)) v(name, value) WHERE value = -2",
       "name=q value=-2 @1"},
      {"SELECT n FROM (SELECT a, s::int AS n FROM t) WHERE a = 2", "n=5 @1"},
  };
  for (const auto& [sql, want] : cases) EXPECT_EQ(Show(RunView(sql, Rows())), want) << sql;
}

TEST(View, RefusesWhatCannotStreamByName) {
  const std::pair<const char*, const char*> cases[] = {
      {"SELECT geomean(a) FROM t", "geomean(), which uses the aggregate avg()"},
      {"SELECT (SELECT sum(a)) FROM t", "an aggregate of the stream's columns"},
      {"FROM t JOIN t u USING (a)", "no time bound"},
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
      {"FROM t UNPIVOT (v FOR n IN (a))", "UNPIVOT is not supported"},
      {"SELECT count(*) FROM tumble(t, INTERVAL 1 MINUTE)", "Set `max_delay`"},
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

TEST(View, RefusesAMistakeThatEveryRowWouldMeet) {
  const std::pair<const char*, const char*> cases[] = {
      {"FROM t WHERE s = 'x' AND a > 'one'", "'one' to INT64"},
      {"FROM t WHERE a IN ('1', '2x')", "'2x' to INT64"},
      {"FROM t WHERE to_timestamp(a) > '2031-13-01'", "2031-13-01"},
      {"SELECT CASE WHEN a::decimal(5, 1) > 'x' THEN 1 END FROM t", "DECIMAL(5,1)"},
      {"SELECT __timestamp::timestamp FROM t", "BIGINT -> TIMESTAMP"},
      {"SELECT to_timestamp(a)::time FROM t", "TIMESTAMP WITH TIME ZONE -> TIME"},
      {"SELECT to_timestamp(a) AT TIME ZONE 'Pacific/Aukland' FROM t", "Pacific/Aukland"},
      {"SELECT date_trunc('fortnight', epoch_ms(a)) FROM t", "fortnight"},
      {"SELECT date_trunc('fortnight', to_timestamp(a)) FROM t", "fortnight"},
  };
  for (const auto& [sql, want] : cases) {
    const arrow::Status status = PlanView(sql, {{"t", Rows()}}).status();
    EXPECT_THAT(status.message(), HasSubstr(want)) << sql;
    EXPECT_EQ(FailureOf(status), Failure::kConfig) << sql;
  }
}

TEST(View, FailsARowWhoseValueArrowCannotHold) {
  const Batch batch = MakeBatch({"hours bigint", "t varchar"},
                                R"([[2000000, "23:59:59"], [null, null], [3000000, "24:00:00"]])");
  for (const char* value : {"to_hours(hours)", "{k: [to_hours(-hours)]}", "t::time", "t::time_ns",
                            "map {1: t::time}"}) {
    const std::string sql = fmt::format("SELECT {} AS v FROM t", value);
    EXPECT_TRUE(RunView(sql, batch->Slice(0, 2)).ok()) << sql;
    EXPECT_THAT(Show(RunView(sql, batch)), HasSubstr("Arrow cannot hold")) << sql;
  }
}

TEST(View, TakesBatchesWithoutRowsTypesOrPayload) {
  EXPECT_EQ(Show(RunView("SELECT s, unnest(l) + 1 AS v FROM t", Rows()->Slice(3))), "s= v= @");
  const Batch nulls = Rows()->AddColumn(0, "n", std::make_shared<arrow::NullArray>(3)).ValueOrDie();
  EXPECT_EQ(Show(RunView("SELECT n, coalesce(n, a) AS c FROM t WHERE a = 2", nulls)),
            "n=null c=2 @1");
  EXPECT_EQ(Show(RunView("FROM t WHERE __offset = 1", MakeBatch({}, "[[], []]"))), "@1");
}

TEST(View, TreatsNanAndNegativeZeroAsDuckDbDoes) {
  const Batch batch = MakeBatch({"d double"}, "[[NaN], [-0.0], [Inf], [null], [1]]");
  EXPECT_EQ(Show(RunView("FROM t WHERE d > 1", batch)), "d=nan,inf @0,2");
  EXPECT_EQ(Show(RunView("FROM t WHERE d = 0 OR d = 'nan'", batch)), "d=nan,-0 @0,1");
}

TEST(View, GivesOneRecordsRowsInTheSameOrderInAnyBatch) {
  std::vector<std::string> rows;
  for (const int length : {3, 3000, 0, 3, 70, 3000, 5}) {
    rows.push_back(fmt::format("[[{}]]", fmt::join(std::views::iota(0, length), ",")));
  }
  const Batch batch = MakeBatch({"l bigint[]"}, fmt::format("[{}]", fmt::join(rows, ",")));
  const auto items = arrow::ListArray(batch->column_data(0)).Flatten().ValueOrDie();
  EXPECT_TRUE(RunView("SELECT unnest(l) FROM t", batch).ValueOrDie()->column(0)->Equals(items));
  for (const char* sql :
       {"SELECT v FROM t, unnest(l) e(v)", "SELECT v FROM t JOIN unnest(l) e(v) ON v >= 0",
        "SELECT v FROM t, range(len(l)) e(v)", "SELECT v FROM t LEFT JOIN unnest(l) e(v) ON true",
        "SELECT v FROM t, range(3) e(v)", "SELECT v FROM t JOIN range(9) e(v) ON v < len(l)",
        "SELECT v FROM t JOIN range(9) e(v) ON v % 3 = len(l) % 3",
        "SELECT v FROM t, (VALUES (1), (len(l)), (2)) e(v)",
        "SELECT unnest(l) FROM t UNION ALL SELECT -1 FROM t UNION ALL SELECT -unnest(l) FROM t",
        "SELECT value::bigint FROM t, json_each(to_json(l))",
        "SELECT n - 1 FROM t, unnest(l) WITH ORDINALITY e(v, n)"}) {
    const auto view = PlanView(sql, {{"t", batch}}).ValueOrDie().at("t");
    const Batch whole = Apply(*view, batch).ValueOrDie();
    for (const int size : {2, 1}) {
      arrow::RecordBatchVector parts;
      for (int start = 0; start < batch->num_rows(); start += size) {
        parts.push_back(Apply(*view, batch->Slice(start, size)).ValueOrDie());
      }
      EXPECT_TRUE(arrow::ConcatenateRecordBatches(parts).ValueOrDie()->Equals(*whole))
          << sql << ", in batches of " << size;
    }
  }
}

TEST(View, PointsIntoTheUsersTextAndShowsNoneOfOurs) {
  const std::pair<const char*, const char*> cases[] = {
      {"SELECT a,\r\n  ss FROM t;", "LINE 2:   ss FROM t\n          ^"},
      {"SELECT __key, b FROM t", "LINE 1: SELECT __key, b FROM t\n                      ^"},
      {"SELECT a FORM t", "LINE 1: SELECT a FORM t\n                      ^"},
      {"SELECT uper(s) FROM t", "Did you mean \"upper\"?"},
      {"SELECT mode(a) FROM t", "LINE 1: SELECT mode(a) FROM t\n               ^"},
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

TEST(View, SaysWhenGrowthHasBrokenTheQuery) {
  const Batch before = MakeBatch({"a bigint"}, "[[1]]");
  const auto branches = PlanView("FROM t UNION ALL FROM u", {{"t", before}, {"u", before}});
  const arrow::Status status = Apply(*branches->at("t"), Rows()).status();
  EXPECT_THAT(status.message(), HasSubstr(R"(the columns of "t" have changed)"));
  EXPECT_EQ(FailureOf(status), Failure::kConfig);
}

TEST(View, ListsItsRelationsWithoutCtes) {
  EXPECT_THAT(
      RelationsOf("WITH c AS (FROM b) FROM c UNION ALL FROM \"A.x\" UNION ALL FROM B").ValueOrDie(),
      ElementsAre("b", "A.x"));
}

}  // namespace
}  // namespace tailrace::batches
