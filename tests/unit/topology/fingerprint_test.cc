#include "topology/fingerprint.h"

#include <arrow/extension/uuid.h>
#include <arrow/type.h>
#include <gtest/gtest.h>

namespace tailrace {
namespace {

TEST(Fingerprints, SpellTypesInOneWayForGood) {
  const auto id = arrow::field("id", arrow::extension::uuid(), /*nullable=*/false);
  EXPECT_EQ(TypeMark(*arrow::decimal128(9, 2)), "d:9,2");
  EXPECT_EQ(TypeMark(*arrow::timestamp(arrow::TimeUnit::MICRO, "UTC")), "tsu:UTC");
  EXPECT_EQ(TypeMark(*arrow::dictionary(arrow::int8(), arrow::utf8())), "c<u>");
  EXPECT_EQ(TypeMark(*arrow::list(arrow::struct_({id}))),
            "+l(item +s(id arrow.uuid<w:16> not null))");
}

TEST(Fingerprints, DoNotDependOnWhichWordsAreKeywords) {
  EXPECT_EQ(WithoutKeywordQuotes(R"x(("at" + "day"(t)))x"), "(at + day(t))");
  EXPECT_EQ(WithoutKeywordQuotes(R"("it's" = '"a"' || 'b''' || "c" || "d)"),
            R"("it's" = '"a"' || 'b''' || c || "d)");
}

}  // namespace
}  // namespace tailrace
