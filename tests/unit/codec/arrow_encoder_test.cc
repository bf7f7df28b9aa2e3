#include <arrow/io/memory.h>
#include <arrow/ipc/reader.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "tailrace/codec/arrow_ipc.h"
#include "unit/codec/codecs.h"
#include "unit/codec/random_rows.h"

namespace tailrace::codecs {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// Reads with Arrow's own reader.
Batch ReadAll(const Values& values) {
  // The thread sanitizer cannot see how Arrow's own threads hand their work over.
  const arrow::ipc::IpcReadOptions options{.use_threads = false};
  arrow::RecordBatchVector batches;
  for (const auto& value : values) {
    const auto input = std::make_shared<arrow::io::BufferReader>(arrow::Buffer::FromString(*value));
    batches.append_range(
        Ok(Ok(arrow::ipc::RecordBatchStreamReader::Open(input, options))->ToRecordBatches()));
  }
  return Ok(arrow::ConcatenateRecordBatches(batches));
}

/// Row n is `lengths[n]` letters long.
Batch Texts(const std::vector<int>& lengths, const Type& type = arrow::utf8()) {
  Strings texts;
  for (const int length : lengths) {
    texts.push_back('"' + std::string(length, static_cast<char>('a' + texts.size() % 26)) + '"');
  }
  return BatchOf(ArrayOf(type, fmt::format("[{}]", fmt::join(texts, ","))));
}

TEST(ArrowEncoder, PacksRowsIntoOneStreamAndNoRowsIntoNone) {
  const Batch rows = Texts({1, 2, 3});
  const Encoded encoded = Encode(*MakeArrowEncoder(), rows);
  EXPECT_THAT(encoded.row_of_value, ElementsAre(0));
  EXPECT_TRUE(ReadAll(ValuesOf(encoded))->Equals(*rows));
  EXPECT_THAT(ValuesOf(Encode(*MakeArrowEncoder(), rows->Slice(0, 0))), ElementsAre());
}

TEST(ArrowEncoder, StartsAValueAtEachBreak) {
  const int32_t breaks[] = {1, 3};
  const Encoded encoded =
      Ok(MakeArrowEncoder()->Encode({.rows = Texts({1, 1, 1, 1, 1}), .breaks = breaks}));
  EXPECT_THAT(encoded.row_of_value, ElementsAre(0, 1, 3));
}

TEST(ArrowEncoder, SplitsAt900KibByDefault) {
  EXPECT_THAT(Encode(*MakeArrowEncoder(), Texts({460'000, 461'000, 1000})).row_of_value,
              ElementsAre(0, 2));
}

TEST(ArrowEncoder, SetsAsideOnlyTheRowThatCannotFit) {
  const Encoded encoded =
      Encode(*MakeArrowEncoder({.max_value_bytes = 1000}), Texts({5, 6, 1000, 7}));
  EXPECT_THAT(encoded.row_of_value, ElementsAre(0, 3));
  EXPECT_EQ(ReadAll(ValuesOf(encoded))->num_rows(), 3);
  EXPECT_THAT(ReasonsOf(encoded.faults), ElementsAre("2 too_large"));
  EXPECT_THAT(FirstDetail(encoded.faults), HasSubstr("1000 bytes"));
}

TEST(ArrowEncoder, RefusesACapThatTheSchemaFills) {
  EXPECT_THAT(MakeArrowEncoder({.max_value_bytes = 50})->Check(*Texts({})->schema()),
              IsConfigFault("schema alone"));
}

TEST(ArrowEncoder, AValueCarriesNoOtherRowsDictionaryEntriesOrViews) {
  const std::vector<int> lengths(20, 300);
  for (const Type& type : {arrow::dictionary(arrow::int8(), arrow::utf8()), arrow::utf8_view()}) {
    const Encoded encoded =
        Encode(*MakeArrowEncoder({.max_value_bytes = 1000}), Texts(lengths, type));
    EXPECT_TRUE(ReadAll(ValuesOf(encoded))->Equals(*Texts(lengths))) << type->ToString();
  }
}

TEST(ArrowEncoder, CompressionFitsMoreRows) {
  const Batch rows = Texts(std::vector(100, 1000));
  for (const auto compression : {ArrowCompression::kLz4, ArrowCompression::kZstd}) {
    const Values values = ValuesOf(Encode(*MakeArrowEncoder({5000, compression}), rows));
    EXPECT_EQ(values.size(), 1);
    EXPECT_TRUE(ReadAll(values)->Equals(*rows));
  }
}

TEST(ArrowEncoder, RandomRowsArePackedInOrderAndAsTightlyAsTheCapAllows) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    const Batch rows = MakeRandomRows(random, 300).batch;
    const auto compression = static_cast<ArrowCompression>(seed % 3);
    const int64_t cap = std::ssize(Ok(SerializeBatch(*rows->Slice(0, 20)))) + 3000;
    const Encoded encoded = Encode(*MakeArrowEncoder({cap, compression}), rows);
    const Values values = ValuesOf(encoded);
    ASSERT_TRUE(ReadAll(values)->Equals(*rows));
    ASSERT_TRUE(Decode(*Ok(MakeArrowDecoder()), values).rows->Equals(*rows));
    for (size_t index = 0; index < values.size(); ++index) {
      ASSERT_LE(std::ssize(*values[index]), cap);
      if (compression != ArrowCompression::kNone || index + 1 == values.size()) continue;
      const int32_t first = encoded.row_of_value[index];
      const Batch one_more = rows->Slice(first, encoded.row_of_value[index + 1] - first + 1);
      ASSERT_GT(std::ssize(Ok(SerializeBatch(*one_more))), cap);
    }
  }
}

}  // namespace
}  // namespace tailrace::codecs
