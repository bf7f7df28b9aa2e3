#include <stdexcept>
#include <thread>

#include <arrow/compute/exec.h>
#include <gmock/gmock.h>

#include "tailrace/base/status.h"
#include "tailrace/ops/columns.h"
#include "tailrace/ops/filter.h"
#include "unit/ops/batches.h"

namespace tailrace::batches {
namespace {

namespace cp = arrow::compute;
using ::testing::HasSubstr;

Batch Orders() {
  return MakeBatch({"id bigint", "qty bigint", "note varchar"},
                   R"([[1, 5, "7"], [2, null, "x"], [3, 300, null], [4, 1, "9"]])");
}

std::vector<Formula> QtyOver(int64_t least) {
  return {fmt::format("qty > {} -- a comment", least),
          cp::greater(cp::field_ref("qty"), cp::literal(least)),
          [least](const arrow::RecordBatch& batch) -> arrow::Result<std::shared_ptr<arrow::Array>> {
            ARROW_ASSIGN_OR_RAISE(
                auto mask, cp::CallFunction("greater", {batch.column(1), arrow::Datum(least)}));
            return mask.make_array();
          }};
}

TEST(Filter, KeepsTrueRowsInOrderWithTheirMetadata) {
  for (const Formula& predicate : QtyOver(2)) {
    const auto filter = Filter(predicate);
    EXPECT_TRUE(filter->concurrent());
    EXPECT_EQ(Show(Apply(*filter, Orders())), "id=1,3 qty=5,300 note=7,null @0,2");
    EXPECT_EQ(Show(Apply(*filter, Orders()->Slice(1))), "id=3 qty=300 note=null @2");
  }
}

TEST(Filter, ForwardsAnEmptyBatch) {
  for (const Formula& predicate : QtyOver(1000)) {
    EXPECT_EQ(Show(Apply(*Filter(predicate), Orders())), "id= qty= note= @");
    EXPECT_EQ(Show(Apply(*Filter(predicate), Orders()->Slice(0, 0))), "id= qty= note= @");
  }
}

TEST(Filter, BlamesOnlyBatchesWithABadRowAndStaysUsable) {
  const auto filter = Filter("note::int > 8 AND __offset >= 0");
  const auto failed = Apply(*filter, Orders());
  EXPECT_THAT(Show(failed), HasSubstr("Could not convert string 'x'"));
  EXPECT_EQ(FailureOf(failed.status()), Failure::kOther);
  EXPECT_EQ(Show(Apply(*filter, Orders()->Slice(2))), "id=4 qty=1 note=9 @3");
}

TEST(Filter, ServesSeveralThreadsAtOnce) {
  const auto filter = Filter("id % 2 = 0");
  const Batch orders = Orders();
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&, thread] {
      for (int round = 0; round < 100; ++round) {
        EXPECT_EQ(Apply(*filter, orders->Slice(thread)).ValueOrDie()->num_rows(),
                  thread < 2 ? 2 : 1);
      }
    });
  }
}

TEST(Filter, KeepsItsColumnsAliveAsAnyBatchDoes) {
  const Batch kept = Apply(*Filter("id > 2"), Orders()).ValueOrDie();
  const std::weak_ptr<arrow::Array> column = kept->column(0);
  EXPECT_FALSE(column.expired());
}

TEST(Select, GivesNamedColumnsOnceThenMetadataWithoutCopying) {
  const Batch orders = Orders();
  const auto output = Apply(*Select({"note", "__key", "id", "note", {"h", "id / 2"}}), orders);
  EXPECT_EQ(Show(output), "note=7,x,null,9 id=1,2,3,4 h=0.5,1,1.5,2 @0,1,2,3");
  ASSERT_EQ((*output)->num_columns(), 8);
  EXPECT_EQ((*output)->column_data(0), orders->column_data(2));
  EXPECT_EQ(Show(Apply(*Select({"id"}), WithoutMetadata(*orders))), "id=1,2,3,4");
}

TEST(WithColumns, ReplacesInPlaceSeesOnlyTheInputAndLetsTheLastWin) {
  const auto op = WithColumns({{"n", "0"}, {"id", "id * 10"}, {"n", cp::field_ref("id")}});
  EXPECT_EQ(Show(Apply(*op, Orders()->Slice(0, 2))), "id=10,20 qty=5,null note=7,x n=1,2 @0,1");
}

TEST(WithColumns, ChecksNarrowingAndWritesAnyValueAsText) {
  const auto narrow = WithColumns({{"qty", "qty", arrow::int8()}});
  EXPECT_THAT(Show(Apply(*narrow, Orders())), HasSubstr("300 not in range"));
  EXPECT_EQ(Apply(*narrow, Orders()->Slice(3)).ValueOrDie()->column(1)->type(), arrow::int8());
  const auto fixed = Select({{"f", "repeat('a', id)", arrow::fixed_size_binary(1)}});
  EXPECT_TRUE(Apply(*fixed, Orders()->Slice(0, 1)).ok());
  EXPECT_FALSE(Apply(*fixed, Orders()).ok());
  EXPECT_EQ(Show(Apply(*Select({{"t", "[id, qty]", arrow::utf8()}}), Orders()->Slice(1, 1))),
            "t=[2, NULL] @1");
}

TEST(WithColumns, NeitherOverflowsNorGarblesInACast) {
  const Batch batch = MakeBatch({"d double"}, "[[0.5], [1e300]]");
  const auto narrow = Select({{"f", cp::field_ref("d"), arrow::float32()}});
  EXPECT_EQ(Show(Apply(*narrow, batch->Slice(0, 1))), "f=0.5 @0");
  EXPECT_THAT(Show(Apply(*narrow, batch)), HasSubstr("out of range"));
  EXPECT_FALSE(Apply(*Select({{"n", "d", arrow::int64()}}), batch->Slice(0, 1)).ok());
  const auto text = Select({{"t", R"(if(d < 1, encode('é'), '\xFF'::blob))", arrow::utf8()}});
  EXPECT_EQ(Show(Apply(*text, batch)), R"(t=é,\xFF @0,1)");
}

TEST(WithColumns, LearnsACallbacksTypeByRunningAndCatchesWhatItThrows) {
  const auto copy = WithColumns({{"c", [](const arrow::RecordBatch& b) { return b.column(0); }}});
  EXPECT_EQ(copy->OutputSchema(Orders()->schema()).ValueOrDie(), nullptr);
  EXPECT_EQ(Show(Apply(*copy, Orders()->Slice(3))), "id=4 qty=1 note=9 c=4 @3");
  const auto throws = Filter([](const arrow::RecordBatch&) -> std::shared_ptr<arrow::Array> {
    throw std::runtime_error("no");
  });
  EXPECT_EQ(Show(Apply(*throws, Orders())), "no");
}

TEST(Operators, WorkAsTheSqlPageShows) {
  const Batch batch = MakeBatch({"id bigint", "qty bigint", "price double", "amount double"},
                                "[[1, 2, 1.5, 3], [2, 40000, 1, 101]]");
  EXPECT_EQ(Show(Apply(*Filter("amount > 100"), batch)), "id=2 qty=40000 price=1 amount=101 @1");
  EXPECT_EQ(Show(Apply(*Select({"id", {"total", "qty * price"}}), batch)),
            "id=1,2 total=3,40000 @0,1");
  const auto narrow = WithColumns({{"qty", "qty", arrow::int16()}});
  EXPECT_EQ(Show(Apply(*narrow, batch->Slice(0, 1))), "id=1 qty=2 price=1.5 amount=3 @0");
  EXPECT_FALSE(Apply(*narrow, batch).ok());
}

TEST(Operators, RefuseWhatCannotWorkBeforeAnyRow) {
  const std::pair<std::shared_ptr<Operator>, const char*> cases[] = {
      {Select({"qyt"}), R"(no column "qyt")"},
      {Select({"id", {"id", "1"}}), "two different columns"},
      {WithColumns({{"__offset", "1"}}), "metadata column"},
      {WithColumns({{"n", "unnest([1, 2])"}}), "changes the number of rows"},
      {WithColumns({{"n", "sum(qty)"}}), "the aggregate sum()"},
      {WithColumns({{"n", "1, 2"}}), "one expression"},
      {WithColumns({{"n", "[1]", arrow::int8()}}), "cannot be cast"},
      {Filter("1 + qyt"), "LINE 1: 1 + qyt\n            ^"},
      {Filter("qty > 'many'"), "every row would fail"},
      {Filter("hash(*COLUMNS(*)) % 2 = 0"), "only in a view"},
      {Filter("unnamed_subquery IS NULL"), "not found"},
      {Filter(Formula::Callback()), "empty"},
      {Filter("true) OR (false"), "syntax error"},
      {Filter("row_number() OVER () = 1"), "window function"},
      {Filter(cp::field_ref("qty")), "must be boolean"},
      {Filter(cp::field_ref("absent")), "absent"},
  };
  for (const auto& [op, want] : cases) {
    const arrow::Status status = op->OutputSchema(Orders()->schema()).status();
    EXPECT_THAT(status.message(), HasSubstr(want));
    EXPECT_EQ(FailureOf(status), Failure::kConfig) << want;
  }
}

TEST(MakeOperator, AsksForAProcessorForEachPartition) {
  std::vector<int32_t> asked;
  const auto op = MakeOperator([&](int32_t partition) {
    asked.push_back(partition);
    return nullptr;
  });
  EXPECT_EQ(FailureOf(op->Instantiate(7).status()), Failure::kConfig);
  EXPECT_EQ(asked, std::vector{7});
  EXPECT_FALSE(op->concurrent());
}

}  // namespace
}  // namespace tailrace::batches
