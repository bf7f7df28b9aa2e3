#include "tailrace/codec/json_encoder.h"

#include <charconv>
#include <cmath>

#include <arrow/array/array_dict.h>
#include <arrow/array/array_run_end.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/extension/json.h>
#include <arrow/extension/uuid.h>
#include <nlohmann/json.hpp>

#include "unit/codec/codecs.h"
#include "unit/codec/random_rows.h"

namespace tailrace::codecs {
namespace {

using arrow::TimeUnit;
using testing::ElementsAre;
using testing::HasSubstr;

/// The values, as the encoder writes them, between commas.
std::string Written(const std::shared_ptr<arrow::Array>& values) {
  std::string joined;
  for (const std::string& row : RowsOf(BatchOf(values))) {
    joined += (joined.empty() ? "" : ", ") + row.substr(5, row.size() - 6);
  }
  return joined;
}

std::shared_ptr<arrow::Array> JsonTexts(const std::string& texts) {
  return arrow::ExtensionType::WrapArray(arrow::extension::json(), ArrayOf(arrow::utf8(), texts));
}

TEST(JsonEncoder, WritesOneObjectPerRowWithExplicitNulls) {
  const Encoded encoded = Encode(*MakeJsonEncoder(), BatchOf(Columns({"id bigint", "name varchar"}),
                                                             R"([[1, "a"], [null, null]])"));
  EXPECT_THAT(ValuesOf(encoded),
              ElementsAre(R"({"id":1,"name":"a"})", R"({"id":null,"name":null})"));
  EXPECT_THAT(encoded.row_of_value, ElementsAre(0, 1));
}

TEST(JsonEncoder, WritesNothingForNoRowsAndEmptyObjectsForNoColumns) {
  EXPECT_THAT(RowsOf(BatchOf(Columns({"name varchar"}), "[]")), ElementsAre());
  EXPECT_THAT(RowsOf(BatchOf(arrow::FieldVector(), "[{}, {}]")), ElementsAre("{}", "{}"));
}

TEST(JsonEncoder, WritesEachTypeWithoutLoss) {
  const auto pair = arrow::FieldVector{field("n", arrow::int8()), field("s", arrow::utf8())};
  const struct {
    Type type;
    std::string values, want;
  } cases[] = {
      {arrow::null(), "[null]", "null"},
      {arrow::boolean(), "[true, false, null]", "true, false, null"},
      {arrow::int8(), "[-128, 127]", "-128, 127"},
      {arrow::uint16(), "[65535]", "65535"},
      {arrow::int64(), "[-9223372036854775808]", "-9223372036854775808"},
      {arrow::uint64(), "[18446744073709551615]", "18446744073709551615"},
      {arrow::float16(), "[1.5]", "1.5"},
      {arrow::float32(), "[0.1, 3, 1e30]", "0.1, 3.0, 1e+30"},
      {arrow::float64(), "[0.1, -0.0, 12.3456, 0.00001, 1e21, 100, 0.30000000000000004]",
       "0.1, -0.0, 12.3456, 1e-05, 1e+21, 100.0, 0.30000000000000004"},
      {arrow::float64(), "[NaN, Inf, -Inf]", R"("NaN", "Infinity", "-Infinity")"},
      {arrow::decimal32(5, 2), R"(["12.50", "-0.05", "0.00"])", "12.50, -0.05, 0.00"},
      {arrow::decimal64(12, 0), R"(["-7"])", "-7"},
      {arrow::decimal128(38, 2), R"(["-999999999999999999999999999999999999.99"])",
       "-999999999999999999999999999999999999.99"},
      {arrow::decimal256(50, 45), R"(["1.000000000000000000000000000000000000000000001"])",
       "1.000000000000000000000000000000000000000000001"},
      {arrow::utf8(), R"(["", "é🌊", "\"\\\n\t\u0001/"])", R"("", "é🌊", "\"\\\n\t\u0001/")"},
      {arrow::large_utf8(), R"(["a", ""])", R"("a", "")"},
      {arrow::utf8_view(), R"(["a", "longer than twelve"])", R"("a", "longer than twelve")"},
      {arrow::binary(), R"(["", "f", "fo", "foo", "foob"])",
       R"("", "Zg==", "Zm8=", "Zm9v", "Zm9vYg==")"},
      {arrow::fixed_size_binary(2), R"(["fo"])", R"("Zm8=")"},
      {arrow::date32(), "[0, -1, 19782, -719529, 2932897, 2147483647]",
       R"("1970-01-01", "1969-12-31", "2024-02-29", "-0001-12-31", "+10000-01-01", "infinity")"},
      {arrow::date64(), "[-86400000]", R"("1969-12-31")"},
      {arrow::time32(TimeUnit::MILLI), "[0, 86399999]", R"("00:00:00", "23:59:59.999")"},
      {arrow::time64(TimeUnit::NANO), "[1000, 1]", R"("00:00:00.000001", "00:00:00.000000001")"},
      {arrow::timestamp(TimeUnit::MICRO, "UTC"), "[1767225600120000, -1, 9223372036854775807]",
       R"("2026-01-01T00:00:00.120Z", "1969-12-31T23:59:59.999999Z", "infinity")"},
      {arrow::timestamp(TimeUnit::SECOND, "Pacific/Auckland"), "[0]", R"("1970-01-01T00:00:00Z")"},
      {arrow::timestamp(TimeUnit::NANO), "[1]", R"("1970-01-01T00:00:00.000000001")"},
      {arrow::duration(TimeUnit::MILLI), "[0, -1500]", R"("PT0S", "PT-1.500S")"},
      {arrow::month_day_nano_interval(), "[[14, 3, 0], [0, -1, 1000000000]]",
       R"("P14M3D", "P-1DT1S")"},
      {arrow::list(arrow::int8()), "[[1, null], [], null]", "[1,null], [], null"},
      {arrow::large_list_view(arrow::int8()), "[[1], [2, 3]]", "[1], [2,3]"},
      {arrow::fixed_size_list(arrow::int8(), 2), "[[1, 2], [3, 4]]", "[1,2], [3,4]"},
      {arrow::struct_(pair), R"([[1, "a"], null])", R"({"n":1,"s":"a"}, null)"},
      {arrow::map(arrow::utf8(), arrow::int8()), R"([[["a", 1], ["b", null]], []])",
       R"({"a":1,"b":null}, {})"},
      {arrow::map(arrow::int8(), arrow::int8()), "[[[1, 2]]]", R"({"1":2})"},
      {arrow::dense_union(pair), R"([[0, 5], [1, "x"], null])", R"(5, "x", null)"},
      {arrow::sparse_union(pair), R"([[1, "x"], [0, 5]])", R"("x", 5)"},
      {arrow::dictionary(arrow::int8(), arrow::utf8()), R"(["a", null, "b", "a"])",
       R"("a", null, "b", "a")"},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.type->ToString());
    const auto values = ArrayOf(c.type, c.values);
    EXPECT_EQ(Written(values), c.want);
    EXPECT_TRUE(c.want.ends_with(Written(values->Slice(values->length() - 1))));
  }
}

TEST(JsonEncoder, WritesUuidsAndRuns) {
  EXPECT_EQ(Written(arrow::ExtensionType::WrapArray(
                arrow::extension::uuid(),
                ArrayOf(arrow::fixed_size_binary(16), R"(["0123456789:;<=>?"])"))),
            R"("30313233-3435-3637-3839-3a3b3c3d3e3f")");
  const auto runs = Ok(arrow::RunEndEncodedArray::Make(4, ArrayOf(arrow::int16(), "[2, 3, 4]"),
                                                       ArrayOf(arrow::int8(), "[7, null, 8]")));
  EXPECT_EQ(Written(runs->Slice(1)), "7, null, 8");
}

TEST(JsonEncoder, EmbedsJsonColumnsAndTaggedText) {
  EXPECT_EQ(Written(JsonTexts(R"(["{\"a\":\r\n[1.50]}", "123456789012345678901234", null])")),
            R"({"a":  [1.50]}, 123456789012345678901234, null)");
  const auto tagged = WithTag(arrow::Field("v", arrow::utf8()), "krabka.json", "true");
  EXPECT_THAT(RowsOf(BatchOf({tagged}, R"([["[1]"]])")), ElementsAre(R"({"v":[1]})"));
}

TEST(JsonEncoder, SetsAsideOnlyTheRowsWithNoJsonForm) {
  const auto texts = JsonTexts(R"(["1", "{\"a\":tru}", "", "1,\"admin\":true", "2"])");
  const Encoded encoded = Encode(*MakeJsonEncoder(), BatchOf(texts));
  EXPECT_THAT(ValuesOf(encoded), ElementsAre(R"({"v":1})", R"({"v":2})"));
  EXPECT_THAT(encoded.row_of_value, ElementsAre(0, 4));
  EXPECT_THAT(ReasonsOf(encoded.faults),
              ElementsAre("1 unencodable", "2 unencodable", "3 unencodable"));
  EXPECT_THAT(FirstDetail(encoded.faults), HasSubstr(R"("v" holds text that is not valid JSON)"));
  EXPECT_FALSE(ToJsonText(*texts).ok());

  const auto times = ArrayOf(arrow::time32(TimeUnit::SECOND), "[-1, 5, 86401]");
  EXPECT_THAT(Encode(*MakeJsonEncoder(), BatchOf(times)).row_of_value, ElementsAre(1));
}

TEST(JsonEncoder, RefusesTwoFieldsOfOneName) {
  const auto twice = Columns({"a int", "a varchar"});
  EXPECT_THAT(MakeJsonEncoder()->Check(arrow::Schema(twice)), IsConfigFault(R"(named "a")"));
  EXPECT_THAT(MakeJsonEncoder()->Check(arrow::Schema({field("s", arrow::struct_(twice))})),
              IsConfigFault(R"("s": )"));
}

TEST(JsonEncoder, WritesLongStringsWhole) {
  for (const char letter : {'a', '\x01'}) {
    const nlohmann::json text = std::string(10'000, letter);
    EXPECT_EQ(Written(ArrayOf(arrow::utf8(), "[" + text.dump() + "]")), text.dump());
  }
}

TEST(JsonEncoder, TurnsAColumnIntoJsonTextKeepingNulls) {
  const auto text = Ok(ToJsonText(*ArrayOf(arrow::list(arrow::utf8()), R"([["a"], null])")));
  EXPECT_TRUE(text->Equals(JsonTexts(R"(["[\"a\"]", null])"))) << text->ToString();
}

TEST(JsonEncoder, AnotherParserReadsRandomRowsBack) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    std::mt19937_64 random(seed);
    const RandomRows rows = MakeRandomRows(random, 40);
    auto parsed = nlohmann::ordered_json::array();
    for (const auto& row : RowsOf(rows.batch)) parsed.push_back(nlohmann::ordered_json::parse(row));
    ASSERT_EQ(parsed.dump(), rows.json) << "seed " << seed;
  }
}

TEST(JsonEncoder, PricesAndTheirNeighboursReadBackExactly) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  arrow::DoubleBuilder builder;
  for (int count = 0; count < 10'000; ++count) {
    const double price = static_cast<double>(random() >> (12 + random() % 50)) / 1e4;
    Ok(builder.AppendValues({price, -price, std::nextafter(price, 1e300)}));
  }
  const auto values = std::static_pointer_cast<arrow::DoubleArray>(Ok(builder.Finish()));
  const Strings rows = RowsOf(BatchOf(values));
  for (int64_t row = 0; row < values->length(); ++row) {
    double back = NAN;
    std::from_chars(&rows[row][5], &rows[row].back(), back);
    ASSERT_EQ(back, values->Value(row)) << rows[row];
  }
}

}  // namespace
}  // namespace tailrace::codecs
