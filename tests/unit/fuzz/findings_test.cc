// Inputs that fuzzing, or writing its targets, showed to be mishandled.

#include <arrow/array/util.h>
#include <arrow/buffer.h>
#include <arrow/scalar.h>
#include <fmt/format.h>

#include "state/ipc.h"
#include "tailrace/codec/arrow_ipc.h"
#include "topology/exchange.h"
#include "topology/saved_state.h"
#include "unit/codec/codecs.h"

namespace tailrace::codecs {
namespace {

using testing::HasSubstr;

TEST(ColumnDeclaration, MustBeUtf8) {
  EXPECT_THAT(ParseColumn("caf\xe9 int").status(), IsConfigFault("not UTF-8"));
  EXPECT_THAT(ParseColumn("s struct(\"\xd0\" int)").status(), IsConfigFault("not UTF-8"));
  EXPECT_EQ(Ok(ParseColumn("café int"))->name(), "café");
}

TEST(ArrowViews, OfNullsMayHoldAnything) {
  const std::string text(100'000, 'x');
  const auto values = ArrayOf(arrow::utf8_view(), fmt::format(R"(["{}", null])", text));
  values->data()->GetMutableValues<arrow::BinaryViewType::c_type>(1)[1].inlined.size = -100'000;
  const std::string stream = Ok(SerializeBatch(*BatchOf(values)));

  const auto read = Ok(DeserializeBatch(stream))->column_data(0);
  EXPECT_EQ(read->GetValues<arrow::BinaryViewType::c_type>(1)[1].size(), 0);
  const Decoded decoded = Decode(*Ok(MakeArrowDecoder({})), RecordsOf({stream}));
  EXPECT_TRUE(decoded.rows->column(0)->Equals(
      ArrayOf(arrow::utf8(), fmt::format(R"(["{}", null])", text))));
}

TEST(DamagedState, NamesNoEndlessChain) {
  const auto decode = [](int64_t first, int64_t last) {
    const SavedState state{.nodes = {{"n", {.chain = {{{"w", first, last}}}}}}};
    return SavedState::Decode(state.Encode()).status().message();
  };
  EXPECT_EQ(decode(7, 7), "");
  EXPECT_THAT(decode(0, int64_t{1} << 40), HasSubstr("damaged"));
  EXPECT_THAT(decode(INT64_MAX, INT64_MAX), HasSubstr("damaged"));
  EXPECT_THAT(decode(INT64_MIN, 1), HasSubstr("damaged"));
  EXPECT_THAT(decode(2, 1), HasSubstr("damaged"));
}

TEST(DamagedState, HasOnlyWholeNumbers) {
  const auto decode = [](std::string_view serial) {
    return SavedState::Decode(fmt::format(R"({{"version":1,"serial":{}}})", serial)).status();
  };
  Ok(decode("3"));
  EXPECT_THAT(decode("3.5").message(), HasSubstr("damaged"));
  EXPECT_THAT(decode("333333333333333333333333332").message(), HasSubstr("damaged"));
}

TEST(DamagedState, TakesNoMemoryOnTheStrengthOfAClaim) {
  const Batch zeros = BatchOf(Ok(arrow::MakeArrayFromScalar(arrow::Int64Scalar(0), 100'000)));
  const auto read = [&](ArrowCompression compression) {
    return ReadIpc(arrow::Buffer::FromString(Ok(SerializeBatch(*zeros, compression)))).status();
  };
  Ok(read(ArrowCompression::kNone));
  EXPECT_THAT(read(ArrowCompression::kZstd).message(), HasSubstr("too much memory"));
}

TEST(DamagedState, ProgressIsRefusedWhereRowsAreOnlyForwarded) {
  const Records progress = RecordsOf({std::string("TRX\1\1\0\0\0", 8)});
  Exchange exchange{.schemas = {arrow::schema({})}};
  EXPECT_THAT(ReadMessages(exchange, progress).status().message(), HasSubstr("cannot be read"));
  exchange.plan = std::make_shared<StatefulPlan>();
  Ok(ReadMessages(exchange, progress));
}

}  // namespace
}  // namespace tailrace::codecs
