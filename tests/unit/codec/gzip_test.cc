#include "tailrace/codec/gzip.h"

#include <arrow/util/compression.h>

#include "tailrace/codec/arrow_ipc.h"
#include "tailrace/codec/text.h"
#include "unit/codec/codecs.h"
#include "unit/codec/random_rows.h"

namespace tailrace::codecs {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

const uint8_t* Bytes(const std::string& text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

// Arrow's gzip stands for another program's.
std::string Gzip(const std::string& text) {
  const auto codec = Ok(arrow::util::Codec::Create(arrow::Compression::GZIP, 1));
  std::vector<uint8_t> out(codec->MaxCompressedLen(std::ssize(text), Bytes(text)));
  out.resize(Ok(codec->Compress(std::ssize(text), Bytes(text), std::ssize(out), out.data())));
  return {out.begin(), out.end()};
}

std::string Gunzip(const std::string& value) {
  const auto codec = Ok(arrow::util::Codec::Create(arrow::Compression::GZIP));
  std::vector<uint8_t> out(100);
  out.resize(Ok(codec->Decompress(std::ssize(value), Bytes(value), std::ssize(out), out.data())));
  return {out.begin(), out.end()};
}

TEST(GzipCodec, InflatesEachValueAndKeepsFaultsInOrder) {
  const std::string whole = Gzip("whole");
  std::string flipped = whole;
  flipped[flipped.size() - 6] ^= 1;
  const Decoded decoded =
      Decode(*MakeGzipDecoder(MakeTextDecoder()),
             Values{whole, "plain", std::nullopt, Gzip("\xff"), "", whole.substr(0, 15), flipped,
                    whole + "x", Gzip(""), Gzip("two ") + Gzip("members")});
  EXPECT_THAT(RowsOf(decoded.rows),
              ElementsAre(R"({"value":"whole"})", R"({"value":""})", R"({"value":"two members"})"));
  EXPECT_THAT(decoded.record_of_row, ElementsAre(0, 8, 9));
  EXPECT_THAT(ReasonsOf(decoded.faults), ElementsAre("1 malformed", "3 malformed", "4 malformed",
                                                     "5 malformed", "6 malformed", "7 malformed"));
  EXPECT_THAT(FirstDetail(decoded.faults), HasSubstr("not gzip"));
}

TEST(GzipCodec, RefusesOnlyTheValuesPastItsCeiling) {
  const std::string full = Gzip(std::string(5000, 'a'));
  const Decoded decoded = Decode(*MakeGzipDecoder(MakeBytesDecoder(), 5000),
                                 Values{full, Gzip(std::string(5001, 'a')), full + full, full});
  EXPECT_THAT(decoded.record_of_row, ElementsAre(0, 3));
  EXPECT_THAT(ReasonsOf(decoded.faults), ElementsAre("1 too_large", "2 too_large"));
  EXPECT_THAT(FirstDetail(decoded.faults), HasSubstr("5000 bytes"));
}

TEST(GzipCodec, TakesSixteenMebibytesAValueAndBoundsABatch) {
  const auto decoder = MakeGzipDecoder(MakeBytesDecoder());
  const std::string largest = Gzip(std::string(16 << 20, 'a'));
  EXPECT_THAT(ReasonsOf(Decode(*decoder, Values{largest, largest + Gzip("a")}).faults),
              ElementsAre("1 too_large"));
  const auto many =
      decoder->Decode(RecordsOf(Values(1000, largest)), decoder->columns(), Growth::kAsk);
  EXPECT_TRUE(many.status().IsCapacityError());
}

TEST(GzipCodec, CompressesEachValueButNotATombstone) {
  const Values values = ValuesOf(Encode(*MakeGzipEncoder(MakeTextEncoder()),
                                        BatchOf(ArrayOf(arrow::utf8(), R"(["a", null, ""])"))));
  ASSERT_EQ(values.size(), 3);
  EXPECT_EQ(Gunzip(*values[0]), "a");
  EXPECT_EQ(values[1], std::nullopt);
  EXPECT_THAT(*values[2], testing::StartsWith("\x1f\x8b"));
}

TEST(GzipCodec, AsksItsInnerEncoder) {
  EXPECT_TRUE(MakeGzipEncoder(MakeArrowEncoder())->packs_rows());
  EXPECT_THAT(MakeGzipEncoder(MakeBytesEncoder())->Check(arrow::Schema(Columns({"n int"}))),
              IsConfigFault("\"n\""));
}

TEST(GzipCodec, RandomRowsRoundTripAroundADecoderThatGrows) {
  const auto encoder = MakeGzipEncoder(MakeArrowEncoder({.max_value_bytes = 16'000}));
  const auto decoder = MakeGzipDecoder(Ok(MakeArrowDecoder()));
  for (uint64_t seed = 0; seed < 20; ++seed) {
    std::mt19937_64 random(seed);
    const Batch rows = MakeRandomRows(random, 200).batch;
    ASSERT_TRUE(Decode(*decoder, ValuesOf(Encode(*encoder, rows))).rows->Equals(*rows)) << seed;
  }
}

}  // namespace
}  // namespace tailrace::codecs
