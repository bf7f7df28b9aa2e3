#include <map>

#include "pipeline/codecs.h"
#include "tailrace/codec/schema_codec.h"
#include "unit/codec/codecs.h"

namespace tailrace::codecs {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Counts = std::map<std::string, int64_t>;

/// Writes rows in one format, and reads them as a source would.
class SchemaPolicies : public testing::TestWithParam<Format> {
 protected:
  Decoded Read(SourceSpec source, const Strings& written, const std::string& rows) const {
    const auto fields = Columns(written);
    const auto registry = Ok(Registry::Make({.dry_run = true}));
    const auto encoder =
        Ok(MakeSchemaEncoder({.format = *SchemaFormatOf(GetParam()), .registry = registry}));
    source.format = GetParam();
    return Decode(*Ok(DecoderFor(source, registry, true)),
                  ValuesOf(Encode(*encoder, BatchOf(fields, rows))));
  }

  Decoded ReadPeople(SourceSpec source) const {
    source.columns = {"id integer", "home struct(zip smallint)"};
    return Read(std::move(source),
                {"id bigint", "home struct(zip bigint, city varchar)", "note varchar"},
                R"([[1, [7, null], null], [2, [8, "Oslo"], null], [3, null, "hi"],
                    [5000000000, [70000, null], null], [5, [70000, "Rome"], null]])");
  }
};

TEST_P(SchemaPolicies, IgnoreAndCountUndeclaredNestedFields) {
  const Decoded decoded = ReadPeople({});
  EXPECT_THAT(RowsOf(decoded.rows),
              ElementsAre(R"({"id":1,"home":{"zip":7}})", R"({"id":2,"home":{"zip":8}})",
                          R"({"id":3,"home":null})"));
  EXPECT_THAT(ReasonsOf(decoded.faults), ElementsAre("3 mismatch", "4 mismatch"));
  EXPECT_EQ(decoded.ignored_fields, (Counts{{"home.city", 1}, {"note", 1}}));
}

TEST_P(SchemaPolicies, ReachIntoListsMapsAndPinnedStructs) {
  const Strings written = {"l struct(a bigint, b bigint)[]",
                           "m map(varchar, struct(a bigint, b bigint))"};
  const Strings read = {"l struct(A tinyint)[]", "m map(varchar, struct(a tinyint))"};
  const std::string rows =
      R"([[[[1, 2], [3, 4]], [["k", [5, 6]]]], [[[300, 0], [7, null]], [["k", [300, null]]]]])";
  const std::string first = R"({"l":[{"A":1},{"A":3}],"m":{"k":{"a":5}}})";
  Decoded decoded = Read({.column_types = read}, written, rows);
  EXPECT_THAT(RowsOf(decoded.rows), ElementsAre(first));
  EXPECT_EQ(decoded.ignored_fields, (Counts{{"l[].b", 2}, {"m[].value.b", 1}}));
  decoded = Read({.columns = read, .on_mismatch = OnMismatch::kNull}, written, rows);
  EXPECT_THAT(RowsOf(decoded.rows),
              ElementsAre(first, R"({"l":[{"A":null},{"A":7}],"m":{"k":{"a":null}}})"));
  EXPECT_EQ(decoded.nulled_values, (Counts{{"l[].A", 1}, {"m[].value.a", 1}}));
}

TEST_P(SchemaPolicies, NullOnlyWhatDoesNotFitAndRejectUnknownFields) {
  const Decoded decoded =
      ReadPeople({.on_mismatch = OnMismatch::kNull, .on_unknown_field = OnUnknownField::kReject});
  EXPECT_THAT(RowsOf(decoded.rows),
              ElementsAre(R"({"id":1,"home":{"zip":7}})", R"({"id":null,"home":{"zip":null}})"));
  EXPECT_THAT(ReasonsOf(decoded.faults),
              ElementsAre("1 unknown_field", "2 unknown_field", "4 unknown_field"));
  EXPECT_THAT(FirstDetail(decoded.faults), HasSubstr("home.city"));
  EXPECT_EQ(decoded.nulled_values, (Counts{{"home.zip", 1}, {"id", 1}}));
}

TEST_P(SchemaPolicies, RescueEachFieldThatLostSomethingWhole) {
  const Decoded decoded = ReadPeople({.on_bad_record = OnBadRecord::kRescue,
                                      .on_mismatch = OnMismatch::kRescue,
                                      .on_unknown_field = OnUnknownField::kRescue});
  EXPECT_THAT(
      RowsOf(decoded.rows),
      ElementsAre(
          R"({"id":1,"home":{"zip":7},"_rescued":null})",
          R"({"id":2,"home":{"zip":8},"_rescued":{"home":{"zip":8,"city":"Oslo"}}})",
          R"({"id":3,"home":null,"_rescued":{"note":"hi"}})",
          R"({"id":null,"home":{"zip":null},"_rescued":{"id":5000000000,"home":{"zip":70000,"city":null}}})",
          R"({"id":5,"home":{"zip":null},"_rescued":{"home":{"zip":70000,"city":"Rome"}}})"));
  EXPECT_THAT(decoded.ignored_fields, IsEmpty());
  EXPECT_THAT(decoded.nulled_values, IsEmpty());
}

TEST_P(SchemaPolicies, RescueFieldsPastTheLimit) {
  const Decoded decoded = Read({.max_columns = 1, .on_mismatch = OnMismatch::kRescue},
                               {"a bigint", "b varchar"}, R"([[1, "x"]])");
  EXPECT_THAT(RowsOf(decoded.rows), ElementsAre(R"({"a":1,"_rescued":{"b":"x"}})"));
}

TEST_P(SchemaPolicies, NullAValueOfAnotherKindUnlessItIsRequired) {
  const Decoded decoded =
      Read({.columns = {"a tinyint not null", "s bigint"}, .on_mismatch = OnMismatch::kNull},
           {"a bigint", "s struct(x bigint)"}, "[[300, null], [1, [3]]]");
  EXPECT_THAT(ReasonsOf(decoded.faults), ElementsAre("0 missing_value"));
  EXPECT_THAT(RowsOf(decoded.rows), ElementsAre(R"({"a":1,"s":null})"));
}

INSTANTIATE_TEST_SUITE_P(Formats, SchemaPolicies,
                         testing::Values(Format::kAvro, Format::kProtobuf));

TEST(SchemaDecoder, RefusesAPolicyForFieldsThatItNeverReads) {
  EXPECT_THAT(MakeSchemaDecoder(
                  {.schema = SchemaText{R"("long")"}, .on_unknown_field = OnUnknownField::kRescue})
                  .status(),
              IsConfigFault("on_unknown_field"));
}

}  // namespace
}  // namespace tailrace::codecs
