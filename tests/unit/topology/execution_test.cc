#include <random>
#include <set>

#include <arrow/array/util.h>
#include <arrow/scalar.h>

#include "tailrace/codec/arrow_ipc.h"
#include "tailrace/ops/columns.h"
#include "tailrace/ops/filter.h"
#include "tailrace/record/metadata.h"
#include "unit/topology/drivers.h"

namespace tailrace::drivers {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

Source InferredSource(Strings topics = {"in"}) {
  return {.topics = std::move(topics), .decoder = Ok(MakeJsonDecoder({.infer = true}))};
}

/// Forwards each batch, and then fails if it holds a multiple of 13.
std::shared_ptr<Operator> Unlucky(const std::function<arrow::Status()>& fail = [] {
  return arrow::Status::Invalid("unlucky");
}) {
  return OperatorOf([=](const Batch& batch, arrow::RecordBatchVector& forward) {
    forward.push_back(batch);
    for (const auto n : static_cast<const arrow::Int64Array&>(*batch->column(0))) {
      if (*n % 13 == 0) return fail();
    }
    return arrow::Status::OK();
  });
}

TEST(Execution, FansOutOneSharedBatchThatSiblingsCannotChange) {
  arrow::RecordBatchVector seen;
  Topology topology = Chain(WithColumns({{"n", "n * 10"}}));
  topology.AddSink("left", JsonSink("left"),
                   topology.AddOperator("a", Spy(seen), topology.node(0)));
  topology.AddOperator("b", Spy(seen), topology.node(0));
  const auto driver = Drive(topology);
  Ok(driver->Pipe({"in"}, Numbers({1, 2})));
  EXPECT_EQ(driver->Drain("out"), Numbers({10, 20}));
  EXPECT_EQ(driver->Drain("left"), Numbers({1, 2}));
  ASSERT_EQ(seen.size(), 2);
  EXPECT_EQ(seen[0], seen[1]);
}

TEST(Execution, VisitsNodesInTheOrderAdded) {
  std::string visits;
  Topology topology = Chain(nullptr);
  const auto add = [&](const std::string& name, Node parent) {
    const auto step = [&visits, name](const Batch& batch, arrow::RecordBatchVector& forward) {
      visits += name;
      forward.push_back(batch);
      return arrow::Status::OK();
    };
    return topology.AddOperator(name, OperatorOf(step), parent);
  };
  const Node z = add("z", topology.node(0));
  add("a", topology.node(0));
  add("m", z);
  Ok(Drive(topology)->Pipe({"in"}, Numbers({1})));
  EXPECT_EQ(visits, "zam");
}

TEST(Execution, ASourceEmitsOnlyForItsOwnTopicsRecords) {
  arrow::RecordBatchVector seen;
  Topology topology = Chain(Spy(seen), JsonSource({"a", "b"}));
  topology.AddSink("other", JsonSink("other"), topology.AddSource("c", JsonSource({"c"})));
  const auto driver = Drive(topology);
  for (const char* topic : {"a", "b", "c", "undeclared"}) Ok(driver->Pipe({topic}, Numbers({1})));
  Ok(driver->Pipe({"a"}, {}));
  EXPECT_EQ(seen.size(), 2);
  EXPECT_EQ(driver->Size("out"), 2);
  EXPECT_EQ(driver->Size("other"), 1);
}

TEST(Execution, MergesBatchesIntoOneInParentOrder) {
  arrow::RecordBatchVector seen;
  Topology topology;
  const Node source = topology.AddSource("source", JsonSource());
  const Node small = topology.AddOperator("small", Filter("n < 3"), source);
  const Node large = topology.AddOperator("large", Filter("n >= 3"), source);
  const Node other = topology.AddSource("other", JsonSource({"other"}));
  const Node all = topology.AddMerge("all", {large, other, small});
  topology.AddSink("sink", TableSink{"t"}, topology.AddOperator("spy", Spy(seen), all));
  const auto driver = Drive(topology);
  Ok(driver->Pipe({"in"}, Numbers({1, 3, 2})));
  Ok(driver->Pipe({"other"}, Numbers({9})));
  EXPECT_THAT(TableRows(*driver, "t"),
              ElementsAre(R"({"n":3})", R"({"n":1})", R"({"n":2})", R"({"n":9})"));
  EXPECT_EQ(seen.size(), 2);
}

TEST(Execution, RefusesAMergeWhoseColumnsTurnOutToDiffer) {
  Topology topology;
  const Node source = topology.AddSource("source", InferredSource());
  const Node renamed = topology.AddOperator("renamed", Select({{"m", "n"}}), source);
  topology.AddSink("sink", JsonSink(), topology.AddMerge("both", {source, renamed}));
  EXPECT_THAT(Drive(topology)->Pipe({"in"}, Numbers({1})),
              IsConfigFault(R"(node "both": its parents have different columns)"));
}

TEST(Execution, AProcessorForwardsAnyNumberOfBatches) {
  arrow::RecordBatchVector seen;
  Topology topology;
  const auto repeat = OperatorOf([](const Batch& batch, arrow::RecordBatchVector& forward) {
    forward.insert(forward.end(), static_cast<const arrow::Int64Array&>(*batch->column(0)).Value(0),
                   batch);
    return arrow::Status::OK();
  });
  const Node node = topology.AddOperator("repeat", repeat, topology.AddSource("s", JsonSource()));
  topology.AddSink("sink", JsonSink(), topology.AddOperator("spy", Spy(seen), node));
  const auto driver = Drive(topology);
  for (const int times : {0, 1, 3}) Ok(driver->Pipe({"in"}, Numbers({times})));
  EXPECT_EQ(seen.size(), 4);
  EXPECT_EQ(driver->Drain("out"), Numbers({1, 3, 3, 3}));
}

TEST(Execution, AFilterForwardsAnEmptyBatchWhichMakesNoRecord) {
  arrow::RecordBatchVector seen;
  Topology topology = Chain(Filter("false"));
  topology.AddOperator("spy", Spy(seen), topology.node(1));
  const auto driver = Drive(topology);
  Ok(driver->Pipe({"in"}, Numbers({1})));
  ASSERT_EQ(seen.size(), 1);
  EXPECT_EQ(seen[0]->num_rows(), 0);
  EXPECT_EQ(driver->Size("out"), 0);
}

TEST(Execution, NoBatchOutlivesARunEvenOneThatFails) {
  std::vector<std::weak_ptr<arrow::Buffer>> buffers;
  const auto driver = Drive(Chain(OperatorOf([&](const Batch& batch, auto& forward) {
    buffers.push_back(batch->column_data(0)->buffers[1]);
    forward.push_back(batch);
    return buffers.size() == 1 ? arrow::Status::OK() : Retryable("down");
  })));
  Ok(driver->Pipe({"in"}, Numbers({1})));
  EXPECT_FALSE(driver->Pipe({"in"}, Numbers({1})).ok());
  ASSERT_EQ(buffers.size(), 2);
  EXPECT_TRUE(buffers[0].expired() && buffers[1].expired());
}

TEST(Execution, AppendsFiveMetadataColumnsThatEachOfARecordsRowsShares) {
  arrow::RecordBatchVector seen;
  const auto driver = Drive(Chain(Spy(seen), {{"in"}, "", Ok(MakeArrowDecoder())}));
  const auto rows = [](const char* json) {
    return Ok(SerializeBatch(*BatchOf(Columns({"n int"}), json)));
  };
  Ok(driver->Pipe({"in", 7}, {{"k", rows("[[1], [2]]"), 100, EncodeHeaders({{{"a", "x"}}})},
                              {"gone", std::nullopt},
                              {std::nullopt, rows("[[3]]"), 200}}));
  const std::string first =
      R"("__key":"aw==","__timestamp":100,"__partition":7,"__offset":0,"__headers":"AAAAAQAAAAFhAAAAAXg="})";
  EXPECT_THAT(
      RowsOf(seen.at(0)),
      ElementsAre(
          R"({"n":1,)" + first, R"({"n":2,)" + first,
          R"({"n":3,"__key":null,"__timestamp":200,"__partition":7,"__offset":2,"__headers":"AAAAAA=="})"));
}

TEST(Execution, EscapesReservedNamesAndRestoresThemWithoutACollision) {
  arrow::RecordBatchVector seen;
  const auto driver = Drive(Chain(Spy(seen), InferredSource()));
  const TestRecord record{"key", R"({"__key":"a","__payload___key":"b","__offset":7})", 5};
  Ok(driver->Pipe({"in"}, {record}));
  EXPECT_THAT(WithoutMetadata(*seen.at(0)->schema())->field_names(),
              ElementsAre("__payload___key", "__payload___payload___key", "__payload___offset"));
  EXPECT_THAT(driver->Drain("out"), ElementsAre(record));
}

TEST(Execution, SetsAsideOnlyTheRecordsThatFailAndKeepsThemWhole) {
  const auto driver =
      Drive(Chain(Unlucky([]() -> arrow::Status { throw std::range_error("13"); })));
  auto records = Numbers({1, 13, 2, 0, 3});
  records[1] = {"key", records[1].value, 99, EncodeHeaders({{{"h", std::nullopt}}})};
  records[3].value = "{not json";
  Ok(driver->Pipe({"in", 4}, records));
  EXPECT_EQ(driver->Drain("out"), Numbers({1, 2, 3}));
  const auto rejects = driver->DrainRejects();
  ASSERT_EQ(rejects.size(), 2);
  EXPECT_THAT(rejects[0], testing::FieldsAre("source", TopicPartition{"in", 4}, 3, records[3],
                                             Reason::kMalformed, testing::_));
  EXPECT_THAT(rejects[1], testing::FieldsAre("op", TopicPartition{"in", 4}, 1, records[1],
                                             Reason::kOperatorFailed, "13"));
}

TEST(Execution, ARowThatFailsInOneBranchStillTakesTheOthers) {
  Topology topology = Chain(WithColumns({{"n", "n::tinyint"}}));
  topology.AddSink("all", JsonSink("all"), topology.node(0));
  const auto driver = Drive(topology);
  Ok(driver->Pipe({"in"}, Numbers({1, 300, 2})));
  EXPECT_EQ(driver->Drain("out"), Numbers({1, 2}));
  EXPECT_EQ(driver->Drain("all"), Numbers({1, 300, 2}));
  EXPECT_THAT(DrainReasons(*driver), ElementsAre("op@1 operator_failed"));
}

TEST(Execution, SeveralBadRowsOfOneRecordMakeOneReject) {
  const auto driver = Drive(Chain(Unlucky(), {{"in"}, "", Ok(MakeArrowDecoder())}));
  const Batch rows = BatchOf(Columns({"n bigint"}), "[[13], [1], [26]]");
  Ok(driver->Pipe({"in"}, {{.value = Ok(SerializeBatch(*rows))}}));
  EXPECT_EQ(driver->Drain("out"), Numbers({1}));
  EXPECT_THAT(driver->DrainRejects(),
              ElementsAre(testing::Field(&TestReject::detail, HasSubstr("2 of its rows"))));
}

TEST(Execution, KeepsABadRowThatHasLostItsOffsetAsJson) {
  Topology topology = Chain(OperatorOf([](const Batch& batch, auto& forward) {
    forward.push_back(WithoutMetadata(*batch));
    return arrow::Status::OK();
  }));
  topology.AddOperator("unlucky", Unlucky(), topology.node(1));
  const auto driver = Drive(topology);
  Ok(driver->Pipe({"in"}, Numbers({1, 13})));
  const auto rejects = driver->DrainRejects();
  ASSERT_EQ(rejects.size(), 1);
  EXPECT_EQ(rejects[0].offset, kNoOffset);
  EXPECT_EQ(rejects[0].record.value, R"({"n":13})");
}

TEST(Execution, SkipsOrStopsAtABadRecordIfAsked) {
  const auto skipping = Drive(Chain(Unlucky()), BadRecordPolicy::kSkip);
  Ok(skipping->Pipe({"in"}, Numbers({1, 13, 2})));
  EXPECT_EQ(skipping->Drain("out"), Numbers({1, 2}));
  EXPECT_THAT(DrainReasons(*skipping), ElementsAre());

  Source strict = JsonSource();
  strict.on_bad_record = BadRecordPolicy::kFail;
  for (const auto& driver :
       {Drive(Chain(Unlucky()), BadRecordPolicy::kFail), Drive(Chain(Unlucky(), strict))}) {
    EXPECT_THAT(driver->Pipe({"in", 2}, Numbers({1, 13})).message(),
                AllOf(HasSubstr(R"(topic "in" partition 2 offset 1: node "op": unlucky)"),
                      HasSubstr("dead_letter")));
    EXPECT_EQ(driver->Size("out"), 0);
  }
}

TEST(Execution, AnOutageSendsNothingAndBlamesNoRecord) {
  bool down = true;
  const auto driver =
      Drive(Chain(Unlucky([&] { return down ? Retryable("down") : arrow::Status::OK(); })));
  EXPECT_EQ(FailureOf(driver->Pipe({"in"}, Numbers({1, 13}))), Failure::kRetryable);
  EXPECT_EQ(driver->Size("out"), 0);
  down = false;
  Ok(driver->Pipe({"in"}, Numbers({1, 13})));
  EXPECT_EQ(driver->Drain("out"), Numbers({1, 13}));
  EXPECT_THAT(DrainReasons(*driver), ElementsAre());
}

TEST(Execution, RefusesAProcessorThatIsMissingOrForwardsNonsense) {
  const auto run = [](const std::shared_ptr<Operator>& op) {
    return Drive(Chain(op))->Pipe({"in"}, Numbers({1}));
  };
  const auto forwarding = [](const Batch& result) {
    return OperatorOf([=](const Batch&, auto& forward) {
      forward.push_back(result);
      return arrow::Status::OK();
    });
  };
  const Batch one = BatchOf(Columns({"n int"}), "[[1]]");
  EXPECT_THAT(run(MakeOperator([](int32_t) { return nullptr; })), IsConfigFault(R"(node "op")"));
  EXPECT_THAT(run(forwarding(nullptr)), IsConfigFault("null batch"));
  EXPECT_THAT(run(forwarding(arrow::RecordBatch::Make(one->schema(), 5, one->columns()))),
              IsConfigFault("invalid batch"));
  EXPECT_THAT(run(forwarding(BatchOf(Columns({"__key int"}), "[[1]]"))),
              IsConfigFault(R"("__key" is integer)"));
  EXPECT_THAT(run(forwarding(BatchOf(Columns({"n int", "n int"}), "[[1, 2]]"))),
              IsConfigFault(R"(two fields named "n")"));
}

TEST(Execution, ATableGrowsWithItsSourceAndPassesOverTombstones) {
  const auto driver = Drive(Chain(nullptr, InferredSource(), TableSink{"t"}));
  Ok(driver->Pipe({"in"}, {{.value = R"({"n":1})"}, {"gone", std::nullopt}}));
  Ok(driver->Pipe({"in"}, {{.value = R"({"n":2.5,"later":true})"}}));
  EXPECT_THAT(TableRows(*driver, "t"),
              ElementsAre(R"({"n":1.0,"later":null})", R"({"n":2.5,"later":true})"));
}

TEST(Execution, ATableTakesJsonInsideAListAndStructsThatGrow) {
  const auto declared = Drive(Chain(nullptr, JsonSource({"in"}, {"a json[]"}), TableSink{"t"}));
  Ok(declared->Pipe({"in"}, {{.value = R"({"a":[{"b":1}]})"}}));
  EXPECT_THAT(TableRows(*declared, "t"), ElementsAre(R"({"a":[{"b":1}]})"));

  const Source nested{{"in"}, "", Ok(MakeJsonDecoder({.infer = true, .infer_nested = true}))};
  const auto growing = Drive(Chain(nullptr, nested, TableSink{"t"}));
  Ok(growing->Pipe({"in"}, {{.value = R"({"s":{"a":1}})"}}));
  Ok(growing->Pipe({"in"}, {{.value = R"({"s":{"b":2}})"}}));
  EXPECT_THAT(TableRows(*growing, "t"),
              ElementsAre(R"({"s":{"a":1,"b":null}})", R"({"s":{"a":null,"b":2}})"));
}

TEST(Execution, GivesEachTopicItsOwnTableAndColumns) {
  Source source = InferredSource({});
  source.topic_pattern = "shop\\.(.*)";
  const auto driver = Drive(Chain(nullptr, source, TableSink{"raw_{1}"}));
  Ok(driver->Pipe({"shop.a"}, Numbers({1})));
  Ok(driver->Pipe({"shop.b"}, {{.value = R"({"n":"text"})"}}));
  Ok(driver->Pipe({"workshop.c"}, Numbers({1})));
  EXPECT_THAT(driver->table_names(), ElementsAre("raw_a", "raw_b"));
  EXPECT_THAT(TableRows(*driver, "raw_a"), ElementsAre(R"({"n":1})"));
  EXPECT_THAT(TableRows(*driver, "raw_b"), ElementsAre(R"({"n":"text"})"));
}

TEST(Execution, ATableTakesMetadataAndJsonTextIfAsked) {
  for (const auto& op : {std::shared_ptr<Operator>(), Filter("true")}) {
    const auto driver = Drive(Chain(op, JsonSource({"in"}, {"tags int[]"}),
                                    TableSink{"t", /*metadata=*/true, /*nested_as_json=*/true}));
    Ok(driver->Pipe({"in", 3}, {{std::nullopt, R"({"tags":[1]})", 50}}));
    EXPECT_EQ(Declarations(*Ok(driver->Table("t"))->schema())[0], "tags json");
    EXPECT_THAT(
        TableRows(*driver, "t"),
        ElementsAre(HasSubstr(R"({"tags":[1],"__key":null,"__timestamp":50,"__partition":3)")));
  }
}

TEST(Execution, ARowWithNoJsonFormIsSetAsideFromATableOfJsonText) {
  auto times = ArrayOf(arrow::list(arrow::time32(arrow::TimeUnit::SECOND)), "[[1], [-1], [2]]");
  const auto op = WithColumns({{"times", [&](const arrow::RecordBatch&) { return times; }}});
  const auto driver =
      Drive(Chain(op, JsonSource(), TableSink{.table = "t", .nested_as_json = true}));
  Ok(driver->Pipe({"in"}, Numbers({1, 2, 3})));
  EXPECT_THAT(TableRows(*driver, "t"),
              ElementsAre(R"({"n":1,"times":["00:00:01"]})", R"({"n":3,"times":["00:00:02"]})"));
  EXPECT_THAT(DrainReasons(*driver), ElementsAre("sink@1 unencodable"));
}

TEST(Execution, RecordsThatInflatePastOneBatchAllArrive) {
  const auto flags = Ok(arrow::MakeArrayFromScalar(arrow::BooleanScalar(false), 100'000));
  const TestRecord record{std::string(1400, 'k'), Ok(SerializeBatch(*BatchOf(flags)))};
  const auto driver = Drive(Chain(nullptr, {{"in"}, "", Ok(MakeArrowDecoder())}, TableSink{"t"}));
  Ok(driver->Pipe({"in"}, {record, record, record}));
  EXPECT_EQ(Ok(driver->Table("t"))->num_rows(), 300'000);
}

TEST(Execution, ResultsDoNotDependOnBatching) {
  Topology topology;
  const Node source = topology.AddSource("source", JsonSource());
  const Node lucky = topology.AddOperator("lucky", Unlucky(), source);
  const Node odd = topology.AddOperator("odd", Filter("n % 2 = 1"), source);
  topology.AddSink("sink", JsonSink(), topology.AddMerge("both", {lucky, odd}));
  for (uint64_t seed = 0; seed < 20; ++seed) {
    std::mt19937_64 random(seed);
    std::vector<TestRecord> input, want;
    std::multiset<std::string> want_rejects;
    for (int offset = 0; offset < 100; ++offset) {
      const auto n = static_cast<int>(random() % 40);
      TestRecord& record = input.emplace_back(std::to_string(n), Numbers({n})[0].value, offset);
      if (n == 4) {
        record.value = std::nullopt;
        want.push_back(record);
      } else if (n == 6) {
        record.value = "bad";
        want_rejects.insert("source@" + std::to_string(offset) + " malformed");
      } else {
        want.insert(want.end(), (n % 13 != 0 ? 1 : 0) + n % 2, record);
        if (n % 13 == 0)
          want_rejects.insert("lucky@" + std::to_string(offset) + " operator_failed");
      }
    }
    const auto driver = Drive(topology);
    for (auto next = input.begin(); next != input.end();) {
      const auto size = std::min<int64_t>(1 + random() % (1 + seed * 3), input.end() - next);
      Ok(driver->Pipe({"in"}, {next, next + size}));
      next += size;
    }
    ASSERT_EQ(driver->Drain("out"), want) << "seed " << seed;
    ASSERT_THAT(DrainReasons(*driver), testing::UnorderedElementsAreArray(want_rejects)) << seed;
  }
}

}  // namespace
}  // namespace tailrace::drivers
