#include "tailrace/codec/text.h"

#include "unit/codec/codecs.h"

namespace tailrace::codecs {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(TextCodec, DecodesTextAndSetsAsideWhatIsNotUtf8) {
  const Decoded decoded =
      Decode(*MakeTextDecoder(), Values{"é", std::nullopt, "\xff", "", "\xed\xa0\x80"});
  EXPECT_THAT(Declarations(*decoded.rows->schema()), ElementsAre("value varchar"));
  EXPECT_THAT(RowsOf(decoded.rows), ElementsAre(R"({"value":"é"})", R"({"value":""})"));
  EXPECT_THAT(decoded.record_of_row, ElementsAre(0, 3));
  EXPECT_THAT(ReasonsOf(decoded.faults), ElementsAre("2 malformed", "4 malformed"));
  EXPECT_THAT(FirstDetail(decoded.faults), HasSubstr("use format \"bytes\""));
}

TEST(TextCodec, DecodesNoRecordsAndSlices) {
  EXPECT_EQ(Decode(*MakeTextDecoder(), Records()).rows->num_rows(), 0);
  const Records middle = RecordsOf({"\xff", "b", std::nullopt}).Slice(1, 1);
  EXPECT_THAT(RowsOf(Decode(*MakeTextDecoder(), middle).rows), ElementsAre(R"({"value":"b"})"));
}

TEST(TextCodec, BytesRoundTripWithoutACopy) {
  const Values values = {std::string("\0\xff", 2), "", "a"};
  const Records records = RecordsOf(values);
  const Encoded encoded = Encode(*MakeBytesEncoder(), Decode(*MakeBytesDecoder(), records).rows);
  EXPECT_EQ(ValuesOf(encoded), values);
  EXPECT_EQ(encoded.values->raw_data(), records.columns().values->raw_data());
}

TEST(TextCodec, WritesScalarsWithoutQuotesAndNullAsATombstone) {
  const struct {
    Type type;
    std::string value, want;
  } cases[] = {
      {arrow::utf8(), R"("\"a\"\n")", "\"a\"\n"},
      {arrow::utf8(), R"("")", ""},
      {arrow::large_binary(), R"("raw")", "raw"},
      {arrow::dictionary(arrow::int8(), arrow::utf8()), R"("\"a\"")", "\"a\""},
      {arrow::int64(), "-5", "-5"},
      {arrow::boolean(), "true", "true"},
      {arrow::float64(), "NaN", "NaN"},
      {arrow::decimal128(4, 2), R"("1.50")", "1.50"},
      {arrow::date32(), "1", "1970-01-02"},
  };
  for (const auto& c : cases) {
    const Batch rows = BatchOf(ArrayOf(c.type, "[null, " + c.value + ", null]"))->Slice(1);
    EXPECT_EQ(ValuesOf(Encode(*MakeTextEncoder(), rows)), (Values{c.want, std::nullopt}))
        << c.type->ToString();
  }
}

TEST(TextCodec, RefusesColumnsThatItCannotWrite) {
  const auto check = [](const std::shared_ptr<Encoder>& encoder, const Strings& columns) {
    return encoder->Check(arrow::Schema(Columns(columns)));
  };
  EXPECT_THAT(check(MakeTextEncoder(), {"a int", "b int"}), IsConfigFault("exactly one column"));
  EXPECT_THAT(check(MakeTextEncoder(), {"tags varchar[]"}), IsConfigFault("\"tags\""));
  EXPECT_THAT(check(MakeBytesEncoder(), {"n int"}), IsConfigFault("use \"text\""));
  EXPECT_THAT(check(MakeBytesEncoder(), {"id uuid"}), IsConfigFault("use \"text\""));
  EXPECT_TRUE(check(MakeBytesEncoder(), {"document json"}).ok());
}

}  // namespace
}  // namespace tailrace::codecs
