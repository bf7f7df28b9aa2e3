#include <arrow/array/array_nested.h>
#include <arrow/array/concatenate.h>
#include <arrow/compute/api_vector.h>
#include <arrow/extension/bool8.h>
#include <arrow/extension/json.h>
#include <arrow/extension/uuid.h>
#include <arrow/extension_type.h>
#include <gmock/gmock.h>

#include "tailrace/base/status.h"
#include "tailrace/ops/filter.h"
#include "unit/sql/views.h"

namespace tailrace::batches {
namespace {

using Array = std::shared_ptr<arrow::Array>;
using Type = std::shared_ptr<arrow::DataType>;
using ::testing::HasSubstr;
using enum arrow::TimeUnit::type;

constexpr const char* kUnreadable = nullptr;

struct Case {
  Array values;      // Two values, then a null.
  const char* text;  // What SQL makes of the second.
};

Array Values(const Type& type, const std::string& two_values) {
  if (type->id() == arrow::Type::EXTENSION) {
    const Type& storage = static_cast<const arrow::ExtensionType&>(*type).storage_type();
    return arrow::ExtensionType::WrapArray(type, Values(storage, two_values));
  }
  return arrow::json::ArrayFromJSONString(type, "[" + two_values + ", null]").ValueOrDie();
}

Array InStruct(const Array& values) {
  return arrow::StructArray::Make({values}, std::vector<std::string>{"f"}).ValueOrDie();
}

std::vector<Case> Cases() {
  using namespace arrow;
  EnsureKernels();
  const Array runs = compute::RunEndEncode(Values(utf8(), R"("a", "b")")).ValueOrDie().make_array();
  const FieldVector members = {field("n", int8()), field("s", utf8())};
  return {
      {Values(boolean(), "false, true"), "true"},
      {Values(int8(), "1, -128"), "-128"},
      {Values(uint16(), "1, 65535"), "65535"},
      {Values(uint64(), "1, 18446744073709551615"), "18446744073709551615"},
      {Values(float16(), "1, 0.5"), "0.5"},
      {Values(float32(), "-Inf, NaN"), "nan"},
      {Values(decimal32(5, 2), R"("1.00", "-2.50")"), "-2.50"},
      {Values(decimal64(12, 2), R"("1.00", "-2.50")"), "-2.50"},
      {Values(decimal128(4, 2), R"("1.00", "-2.50")"), "-2.50"},
      {Values(decimal256(30, 2), R"("1.00", "-2.50")"), "-2.50"},
      {Values(decimal256(50, 2), R"("1.00", "-2.50")"), kUnreadable},
      {Values(decimal128(4, 0), R"("1", "25")")->View(decimal128(4, -2)).ValueOrDie(), kUnreadable},
      {Values(decimal128(2, 4), R"("0.0001", "0.0025")"), kUnreadable},
      {Values(date64(), "0, -86400000"), "1969-12-31"},
      {Values(time32(SECOND), "0, 61"), "00:01:01"},
      {Values(time32(MILLI), "0, 61001"), "00:01:01.001"},
      {Values(time64(NANO), "0, 61000000001"), "00:01:01.000000001"},
      {Values(timestamp(SECOND), "0, -1"), "1969-12-31 23:59:59"},
      {Values(timestamp(NANO), "0, 1"), "1970-01-01 00:00:00.000000001"},
      {Values(timestamp(MILLI, "Pacific/Auckland"), "0, 1"), "1970-01-01 00:00:00.001+00"},
      {Values(timestamp(NANO, "+02:00"), "0, 1000"), "1970-01-01 00:00:00.000001+00"},
      {Values(duration(MILLI), "0, -1500"), "-00:00:01.5"},
      {Values(month_interval(), "0, 14"), "1 year 2 months"},
      {Values(month_day_nano_interval(), "[0, 0, 0], [1, 2, 3000]"),
       "1 month 2 days 00:00:00.000003"},
      {Values(day_time_interval(), "[1, 2], [3, 4]"), kUnreadable},
      {Values(large_utf8(), R"("", "é")"), "é"},
      {Values(utf8_view(), R"("a", "longer than twelve")"), "longer than twelve"},
      {Values(binary_view(), R"("a", "longer than twelve")"), "longer than twelve"},
      {Values(fixed_size_binary(4), R"("abcd", "efgh")"), "efgh"},
      {Values(fixed_size_binary(0), R"("", "")"), ""},
      {Values(extension::uuid(), R"("aaaaaaaaaaaaaaaa", "bbbbbbbbbbbbbbbb")"),
       "62626262-6262-6262-6262-626262626262"},
      {Values(extension::json(), R"("1", "[ 2 ]")"), "[ 2 ]"},
      {Values(extension::json(utf8_view()), R"("1", "[ 2 ]")"), "[ 2 ]"},
      {Values(extension::bool8(), "0, 1"), "true"},
      {Values(dictionary(int8(), utf8()), R"("a", "b")"), "b"},
      {Values(list(dictionary(int32(), utf8())), R"(["a"], ["b", null, "a"])"), kUnreadable},
      {Values(list(boolean()), "[true], [null, false]"), "[NULL, false]"},
      {Values(list(utf8_view()), R"([], ["longer than twelve"])"), "[longer than twelve]"},
      {Values(large_list(list(int8())), "[[1]], [[], null, [2]]"), "[[], NULL, [2]]"},
      {Values(list_view(int8()), "[1], [2, 3]"), "[2, 3]"},
      {Values(list(list_view(int8())), "[[1]], [[2, 3]]"), kUnreadable},
      {Values(fixed_size_list(utf8(), 2), R"(["a", "b"], [null, "c"])"), "[NULL, c]"},
      {Values(map(utf8(), list(int8())), R"([], [["k", [1]], ["q", null]])"), "{k=[1], q=NULL}"},
      {Values(struct_({field("s", struct_(members))}), R"([null], [[null, "x"]])"),
       "{'s': {'n': NULL, 's': x}}"},
      {Values(struct_(FieldVector()), "[], []"), kUnreadable},
      {Values(sparse_union(members), R"([0, 1], [1, "x"])"), "x"},
      {Values(dense_union(members), R"([0, 1], [1, "x"])"), kUnreadable},
      {runs, "b"},
      {InStruct(runs), "{'f': b}"},
      {InStruct(Values(dictionary(int8(), utf8()), R"("a", "b")")), "{'f': b}"},
  };
}

// Row n holds value n % 3.
Batch Repeated(const Array& values, int times) {
  const Array whole = arrow::Concatenate(arrow::ArrayVector(times, values)).ValueOrDie();
  const auto schema = arrow::schema({arrow::field("v", values->type())});
  return WithTestMetadata(*arrow::RecordBatch::Make(schema, whole->length(), {whole}));
}

// Each row of `output` must hold, in its first column, the value that its offset stands for.
void ExpectValuesByOffset(const arrow::Result<Batch>& output, const Array& values, int64_t rows) {
  ASSERT_TRUE(output.ok()) << output.status();
  ASSERT_EQ((*output)->num_rows(), rows);
  const arrow::Int64Array offsets((*output)->GetColumnByName("__offset")->data());
  const Array got = (*output)->column(0);
  for (int64_t row = 0; row < rows; ++row) {
    ASSERT_TRUE(got->RangeEquals(row, row + 1, offsets.Value(row) % 3, values,
                                 arrow::EqualOptions().nans_equal(true)))
        << "offset " << offsets.Value(row) << ": " << got->Slice(row, 1)->ToString();
  }
}

TEST(ArrowTypes, AllPassThroughViewsAndFiltersUnchanged) {
  for (const Case& each : Cases()) {
    SCOPED_TRACE(each.values->type()->ToString());
    const Batch slice = Repeated(each.values, 16)->Slice(7, 40);
    ExpectValuesByOffset(RunView("FROM t WHERE __offset % 2 = 0", slice), each.values, 20);
    ExpectValuesByOffset(RunView("SELECT v FROM t, range(2)", slice), each.values, 80);
    ExpectValuesByOffset(RunView("FROM t WHERE __offset < 0", slice), each.values, 0);
    ExpectValuesByOffset(Apply(*Filter("__offset % 2 = 0"), slice), each.values, 20);
  }
}

TEST(ArrowTypes, AreReadRightFromAnySliceOrRefusedAtTheStart) {
  for (const Case& each : Cases()) {
    SCOPED_TRACE(each.values->type()->ToString());
    const Batch batch = Repeated(each.values, 1500);  // Several of DuckDB's vectors.
    const auto planned = PlanView("SELECT v::varchar || '' FROM t", {{"t", batch}});
    if (each.text == kUnreadable) {
      EXPECT_THAT(planned.status().message(), HasSubstr("not compute with"));
      EXPECT_EQ(FailureOf(planned.status()), Failure::kConfig);
      continue;
    }
    ASSERT_TRUE(planned.ok()) << planned.status();
    const Operator& view = *planned->at("t");
    const Array texts = Apply(view, batch->Slice(0, 3)).ValueOrDie()->column(0);
    EXPECT_EQ(texts->GetScalar(1).ValueOrDie()->ToString(), each.text);
    EXPECT_EQ(texts->IsNull(2), each.values->IsNull(2));
    for (const auto& [start, rows] : {std::pair(1, 1), {13, 0}, {8, 70}, {5, 4400}}) {
      ExpectValuesByOffset(Apply(view, batch->Slice(start, rows)), texts, rows);
    }
    if (arrow::is_union(each.values->type_id())) continue;  // It would leave as JSON.
    // Computed, not passed on: the values go in and come out again.
    const auto copy = RunView("SELECT if(__offset >= 0, [v], [])[1] AS v FROM t", batch->Slice(4));
    ASSERT_TRUE(copy.ok()) << copy.status();
    ExpectValuesByOffset(RunView("SELECT v::varchar || '' FROM t", *copy), texts,
                         batch->num_rows() - 4);
  }
}

}  // namespace
}  // namespace tailrace::batches
