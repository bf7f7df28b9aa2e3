// Joins two streams and a look-up table, and ranks the result, with no broker.

#include <arrow/json/from_string.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/table.h>
#include <gtest/gtest.h>

#include "tailrace/codec/json_decoder.h"
#include "tailrace/codec/json_encoder.h"
#include "tailrace/ops/columns.h"
#include "tailrace/ops/rank.h"
#include "tailrace/topology/join.h"
#include "tailrace/topology/test_driver.h"

using namespace std::chrono_literals;
using namespace tailrace;

namespace {

Node AddTopic(Topology& topology, const std::string& topic, const arrow::FieldVector& columns) {
  Source source{.topics = {topic}, .decoder = MakeJsonDecoder({columns}).ValueOrDie()};
  source.time = {.max_delay_ms = 5000};
  return topology.AddSource(topic, source);
}

/// Each country's largest payment.
arrow::Result<Topology> LargestPayments(const std::shared_ptr<LookupTable>& countries) {
  Topology topology;
  const Node orders = AddTopic(
      topology, "orders", {arrow::field("id", arrow::int64()), arrow::field("to", arrow::utf8())});
  const Node payments =
      AddTopic(topology, "payments",
               {arrow::field("order", arrow::int32()), arrow::field("amount", arrow::int64())});

  const JoinOptions by_id{.on = {{"id", "order"}}, .left_prefix = "", .right_prefix = ""};
  ARROW_ASSIGN_OR_RAISE(
      Node node, AddJoin(topology, "paid", orders, payments, TimeBound{.most = 10min}, by_id));
  const JoinOptions by_code{.on = {{"to", "code"}}, .left_prefix = "", .right_prefix = ""};
  node = topology.AddOperator("named", LookupJoin(countries, by_code), node);
  const RankOptions largest{.keys = {"name"}, .order = {{"amount", /*descending=*/true}}};
  node = topology.AddStateful("largest", Rank(largest), {node});

  node = topology.AddOperator("shown", Select({"name", "amount"}), node);
  topology.AddSink("out", TableSink{.table = "largest"}, node);
  return topology;
}

}  // namespace

TEST(LargestPayments, CountsOnlyThoseThatComeInTime) {
  const arrow::FieldVector columns = {arrow::field("code", arrow::utf8()),
                                      arrow::field("name", arrow::utf8())};
  const auto rows =
      arrow::json::ArrayFromJSONString(arrow::struct_(columns), R"([["PE", "Peru"]])");
  const auto countries = std::make_shared<LookupTable>(arrow::schema(columns));
  ASSERT_TRUE(countries->Replace({*arrow::RecordBatch::FromStructArray(*rows)}).ok());

  const auto driver = TestDriver::Make(LargestPayments(countries).ValueOrDie()).ValueOrDie();
  const auto pipe = [&](const char* topic, int64_t minute, const char* value) {
    ASSERT_TRUE(driver->Pipe({topic, 0}, {{.value = value, .timestamp_ms = minute * 60'000}}).ok());
  };
  pipe("orders", 1, R"({"id": 1, "to": "PE"})");
  pipe("payments", 2, R"({"order": 1, "amount": 20})");
  pipe("payments", 3, R"({"order": 1, "amount": 30})");
  pipe("payments", 30, R"({"order": 1, "amount": 99})");
  const auto table = driver->Table("largest").ValueOrDie();
  ASSERT_EQ(table->num_rows(), 1);
  EXPECT_EQ(table->GetColumnByName("amount")->GetScalar(0).ValueOrDie()->ToString(), "30");
}
