#include "tailrace/codec/schema_codec.h"

#include <algorithm>
#include <random>

#include <fmt/format.h>

#include "base/log_setup.h"
#include "tailrace/base/log.h"
#include "tailrace/codec/canonical_key.h"
#include "tailrace/record/sink.h"
#include "tailrace/registry/loopback.h"
#include "unit/codec/codecs.h"

namespace tailrace::codecs {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using enum SchemaFormat;

std::string AvroRecord(const std::vector<std::pair<std::string, std::string>>& fields) {
  std::string text;
  for (const auto& [name, type] : fields) {
    text += fmt::format(R"({}{{"name":"{}","type":"{}"}})", text.empty() ? "" : ",", name, type);
  }
  return R"({"type":"record","name":"Row","namespace":"shop","fields":[)" + text + "]}";
}

/// Schemas 1, 2 and so on.
std::shared_ptr<Registry> Seeded(SchemaFormat format, const Strings& schemas) {
  auto registry = Ok(Registry::Make({}));
  int32_t number = 0;
  for (const auto& text : schemas) registry->Seed({++number, "", format, {text}});
  return registry;
}

std::shared_ptr<Registry> Versions() {
  return Seeded(kAvro,
                {AvroRecord({{"id", "int"}}), AvroRecord({{"ID", "long"}, {"__key", "string"}}),
                 AvroRecord({{"id", "string"}}), AvroRecord({{"a", "int"}, {"A", "int"}}), "{"});
}

const std::string kOne = WriteFrame({1}) + "\2";
const std::string kHuge = WriteFrame({2}) + "\x80\x80\x80\x80\x20\2k";  // 2^32
const std::string kSmall = WriteFrame({2}) + "\4\2k";

TEST(SchemaDecoder, GivesTheSameRowsInOrderHoweverVersionsAreMixedAndBatched) {
  const auto decoder = Ok(MakeSchemaDecoder({.registry = Versions()}));
  const Values kinds = {kOne,
                        kHuge,
                        std::nullopt,
                        "x",
                        WriteFrame({3}) + "\2a",
                        WriteFrame({4}) + "\2\2",
                        WriteFrame({5}),
                        WriteFrame({6})};
  const auto schema = Decode(*decoder, kinds).rows->schema();
  EXPECT_THAT(Declarations(*schema), ElementsAre("id bigint", "__payload___key varchar"));
  EXPECT_THAT(
      ReasonsOf(Decode(*decoder, kinds).faults),
      ElementsAre("3 malformed", "4 mismatch", "5 duplicate_field", "6 malformed", "7 malformed"));
  for (int seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    Values values;
    Strings want;
    std::vector<int32_t> want_records;
    for (int32_t record = 0; record < 50; ++record) {
      values.push_back(kinds[random() % kinds.size()]);
      const Strings alone = RowsOf(Decode(*decoder, {values.back()}, schema).rows);
      want.append_range(alone);
      if (!alone.empty()) want_records.push_back(record);
    }
    const Decoded together = Decode(*decoder, values, schema);
    EXPECT_EQ(RowsOf(together.rows), want) << seed;
    EXPECT_EQ(together.record_of_row, want_records) << seed;
  }
}

TEST(SchemaDecoder, LetsNoBadRecordAddAColumn) {
  const auto decoder = Ok(MakeSchemaDecoder({.registry = Versions()}));
  EXPECT_THAT(Declarations(*Decode(*decoder, {kOne, WriteFrame({2})}).rows->schema()),
              ElementsAre("id integer"));
}

TEST(SchemaDecoder, KeepsToDeclaredAndPinnedColumnsAndToTheLimit) {
  SchemaDecoderOptions options{.registry = Versions(), .columns = Columns({"id integer"})};
  const Decoded declared = Decode(*Ok(MakeSchemaDecoder(options)), {kSmall, kHuge, kOne});
  EXPECT_THAT(RowsOf(declared.rows), ElementsAre(R"({"id":2})", R"({"id":1})"));
  EXPECT_THAT(FirstDetail(declared.faults), HasSubstr("is bigint in the record's schema"));
  EXPECT_EQ(declared.ignored_fields.at("__key"), 1);
  options.pins = true;
  const Decoded pinned = Decode(*Ok(MakeSchemaDecoder(options)), {kSmall, kHuge});
  EXPECT_THAT(RowsOf(pinned.rows), ElementsAre(R"({"id":2,"__payload___key":"k"})"));
  options.max_columns = 1;
  EXPECT_THAT(ReasonsOf(Decode(*Ok(MakeSchemaDecoder(options)), {kOne, kSmall}).faults),
              ElementsAre("1 too_many_columns"));
}

TEST(SchemaDecoder, LeavesAMissingFieldToTheTablesDefaultOrRejectsIt) {
  const auto fields = Columns({"id bigint", "__key varchar not null"});
  const auto decoder = Ok(MakeSchemaDecoder({.registry = Versions(), .columns = fields}));
  EXPECT_THAT(ReasonsOf(Decode(*decoder, {kOne, kSmall}).faults), ElementsAre("0 missing_value"));
  const auto tagged =
      WithTag(*decoder->columns()->field(1)->WithNullable(true), kHasDefaultTag, "true");
  const Decoded decoded = Decode(*decoder, {kOne, kSmall}, arrow::schema({fields[0], tagged}));
  EXPECT_TRUE(decoded.rows->column(2)->Equals(ArrayOf(arrow::boolean(), "[true, false]")));
}

TEST(SchemaDecoder, ReadsKeysAndTheLastFrameHeader) {
  const std::string first = WriteFrame({3});
  const std::string last = WriteFrame({1});
  const std::string name(FrameHeader(Part::kKey));
  const std::string good = EncodeHeaders(std::vector<Header>{{name, first}, {name, last}});
  const std::string bad = EncodeHeaders(std::vector<Header>{{name, "7"}});
  RecordsBuilder records;
  records.Append({.key = "\6", .headers = good});
  records.Append({.key = kOne, .headers = bad});
  records.Append({.key = kOne});
  records.Append({.value = kOne});
  const Decoded decoded =
      Decode(*Ok(MakeSchemaDecoder({.registry = Versions(), .part = Part::kKey})),
             records.Finish({"in", 0}));
  EXPECT_THAT(RowsOf(decoded.rows), ElementsAre(R"({"id":3})", R"({"id":1})"));
  EXPECT_THAT(ReasonsOf(decoded.faults), ElementsAre("1 malformed"));
}

TEST(SchemaDecoder, FollowsEachRecordsMessageIndexes) {
  const std::string text =
      "syntax = 'proto3'; message A { int32 a = 1; } message B { message C { bool c = 1; } }";
  const auto registry = Seeded(kProtobuf, {text});
  const auto encoder = Ok(MakeSchemaEncoder({kProtobuf, SchemaText{text}, "B.C", registry}));
  registry->Seed({1, "", kProtobuf, {text}}, "out-value");
  const Values nested = ValuesOf(Encode(*encoder, BatchOf(Columns({"c boolean"}), "[[true]]")));
  EXPECT_THAT(nested, ElementsAre("\0\0\0\0\1\4\2\0\x08\1"s));
  const std::string id = WriteFrame({1});
  const Decoded decoded =
      Decode(*Ok(MakeSchemaDecoder({.format = kProtobuf, .registry = registry})),
             {nested[0], id + "\0\x08\5"s, id, id + "\2\x10", nested[0]});
  EXPECT_THAT(RowsOf(decoded.rows), ElementsAre(R"({"c":true,"a":null})", R"({"c":null,"a":5})",
                                                R"({"c":true,"a":null})"));
  EXPECT_THAT(ReasonsOf(decoded.faults), ElementsAre("2 malformed", "3 malformed"));
}

class SchemaEncoderTest : public testing::Test {
 protected:
  void SetUp() override {
    SetLogHandler([this](LogLevel, std::string_view line) { log_.emplace_back(line); });
  }
  void TearDown() override { SetLogHandler(nullptr); }

  /// The one value that a new process writes with a derived Protobuf schema.
  std::string WriteDerived(const Strings& columns, const std::string& row,
                           Registration registration = Registration::kAutoRegister) {
    registry_ = Ok(Registry::Make({server_->url()}));
    rows_ = BatchOf(Columns(columns), "[" + row + "]");
    return ValuesOf(Ok(Write({.format = kProtobuf, .registration = registration}))).at(0).value();
  }

  arrow::Result<Encoded> Write(SchemaEncoderOptions options) {
    options.registry = registry_;
    return Ok(MakeSchemaEncoder(std::move(options)))->Encode({.topic = "out", .rows = rows_});
  }

  Strings log_;
  std::unique_ptr<LoopbackRegistry> server_ = Ok(LoopbackRegistry::Start());
  std::shared_ptr<Registry> registry_ = Ok(Registry::Make({server_->url()}));
  Batch rows_ = BatchOf(Columns({"a bigint not null", "b bigint not null"}), "[[1, 2]]");
  SchemaText schema_{AvroRecord({{"a", "long"}, {"b", "long"}})};
};

TEST_F(SchemaEncoderTest, NamesSubjectsByTopicByRecordOrByBoth) {
  for (const auto& [subject, want] : {std::pair{"", "out-value"},
                                      {"{record}", "shop.Row"},
                                      {"{topic}-{record}", "out-shop.Row"}}) {
    EXPECT_THAT(ValuesOf(Ok(Write({.schema = schema_, .subject = subject}))),
                ElementsAre(WriteFrame({1}) + "\2\4"));
    EXPECT_NE(Ok(registry_->Latest(want)), nullptr) << want;
  }
}

TEST_F(SchemaEncoderTest, WritesWithTheLatestSchemaNotJustUnderItsId) {
  const SchemaEncoderOptions latest{.schema = schema_, .registration = Registration::kUseLatest};
  EXPECT_THAT(Write(latest).status(), IsConfigFault("no schema under subject \"out-value\""));
  Ok(Write({.schema = schema_}));
  Ok(registry_->Register("out-value", kAvro, {AvroRecord({{"b", "long"}, {"a", "long"}})}));
  EXPECT_THAT(ValuesOf(Ok(Write(latest))), ElementsAre(WriteFrame({2}) + "\4\2"));
}

TEST_F(SchemaEncoderTest, OnlyLooksUpWhenToldTo) {
  const SchemaEncoderOptions lookup{.schema = schema_, .registration = Registration::kLookupOnly};
  EXPECT_THAT(Write(lookup).status(), IsConfigFault("no such schema"));
  Ok(registry_->Register("out-value", kAvro, schema_));
  EXPECT_THAT(ValuesOf(Ok(Write(lookup))), ElementsAre(WriteFrame({1}) + "\2\4"));
}

TEST_F(SchemaEncoderTest, AsksNothingToCheckOrOnceItIsPrewarmed) {
  const auto encoder = Ok(MakeSchemaEncoder({.registry = registry_}));
  Ok(encoder->Check(*rows_->schema()));
  EXPECT_THAT(server_->requests(), IsEmpty());
  Encode(*encoder, rows_->Slice(0, 0));
  server_->FailWith(401);
  EXPECT_EQ(Encode(*encoder, rows_).values->length(), 1);
  EXPECT_EQ(FailureOf(Write({}).status()), Failure::kRetryable);
}

TEST_F(SchemaEncoderTest, NamesAllThatIsLeftOutAndRefusesItInAKey) {
  const std::string row = AvroRecord({{"a", "long"}});
  const auto avro = [](const std::string& type) {
    return R"({"type":"record","name":"K","fields":[{"name":"k","type":)" + type + "}]}";
  };
  const auto proto = [](const std::string& field) {
    return "syntax = 'proto3'; message K { " + field +
           " k = 1; } message R { int64 a = 1; } message L { repeated R items = 1; }";
  };
  const std::string wide = "struct(A bigint, b bigint)";
  const std::string other = R"({"type":"record","name":"O","fields":[{"name":"o","type":"int"}]})";
  const std::tuple<SchemaFormat, std::string, std::string, std::string> cases[] = {
      {kAvro, avro(row), wide, "k.b"},
      {kAvro, avro(R"(["null",)" + row + "]"), wide, "k.b"},
      {kAvro, avro(R"(["int",)" + other + "," + row + "]"), wide, "k.b"},
      {kAvro, avro(R"(["int",)" + row + "]"), "struct(\"shop.Row\" " + wide + ")", "k.shop.Row.b"},
      {kAvro, avro(R"({"type":"array","items":)" + row + "}"), wide + "[]", "k.b"},
      {kAvro, avro(R"({"type":"map","values":)" + row + "}"), "map(varchar, " + wide + ")", "k.b"},
      {kAvro, avro(R"(["null","K"])"), "struct(k varchar, b bigint)", "k.b"},
      {kProtobuf, proto("R"), wide, "k.b"},
      {kProtobuf, proto("repeated R"), wide + "[]", "k.b"},
      {kProtobuf, proto("repeated L"), wide + "[][]", "k.b"},
      {kProtobuf, proto("map<string, R>"), "map(varchar, " + wide + ")", "k.b"},
      {kProtobuf, proto("K"), "struct(k varchar, b bigint)", "k.b"},
  };
  for (const auto& [format, text, type, path] : cases) {
    SCOPED_TRACE(text);
    SchemaEncoderOptions options{.format = format, .schema = SchemaText{text}};
    options.framing = Framing::kNone;
    FlushLog();  // Or the cases would count as repeats of one line.
    log_.clear();
    rows_ = BatchOf(Columns({"x int", "k " + type, "y int"}), "[]");
    Ok(Write(options));
    EXPECT_THAT(log_, ElementsAre(HasSubstr(fmt::format(R"(for "x", "{}", "y", which)", path))));
    options.part = Part::kKey;
    rows_ = BatchOf(Columns({"k " + type}), "[]");
    EXPECT_THAT(Write(options).status(), IsConfigFault(path));
  }
}

TEST_F(SchemaEncoderTest, RefusesAKeyMemberThatTheFirstVersionLacks) {
  for (const SchemaFormat format : {kAvro, kProtobuf}) {
    SchemaEncoderOptions key{.format = format, .subject = format == kAvro ? "a" : "p"};
    key.part = Part::kKey;
    rows_ = BatchOf(Columns({"k struct(a int)"}), "[[[1]]]");
    Ok(Write(key));
    rows_ = BatchOf(Columns({"k struct(a int, b int)"}), "[[[1, 1]], [[1, 2]]]");
    EXPECT_THAT(Write(key).status(), IsConfigFault(R"(key's "k.b")"));
  }
}

TEST_F(SchemaEncoderTest, GivesAPrimitiveSchemaTheOnlyColumn) {
  const SchemaText text{R"("long")"};
  Ok(registry_->Register("out-key", kAvro, text));
  rows_ = BatchOf(Columns({"id bigint"}), "[[3]]");
  EXPECT_THAT(ValuesOf(Ok(Write({.part = Part::kKey}))), ElementsAre(WriteFrame({1}) + "\6"));
  EXPECT_THAT(ValuesOf(Ok(Write({.schema = text}))), ElementsAre(WriteFrame({1}) + "\6"));
  EXPECT_THAT(log_, IsEmpty());
  rows_ = BatchOf(Columns({"id bigint", "value bigint"}), "[[3, 4]]");
  EXPECT_THAT(Write({.part = Part::kKey}).status(), IsConfigFault(R"(key's "id")"));
}

TEST_F(SchemaEncoderTest, KeepsProtobufNumbersWhateverTheColumnsOrder) {
  const auto columns = [](const std::string& type) {
    return Strings{"s " + type, "l " + type + "[][]", "m map(int, " + type + ")"};
  };
  const std::string row = R"({"s": {"x": 1, "y": 2}, "l": [[{"x": 3}]], "m": [[1, {"y": 4}]]})";
  const std::string first = WriteDerived(columns("struct(x int, y int)"), row);
  Strings turned = columns("struct(y int, x int)");
  std::ranges::reverse(turned);
  EXPECT_EQ(WriteDerived(turned, row), first);
  EXPECT_EQ(WriteDerived(turned, row, Registration::kLookupOnly), first);
}

TEST_F(SchemaEncoderTest, NeverGivesAProtobufNumberToAnotherName) {
  const auto body = [&](const Strings& columns, const std::string& row) {
    return WriteDerived(columns, row).substr(WriteFrame({1}).size() + 1);
  };
  const std::string first = WriteDerived({"a int", "s struct(x int, y int)"}, "[1, [2, 3]]");
  EXPECT_EQ(body({"c int", "A int", "s struct(x int)"}, "[7, 1, [2]]"), "\x08\1\x12\2\x08\2\x18\7");
  EXPECT_EQ(body({"s struct(x int)"}, "[[2]]"), "\x12\2\x08\2");
  EXPECT_EQ(body({"d int", "s struct(z int)"}, "[7, [2]]"), "\x12\2\x18\2\x20\7");
  EXPECT_EQ(
      WriteDerived({"a int", "s struct(x int, y int)"}, "[1, [2, 3]]", Registration::kLookupOnly),
      first);
}

TEST(JsonSchema, GivesNativeColumnsThroughReferencesAndChoices) {
  const SchemaText schema{R"({"required": ["id", "maybe"], "properties": {
      "id": {"type": "integer"}, "maybe": {"oneOf": [{"type": "null"}, {"$ref": "money.json"}]},
      "list": {"type": "array", "items": {"$ref": "money.json#/$defs/cents"}},
      "next": {"$ref": "#"}, "either": {"type": ["string", "integer"]}, "kind": {"enum": ["a"]}}})",
                          {{"money.json", R"({"$defs": {"cents": {"type": "integer"}},
                              "properties": {"cents": {"$ref": "#/$defs/cents"}}})"}}};
  EXPECT_THAT(Declarations(arrow::Schema(Ok(ColumnsOfSchema(kJson, schema)))),
              ElementsAre("id bigint not null", "maybe struct(cents bigint)", "list bigint[]",
                          "next json", "either json", "kind varchar"));
}

TEST(JsonSchema, WritesOnlyWhatTheSchemaAllows) {
  const auto encoder = Ok(MakeSchemaEncoder({kJson, SchemaText{R"({"required": ["a"], "properties":
      {"a": {"type": "integer"}, "b": {"type": "string"}, "c": {"type": ["boolean", "null"]}}})"}}));
  const Encoded encoded =
      Encode(*encoder, BatchOf(Columns({"a double", "b varchar", "c boolean"}),
                               R"([[1, null, null], [null, "", true], [0.5, "", true]])"));
  EXPECT_THAT(ValuesOf(encoded), ElementsAre(R"({"a":1.0,"c":null})"));
  EXPECT_THAT(ReasonsOf(encoded.faults), ElementsAre("1 unencodable", "2 unencodable"));
  EXPECT_THAT(encoder->Check(arrow::Schema(Columns({"b varchar"}))),
              IsConfigFault("requires \"a\""));
}

TEST(JsonSchema, RejectsABadFrameAlone) {
  const auto decoder = Ok(MakeJsonSchemaDecoder(
      {.json = {.infer = true},
       .registry = Seeded(kJson, {R"({"properties": {"n": {"type": "number"}}})"})}));
  const Decoded decoded =
      Decode(*decoder, {"\0\0"s, WriteFrame({1}) + R"({"n":1})", WriteFrame({1}) + "{",
                        WriteFrame({2}) + "{}", std::nullopt, "{}"});
  EXPECT_THAT(RowsOf(decoded.rows), ElementsAre(R"({"n":1.0})", R"({"n":null})"));
  EXPECT_THAT(ReasonsOf(decoded.faults), ElementsAre("0 malformed", "2 malformed", "3 malformed"));
}

Decoded OpenEnvelopes(const Values& values) {
  return Decode(
      *Ok(MakeJsonSchemaDecoder({.json = {.infer = true}, .envelope = Envelope::kConnect})),
      values);
}

TEST(ConnectEnvelope, ReadsEachType) {
  const std::string connect = R"("type": "int64", "name": "org.apache.kafka.connect.data.)";
  const std::string debezium = R"("type": "int64", "name": "io.debezium.time.)";
  const std::string decimal = connect + R"(Decimal", "parameters": {"scale": "2"})";
  const std::array<std::string, 3> cases[] = {
      {R"("type": "int8")", "-128", "-128"},
      {R"("type": "int8")", R"("x")", "bad"},
      {R"("type": "bytes")", R"("Zm9v")", R"("Zm9v")"},
      {decimal, R"("+x4=")", "-12.50"},
      {decimal, R"("1234")", "-26588.24"},
      {decimal, "1.5", "1.50"},
      {decimal, "1.555", "bad"},
      {decimal, '"' + std::string(48, 'A') + '"', "bad"},
      {connect + "Date\"", "-1", R"("1969-12-31")"},
      {connect + "Time\"", "1500", R"("00:00:01.500")"},
      {connect + "Time\"", "86400000", "bad"},
      {connect + "Timestamp\"", "-1", R"("1969-12-31T23:59:59.999Z")"},
      {connect + "Timestamp\"", "1696348800", R"("1970-01-20T15:12:28.800Z")"},
      {connect + "Timestamp\"", "-9223372036854775808", "bad"},
      {debezium + "NanoTimestamp\"", "1", R"("1970-01-01T00:00:00.000000001")"},
      {R"("type": "array", "items": {)" + connect + "Date\"}", "[0, null ]",
       R"(["1970-01-01",null])"},
      {R"("type": "map", "keys": {"type": "int32"}, "values": {"type": "string"})", R"([[1, "a"]])",
       R"({"1":"a"})"},
      {R"("type": "map", "keys": {"type": "int32"}, "values": {"type": "string"})",
       R"([[1, "a", 2]])", "bad"},
      {R"("type": "map", "keys": {"type": "string"}, "values": {)" + decimal + "}",
       R"({"a\n": "AQ=="})", R"({"a\n":0.01})"},
      {R"("type": "what")", "1", "bad"},
  };
  for (const auto& [type, value, want] : cases) {
    const Decoded decoded =
        OpenEnvelopes({fmt::format(R"({{"payload": {{"v": {}}}, "schema": {{)"
                                   R"("type": "struct", "fields": [{{"field": "v", {}}}]}}}})",
                                   value, type)});
    const Strings rows = want == "bad" ? Strings() : Strings{"{\"v\":" + want + "}"};
    EXPECT_EQ(RowsOf(decoded.rows), rows) << type << value << FirstDetail(decoded.faults);
  }
}

TEST(ConnectEnvelope, TakesExactlyASchemaAndAPayload) {
  const Decoded decoded = OpenEnvelopes(
      {R"({"schema": null , "payload": {"a": 1}})", R"({"payload": {}})", "[]", "",
       R"({"schema": null, "payload": {}, "x": 1})", R"({"schema": null, "payload": {"a": tru}})",
       R"({"schema": null, "payload": {}} {})", R"({"schema": null, "payload": null})"});
  EXPECT_THAT(RowsOf(decoded.rows), ElementsAre(R"({"a":1})"));
  EXPECT_EQ(decoded.faults.size(), 7);
}

TEST(CanonicalKey, SpellsEachJsonValueOneWay) {
  const std::pair<Strings, std::string> cases[] = {
      {{"100", "1e2", "100.00", "0.1E+3"}, "100"},
      {{"-0", "0.0", "-0e9"}, "0"},
      {{"-12.50", "-125e-1"}, "-12.5"},
      {{"18446744073709551615"}, "18446744073709551615"},
      {{"1e-6"}, "0.000001"},
      {{"0.00000015", "15e-8"}, "1.5e-7"},
      {{"10e39"}, "1e40"},
      {{R"("\u00e9\/")", R"("é/")"}, R"("é/")"},
      {{R"({ "b": [1.0, null], "a": {} })", R"({"\u0061":{},"b":[1,null]})"},
       R"({"a":{},"b":[1,null]})"},
  };
  for (const auto& [spellings, want] : cases) {
    for (const auto& json : spellings) EXPECT_EQ(Ok(CanonicalJson(json)), want);
  }
  for (const char* bad : {"", "1,2", "tru", R"({"a":1,"a":1})", "1e999999999"}) {
    EXPECT_FALSE(CanonicalJson(bad).ok()) << bad;
  }
}

TEST(CanonicalKey, DoesNotDependOnTypesOrderOrFieldsAddedLater) {
  const Values want = {R"({"m":{"x":null,"y":1},"n":5,"s":{"a":1},"z":null})"};
  const auto encoder = MakeJsonKeyEncoder();
  EXPECT_EQ(
      ValuesOf(Encode(*encoder, BatchOf(Columns({"z varchar", "n double", "s struct(b int, a int)",
                                                 "m map(varchar, int)"}),
                                        R"([[null, 5, [null, 1], [["y", 1], ["x", null]]]])"))),
      want);
  EXPECT_EQ(
      ValuesOf(Encode(*encoder, BatchOf(Columns({"m map(varchar, int)", "n decimal(5,2)",
                                                 "s struct(a int)", "z int"}),
                                        R"([[[["x", null], ["y", 1]], "5.00", [1], null]])"))),
      want);
  EXPECT_THAT(ValuesOf(Encode(*MakeTextKeyEncoder(),
                              BatchOf(ArrayOf(arrow::float64(), "[5, -0.0, NaN, null]")))),
              ElementsAre("5", "0", "NaN", std::nullopt));
}

}  // namespace
}  // namespace tailrace::codecs
