#include <random>

#include <arrow/array/builder_binary.h>
#include <arrow/array/validate.h>

#include "codec/arrow_stream.h"
#include "unit/codec/codecs.h"

namespace tailrace::codecs {
namespace {

TEST(ValidateValues, JudgesTextAsArrowDoes) {
  const std::string_view pieces[] = {"", "a", "é", "€", "\xc3", "\xa9"};
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  int sound = 0;
  for (int round = 0; round < 2000; ++round) {
    arrow::StringBuilder builder;
    for (int row = 0; row < 4; ++row) Ok(builder.Append(pieces[random() % std::size(pieces)]));
    const auto strings = Ok(builder.Finish())->data()->Slice(round % 3, round % 5);
    const bool is_sound = arrow::internal::ValidateArrayFull(*strings).ok();
    EXPECT_EQ(ValidateValues(*strings).ok(), is_sound) << "round " << round;
    sound += is_sound ? 1 : 0;
  }
  EXPECT_GT(sound, 0);
  EXPECT_LT(sound, 2000);
}

}  // namespace
}  // namespace tailrace::codecs
