// Views and operators in whole topologies, from records to records.

#include <ranges>
#include <stdexcept>
#include <thread>

#include <arrow/compute/cast.h>
#include <gmock/gmock.h>

#include "duck/query.h"
#include "tailrace/base/status.h"
#include "tailrace/codec/json_encoder.h"
#include "tailrace/codec/text.h"
#include "tailrace/ops/columns.h"
#include "tailrace/ops/filter.h"
#include "tailrace/record/headers.h"
#include "tailrace/topology/test_driver.h"
#include "unit/sql/views.h"

namespace tailrace::batches {
namespace {

namespace cp = arrow::compute;
using Texts = std::vector<std::string>;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class FromFunction final : public Processor {
 public:
  using Function = std::function<arrow::Status(const Batch&, arrow::RecordBatchVector&)>;

  static std::shared_ptr<Operator> Make(const Function& function) {
    return MakeOperator([function](int32_t) { return std::make_unique<FromFunction>(function); });
  }
  explicit FromFunction(Function function) : function_(std::move(function)) {}

  arrow::Status Process(const Batch& batch, arrow::RecordBatchVector& forward) override {
    return function_(batch, forward);
  }

 private:
  Function function_;
};

// The sources `t` and `u` read topics of those names, into the text column `value`.
class Topologies : public ::testing::Test {
 protected:
  Topologies() {
    for (const char* name : {"t", "u"}) {
      nodes_[name] = topology_.AddSource(name, {.topics = {name}, .decoder = MakeTextDecoder()});
    }
  }

  void View(const std::string& name, const std::string& sql) {
    nodes_[name] = AddView(topology_, name, sql, nodes_).ValueOrDie();
  }
  void Add(const std::string& name, std::shared_ptr<Operator> op, const std::string& parent) {
    nodes_[name] = topology_.AddOperator(name, std::move(op), nodes_.at(parent));
  }
  // Sends each of `names` to a topic called "<name>-out", as JSON.
  void Start(const Texts& names) {
    for (const std::string& name : names) {
      topology_.AddSink(name, TopicSink{.topic = name + "-out", .encoder = MakeJsonEncoder()},
                        nodes_.at(name));
    }
    driver_ = TestDriver::Make(topology_).ValueOrDie();
  }

  arrow::Status Pipe(const Texts& values, const std::string& topic = "t") {
    std::vector<TestRecord> records;
    for (const std::string& value : values) records.push_back({.value = value});
    return driver_->Pipe({topic, 0}, records);
  }
  Texts Output(const std::string& name) {
    Texts values;
    for (const auto& record : driver_->Drain(name + "-out")) {
      values.push_back(record.value.value_or("tombstone"));
    }
    return values;
  }
  // As "node@offset=value".
  Texts Rejected() {
    Texts rejects;
    for (const TestReject& reject : driver_->DrainRejects()) {
      EXPECT_EQ(reject.reason, Reason::kOperatorFailed);
      rejects.push_back(
          fmt::format("{}@{}={}", reject.node, reject.offset, reject.record.value.value_or("")));
    }
    return rejects;
  }

  Topology topology_;
  std::map<std::string, Node> nodes_;
  std::unique_ptr<TestDriver> driver_;
};

TEST_F(Topologies, ViewsOverViewsKeepEachRecordsKeyTimeAndHeaders) {
  View("words", "SELECT unnest(split(value, ' ')) AS word FROM t");
  View("long", "SELECT upper(word) AS w, __offset AS at FROM words WHERE len(word) > 1");
  Start({"long"});
  const std::string headers = EncodeHeaders(std::vector<Header>{{"h", "1"}, {"h", std::nullopt}});
  ASSERT_TRUE(
      driver_
          ->Pipe({"t", 2},
                 {{"k", "a bb cc", 5, headers}, {"gone", std::nullopt, 6}, {std::nullopt, "dd", 7}})
          .ok());
  EXPECT_THAT(driver_->Drain("long-out"),
              ElementsAre(TestRecord{"k", R"({"w":"BB","at":0})", 5, headers},
                          TestRecord{"k", R"({"w":"CC","at":0})", 5, headers},
                          TestRecord{"gone", std::nullopt, 6},
                          TestRecord{std::nullopt, R"({"w":"DD","at":2})", 7}));
}

TEST_F(Topologies, AnOutputNamedLikeMetadataIsPayloadUnderItsOwnName) {
  View("first", "SELECT __offset, 1 AS __key FROM t");
  View("second", "SELECT *, __payload___key + 1 AS n FROM first");
  Start({"second"});
  ASSERT_TRUE(Pipe({"x"}).ok());
  EXPECT_THAT(Output("second"), ElementsAre(R"({"__offset":0,"__key":1,"n":2})"));
}

TEST_F(Topologies, AUnionTakesSourcesAndViewsAndSiblingsDoNotSeeEachOther) {
  View("small", "SELECT value::int AS n FROM t WHERE n < 3");
  Add("changed", WithColumns({{"value", "value || '0'"}}), "t");
  View("all", "FROM small UNION ALL SELECT value::bigint FROM changed UNION ALL SELECT -1 FROM u");
  Start({"all", "t"});
  ASSERT_TRUE(Pipe({"1", "3"}).ok());
  ASSERT_TRUE(Pipe({"x"}, "u").ok());
  EXPECT_THAT(Output("all"),
              ElementsAre(R"({"n":1})", R"({"n":10})", R"({"n":30})", R"({"n":-1})"));
  EXPECT_THAT(Output("t"), ElementsAre(R"({"value":"1"})", R"({"value":"3"})"));
}

TEST_F(Topologies, EachKindOfFormulaSetsAsideOnlyTheRowsThatFail) {
  View("view", "SELECT value::bigint AS n FROM t");
  Add("sql", Select({{"n", "value::bigint"}}), "t");
  const auto to_integer = cp::CastOptions::Safe(arrow::int64());
  Add("arrow", Select({{"n", cp::call("cast", {cp::field_ref("value")}, to_integer)}}), "t");
  const auto parse = [](const arrow::RecordBatch& batch) {
    return cp::Cast(*batch.column(0), arrow::int64()).ValueOr(nullptr);
  };
  const auto parse_or_throw = [parse](const arrow::RecordBatch& batch) {
    if (!parse(batch)) throw std::invalid_argument("not a number");
    return parse(batch);
  };
  Add("code", Select({{"n", parse_or_throw}}), "t");
  const Texts names = {"view", "sql", "arrow", "code"};
  Start(names);

  ASSERT_TRUE(Pipe({"x", "1", "2", "y", "3"}).ok());
  Texts want;
  for (const std::string& name : names) {
    EXPECT_THAT(Output(name), ElementsAre(R"({"n":1})", R"({"n":2})", R"({"n":3})")) << name;
    want.append_range(Texts{name + "@0=x", name + "@3=y"});
  }
  EXPECT_EQ(Rejected(), want);

  ASSERT_TRUE(Pipe(Texts(100, "z")).ok());
  for (const std::string& name : names) EXPECT_THAT(Output(name), IsEmpty());
  EXPECT_EQ(Rejected().size(), 100 * names.size());
}

TEST_F(Topologies, RejectsAndResultsDoNotDependOnBatching) {
  View("parts", "SELECT unnest(split(value, ',')) AS part FROM t WHERE value != 'skip'");
  View("numbers", "SELECT part::tinyint * 2 AS n FROM parts WHERE part != '-' AND part::int != 7");
  Start({"numbers"});
  const Texts values = {"1,2", "skip", "3,x,4", "-", "100", "7,5", "y,z"};
  for (size_t size = 1; size <= values.size(); ++size) {
    for (const auto chunk : values | std::views::chunk(size)) {
      ASSERT_TRUE(Pipe({chunk.begin(), chunk.end()}).ok());
    }
    EXPECT_EQ(fmt::format("{}", fmt::join(Output("numbers"), "")),
              R"({"n":2}{"n":4}{"n":6}{"n":8}{"n":10})");
    const size_t first = (size - 1) * values.size();
    EXPECT_THAT(Rejected(), ElementsAre(fmt::format("numbers@{}=3,x,4", first + 2),
                                        fmt::format("numbers@{}=100", first + 4),
                                        fmt::format("numbers@{}=y,z", first + 6)));
  }
}

TEST_F(Topologies, ARecordThatGivesTooManyRowsIsSetAside) {
  View("counts", "SELECT unnest(range(value::bigint)) AS n FROM t");
  Start({"counts"});
  ASSERT_TRUE(Pipe({"1", std::to_string(duck::Query::kMaxRows + 1)}).ok());
  EXPECT_THAT(Output("counts"), ElementsAre(R"({"n":0})"));
  EXPECT_THAT(driver_->DrainRejects(),
              ElementsAre(::testing::Field(&TestReject::detail, HasSubstr("4000000 rows"))));
}

TEST(View, BlamesOnlyTheRowThatExhaustsTheMemory) {
  const Batch batch = MakeBatch({"n bigint"}, "[[1], [20000]]");
  const auto view =
      PlanView(
          "SELECT (SELECT count(DISTINCT repeat('x', 99999) || k) FROM range(n) r(k)) AS k FROM t",
          {{"t", batch}})
          ->at("t");
  const std::jthread neighbour([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) ASSERT_EQ(Show(Apply(*view, batch->Slice(0, 1))), "k=1 @0");
  });
  const arrow::Status status = Apply(*view, batch->Slice(1)).status();
  EXPECT_THAT(status.message(), HasSubstr("more than 1 GiB"));
  EXPECT_TRUE(status.IsInvalid());
}

TEST_F(Topologies, AViewAfterAProcessorIsTypedOnItsFirstBatch) {
  Add("twice", FromFunction::Make([](const Batch& batch, arrow::RecordBatchVector& forward) {
        forward = {batch, batch->Slice(0, 0), batch->Slice(1)};
        return arrow::Status::OK();
      }),
      "t");
  View("good", "SELECT len(value) AS n FROM twice");
  Start({"good"});
  ASSERT_TRUE(Pipe({"a", "bb"}).ok());
  EXPECT_THAT(Output("good"), ElementsAre(R"({"n":1})", R"({"n":2})", R"({"n":2})"));

  View("bad", "SELECT absent FROM twice");
  Start({"bad"});
  const arrow::Status status = Pipe({"a"});
  EXPECT_EQ(FailureOf(status), Failure::kConfig);
  EXPECT_THAT(status.message(), HasSubstr(R"("absent" not found)"));
  EXPECT_THAT(Rejected(), IsEmpty());
}

TEST_F(Topologies, AnOutageInACallbackIsNobodysFault) {
  const auto look_up = [](const arrow::RecordBatch&) {
    return arrow::Result<std::shared_ptr<arrow::Array>>(Retryable("the service is down"));
  };
  Add("enriched", WithColumns({{"n", look_up, arrow::int64()}}), "t");
  Start({"enriched"});
  EXPECT_EQ(FailureOf(Pipe({"a", "b"})), Failure::kRetryable);
  EXPECT_THAT(Rejected(), IsEmpty());
}

TEST_F(Topologies, ARefusedViewAddsNoNode) {
  const size_t before = topology_.entries().size();
  EXPECT_FALSE(AddView(topology_, "v", "FROM t UNION ALL SELECT absent FROM u", nodes_).ok());
  EXPECT_EQ(topology_.entries().size(), before);
}

TEST(View, ServesManyThreadsWithBadRowsAndSeveralSchemas) {
  const Batch narrow = MakeBatch({"s varchar"}, R"([["1"], ["2"], ["x"]])");
  const Batch wide = MakeBatch({"b boolean", "s varchar"}, R"([[true, "3"], [null, "x"]])");
  const auto view = PlanView("SELECT * REPLACE (s::int AS s) FROM t", {{"t", narrow}})->at("t");
  ASSERT_TRUE(view->concurrent());
  std::vector<std::jthread> threads(16);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int round = 0; round < 20; ++round) {
        EXPECT_EQ(Show(Apply(*view, wide->Slice(0, 1))), "b=true s=3 @0");
        EXPECT_THAT(Show(Apply(*view, wide)), HasSubstr("Could not convert"));
        EXPECT_EQ(Show(Apply(*view, narrow->Slice(0, 2))), "s=1,2 @0,1");
      }
    });
  }
}

}  // namespace
}  // namespace tailrace::batches
