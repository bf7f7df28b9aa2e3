#include "tailrace/codec/json_decoder.h"

#include <random>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "tailrace/codec/rescue.h"
#include "tailrace/record/sink.h"
#include "unit/codec/codecs.h"

namespace tailrace::codecs {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

std::shared_ptr<Decoder> Declared(const Strings& columns, JsonDecoderOptions options = {}) {
  options.columns = Columns(columns);
  return Ok(MakeJsonDecoder(std::move(options)));
}

std::shared_ptr<Decoder> Inferring(JsonDecoderOptions options = {}) {
  options.infer = true;
  return Ok(MakeJsonDecoder(std::move(options)));
}

/// The value as stored, written as JSON again, or the reason why it was not.
std::string Outcome(const std::string& type, const std::string& value,
                    const JsonDecoderOptions& options = {}) {
  const Decoded decoded = Decode(*Declared({"v " + type}, options), {"{\"v\": " + value + " }"});
  if (!decoded.faults.empty()) return std::string(ReasonName(decoded.faults.begin()->reason));
  const std::string row = RowsOf(decoded.rows).at(0);
  return row.substr(5, row.size() - 6);
}

TEST(JsonDecoder, StoresOnlyWhatAColumnHoldsExactly) {
  const struct {
    const char *type, *value, *want;
  } cases[] = {
      {"bigint", "9007199254740993", "9007199254740993"},
      {"bigint", "-9223372036854775808", "-9223372036854775808"},
      {"bigint", "9223372036854775808", "mismatch"},
      {"bigint", "18446744073709551617", "mismatch"},
      {"bigint", "2.75", "mismatch"},
      {"bigint", "2.0", "2"},
      {"bigint", "25e2", "2500"},
      {"bigint", "1200e-2", "12"},
      {"bigint", "0e999999999999", "0"},
      {"bigint", "1e-999999999999", "mismatch"},
      {"bigint", "\"8\"", "8"},
      {"bigint", "\"007\"", "mismatch"},
      {"bigint", "\"12e3\"", "mismatch"},
      {"bigint", "\" 8\"", "mismatch"},
      {"bigint", "\"\"", "mismatch"},
      {"bigint", "true", "mismatch"},
      {"bigint", "[1]", "mismatch"},
      {"bigint", "null", "null"},
      {"bigint not null", "null", "missing_value"},
      {"tinyint", "-128", "-128"},
      {"tinyint", "128", "mismatch"},
      {"ubigint", "18446744073709551615", "18446744073709551615"},
      {"uinteger", "-1", "mismatch"},
      {"double", "0.1", "0.1"},
      {"double", "-0", "-0.0"},
      {"double", "9007199254740992", "9007199254740992.0"},
      {"double", "9007199254740993", "mismatch"},
      {"double", "1e999", "mismatch"},
      {"double", "1e-999", "mismatch"},
      {"double", "5e-324", "5e-324"},
      {"double", "\"-Infinity\"", "\"-Infinity\""},
      {"double", "\"inf\"", "mismatch"},
      {"float", "16777217", "mismatch"},
      {"float", "0.1", "0.1"},
      {"decimal(5,2)", "-999.99", "-999.99"},
      {"decimal(5,2)", "1000", "mismatch"},
      {"decimal(5,2)", "1.005", "mismatch"},
      {"decimal(5,2)", "1.500000000000000000000000000000000000000000", "1.50"},
      {"decimal(38,0)", "99999999999999999999999999999999999999",
       "99999999999999999999999999999999999999"},
      {"decimal(38,0)", "1e38", "mismatch"},
      {"boolean", "\"true\"", "true"},
      {"boolean", "1", "mismatch"},
      {"varchar", "1.50", "\"1.50\""},
      {"varchar", "false", "\"false\""},
      {"varchar", R"("a\u00e9\ud83d\ude00\n")", "\"aé😀\\n\""},
      {"varchar", "{}", "mismatch"},
      {"json", "[1, {\"a\" : 1.50}]", "[1, {\"a\" : 1.50}]"},
      {"json", R"("\u0041")", R"("\u0041")"},
      {"blob", "\"AP8=\"", "\"AP8=\""},
      {"blob", "\"not base64\"", "mismatch"},
      {"uuid", "\"123E4567-e89b-12d3-a456-426614174000\"",
       "\"123e4567-e89b-12d3-a456-426614174000\""},
      {"uuid", "\"123e4567-e89b-12d3-a456-42661417400g\"", "mismatch"},
      {"date", "\"2024-02-29\"", "\"2024-02-29\""},
      {"date", "\"2023-02-29\"", "mismatch"},
      {"date", "\"2024-02-29T01:00:00\"", "mismatch"},
      {"time", "\"07:08:09.5\"", "\"07:08:09.500\""},
      {"timestamptz", "\"2031-05-06 09:00:00.1234569+02:00\"", "\"2031-05-06T07:00:00.123456Z\""},
      {"timestamptz", "\"2031-05-06T07:00:00\"", "mismatch"},
      {"timestamptz", "1696348800000", "\"2023-10-03T16:00:00Z\""},
      {"timestamptz", "1696348800", "mismatch"},
      {"timestamptz", "1696348800000000", "mismatch"},
      {"timestamp", "\"2031-05-06T07:00:00Z\"", "mismatch"},
      {"timestamp", "\"2031-05-06\"", "\"2031-05-06T00:00:00\""},
      {"timestamp_ns", "\"2031-05-06T07:00:00.123456789\"", "\"2031-05-06T07:00:00.123456789\""},
      {"timestamp_ns", "\"2300-01-01T00:00:00\"", "mismatch"},
      {"bigint[][]", "[[1],null,[],[null,\"2\"]]", "[[1],null,[],[null,2]]"},
      {"bigint[]", "[1,\"x\"]", "mismatch"},
      {"bigint[]", "1", "mismatch"},
      {"struct(a bigint, b varchar)", "{\"B\":\"x\"}", "{\"a\":null,\"b\":\"x\"}"},
      {"struct(a bigint)", "{\"a\":1,\"A\":2}", "duplicate_field"},
      {"struct(a bigint)", "[]", "mismatch"},
      {"map(varchar, int[])", "{\"a\":[1],\"A\":null}", "{\"a\":[1],\"A\":null}"},
      {"map(varchar, int)", "{\"a\":1,\"\\u0061\":2}", "duplicate_field"},
      {"map(int, int)", "{\"1\":1,\"1.0\":2}", "duplicate_field"},
      {"map(int, int)", "{\"x\":1}", "mismatch"},
  };
  for (const auto& c : cases) EXPECT_EQ(Outcome(c.type, c.value), c.want) << c.type << c.value;
}

TEST(JsonDecoder, ReadsNumbersAsTimesInTheGivenUnit) {
  using arrow::TimeUnit;
  EXPECT_EQ(Outcome("timestamptz", "1696348800.25", {.time_unit = TimeUnit::SECOND}),
            "\"2023-10-03T16:00:00.250Z\"");
  EXPECT_EQ(Outcome("timestamptz", "1696348800", {.time_unit = TimeUnit::MILLI}),
            "\"1970-01-20T15:12:28.800Z\"");
  EXPECT_EQ(Outcome("timestamptz", "-1", {.time_unit = TimeUnit::NANO}),
            "\"1969-12-31T23:59:59.999999Z\"");
  EXPECT_THAT(FirstDetail(Decode(*Declared({"t timestamptz"}), {"{\"t\":4000000000}"}).faults),
              HasSubstr("time_unit"));
}

TEST(JsonDecoder, ValidatesWhatItSkipsOrKeepsRaw) {
  const Strings values = {
      "tru",       "nul",         "falsey",       "[1,,2]",   "[1,]",   "[1 2]",      "{\"a\"}",
      "{\"a\":}",  "{\"a\":1,}",  "\"b\":\"c\"}", "01",       "1.",     ".5",         "+1",
      "-",         "1e",          "1x",           "1\"a\"",   "\"a\"b", "NaN",        "\"\\x\"",
      "\"\\u12\"", "\"\t\"",      "\"\\ud800\"",  "\"\xff\"", "[",      "{",          "[}",
      "",          "{\"\\q\":1}", "{1:2}",        "1 2",      "\"open", "1}{\"v\":2", "1},"};
  for (const char* column : {"v json", "v varchar", "other bigint", "v bigint[]"}) {
    for (const std::string& value : values) {
      // What follows in memory must not complete a record that was cut short.
      const Decoded decoded = Decode(*Declared({column}), {"{\"v\":" + value + "}", "}", "{}"});
      EXPECT_THAT(ReasonsOf(decoded.faults), ElementsAre("0 malformed", "1 malformed"))
          << column << ": " << value;
      EXPECT_THAT(decoded.record_of_row, ElementsAre(2));
    }
  }
}

TEST(JsonDecoder, TellsRecordsThatAreNotObjects) {
  const Decoded decoded =
      Decode(*Declared({"a bigint"}), {"[1]", "7", " \"x\" ", "null", "", " \n", "1,2", "hello",
                                       std::nullopt, "\xef\xbb\xbf {\"A\" : 1}\r\n"});
  EXPECT_THAT(
      ReasonsOf(decoded.faults),
      ElementsAre("0 not_an_object", "1 not_an_object", "2 not_an_object", "3 not_an_object",
                  "4 malformed", "5 malformed", "6 malformed", "7 malformed"));
  EXPECT_THAT(RowsOf(decoded.rows), ElementsAre(R"({"a":1})"));
}

TEST(JsonDecoder, MatchesNamesWithoutCaseOrEscapes) {
  const std::string name(40, 'n');
  const Decoded decoded =
      Decode(*Declared({"sku varchar", name + "1 int", name + "2 int", "__key int"}),
             {R"({"SKU":"k1"})", R"({"sku":"k2","Sku":"k3"})", R"({"\u0073ku":"k4","__key":5})",
              R"({"sku":null,"sku":"k5"})", "{\"" + name + "2\":2,\"" + name + "1\":1}"});
  EXPECT_THAT(ReasonsOf(decoded.faults), ElementsAre("1 duplicate_field", "3 duplicate_field"));
  EXPECT_TRUE(decoded.rows->column(0)->Equals(ArrayOf(arrow::utf8(), R"(["k1", "k4", null])")));
  EXPECT_TRUE(decoded.rows->column(2)->Equals(ArrayOf(arrow::int32(), "[null, null, 2]")));
  EXPECT_TRUE(decoded.rows->GetColumnByName("__payload___key")
                  ->Equals(ArrayOf(arrow::int32(), "[null, 5, null]")));
}

TEST(JsonDecoder, RefusesWhatIsPastALimit) {
  const auto nested = [](int depth) {
    return "{\"v\":" + std::string(depth - 1, '[') + std::string(depth - 1, ']') + "}";
  };
  const std::string huge = "{\"v\":\"" + std::string(kJsonMaxBytes, 'x') + "\"}";
  EXPECT_THAT(
      ReasonsOf(Decode(*Declared({"v json"}),
                       {nested(kJsonMaxDepth), nested(kJsonMaxDepth + 1), nested(1'000'000), huge})
                    .faults),
      ElementsAre("1 too_deep", "2 too_deep", "3 too_large"));

  std::string wide = "v struct(a0 decimal(38,0)";
  for (int field = 1; field < 900; ++field) wide += fmt::format(", a{} decimal(38,0)", field);
  std::string empties = "{\"v\":[{}";
  for (int item = 0; item < 20'000; ++item) empties += ",{}";
  EXPECT_THAT(ReasonsOf(Decode(*Declared({wide + ")[]"}), {empties + "]}", "{}"}).faults),
              ElementsAre("0 too_large"));
}

TEST(JsonDecoder, FollowsThePoliciesForMismatchesAndUnknownFields) {
  const Strings columns = {"a bigint", "s struct(x bigint, y bigint)"};
  const Values records = {R"({"a":"no","s":{"x":1}})", R"({"s":{"x":[], "y":2}})",
                          R"({"a":1,"new":[ 1 ],"s":{"z":0}})", R"({"new":1,"a":"no","a":1})"};

  Decoded decoded = Decode(*Declared(columns), records);
  EXPECT_THAT(ReasonsOf(decoded.faults), ElementsAre("0 mismatch", "1 mismatch", "3 mismatch"));
  EXPECT_THAT(FirstDetail(decoded.faults), HasSubstr("field \"a\""));
  EXPECT_EQ(decoded.ignored_fields, (std::map<std::string, int64_t>{{"new", 1}, {"s.z", 1}}));

  decoded = Decode(*Declared(columns, {.on_mismatch = OnMismatch::kNull,
                                       .on_unknown_field = OnUnknownField::kReject}),
                   records);
  EXPECT_THAT(ReasonsOf(decoded.faults), ElementsAre("2 unknown_field", "3 unknown_field"));
  EXPECT_EQ(decoded.nulled_values, (std::map<std::string, int64_t>{{"a", 1}, {"s.x", 1}}));

  decoded = Decode(*Declared(columns, {.on_mismatch = OnMismatch::kRescue,
                                       .on_unknown_field = OnUnknownField::kRescue}),
                   records);
  EXPECT_THAT(ReasonsOf(decoded.faults), ElementsAre("3 duplicate_field"));
  EXPECT_THAT(
      RowsOf(decoded.rows),
      ElementsAre(R"({"a":null,"s":{"x":1,"y":null},"_rescued":{"a":"no"}})",
                  R"({"a":null,"s":{"x":null,"y":2},"_rescued":{"s":{"x":[], "y":2}}})",
                  R"({"a":1,"s":{"x":null,"y":null},"_rescued":{"new":[ 1 ],"s":{"z":0}}})"));
}

TEST(JsonDecoder, MarksMissingFieldsOfColumnsWithDefaults) {
  const auto field = WithTag(*Columns({"a bigint not null"})[0], kHasDefaultTag, "true");
  const Decoded decoded = Ok(Declared({"a bigint"})
                                 ->Decode(RecordsOf({"{}", R"({"a":null})", R"({"a":1})"}),
                                          arrow::schema({field}), Growth::kAsk));
  EXPECT_THAT(ReasonsOf(decoded.faults), ElementsAre("1 missing_value"));
  EXPECT_TRUE(decoded.rows->GetColumnByName("__absent_a")
                  ->Equals(ArrayOf(arrow::boolean(), "[true, false]")));
}

TEST(JsonDecoder, RefusesColumnsThatCannotWork) {
  EXPECT_THAT(MakeJsonDecoder({.columns = Columns({"a int", "A int"})}).status(),
              IsConfigFault("twice"));
  EXPECT_THAT(MakeJsonDecoder({.columns = Columns({"m map(int[], int)"})}).status(),
              IsConfigFault("JSON cannot fill"));
  EXPECT_THAT(RescueBadRecords(Declared({"a int not null"})).status(), IsConfigFault("not null"));
}

TEST(RescueBadRecords, KeepsEachInItsPlace) {
  for (const auto policy : {OnMismatch::kReject, OnMismatch::kRescue}) {
    const auto decoder = Ok(RescueBadRecords(Inferring({.on_mismatch = policy})));
    const Decoded decoded = Decode(*decoder, {"oops\n", R"({"a":1})", std::nullopt, "\xff"});
    EXPECT_TRUE(decoded.faults.empty());
    EXPECT_THAT(decoded.record_of_row, ElementsAre(0, 1, 3));
    EXPECT_THAT(
        RowsOf(decoded.rows),
        ElementsAre(HasSubstr(R"({"a":null,"_rescued":{"_raw":"oops\n","_reason":"malformed")"),
                    R"({"a":1,"_rescued":null})", HasSubstr(R"("_raw_base64":"/w==")")));
  }
}

TEST(JsonInference, ChoosesTypesFromTheGoodRecordsOfASample) {
  const struct {
    Strings values;
    const char* want_type;
    Strings want_bad;
  } cases[] = {
      {{"1", "1700000000123456789"}, "bigint", {}},
      {{"9007199254740993", "18446744073709551615"}, "decimal(38,0)", {}},
      {{"1", "2.75", "\"8\""}, "double", {}},
      {{"9007199254740993", "0.5"}, "bigint", {"1 mismatch"}},
      {{"1", "\"9007199254740993\"", "0.5"}, "bigint", {"2 mismatch"}},
      {{"0.5", "9007199254740993"}, "double", {"1 mismatch"}},
      {{"1", "[1,2]", "true", "2"}, "bigint", {"1 mismatch", "2 mismatch"}},
      {{"null", "0.5"}, "double", {}},
      {{"1e999", "true"}, "boolean", {"0 mismatch"}},
      {{"\"x\",\"bad\":tru", "1"}, "bigint", {"0 malformed"}},
      {{"1,\"V\":1", "\"x\""}, "varchar", {"0 duplicate_field"}},
      {{"\"2031-05-06T07:08:09Z\"", "\"2031-05-06 07:08:09+01:00\""}, "timestamptz", {}},
      {{"\"2031-05-06T07:08:09\""}, "timestamp", {}},
      {{"\"2031-05-06T07:08:09Z\"", "\"r-1\""}, "varchar", {}},
      {{"\"r-1\"", "\"2031-05-06T07:08:09Z\""}, "varchar", {}},
      {{"\"2031-05-06T07:08:09Z\"", "\"2031-05-06T07:08:09\""}, "varchar", {}},
      {{"\"2031-05-06T07:08:09\"", "\"2031-05-06\""}, "varchar", {}},
      {{"\"x\"", "1", "true"}, "varchar", {}},
      {{"[]", "7", "{}"}, "json", {}},
  };
  for (const auto& c : cases) {
    Values records;
    for (const auto& value : c.values) records.emplace_back("{\"v\":" + value + "}");
    SCOPED_TRACE(testing::PrintToString(c.values));
    const Decoded decoded = Decode(*Inferring(), records);
    EXPECT_THAT(Declarations(*decoded.rows->schema()),
                ElementsAre(std::string("v ") + c.want_type));
    EXPECT_EQ(ReasonsOf(decoded.faults), c.want_bad);
  }
}

TEST(JsonInference, KeepsStoredTypesThatMayNotChange) {
  auto fields = Columns({"at timestamptz", "n bigint", "pinned bigint", "small integer"});
  fields[1] = WithTag(*fields[1], kFixedTypeTag, "The table is too large to rewrite");
  const Decoded decoded =
      Decode(*Inferring({.columns = Columns({"pinned bigint"})}),
             {R"({"n":0.5})", R"({"at":"r-1"})", R"({"at":5})", R"({"pinned":0.5,"extra":1})",
              R"({"small":3000000000,"none":null})"},
             arrow::schema(fields));
  EXPECT_THAT(Declarations(*decoded.rows->schema()),
              ElementsAre("at timestamptz", "n bigint", "pinned bigint", "small bigint"));
  EXPECT_THAT(decoded.record_of_row, ElementsAre(4));
  EXPECT_THAT(FirstDetail(decoded.faults), HasSubstr("too large to rewrite"));
}

TEST(JsonInference, StopsAtTheLimitAndAtImpossibleNames) {
  const Decoded decoded = Decode(*Inferring({.max_columns = 2}),
                                 {R"({"a":1,"b":1,"c":1})", R"({"":1})", R"({"x\u0000":1})",
                                  R"({"b":1,"_rescued":2})", R"({"c":1})", R"({"b":2,"c":null})"});
  EXPECT_THAT(Declarations(*decoded.rows->schema()),
              ElementsAre("b bigint", "__payload__rescued bigint"));
  EXPECT_THAT(ReasonsOf(decoded.faults),
              ElementsAre("0 too_many_columns", "1 mismatch", "2 mismatch", "4 too_many_columns"));
}

TEST(JsonInference, FindsCollidingFieldsThatHaveNoColumnYet) {
  const Decoded decoded =
      Decode(*Inferring({.on_mismatch = OnMismatch::kNull}), {R"({"a":1})", R"({"b":1,"B":2})"});
  EXPECT_THAT(ReasonsOf(decoded.faults), ElementsAre("1 duplicate_field"));
}

TEST(JsonInference, GivesRecordsWithoutValuesARow) {
  EXPECT_EQ(Decode(*Inferring(), {"{}", R"({"a":null})"}).rows->num_rows(), 2);
  EXPECT_THAT(Declarations(*Decode(*Inferring(), {"oops"}).rows->schema()), IsEmpty());
}

TEST(JsonInference, GrowsNestedTypes) {
  const auto decoder = Inferring({.infer_nested = true});
  const Decoded first = Decode(*decoder, {R"({"lines":[],"opts":{},"mixed":[1,"a"]})",
                                          R"({"lines":[{"p":1},null,{"p":2.5,"q":[[true]]}]})"});
  EXPECT_THAT(Declarations(*first.rows->schema()),
              ElementsAre("lines struct(p double, q boolean[][])[]", "opts json", "mixed json[]"));
  const Decoded second = Decode(*decoder, {R"({"lines":[{"tax":3}]})"}, first.rows->schema());
  EXPECT_THAT(RowsOf(second.rows),
              ElementsAre(R"({"lines":[{"p":null,"q":null,"tax":3}],"opts":null,"mixed":null})"));
}

/// Records of every kind, many of them bad, and some with a byte changed.
Values RandomRecords(std::mt19937_64& random, int count) {
  const auto pick = [&](const Strings& choices) { return choices[random() % choices.size()]; };
  const std::map<std::string, Strings> fitting = {
      {"i", {"1", "-20", "\"3\"", "4.0", "9007199254740993"}},
      {"d", {"0.5", "1e3", "-7", "0.30000000000000004"}},
      {"t", {"\"\"", "\"é\\n\"", "12", "\"" + std::string(70, 'x') + "\""}},
      {"b", {"true", "false"}},
      {"j", {"{ }", "[1, [2]]", "\"s\"", "0"}},
      {"l", {"[]", "[{\"x\":1,\"y\":[\"a\",null]},null]", "[{},{\"y\":[]},{\"x\":true}]"}},
      {"m", {"{}", "{\"k\":true,\"l\":false}", "{\"k\":true,\"k\":true}"}},
      {"unknown", {"[{}]", "1"}}};
  Values records;
  while (std::ssize(records) < count) {
    Strings members;
    for (const auto& [name, values] : fitting) {
      if (random() % 3 == 0) continue;
      const Strings odd = {"null", "[]", "\"x\"", "1.5"};
      members.push_back("\"" + name + "\":" + pick(random() % 20 == 0 ? odd : values));
    }
    std::ranges::shuffle(members, random);
    std::string record = "{";
    for (const auto& member : members) record += (record.size() > 1 ? "," : "") + member;
    record += '}';
    if (random() % 4 == 0) record[random() % record.size()] = "{}[],:\"\\ 0-eux\x80"[random() % 15];
    records.push_back(random() % 30 == 0 ? std::nullopt : std::optional(record));
  }
  return records;
}

TEST(JsonDecoderProperty, EachRecordFaresAsItWouldAloneAndAsAnotherParserSays) {
  const Strings columns = {"i bigint",
                           "d double",
                           "t varchar",
                           "b boolean",
                           "j json",
                           "l struct(x int, y varchar[])[]",
                           "m map(varchar, boolean)"};
  for (uint64_t seed = 1; seed <= 6; ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    std::mt19937_64 random(seed);
    const auto decoder = Declared(columns, {.on_mismatch = static_cast<OnMismatch>(seed % 3)});
    const Values records = RandomRecords(random, 1500);
    const Decoded whole = Decode(*decoder, records);
    Strings rows;
    Strings reasons;
    for (size_t index = 0; index < records.size(); ++index) {
      const Decoded alone = Decode(*decoder, {records[index]});
      rows.append_range(RowsOf(alone.rows));
      bool malformed = false;
      for (const auto& fault : alone.faults) {
        reasons.push_back(fmt::format("{} {}", index, ReasonName(fault.reason)));
        malformed = fault.reason == Reason::kMalformed;
      }
      if (!records[index]) continue;
      try {
        std::ignore = nlohmann::json::parse(*records[index]);
        EXPECT_FALSE(malformed) << *records[index];
      } catch (const nlohmann::json::parse_error&) {
        EXPECT_TRUE(malformed) << *records[index];
      } catch (const nlohmann::json::out_of_range&) {  // It has no type for so large a number.
        EXPECT_FALSE(alone.faults.empty() && alone.rows->num_rows() == 0);
      }
    }
    EXPECT_EQ(RowsOf(whole.rows), rows);
    EXPECT_EQ(ReasonsOf(whole.faults), reasons);
    EXPECT_GT(rows.size(), 300);
    EXPECT_GT(reasons.size(), 300);
  }
}

TEST(JsonDecoderProperty, FractionsAreCorrectlyRounded) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed)
  Values records;
  std::vector<double> want;
  for (int count = 0; count < 20'000; ++count) {
    const std::string fraction = std::to_string(random()).substr(1, 1 + random() % 14);
    const std::string text = fmt::format("{}.{}", random() >> (20 + random() % 44), fraction);
    records.emplace_back("{\"v\":" + text + "}");
    want.push_back(std::strtod(text.c_str(), nullptr));
  }
  const Decoded decoded = Decode(*Declared({"v double"}), records);
  const auto* got = decoded.rows->column_data(0)->GetValues<double>(1);
  EXPECT_EQ(std::vector(got, got + decoded.rows->num_rows()), want);
}

}  // namespace
}  // namespace tailrace::codecs
