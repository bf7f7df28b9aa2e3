#include <arrow/array/array_dict.h>
#include <arrow/array/array_nested.h>
#include <arrow/array/util.h>
#include <arrow/extension/json.h>

#include "lake/evolve.h"
#include "lake/stored_type.h"
#include "unit/lake/lake_fixture.h"

namespace tailrace::lake_test {
namespace {

using arrow::field;
using arrow::TimeUnit;
using testing::ElementsAre;
using testing::IsEmpty;
using LakeSchemas = LakeFixture;

Batch Values(const lake::TypePtr& type, const std::string& values) {
  return OneColumn(Must(arrow::json::ArrayFromJSONString(type, values)));
}

TEST_F(LakeSchemas, AnEmptyProposalOnlyAsks) {
  EXPECT_EQ(Must(Table().Adopt(Declare({})))->num_fields(), 0);
  EXPECT_EQ(Sql("SELECT count(*) FROM ducklake_snapshot"), "1");
  EXPECT_THAT(Append(Values(arrow::null(), "[null, null]")), ElementsAre(0, 1));
  Append(Rows({"id bigint not null", "name varchar"}, "[]"));
  const auto schema = Must(NewCommitter()->Table("T").ValueOrDie()->Adopt(Declare({})));
  EXPECT_TRUE(schema->Equals(Declare({"id bigint not null", "name varchar"})));
  EXPECT_TRUE(Files().empty());
}

TEST_F(LakeSchemas, GrowWhileRowsAreUncommitted) {
  Sql("INSERT INTO ducklake_metadata (key, value) VALUES ('parquet_row_group_size', '2')");
  Must(Table().Write(Rows({"id bigint", "lines struct(p int)[]"},
                          R"([[1, [{"p": 1}]], [2, null], [3, [null]]])")));
  Append(Rows({"note varchar not null", "LINES struct(tax int, P int)[]"},
              R"([["x", [{"P": 2, "tax": 3}]]])"));
  EXPECT_EQ(Show(), R"(id=1,2,3,null lines=[{"p":1,"tax":null}],null,[null],[{"p":2,"tax":3}] )"
                    R"(note=null,null,null,"x")");
  EXPECT_EQ(Sql("SELECT value_count, null_count FROM ducklake_file_column_stats JOIN "
                "ducklake_column USING (column_id) WHERE column_name = 'note'"),
            "0,2;1,1");
}

TEST_F(LakeSchemas, WidenOnlyWhereDuckDbStaysRight) {
  const struct {
    std::string have, proposed, want;
    bool fixed = false;
  } cases[] = {{"integer", "bigint", "bigint"},
               {"bigint", "smallint", "bigint"},
               {"utinyint", "tinyint", "smallint"},
               {"bigint", "ubigint", "decimal(38,0)"},
               {"bigint", "decimal(20,0)", "decimal(38,0)"},
               {"decimal(38,0)", "bigint", "decimal(38,0)"},
               {"decimal(38,0)", "double", "double"},
               {"bigint", "float", "double"},
               {"float", "double", "double"},
               {"double", "bigint", "double"},
               {"map(integer, integer[])", "map(bigint, double[])", "map(bigint, double[])"},
               {"bigint", "varchar", "bigint", true},
               {"bigint", "decimal(9,2)", "bigint", true},
               {"decimal(9,2)", "decimal(18,2)", "decimal(9,2)", true},
               {"timestamp", "timestamptz", "timestamp", true},
               {"bigint[]", "struct(a bigint)", "bigint[]", true}};
  for (const auto& [have, proposed, want, fixed] : cases) {
    SCOPED_TRACE(fmt::format("{} to {}", have, proposed));
    Sink& table = Table(have + proposed);
    Must(table.Adopt(Declare({"v " + have})));
    const auto schema = Must(table.Adopt(Declare({"V " + proposed})));
    EXPECT_EQ(Describe(*schema), "v " + want);
    EXPECT_EQ(!TagOf(*schema->field(0), kFixedTypeTag).empty(), fixed);
    EXPECT_TRUE(Must(table.Adopt(*schema))->Equals(*schema, /*check_metadata=*/true));
  }
}

TEST_F(LakeSchemas, RewriteToDoubleUnlessAValueWouldChange) {
  Append(Rows({"a bigint", "s struct(b bigint)"}, R"([[1, {"b": 9007199254740993}], [2, null]])"));
  const auto schema = Must(Table().Adopt(Declare({"a double", "s struct(b double)", "c date"})));
  EXPECT_EQ(Describe(*schema), "a double, s struct(b bigint), c date");
  EXPECT_THAT(TagOf(*schema->field(1)->type()->field(0), kFixedTypeTag),
              HasSubstr("a stored value would change"));
  EXPECT_EQ(Files().size(), 2);
  const Faults faults = Must(Table().Write(
      Rows({"a double", "s struct(b double)"}, R"([[0.5, {"b": 0.5}], [1.5, {"b": 4}]])")));
  ASSERT_EQ(faults.size(), 1);
  EXPECT_THAT(faults.detail(*faults.begin()), HasSubstr("a stored value would change"));
  Must(Publish(*committer_, 2));
  EXPECT_EQ(Show(), R"(a=1.0,2.0,1.5 s={"b":9007199254740993},null,{"b":4} c=null,null,null)");
}

TEST_F(LakeSchemas, DoNotRewriteALargeTable) {
  Append(Rows({"v bigint"}, "[[1]]"));
  Sql(fmt::format("UPDATE ducklake_data_file SET file_size_bytes = {}",
                  lake::kMaxRewriteBytes + 1));
  const auto schema = Must(Table().Adopt(Declare({"v double"})));
  EXPECT_EQ(Describe(*schema), "v bigint");
  EXPECT_THAT(TagOf(*schema->field(0), kFixedTypeTag), HasSubstr("over 1 GiB"));
}

TEST_F(LakeSchemas, AWideningVoidsRowsOfTheOldType) {
  Must(Table().Write(Rows({"v bigint"}, "[[9007199254740993]]")));
  const auto rival = Must(MakeLakeCommitter(lake_, {.pipeline = "rival"}));
  Must(Must(rival->Table("t"))->Adopt(Declare({"v double"})));
  EXPECT_EQ(FailureOf(Publish(*committer_, 1)), Failure::kStale);
  Must(committer_->Rewind());
  EXPECT_THAT(Append(Rows({"v bigint"}, "[[9007199254740993], [3]]")), ElementsAre(0));
  EXPECT_EQ(Show(), "v=3.0");
}

TEST_F(LakeSchemas, TakeOtherArrowTypesOrLeaveTheRowOut) {
  const auto words = arrow::dictionary(arrow::int8(), arrow::large_utf8());
  const struct {
    Batch rows;
    std::string type, values;
    std::vector<int64_t> left_out;
  } cases[] = {
      {OneColumn(
           Must(arrow::json::DictArrayFromJSONString(words, "[1, null, 0]", R"(["a", "b"])"))),
       "varchar", R"("b",null,"a")"},
      {Values(arrow::utf8_view(), R"(["longer than twelve bytes"])"), "varchar",
       R"("longer than twelve bytes")"},
      {Values(arrow::fixed_size_binary(2), R"(["ab"])"), "blob", R"("YWI=")"},
      {Values(arrow::float16(), "[1.5]"), "float", "1.5"},
      {Values(arrow::decimal32(5, 2), R"(["1.25"])"), "decimal(5,2)", "1.25"},
      {Values(arrow::decimal256(50, 0), fmt::format(R"(["1{:040}", "7"])", 0)),
       "decimal(38,0)",
       "7",
       {0}},
      {Values(arrow::date64(), "[86400000]"), "date", R"("1970-01-02")"},
      {Values(arrow::time32(TimeUnit::SECOND), "[61]"), "time", R"("00:01:01")"},
      {Values(arrow::time64(TimeUnit::NANO), "[1000, 1001]"), "time", R"("00:00:00.000001")", {1}},
      {Values(arrow::timestamp(TimeUnit::SECOND, "Asia/Tokyo"), "[9223372036854775, 1]"),
       "timestamptz",
       R"("1970-01-01T00:00:01Z")",
       {0}},
      {Values(arrow::list(arrow::timestamp(TimeUnit::SECOND)), "[[1], [2, 9223372036854775]]"),
       "timestamp_s[]",
       R"(["1970-01-01T00:00:01"])",
       {1}},
      {Values(arrow::large_list(arrow::large_binary()), R"([["a"], []])"), "blob[]",
       R"(["YQ=="],[])"},
      {Values(arrow::fixed_size_list(arrow::int8(), 2), "[[1, 2], null]"), "tinyint[]",
       "[1,2],null"},
      {Values(arrow::list_view(arrow::int8()), "[[1], [2, 3]]"), "tinyint[]", "[1],[2,3]"},
      {Values(arrow::struct_({}), "[{}, null]"), "json", "{},null"},
      {Values(arrow::list(arrow::null()), "[[], [null]]"), "json", "[],[null]"}};
  for (const auto& [rows, type, values, left_out] : cases) {
    const std::string name = rows->column(0)->type()->ToString();
    SCOPED_TRACE(name);
    EXPECT_EQ(Append(rows, name), left_out);
    EXPECT_EQ(Describe(*Read(name)->schema()), "v " + type);
    EXPECT_EQ(Show(name), "v=" + values);
  }
}

TEST_F(LakeSchemas, LeaveOutValuesThatBreakTheirOwnType) {
  const auto split = arrow::list(arrow::binary());
  const auto view = [](const Batch& rows, const lake::TypePtr& type) {
    return OneColumn(Must(rows->column(0)->View(type)));
  };
  const Batch cases[] = {
      view(Values(arrow::binary(), "[\"\xC3\", \"\xA9\", \"\xC3\xA9\"]"), arrow::utf8()),
      view(Values(split, "[[\"\xFF\"], [\"a\", \"\xFF\"], [\"a\"]]"), arrow::list(arrow::utf8())),
      view(Values(arrow::decimal128(20, 0), R"(["100", "-100", "99"])"), arrow::decimal128(2, 0)),
      view(Values(arrow::int64(), "[-1, 86400000001, 0]"), arrow::time64(TimeUnit::MICRO))};
  for (const Batch& rows : cases) {
    const std::string name = rows->column(0)->type()->ToString();
    EXPECT_THAT(Append(rows, name), ElementsAre(0, 1)) << name;
    EXPECT_EQ(Read(name)->num_rows(), 1);
  }
}

TEST_F(LakeSchemas, RefuseRowsThatCouldNeverFit) {
  Append(Rows({"id bigint not null", "v date"}, "[]"));
  const std::pair<Batch, std::string> cases[] = {
      {Rows({"id varchar"}, "[]"),
       R"(table "t": column "id" is bigint, which cannot hold varchar)"},
      {Rows({"v date"}, "[]"), R"(column "id" is NOT NULL)"},
      {Rows({"id bigint", "ID bigint"}, "[]"), R"(two fields are named "ID")"},
      {Rows({"_ducklake_internal_row_id bigint"}, "[]"), "keeps that name"},
      {Values(arrow::duration(TimeUnit::SECOND), "[]"), R"(column "v": a table cannot hold)"},
      {OneColumn(Must(arrow::MakeEmptyArray(arrow::int8())), std::string("a\0b", 3)), "NUL"}};
  for (const auto& [rows, message] : cases) {
    const arrow::Status status = Table().Write(rows).status();
    EXPECT_EQ(FailureOf(status), Failure::kConfig);
    EXPECT_THAT(status.message(), HasSubstr(message));
  }
  EXPECT_EQ(FailureOf(committer_->Table("").status()), Failure::kConfig);
  EXPECT_EQ(Describe(*Read()->schema()), "id bigint, v date");
}

TEST_F(LakeSchemas, StopAtTheLimitsOfWidthAndDepth) {
  arrow::FieldVector fields;
  while (fields.size() < lake::kMaxColumns) {
    fields.push_back(field(std::to_string(fields.size()), arrow::int8()));
  }
  Must(Lake::CheckColumns(arrow::Schema(fields)));
  fields.push_back(field("v", arrow::int8()));
  EXPECT_THAT(Lake::CheckColumns(arrow::Schema(fields)).message(), HasSubstr("past the 1500"));
  EXPECT_EQ(Must(Table().Adopt(arrow::Schema(fields)))->num_fields(), lake::kMaxColumns);
  EXPECT_THAT(Table().Write(Values(arrow::int8(), "[1]")).status().message(), HasSubstr("no room"));

  lake::TypePtr type = arrow::int8();
  for (int depth = 0; depth < lake::kMaxNesting; ++depth) type = arrow::list(type);
  const std::string deep =
      std::string(lake::kMaxNesting, '[') + "1" + std::string(lake::kMaxNesting, ']');
  Append(Values(type, "[" + deep + "]"), "deep");
  EXPECT_EQ(Show("deep"), "v=" + deep);
  EXPECT_THAT(Lake::CheckColumns(arrow::Schema({field("v", arrow::list(type))})).message(),
              HasSubstr("nests more than 32"));
}

TEST_F(LakeSchemas, GiveDefaultsToAbsentValuesButNotToNulls) {
  Append(Rows({"id bigint not null", "tier varchar", "n bigint not null"}, "[]"));
  Sql("UPDATE ducklake_column SET default_value = 'it''s' WHERE column_name = 'tier'");
  Sql("UPDATE ducklake_column SET default_value = '6 * 7', default_value_type = 'expression' "
      "WHERE column_name = 'n'");
  const auto schema = Must(Table().Adopt(Declare({})));
  EXPECT_EQ(TagOf(*schema->field(0), kHasDefaultTag), "");
  EXPECT_EQ(TagOf(*schema->field(1), kHasDefaultTag), "true");

  EXPECT_THAT(Append(Rows({"id bigint"}, "[[1], [null]]")), ElementsAre(1));
  EXPECT_THAT(Append(Rows({"id int", "Tier varchar", "n bigint", "__absent_Tier boolean",
                           "__absent_n boolean"},
                          R"([[2, null, null, true, true], [3, null, 5, false, false],
                      [4, "a", null, false, false], [5, "b", 6, null, null]])")),
              ElementsAre(2));
  EXPECT_EQ(Show(), R"(id=1,2,3,5 tier="it's","it's",null,"b" n=42,42,5,6)");
}

TEST_F(LakeSchemas, KeepOddNamesOutOfPaths) {
  for (const std::string& name :
       {std::string("../up"), std::string("a.b"), std::string(300, 'x')}) {
    EXPECT_THAT(Append(Rows({"v bigint"}, "[[1]]"), name), IsEmpty());
  }
  EXPECT_EQ(Sql("SELECT count(*) FROM ducklake_table WHERE path = table_uuid || '/'"), "3");
  EXPECT_EQ(Files().size(), 3);
}

}  // namespace
}  // namespace tailrace::lake_test
