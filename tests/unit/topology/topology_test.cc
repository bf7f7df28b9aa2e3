#include "tailrace/topology/topology.h"

#include "tailrace/codec/arrow_ipc.h"
#include "tailrace/codec/text.h"
#include "tailrace/ops/columns.h"
#include "tailrace/ops/filter.h"
#include "unit/topology/drivers.h"

namespace tailrace::drivers {
namespace {

using testing::ElementsAre;

Strings NamesOf(const Topology& topology) {
  Strings names;
  for (const auto& entry : topology.entries()) names.push_back(entry.name);
  return names;
}

TEST(Topology, NeedsASourceAndASink) {
  Topology topology;
  EXPECT_THAT(topology.Validate(), IsConfigFault("no source"));
  const Node source = topology.AddSource("orders", JsonSource());
  EXPECT_THAT(topology.Validate(), IsConfigFault("no sink"));
  EXPECT_THAT(TestDriver::Make(topology).status(), IsConfigFault("no sink"));
  topology.AddSink("orders", JsonSink(), source);
  EXPECT_TRUE(topology.Validate().ok());
}

TEST(Topology, NamesTheNodeAtFault) {
  const Node foreign = Chain(nullptr).node(0);
  const struct {
    std::string want;
    std::function<void(Topology&, Node source)> add;
  } cases[] = {
      {R"(two nodes are named "source")",
       [](Topology& t, Node s) { t.AddOperator("source", Filter("true"), s); }},
      {R"(two nodes are named "sink")",
       [](Topology& t, Node s) { t.AddSink("sink", JsonSink(), s); }},
      {"a node has no name", [](Topology& t, Node s) { t.AddSink("", JsonSink(), s); }},
      {R"(sink "x": its parent is not a node of this topology)",
       [&](Topology& t, Node) { t.AddSink("x", JsonSink(), foreign); }},
      {R"(node "x": its parent is not a node)",
       [](Topology& t, Node) { t.AddOperator("x", Filter("true"), Node()); }},
      {R"(node "x": its parent is not a node)",
       [](Topology& t, Node) { t.AddOperator("x", Filter("true"), t.node(2)); }},
      {R"(sink "x": its parent is a sink)",
       [](Topology& t, Node) { t.AddSink("x", JsonSink(), t.node(1)); }},
      {R"(node "x": the operator is null)",
       [](Topology& t, Node s) { t.AddOperator("x", nullptr, s); }},
      {R"(node "x": a merge needs two)", [](Topology& t, Node s) { t.AddMerge("x", {s}); }},
      {R"(node "x": its parents have different columns, (n bigint) and (n integer))",
       [](Topology& t, Node s) {
         t.AddMerge("x", {s, t.AddSource("y", JsonSource({"y"}, {"n int"}))});
       }},
      {R"(node "x": )", [](Topology& t, Node s) { t.AddOperator("x", Select({"absent"}), s); }},
      {R"(sink "x": a pass-through sink must read a source directly)",
       [](Topology& t, Node s) {
         t.AddSink("x", PassThroughSink{"copy"}, t.AddOperator("y", Filter("true"), s));
       }},
      {R"(sink "x": source "y" has no decoder)",
       [](Topology& t, Node) { t.AddSink("x", JsonSink(), t.AddSource("y", {.topics = {"y"}})); }},
      {R"(source "x": give it either topics)", [](Topology& t, Node) { t.AddSource("x", {}); }},
      {R"(source "x": )", [](Topology& t, Node) { t.AddSource("x", {.topics = {"a b"}}); }},
      {R"(source "x": topic_pattern "*" is not a regular expression)",
       [](Topology& t, Node) { t.AddSource("x", {.topic_pattern = "*"}); }},
      {R"(sink "x": give it an encoder)",
       [](Topology& t, Node s) { t.AddSink("x", TopicSink{"out"}, s); }},
      {R"(sink "x": give it a table)", [](Topology& t, Node s) { t.AddSink("x", TableSink{}, s); }},
      {R"(sink "x": table "{1}" uses a capture)",
       [](Topology& t, Node s) { t.AddSink("x", TableSink{"{1}"}, s); }},
      {R"(sink "x": it writes topic "in", which source "source" reads)",
       [](Topology& t, Node s) { t.AddSink("x", PassThroughSink{"in"}, s); }},
      {R"(sink "x": format "bytes" cannot write column "n")",
       [](Topology& t, Node s) { t.AddSink("x", TopicSink{"out", MakeBytesEncoder()}, s); }},
      {R"(sink "x": key column "m" is not among its columns)",
       [](Topology& t, Node s) {
         t.AddSink("x", TopicSink{"out", MakeJsonEncoder(), {"m"}, MakeTextEncoder()}, s);
       }},
      {R"(sink "x": its key columns need a key encoder)",
       [](Topology& t, Node s) {
         t.AddSink("x", TopicSink{"out", MakeJsonEncoder(), {"n"}, MakeArrowEncoder()}, s);
       }},
  };
  for (const auto& c : cases) {
    Topology topology = Chain(nullptr);
    c.add(topology, topology.node(0));
    EXPECT_THAT(topology.Validate(), IsConfigFault(c.want));
  }
}

TEST(Topology, KnowsSchemasUpToTheFirstNodeThatOnlyRunningCanTell) {
  arrow::RecordBatchVector seen;
  Topology topology;
  const Node source = topology.AddSource("source", JsonSource());
  const Node half = topology.AddOperator("half", Select({{"half", "n / 2"}}), source);
  const Node own = topology.AddOperator("own", Spy(seen), half);
  EXPECT_THAT(Declarations(*Ok(topology.SchemaOf(half))),
              ElementsAre("half double", "__key blob", "__timestamp bigint", "__partition integer",
                          "__offset bigint", "__headers blob"));
  EXPECT_EQ(Ok(topology.SchemaOf(topology.AddOperator("after", Filter("true"), own))), nullptr);
  EXPECT_THAT(Topology().SchemaOf(source).status(), IsConfigFault("not a node"));
}

TEST(Topology, SplitsIntoAStageForTablesAndOneForTopics) {
  Topology topology = Chain(Filter("n > 1"));
  EXPECT_THAT(NamesOf(topology.TableStage()), ElementsAre());
  const Node small = topology.AddOperator("small", Filter("n < 2"), topology.node(0));
  topology.AddSink("table", TableSink{"t"}, small);
  EXPECT_THAT(NamesOf(topology.TopicStage()), ElementsAre("source", "op", "sink"));
  EXPECT_THAT(NamesOf(topology.TableStage()), ElementsAre("source", "small", "table"));
  const auto driver = Drive(topology.TableStage());
  Ok(driver->Pipe({"in"}, Numbers({1, 2})));
  EXPECT_THAT(TableRows(*driver, "t"), ElementsAre(R"({"n":1})"));
}

}  // namespace
}  // namespace tailrace::drivers
