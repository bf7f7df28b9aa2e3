#include "fuzz/targets.h"

#include <gmock/gmock.h>

#include "fuzz/decoding.h"
#include "tailrace/codec/text.h"

namespace tailrace::fuzz {
namespace {

TEST(FuzzTargets, PassTheirSeeds) {
  for (const Target* target : Targets()) {
    const Strings seeds = target->seeds();
    EXPECT_FALSE(seeds.empty()) << target->name;
    for (size_t index = 0; index < seeds.size(); ++index) {
      EXPECT_NO_THROW(target->run(Input(seeds[index]))) << target->name << " seed-" << index + 1;
    }
  }
}

TEST(FuzzTargets, NoticeALostRecord) {
  struct Forgetful final : Decoder {
    std::shared_ptr<arrow::Schema> columns() const override { return text->columns(); }
    arrow::Result<Decoded> Decode(const Records& records,
                                  const std::shared_ptr<arrow::Schema>& schema,
                                  Growth growth) const override {
      Decoded decoded = Must(text->Decode(records, schema, growth));
      decoded.faults = {};
      return decoded;
    }
    std::shared_ptr<Decoder> text = MakeTextDecoder();
  };
  EXPECT_NO_THROW(DecodeChecked(Forgetful(), RecordsOf({"a", "b"})));
  EXPECT_THAT([] { DecodeChecked(Forgetful(), RecordsOf({"a", "\xff"})); },
              testing::ThrowsMessage<std::logic_error>(testing::HasSubstr("a row or a bad")));
}

}  // namespace
}  // namespace tailrace::fuzz
