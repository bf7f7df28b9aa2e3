#include "duck/evaluate.h"

#include <chrono>
#include <thread>

#include <gmock/gmock.h>

#include "duck/connection.h"
#include "duck/scalar.h"
#include "unit/ops/batches.h"

namespace tailrace::duck {
namespace {

using batches::MakeBatch;
using ::testing::HasSubstr;

TEST(Duck, IsLockedDownInUtcWithItsExtensionsBuiltIn) {
  const auto connection = Connection::Open().ValueOrDie();
  EXPECT_EQ(connection.Texts("SELECT to_json(timestamptz '2020-01-01 13:00:00 Pacific/Auckland')")
                .ValueOrDie()[0][0],
            R"("2020-01-01 00:00:00+00")");
  EXPECT_THAT(connection.Texts("FROM read_text('CMakeLists.txt')").status().message(),
              HasSubstr("disabled"));
  EXPECT_THAT(connection.Texts("SET threads = 2").status().message(), HasSubstr("locked"));
}

TEST(Duck, GivesPlainTypesThatItReadsBack) {
  const std::pair<const char*, const char*> cases[] = {
      {"true", "boolean"},
      {"1::hugeint", "decimal(38,0)"},
      {"NULL", "integer"},
      {"'a'::enum('a')", "varchar"},
      {"'{}'::json", "json"},
      {"uuid()", "uuid"},
      {"now()", "timestamptz"},
      {"[1, 2]::int[2]", "integer[]"},
      {"(1, [uuid()])", "struct(v1 integer, v2 uuid[])"},
      {"map {'a': {j: '1'::json, b: false}}", "map(varchar, struct(j json, b boolean))"},
  };
  const auto input = MakeBatch({"id bigint"}, "[[1], [2]]");
  for (const auto& [sql, type] : cases) {
    SCOPED_TRACE(sql);
    const auto values = Scalar::Make(sql, input->schema())->Evaluate(*input).ValueOrDie();
    EXPECT_TRUE(values->ValidateFull().ok());
    EXPECT_TRUE(values->type()->Equals(ParseColumn(std::string("v ") + type).ValueOrDie()->type()));
    const auto again = arrow::RecordBatch::Make(arrow::schema({arrow::field("v", values->type())}),
                                                1, {values->Slice(1)});
    EXPECT_TRUE(Evaluate("v", again, values->type()).ValueOrDie()->Equals(values->Slice(1)));
  }
  EXPECT_FALSE(Scalar::Make("id::hugeint << 126", input->schema())->Evaluate(*input).ok());
}

TEST(Duck, ReadsSlicesOfUnusualArraysRightOrNotAtAll) {
  const auto text_of = [](const std::shared_ptr<arrow::DataType>& type, const char* json) {
    const auto values = arrow::json::ArrayFromJSONString(type, json).ValueOrDie()->Slice(1);
    const auto input =
        arrow::RecordBatch::Make(arrow::schema({arrow::field("v", type)}), 1, {values});
    const auto text = Evaluate("v", input, arrow::utf8());
    return text.ok() ? (*text)->GetScalar(0).ValueOrDie()->ToString() : text.status().message();
  };
  EXPECT_EQ(text_of(arrow::list_view(arrow::int8()), "[[1], [2, 3]]"), "[2, 3]");
  EXPECT_EQ(text_of(arrow::float16(), "[1, 0.5]"), "0.5");
  EXPECT_EQ(text_of(arrow::utf8_view(), R"(["a", "longer than twelve"])"), "longer than twelve");
  EXPECT_EQ(text_of(arrow::dictionary(arrow::int8(), arrow::utf8()), R"(["a", "b"])"), "b");
  EXPECT_THAT(text_of(arrow::day_time_interval(), "[[1, 2], [3, 4]]"), HasSubstr("not compute"));
}

TEST(Duck, DoesNotFreezeTheClockOrRandomNumbers) {
  const auto input = MakeBatch({"id bigint"}, "[[1]]");
  for (const char* sql : {"now()", "localtimestamp", "random()", "uuid()"}) {
    const auto scalar = Scalar::Make(sql, input->schema()).ValueOrDie();
    const auto first = scalar.Evaluate(*input).ValueOrDie();
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    EXPECT_FALSE(scalar.Evaluate(*input).ValueOrDie()->Equals(first)) << sql;
  }
}

TEST(Duck, EvaluatesQuotedTextOnRowsWithoutColumns) {
  const std::string text("it's \"\0\\", 8);
  const auto input = arrow::RecordBatch::Make(arrow::schema({}), 5000, arrow::ArrayVector());
  const auto values = Evaluate(QuoteText(text), input, arrow::utf8()).ValueOrDie();
  ASSERT_EQ(values->length(), 5000);
  EXPECT_EQ(values->GetScalar(4999).ValueOrDie()->ToString(), text);
}

}  // namespace
}  // namespace tailrace::duck
