#include <arrow/memory_pool.h>
#include <fmt/format.h>

#include "tailrace/ops/rank.h"
#include "tailrace/record/metadata.h"
#include "tailrace/sql/view.h"
#include "tailrace/topology/join.h"
#include "unit/topology/drivers.h"

namespace tailrace::drivers {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

TestRecord Timed(int64_t time_ms, const std::string& value) {
  return {.value = value, .timestamp_ms = time_ms};
}

/// The topics and sources "a" and "b", timed by their records.
class Joins : public testing::Test {
 protected:
  Node Add(const std::string& name, const Strings& columns, int64_t delay_ms = 0) {
    Source source = JsonSource({name}, columns);
    source.time = {.max_delay_ms = delay_ms};
    return relations_[name] = topology_.AddSource(name, source);
  }

  void Start(Node last, TestOptions options = {}) {
    topology_.AddSink("sink", JsonSink(), last);
    driver_ = Ok(TestDriver::Make(topology_, std::move(options)));
  }

  void Start(const std::string& sql) {
    Start(Ok(AddView(topology_, "v", sql, relations_, lookups_)));
  }

  void Pipe(const std::string& topic, const std::vector<TestRecord>& records, int partition = 0) {
    Ok(driver_->Pipe({topic, partition}, records));
  }

  Strings Output() {
    Strings values;
    for (const TestRecord& record : driver_->Drain("out")) values.push_back(*record.value);
    return values;
  }

  Topology topology_;
  std::map<std::string, Node> relations_;
  Lookups lookups_;
  std::unique_ptr<TestDriver> driver_;
};

TEST_F(Joins, PrefixBothPayloadsAndKeepTheLeftRowsMetadata) {
  const Node a = Add("a", {"k integer", "__key varchar"}), b = Add("b", {"k bigint"});
  EXPECT_THAT(AddJoin(topology_, "j", a, b, TimeBound(),
                      {.on = {{"k", "k"}}, .left_prefix = "x_", .right_prefix = "x_"})
                  .status(),
              IsConfigFault("both sides give a column \"x_k\""));
  EXPECT_THAT(AddJoin(topology_, "j", a, b, TimeBound(), {}).status(), IsConfigFault("equal keys"));
  EXPECT_THAT(AddJoin(topology_, "j", a, b, Window::Tumble(1s), {}).status(),
              IsConfigFault("no windows"));
  Start(Ok(AddJoin(topology_, "j", a, b, TimeBound(), {.on = {{"k", "k"}}})));
  const std::string headers = EncodeHeaders(std::vector<Header>{{"h", "v"}});
  Pipe("a", {{"left", R"({"k":1,"__key":"mine"})", 7, headers}, Timed(7, "{}")});
  Pipe("b", {{"right", R"({"k":1})", 7}, Timed(7, "{}"), Timed(8, R"({"k":1})")});
  EXPECT_THAT(driver_->Drain("out"),
              ElementsAre(TestRecord{"left", R"({"left_k":1,"left___key":"mine","right_k":1})", 7,
                                     headers}));
}

TEST_F(Joins, MatchAfterARestartAndAcrossPartitionsOfUnlikeTopics) {
  const Node a = Add("a", {"k integer"}), b = Add("b", {"k bigint"});
  Start(Ok(AddJoin(topology_, "j", a, b, TimeBound::Within(10ms), {.on = {{"k", "k"}}})),
        {.partitions = {{"a", 2}, {"b", 5}}});
  Pipe("a", {Timed(100, R"({"k":1})")}, 1);
  Ok(driver_->Restart());
  Pipe("b", {Timed(105, R"({"k":1})"), Timed(110, R"({"k":2})"), Timed(111, R"({"k":1})")}, 4);
  EXPECT_THAT(Output(), ElementsAre(R"({"left_k":1,"right_k":1})"));
}

TEST_F(Joins, EvictNothingForALaterRowOfTheSameBatchOrAnImplausibleOne) {
  const Node a = Add("a", {"k integer"}), b = Add("b", {"k integer"});
  Start(Ok(AddJoin(topology_, "j", a, b, TimeBound::Within(10ms), {.on = {{"k", "k"}}})));
  Pipe("b", {Timed(100, R"({"k":1})"), Timed(500, R"({"k":2})")});
  Pipe("a", {Timed(99'999'999'999'999, R"({"k":1})")});
  Pipe("a", {Timed(105, R"({"k":1})"), Timed(200, R"({"k":1})"), Timed(104, R"({"k":1})")});
  EXPECT_EQ(Output().size(), 1);
  EXPECT_THAT(DrainReasons(*driver_), UnorderedElementsAre("j@0 bad_time", "j@3 late"));
}

TEST_F(Joins, PadALeftRowOnlyOnceTheWatermarkHasPassedItsBound) {
  Add("a", {"k integer"});
  Add("b", {"k integer not null"});
  Start(
      "SELECT a.k, b.k AS other FROM a LEFT JOIN b ON a.k = b.k AND b.__timestamp BETWEEN "
      "a.__timestamp AND a.__timestamp + 10");
  Pipe("a", {Timed(100, R"({"k":1})"), Timed(100, R"({"k":2})"), Timed(100, "{}"),
             Timed(900, R"({"k":3})")});
  Pipe("b", {Timed(110, R"({"k":2})")});
  EXPECT_THAT(Output(), ElementsAre(R"({"k":2,"other":2})"));
  Ok(driver_->Restart());
  Pipe("b", {Timed(111, R"({"k":1})")});
  EXPECT_THAT(Output(),
              UnorderedElementsAre(R"({"k":1,"other":null})", R"({"k":null,"other":null})"));
  Ok(driver_->Restart());
  Ok(driver_->CloseWindows());
  EXPECT_THAT(Output(), ElementsAre(R"({"k":3,"other":null})"));
}

TEST_F(Joins, CompareKeysOfUnlikeTypesAsDuckDbDoes) {
  const struct {
    std::string left, right, left_value, equal, unequal;
  } cases[] = {
      {"ubigint", "bigint", "9223372036854775807", "9223372036854775807", "-1"},
      {"double", "integer", "-0.0", "0", "1"},
      {"decimal(5,2)", "decimal(9,4)", "1.5", "1.5000", "1.5001"},
      {"decimal(38,0)", "decimal(9,2)", "1", "1.00", "1.40"},
      {"json", "double", R"("5")", "5.0", "5.5"},
      {"varchar", "bigint", R"("007")", "7", "70"},
      {"date", "timestamptz", R"("2026-01-02")", R"("2026-01-02T01:00:00+01:00")",
       R"("2026-01-02T01:00:00Z")"},
      {"uuid", "varchar", R"("00000000-0000-0000-0000-00000000000a")",
       R"("00000000-0000-0000-0000-00000000000A")", R"("00000000-0000-0000-0000-00000000000b")"},
  };
  for (const auto& [left, right, left_value, equal, unequal] : cases) {
    SCOPED_TRACE(left);
    topology_ = Topology();
    Add("a", {"k " + left});
    Add("b", {"k " + right, "hit boolean"});
    Start("SELECT hit FROM a JOIN b ON a.k = b.k AND a.__timestamp = b.__timestamp");
    Pipe("a", {Timed(1, fmt::format(R"({{"k":{}}})", left_value))});
    Pipe("b", {Timed(1, fmt::format(R"({{"k":{},"hit":true}})", equal)),
               Timed(1, fmt::format(R"({{"k":{},"hit":false}})", unequal))});
    EXPECT_THAT(Output(), ElementsAre(R"({"hit":true})"));
    EXPECT_THAT(DrainReasons(*driver_), IsEmpty());
  }
}

TEST_F(Joins, SetAsideOnlyThePairOnWhichTheConditionFails) {
  const Node a = Add("a", {"k integer", "n integer"}), b = Add("b", {"k integer", "s varchar"});
  Start(Ok(AddJoin(topology_, "j", a, b, TimeBound(),
                   {.on = {{"k", "k"}}, .condition = "right_s::integer > left_n"})));
  Pipe("a", {Timed(1, R"({"k":1,"n":5})")});
  Pipe("b", {Timed(1, R"({"k":1,"s":"6"})"), Timed(1, R"({"k":1,"s":"x"})"),
             Timed(1, R"({"k":1,"s":"4"})")});
  EXPECT_THAT(Output(), ElementsAre(R"({"left_k":1,"left_n":5,"right_k":1,"right_s":"6"})"));
  const auto rejects = driver_->DrainRejects();
  ASSERT_EQ(rejects.size(), 1);
  EXPECT_THAT(*rejects[0].record.value, testing::HasSubstr(R"("right_s":"x")"));
}

TEST_F(Joins, EmitAHotKeysPairsInBatchesOfBoundedRowsAndBytes) {
  const Node a = Add("a", {"k integer", "s varchar"}), b = Add("b", {"k integer"});
  int64_t pairs = 0, most_rows = 0, most_bytes = 0;
  const auto count = OperatorOf([&](const Batch& batch, arrow::RecordBatchVector&) {
    pairs += batch->num_rows();
    most_rows = std::max(most_rows, batch->num_rows());
    most_bytes = std::max(most_bytes, batch->column_data(1)->buffers[2]->size());
    return arrow::Status::OK();
  });
  const Node joined = Ok(AddJoin(topology_, "j", a, b, TimeBound(), {.on = {{"k", "k"}}}));
  Start(topology_.AddOperator("count", count, joined));
  std::vector<TestRecord> hot(1000, Timed(1, R"({"k":1})"));
  Pipe("b", hot);
  hot[500] = Timed(1, fmt::format(R"({{"k":1,"s":"{}"}})", std::string(100'000, 'x')));
  Pipe("a", hot);
  EXPECT_EQ(pairs, 1'000'000);
  EXPECT_LE(most_rows, Emitter::kBatchRows);
  EXPECT_LT(most_bytes, 5 << 20);
}

TEST_F(Joins, KeepLevelStateAndCheckpointOnlyWhatIsNew) {
  const Node a = Add("a", {"k integer", "s varchar"}), b = Add("b", {"k integer"});
  Start(Ok(AddJoin(topology_, "j", a, b, TimeBound::Within(200ms),
                   {.kind = JoinKind::kLeft, .on = {{"k", "k"}}})));
  const std::string text(200, 'x');
  constexpr int kRounds = 400;
  int64_t early_bytes = 0, late_bytes = 0;
  for (int round = 0; round < kRounds; ++round) {
    std::vector<TestRecord> rows;
    for (int key = 50 * round; key < 50 * (round + 1); ++key) {
      rows.push_back(Timed(10 * round, fmt::format(R"({{"k":{},"s":"{}"}})", key, text)));
    }
    Pipe("a", rows);
    Pipe("b", {rows.begin(), rows.begin() + 25});
    ASSERT_GE(Output().size(), 25);
    int64_t& most = round < kRounds / 3 ? early_bytes : late_bytes;
    most = std::max(most, driver_->state_bytes());
  }
  EXPECT_GT(early_bytes, 20 * 50 * 200);
  EXPECT_LT(late_bytes, early_bytes * 1.2);
  // Saving all that is held, twice a round, would write each row forty times or more.
  EXPECT_LT(driver_->checkpoint_bytes(), 6 * kRounds * 50 * 200);
}

TEST_F(Joins, RefuseWhatCannotStreamAndShowTheRemedy) {
  Add("a", {"k integer", "x integer", "l integer[]"});
  Add("b", {"k integer", "y integer"});
  Source timed = JsonSource({"c"}, {"k integer", "t timestamp", "other timestamp"});
  timed.time = {.column = "t"};
  relations_["c"] = topology_.AddSource("c", timed);
  relations_["untimed"] = topology_.AddSource("untimed", JsonSource({"u"}, {"k integer"}));
  lookups_["z"] = std::make_shared<LookupTable>(arrow::schema(Columns({"k integer"})));
  const std::string join = "FROM c JOIN c d ON c.k = d.k AND ";
  const std::string rank = "FROM c QUALIFY row_number() OVER (PARTITION BY k ORDER BY t DESC) ";
  const std::pair<std::string, std::string> cases[] = {
      {"FROM c JOIN c d USING (k)", "AND d.t BETWEEN c.t AND c.t + INTERVAL 1 MINUTE"},
      {"FROM a JOIN b USING (k)", "b.__timestamp BETWEEN a.__timestamp AND a.__timestamp + 60000"},
      {"FROM a JOIN untimed USING (k)", "Set `time` and `max_delay`"},
      {join + "d.t >= c.t", "one direction only"},
      {join + "d.other = c.other", "no time bound"},
      {join + "(d.t = c.t OR d.k = 1)", "no time bound"},
      {join + "d.t BETWEEN c.t AND c.t + INTERVAL 1 MONTH", "Give it in days"},
      {join + "d.t BETWEEN c.t AND c.t - INTERVAL 1 DAY", "lower end first"},
      {"FROM c JOIN c d ON c.t = d.t", "as in ON c.id = d.id"},
      {"FROM a JOIN b ON a.k < b.k", "no equal keys"},
      {"FROM a, z", "no equal keys"},
      {"FROM tumble(a, '1 s') p JOIN tumble(b, '2 s') q USING (k, window_start)", "no time bound"},
      {"FROM a FULL JOIN b USING (k)", "this FULL join is not supported"},
      {"FROM a ASOF JOIN b USING (k)", "this ASOF join is not supported"},
      {"FROM a JOIN a USING (k)", "two tables are called \"a\""},
      {"SELECT k " + join + "c.t = d.t", "Write c.k or d.k"},
      {"SELECT c.othr " + join + "c.t = d.t", "Did you mean \"other\"?"},
      {"FROM a JOIN z ON a.l = z.k", "integer[] cannot be compared with integer"},
      {"FROM (SELECT k, count(*) FROM a GROUP BY k) g JOIN b USING (k)", "results that change"},
      {"SELECT xx FROM a JOIN z USING (k)", "Candidate bindings: \"x\""},
      {"FROM z", "can only be joined to a stream"},
      {"FROM a WHERE k IN (FROM z)", "can only be joined to a stream"},
      {"FROM z LEFT JOIN a USING (k)", "FROM stream LEFT JOIN lookup"},
      {rank + "<= 2", "only one row of each key"},
      {rank + "> 1", "no limit"},
      {rank + "<= 1.0", "no limit"},
      {rank + "< 1", "keeps no row"},
      {rank + "= 1 OR k = 1", "Rank in a subquery"},
      {"SELECT t " + rank + "= 1", "Select it, with a name"},
      {"FROM c QUALIFY rank() OVER (ORDER BY t) = 1", "the only window function"},
      {"FROM c QUALIFY row_number() OVER (PARTITION BY k) = 1", "no ORDER BY"},
      {"FROM (SELECT row_number() OVER (ORDER BY t) AS n FROM c) WHERE n = 1", "QUALIFY"},
      {"SELECT count(*) FROM (" + rank + "= 1)", "results that change"},
  };
  for (const auto& [sql, want] : cases) {
    const arrow::Status status = AddView(topology_, "v", sql, relations_, lookups_).status();
    EXPECT_THAT(status, IsConfigFault(want)) << sql;
    EXPECT_THAT(status, IsConfigFault("LINE 1: ")) << sql;
  }
  EXPECT_EQ(topology_.entries().size(), 4);
}

TEST_F(Joins, PutAMergedColumnWhereTheFirstTableHasIt) {
  Add("a", {"k integer", "x integer"});
  lookups_["z"] = std::make_shared<LookupTable>(arrow::schema(Columns({"k integer", "y integer"})));
  Start("FROM z RIGHT JOIN a USING (k)");
  Pipe("a", {Timed(1, R"({"k":1,"x":2})")});
  EXPECT_THAT(Output(), ElementsAre(R"({"k":1,"y":null,"x":2})"));
}

TEST_F(Joins, LeaveTheNamesOfLambdasAndSubqueriesAlone) {
  Add("a", {"k integer", "x integer", "j json"});
  Add("b", {"k integer", "x integer", "l struct(x integer)[]"});
  Start(
      "SELECT list_transform(b.l, lambda a: a.x + b.x) AS sums, a.j -> 'p' AS p, "
      "(SELECT max(a.x) FROM range(3) a(x)) AS most FROM a JOIN b USING (k) "
      "WHERE a.__timestamp = b.__timestamp");
  Pipe("a", {Timed(1, R"({"k":1,"x":100,"j":{"p":7}})")});
  Pipe("b", {Timed(1, R"({"k":1,"x":10,"l":[{"x":1}]})")});
  EXPECT_THAT(Output(), ElementsAre(R"({"sums":[11],"p":7,"most":2})"));
}

TEST_F(Joins, SeeEachChangeToALookUpTableButNoneThatFails) {
  const auto columns = Columns({"code varchar", "name varchar"});
  const auto table = std::make_shared<LookupTable>(arrow::schema(columns));
  const JoinOptions options{.kind = JoinKind::kLeft,
                            .on = {{"k", "code"}},
                            .left_prefix = "",
                            .right_names = {{"name", "is"}}};
  Start(topology_.AddOperator("j", LookupJoin(table, options), Add("a", {"k integer"})));
  const auto names = [&] {
    Pipe("a", {Timed(1, R"({"k":1})"), Timed(1, R"({"k":2})")});
    return Output();
  };
  const Batch rows = BatchOf(columns, R"([["1", "one"], ["01", "uno"], ["2", "two"]])");
  Ok(table->Update(rows, {{{"p", 0}, {"q", 2}, {"p", 1}, {"q", std::nullopt}}}));
  EXPECT_THAT(names(), ElementsAre(R"({"k":1,"is":"uno"})", R"({"k":2,"is":null})"));
  EXPECT_FALSE(table->Replace({rows, BatchOf(columns, R"([["x", "no number"]])")}).ok());
  EXPECT_THAT(names(), ElementsAre(R"({"k":1,"is":"uno"})", R"({"k":2,"is":null})"));
  for (int round = 0; round < 100; ++round) Ok(table->Update(rows, {{{"q", round % 2 * 2}}}));
  EXPECT_THAT(names(), ElementsAre(R"({"k":1,"is":"uno"})", R"({"k":2,"is":"two"})"));
  Ok(table->Replace({rows->Slice(0, 2)}));
  EXPECT_THAT(names(), ElementsAre(R"({"k":1,"is":"one"})", R"({"k":1,"is":"uno"})",
                                   R"({"k":2,"is":null})"));
}

TEST_F(Joins, RunFewerRecordsAtATimeWhereALookUpTableMultipliesThem) {
  const auto columns = Columns({"k integer", "s varchar"});
  const Batch mebibyte = BatchOf(columns, fmt::format(R"([[1, "{}"]])", std::string(1 << 20, 'x')));
  const Batch other = Ok(mebibyte->SetColumn(0, columns[0], ArrayOf(arrow::int32(), "[2]")));
  arrow::RecordBatchVector rows(10, mebibyte);
  rows.insert(rows.end(), 33, other);
  lookups_["z"] = std::make_shared<LookupTable>(arrow::schema(columns));
  Ok(lookups_["z"]->Replace(rows));
  Add("a", {"k integer"});
  int64_t most_held = 0;
  const int64_t before = arrow::default_memory_pool()->bytes_allocated();
  const auto weigh = OperatorOf([&](const Batch& batch, arrow::RecordBatchVector& forward) {
    most_held = std::max(most_held, arrow::default_memory_pool()->bytes_allocated() - before);
    forward.push_back(Ok(batch->SelectColumns({0})));
    return arrow::Status::OK();
  });
  std::vector<TestRecord> records(21, Timed(1, R"({"k":1})"));
  records[7] = Timed(1, R"({"k":2})");
  const Topology sources = topology_;
  // Before and after a node with state.
  for (const char* stream : {"a", "deduplicate((SELECT k, __offset AS n FROM a), '1 s', n)"}) {
    SCOPED_TRACE(stream);
    topology_ = sources;
    const std::string sql = fmt::format("SELECT k, s FROM {} x JOIN z USING (k)", stream);
    const Node joined = Ok(AddView(topology_, "v", sql, relations_, lookups_));
    topology_.AddSink("sink", JsonSink(), topology_.AddOperator("weigh", weigh, joined));
    driver_ = Ok(TestDriver::Make(topology_, {.repartitions = 1}));
    Pipe("a", records);
    Ok(driver_->CloseWindows());
    EXPECT_EQ(Output().size(), 200);
    EXPECT_LT(most_held, 70 << 20);
    EXPECT_THAT(DrainReasons(*driver_), ElementsAre(testing::EndsWith("operator_failed")));
  }
}

TEST_F(Joins, TakeNoCheckpointOfOtherColumnsOrAnotherOrder) {
  Add("a", {"k integer", "buyer varchar", "seller varchar"});
  const auto fingerprint = [&](const std::string& sql) {
    Topology topology = topology_;
    const Node view = Ok(AddView(topology, "v", sql, relations_));
    return std::get<Stateful>(topology.entries()[view.index - 1].role).plan->fingerprint;
  };
  const std::string join = " FROM a JOIN a b ON a.k = b.k AND a.__timestamp = b.__timestamp";
  const std::string rank = " FROM a QUALIFY 1 = row_number() OVER (PARTITION BY k ORDER BY ";
  EXPECT_EQ(fingerprint("SELECT a.buyer" + join), fingerprint("SELECT upper(a.buyer)" + join));
  EXPECT_NE(fingerprint("SELECT a.buyer" + join), fingerprint("SELECT a.seller" + join));
  EXPECT_NE(fingerprint("SELECT k, buyer" + rank + "k)"),
            fingerprint("SELECT k, seller" + rank + "k)"));
  EXPECT_NE(fingerprint("SELECT k" + rank + "k * k)"), fingerprint("SELECT k" + rank + "k + k)"));
}

using Rankings = Joins;

TEST_F(Rankings, DrainTheLastWindowOfRowsThatWaitedInAnotherNode) {
  Add("a", {"n integer"});
  Start(
      "SELECT n FROM deduplicate((FROM tumble(a, '1 s')), '1 ms', n) "
      "QUALIFY row_number() OVER (PARTITION BY window_end ORDER BY n DESC) = 1");
  Pipe("a", {Timed(1, R"({"n":1})"), Timed(2, R"({"n":2})")});
  Ok(driver_->CloseWindows());
  EXPECT_THAT(Output(), ElementsAre(R"({"n":2})"));
}

TEST_F(Rankings, EmitEachWindowsTopOnceWithItsPlaces) {
  const Window window = Window::Tumble(10ms);
  const Node windows = topology_.AddOperator("w", AssignWindows(window), Add("a", {"n integer"}));
  relations_["top"] = topology_.AddStateful(
      "top", Rank({.order = {{"n", true}}, .limit = 2, .window = window, .rank_column = "place"}),
      {windows});
  Start("SELECT n, place FROM top");
  Pipe("a", {Timed(1, R"({"n":1})"), Timed(2, "{}"), Timed(3, R"({"n":3})")});
  Ok(driver_->Restart());
  Pipe("a", {Timed(9, R"({"n":2})")});
  EXPECT_THAT(Output(), IsEmpty());
  Pipe("a", {Timed(10, R"({"n":9})")});
  EXPECT_THAT(Output(), ElementsAre(R"({"n":3,"place":1})", R"({"n":2,"place":2})"));
}

TEST_F(Rankings, EmitAKeysFirstRowOnceAndRememberIt) {
  Add("a", {"k integer", "n integer"}, /*delay_ms=*/10);
  Start("FROM a QUALIFY row_number() OVER (PARTITION BY k ORDER BY __timestamp) = 1");
  Pipe("a",
       {Timed(5, R"({"k":1,"n":1})"), Timed(3, R"({"k":1,"n":2})"), Timed(3, R"({"k":1,"n":3})")});
  EXPECT_THAT(Output(), IsEmpty());
  Pipe("a", {Timed(14, R"({"k":1,"n":4})")});
  EXPECT_THAT(Output(), ElementsAre(R"({"k":1,"n":2})"));
  Ok(driver_->Restart());
  Pipe("a", {Timed(50, R"({"k":1,"n":5})"), Timed(99, R"({"k":1,"n":6})")});
  EXPECT_THAT(Output(), IsEmpty());
}

TEST_F(Rankings, EmitAKeysLastRowWhenItChangesAndLetTheLaterRecordWinATie) {
  Add("a", {"k integer", "v integer", "n integer"});
  Start("FROM a QUALIFY row_number() OVER (PARTITION BY k ORDER BY v DESC) = 1");
  Pipe("a", {Timed(1, R"({"k":1,"v":5,"n":1})"), Timed(1, R"({"k":1,"v":5,"n":2})")});
  EXPECT_THAT(Output(), ElementsAre(R"({"k":1,"v":5,"n":2})"));
  Ok(driver_->Restart());
  Pipe("a", {Timed(1, R"({"k":1,"v":4,"n":3})"), Timed(1, R"({"k":2,"v":0,"n":4})")});
  EXPECT_THAT(Output(), ElementsAre(R"({"k":2,"v":0,"n":4})"));
}

TEST_F(Rankings, HoldOnlyTheLeadingRows) {
  Add("a", {"k integer", "s varchar"});
  Start("FROM a QUALIFY row_number() OVER (PARTITION BY k ORDER BY __offset DESC) = 1");
  for (int round = 0; round < 100; ++round) {
    // One row of each batch stays in the lead for good.
    std::vector<TestRecord> rows(200,
                                 Timed(1, fmt::format(R"({{"s":"{}"}})", std::string(500, 'x'))));
    rows[0] = Timed(1, fmt::format(R"({{"k":{}}})", round));
    Pipe("a", rows);
  }
  EXPECT_EQ(Output().size(), 200);
  EXPECT_LT(driver_->state_bytes(), 1 << 20);
}

}  // namespace
}  // namespace tailrace::drivers
