#include "tailrace/codec/protobuf.h"

#include <arrow/util/base64.h>
#include <fmt/format.h>

#include "base/replace.h"
#include "codec/wire_schema.h"
#include "unit/codec/protobuf_support.h"

namespace tailrace::codecs {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::string Proto3(const std::string& fields, const std::string& others = "") {
  std::string text = "syntax = 'proto3';";
  for (const char* file : {"any", "duration", "struct", "timestamp", "wrappers"}) {
    text += fmt::format("import 'google/protobuf/{}.proto';", file);
  }
  return text + "message M { " + fields + " } enum E { A = 0; B = 1; } " + others;
}

std::string Proto2(const std::string& fields) {
  return "syntax = 'proto2'; message M { " + fields + " } enum E { B = 1; C = 2; }";
}

Strings DeclarationsOf(const SchemaText& schema, std::string_view message = {}) {
  return Declarations(arrow::Schema(Ok(ColumnsFromProtobuf(schema, message))));
}

/// The row as JSON, or why the record is bad.
std::string Read(const std::string& text, const std::string& body) {
  const Decoded decoded = DecodeProtobuf(text, {body});
  return decoded.faults.empty() ? RowsOf(decoded.rows)[0] : ReasonsOf(decoded.faults)[0].substr(2);
}

TEST(ProtobufSchema, GivesEachTypeItsColumn) {
  const struct {
    const char *field, *column, *tag = "", *tag_value = "";
  } cases[] = {
      {"double", "double not null"},
      {"float", "float not null"},
      {"optional bool", "boolean"},
      {"string", "varchar not null"},
      {"bytes", "blob not null"},
      {"sfixed32", "integer not null"},
      {"sint64", "bigint not null"},
      {"uint32", "bigint not null"},
      {"fixed32", "bigint not null"},
      {"fixed64", "ubigint not null"},
      {"E", "varchar not null", "krabka.proto.enum", "E"},
      {"repeated int32", "integer[] not null"},
      {"map<uint64, string>", "map(ubigint, varchar) not null"},
      {"google.protobuf.Timestamp", "timestamptz"},
      {"google.protobuf.Duration", "struct(seconds bigint, nanos integer)"},
      {"google.protobuf.Any", "struct(type_url varchar, value blob)"},
      {"google.protobuf.UInt32Value", "bigint", "krabka.proto.wrapper",
       "google.protobuf.UInt32Value"},
      {"google.protobuf.Struct", "json", "krabka.json", "true"},
      {"M", "json", "krabka.proto.message", "M"},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.field);
    const auto columns = Ok(ColumnsFromProtobuf({Proto3(c.field + std::string(" v = 1;"))}));
    EXPECT_THAT(Declarations(arrow::Schema(columns)), ElementsAre("v " + std::string(c.column)));
    EXPECT_EQ(TagOf(*columns[0], c.tag), c.tag_value);
  }
  const auto members = Ok(ColumnsFromProtobuf({Proto3("oneof pick { E b = 2; int32 a = 1; }")}));
  EXPECT_THAT(Declarations(arrow::Schema(members)), ElementsAre("b varchar", "a integer"));
  EXPECT_EQ(TagOf(*members[0], "krabka.proto.oneof"), "pick");
}

TEST(ProtobufSchema, TakesTextAsPeopleAndRegistriesWriteIt) {
  const std::string bom = "\xef\xbb\xbf";
  const std::string with_options =
      "syntax = 'proto3'; import 'confluent/meta.proto'; option (other).a = 1;"
      "message M { optional int32 v = 1 [(confluent.field_meta) = { tags: ['PII'] }]; }";
  const std::string descriptor = Hex("220e 0a014d 1209 0a0176 1801 2001 2805");
  for (const std::string& text : Strings{
           bom + "// M\r\n\r\nsyntax = 'proto2';\r\nmessage M {\r\noptional int32 v = 1;}\r\n",
           "message M { optional int32 v = 1; }",
           "edition = '2023'; message M { int32 v = 1; }",
           with_options,
           arrow::util::base64_encode(descriptor) + "\r\n",
       }) {
    EXPECT_THAT(DeclarationsOf({text}), ElementsAre("v integer")) << text;
  }
  EXPECT_THAT(DeclarationsOf({Proto3("repeated VEntry v = 1; message VEntry {"
                                     " option map_entry = true; string key = 1; E value = 2; }")}),
              ElementsAre("v map(varchar, varchar) not null"));
}

TEST(ProtobufSchema, ResolvesImportsThatShareOne) {
  const std::string order =
      "syntax = 'proto3'; import 'party.proto'; import 'money.proto';"
      "import 'google/type/date.proto'; import 'google/protobuf/empty.proto';"
      "message Order { Party buyer = 1; Money total = 2; }";
  const SchemaImport money{"money.proto", "syntax = 'proto3'; message Money { int64 cents = 1; }"};
  const SchemaImport party{
      "party.proto", "syntax = 'proto3'; import 'money.proto'; message Party { Money owes = 1; }"};
  EXPECT_THAT(DeclarationsOf({order, {money, party}}),
              ElementsAre("buyer struct(owes struct(cents bigint))", "total struct(cents bigint)"));
  EXPECT_THAT(Ok(ProtobufImports(order)), ElementsAre("party.proto", "money.proto"));
  EXPECT_THAT(ColumnsFromProtobuf({order, {party}}).status(),
              IsConfigFault("\"money.proto\", which is missing"));
  EXPECT_THAT(ColumnsFromProtobuf({order, {party, {"money.proto", party.text}}}).status(),
              IsConfigFault("imports itself"));
}

TEST(ProtobufSchema, BundlesWhatRegistriesLeaveOut) {
  std::string text =
      "syntax = 'proto3'; import 'confluent/types/decimal.proto';"
      "import 'confluent/type/variant.proto';";
  for (const char* file : {"calendar_period", "color", "date", "datetime", "dayofweek", "decimal",
                           "expr", "fraction", "interval", "latlng", "localized_text", "money",
                           "month", "phone_number", "postal_address", "quaternion", "timeofday"}) {
    text += fmt::format("import 'google/type/{}.proto';", file);
  }
  EXPECT_EQ(Read(text + "message M { google.type.Money a = 1; confluent.type.Decimal b = 2; }",
                 Hex("0a02 1007  1202 1802")),
            R"({"a":{"currency_code":"","units":7,"nanos":0},)"
            R"("b":{"value":"","precision":0,"scale":2}})");
}

TEST(ProtobufSchema, SaysWhatIsWrong) {
  std::string doubling = "syntax = 'proto3'; message M40 {}";
  for (int level = 0; level < 40; ++level) {
    doubling += fmt::format("message M{0} {{ M{1} a = 1; M{1} b = 2; }}", level, level + 1);
  }
  const struct {
    std::string text, message, want;
  } cases[] = {
      {"syntax = 'proto3';\nmessage M { int32 v }", "", "line 2, column 21"},
      {Proto3("Nope v = 1;"), "", "M.v: \"Nope\" is not defined"},
      {"", "", "declares no message"},
      {R"({"type":"record"})", "", "not a valid Protobuf schema"},
      {Proto3("", "message Order {}"), "Ordr", "Did you mean \"Order\""},
      {Proto3("message N {}", "message O { message N {} }"), "N", "Give its full name"},
      {doubling, "M0", "more than 20000 nested columns"},
      {std::string(17 << 20, ' '), "", "16 MiB"},
  };
  for (const auto& c : cases) {
    EXPECT_THAT(ColumnsFromProtobuf({c.text}, c.message).status(), IsConfigFault(c.want));
  }
}

TEST(ProtobufSchema, FindsMessagesByTheirIndexes) {
  const SchemaText schema{
      "syntax = 'proto3'; package p; message A {}"
      "message B { map<string, int32> m = 1; message C { message D {} } }"};
  const auto name_at = [&](std::vector<int32_t> path) {
    const auto message = ParseProtobufSchema(schema, {.path = std::move(path)});
    return message.ok() ? (*message)->name() : "none";
  };
  EXPECT_EQ(name_at({0}), "p.A");
  EXPECT_EQ(name_at({1, 0, 0}), "p.B.C.D");
  EXPECT_EQ(name_at({1, 1}), "p.B.C");  // As counted with the map's entry type.
  EXPECT_EQ(name_at({1, 2}), "none");
  EXPECT_EQ(name_at({-1}), "none");
  const auto nested = Ok(ParseProtobufSchema(schema, {"D"}));
  EXPECT_THAT(nested->message_path(), ElementsAre(1, 0, 0));
  EXPECT_THAT(nested->Reader(*Ok(ParseProtobufSchema(schema, {}))).status().message(),
              HasSubstr("of type \"p.A\""));
}

TEST(ProtobufSchema, ReadsAnotherVersionOnlyWithoutLoss) {
  const struct {
    std::string writer, reader, want;
  } cases[] = {
      {"int32 v = 1; M m = 2; bool gone = 3;", "int64 v = 1; M m = 2; bytes added = 4;", ""},
      {"uint32 a = 1; sint32 b = 2; E c = 3;", "int64 a = 1; sint64 b = 2; int32 c = 3;", ""},
      {"string v = 1;", "repeated bytes v = 1;", ""},
      {"int64 v = 1;", "int32 v = 1;",
       "\"M.v\" was written as int64, which cannot be read as int32"},
      {"sint32 v = 1;", "int32 v = 1;", "written as sint32"},
      {"string v = 1;", "int64 v = 1;", "written as string"},
      {"int32 v = 1;", "uint64 v = 1;", "written as int32"},
      {"float v = 1;", "double v = 1;", "written as float"},
      {"repeated int32 v = 1;", "int32 v = 1;", "written as repeated int32"},
      {"map<int32, int64> v = 1;", "map<int32, int32> v = 1;", "written as int64"},
      {"M m = 1; int64 v = 2;", "message N { N m = 1; bool v = 2; } N m = 1;", "\"M.N.v\""},
      {"bool a = 1; bool b = 2;", "oneof o { bool a = 1; bool b = 2; }", "cannot share a oneof"},
      {"oneof o { bool a = 1; bool b = 2; }", "oneof p { bool a = 1; bool b = 2; }", ""},
  };
  for (const auto& c : cases) {
    const auto writer = Ok(ParseProtobufSchema({Proto3(c.writer)}, {}));
    const auto status = Ok(ParseProtobufSchema({Proto3(c.reader)}, {}))->Reader(*writer).status();
    EXPECT_EQ(status.ok(), c.want.empty()) << c.writer;
    EXPECT_THAT(status.message(), HasSubstr(c.want));
  }
}

TEST(ProtobufDecoder, FollowsTheWireRules) {
  const std::string pair = "message P { int32 a = 1; int32 b = 2; }";
  const std::string time = Proto3("google.protobuf.Timestamp v = 1;");
  const struct {
    std::string name, text, body, want;
  } cases[] = {
      {"no bytes are a message", Proto3("int32 a = 1; E e = 2; optional bool o = 3;"), "",
       R"({"a":0,"e":"A","o":null})"},
      {"the last scalar wins", Proto3("string s = 1; bool b = 2;"), "0a0161 1001 0a0162 1000",
       R"({"s":"b","b":false})"},
      {"messages merge", Proto3("P v = 1;", pair), "0a020801 0a021002", R"({"v":{"a":1,"b":2}})"},
      {"a oneof starts afresh", Proto3("oneof o { P v = 1; bool w = 2; }", pair),
       "0a020801 1001 0a021002", R"({"v":{"a":0,"b":2},"w":null})"},
      {"lists append", Proto3("repeated int32 v = 1;"), "0801 0a020203 0804", R"({"v":[1,2,3,4]})"},
      {"the last key wins", Proto3("map<int32, int32> v = 1;"), "0a021001 0a0408001002",
       R"({"v":{"0":2}})"},
      {"an entry has defaults", Proto3("map<string, P> v = 1;", pair), "0a00",
       R"({"v":{"":{"a":0,"b":0}}})"},
      {"a wrong wire type is unknown", Proto3("int32 v = 1;"), "0a0161 0b08010c", R"({"v":0})"},
      {"32 bits keep the low ones", Proto3("uint32 v = 1;"), "08 ffffffffffffffffff01",
       R"({"v":4294967295})"},
      {"an open enum keeps numbers", Proto3("E v = 1;"), "0809", R"({"v":"9"})"},
      {"a closed one does not", Proto2("optional E a = 1; optional E b = 2; repeated E c = 3;"),
       "0809 1002 1009 1a03020901", R"({"a":null,"b":"C","c":["C","B"]})"},
      {"nor in a map", Proto2("enum Z { O = 0; } map<int32, Z> v = 1;"), "0a0408011009",
       R"({"v":{}})"},
      {"a declared default is null", Proto2("optional int32 v = 1 [default = 5];"), "",
       R"({"v":null})"},
      {"a required field", Proto2("required int32 v = 1;"), "", "missing_value"},
      {"may come in a later part", Proto2("message P { required bool a = 1; } optional P v = 1;"),
       "0a00 0a020801", R"({"v":{"a":true}})"},
      {"nanos are cut", time, "0a05 0801 10cf0f", R"({"v":"1970-01-01T00:00:01.000001Z"})"},
      {"nanos past a second", time, "0a06 108094ebdc03", "mismatch"},
      {"seconds past the range", time, "0a0a 08ffffffffffffffff7f", "mismatch"},
      {"an empty wrapper is zero", Proto3("google.protobuf.Int32Value v = 1;"), "0a00",
       R"({"v":0})"},
      {"recursion is JSON", Proto3("int64 n = 1; M v = 2;"), "1204 0801 1200",
       R"({"n":0,"v":{"n":"1","v":{}}})"},
      {"a Value of no kind", Proto3("google.protobuf.Value v = 1;"), "0a00", R"({"v":null})"},
      {"field 0", Proto3("int32 v = 1;"), "0001", "malformed"},
      {"wire type 6", Proto3("int32 v = 1;"), "0e01", "malformed"},
      {"an open group", Proto3("int32 v = 1;"), "13", "malformed"},
      {"another group's end", Proto3("int32 v = 1;"), "131c", "malformed"},
      {"eleven bytes", Proto3("int32 v = 1;"), "08 ffffffffffffffffffff01", "malformed"},
      {"a huge length", Proto3("bytes v = 1;"), "0a ffffffffffffffff7f", "malformed"},
      {"a ragged packed run", Proto3("repeated fixed32 v = 1;"), "0a03000000 1000", "malformed"},
      {"text in proto2", Proto2("optional string v = 1;"), "0a01ff", "malformed"},
  };
  for (const auto& c : cases) EXPECT_EQ(Read(c.text, Hex(c.body)), c.want) << c.name;
}

TEST(ProtobufDecoder, ChecksEveryByteOfText) {
  Values bodies;
  for (int size = 1; size < 70; ++size) {
    for (int place = 0; place < size; ++place) {
      bodies.emplace_back(SizedField(1, std::string(size, 'a').replace(place, 1, "\x80")));
    }
  }
  const Decoded decoded = DecodeProtobuf(Proto3("string v = 1;"), bodies);
  EXPECT_EQ(decoded.rows->num_rows(), 0);
  EXPECT_THAT(FirstDetail(decoded.faults), HasSubstr("\"M.v\" is not UTF-8"));
}

TEST(ProtobufDecoder, GivesEqualValuesTheSameJsonText) {
  std::string body;
  for (const char* key : {"d", "a", "f", "c", "e", "b"}) {
    body += SizedField(1, SizedField(1, key) + SizedField(2, Hex("2001")));
  }
  EXPECT_EQ(Read(Proto3("google.protobuf.Struct v = 1;"), SizedField(1, body)),
            R"({"v":{"a":true,"b":true,"c":true,"d":true,"e":true,"f":true}})");
}

TEST(ProtobufDecoder, KeepsAnEmptyMessageApartFromNone) {
  EXPECT_THAT(
      RowsOf(DecodeProtobuf(Proto3("Ping v = 1;", "message Ping {}"), {Hex("0a00"), ""}).rows),
      ElementsAre(R"({"v":{}})", R"({"v":null})"));
}

std::string WideMessage() {
  std::string fields;
  for (int number = 1; number <= 1000; ++number) fields += fmt::format("int64 f{0} = {0};", number);
  return "message Wide {" + fields + "}";
}

/// As `Wide` messages, these two bytes each would take over 256 MiB.
std::string EmptyItems(int number) {
  std::string items;
  for (int item = 0; item < 40'000; ++item) items += SizedField(number, "");
  return items;
}

TEST(ProtobufDecoder, RejectsRecordsPastItsLimits) {
  const auto nested = [](int depth) {
    std::string body;
    for (int level = 0; level < depth; ++level) body = SizedField(1, body);
    return body;
  };
  const Decoded decoded =
      DecodeProtobuf(Proto3("M v = 1; bytes b = 2; repeated Wide w = 3;", WideMessage()),
                     {nested(100), nested(101), std::string(100'000, '\x23'),
                      SizedField(2, std::string(32 << 20, 'a')), EmptyItems(3), ""});
  EXPECT_THAT(decoded.record_of_row, ElementsAre(0, 5));
  EXPECT_THAT(ReasonsOf(decoded.faults),
              ElementsAre("1 too_deep", "2 too_deep", "3 too_large", "4 too_large"));
}

TEST(ProtobufDecoder, KeepsItsLimitsWithinJsonColumns) {
  const auto boxed = [](int depth) {
    std::string body;
    for (int level = 0; level < depth; ++level) {
      body = SizedField(2, SizedField(1, "type.googleapis.com/Box") + SizedField(2, body));
    }
    return SizedField(1, body);
  };
  const std::string text = Proto3("M v = 1; google.protobuf.Any a = 2; repeated Wide w = 3;",
                                  "message Box { google.protobuf.Any a = 2; }" + WideMessage());
  EXPECT_THAT(Read(text, boxed(1)), HasSubstr(R"("v":{"a":{"@type":"type.googleapis.com/Box"}})"));
  EXPECT_EQ(Read(text, boxed(60)), "too_deep");
  EXPECT_EQ(Read(text, SizedField(1, SizedField(2, SizedField(1, "a/Nope")))), "mismatch");
  EXPECT_EQ(Read(text, SizedField(1, EmptyItems(3))), "too_large");
}

TEST(ProtobufEncoder, WritesWhatFitsAndNamesWhatDoesNot) {
  const struct {
    std::string field, column, value, want;
  } cases[] = {
      {"int32", "bigint", "-1", "08 ffffffffffffffffff01"},
      {"int32", "bigint", "2147483648", "!out of its range"},
      {"uint64", "tinyint", "-1", "!out of its range"},
      {"sint64", "decimal(38,0)", "\"-2\"", "08 03"},
      {"int32", "integer", "0", ""},
      {"optional int32", "integer", "0", "08 00"},
      {"optional int32", "integer", "null", ""},
      {"int32", "integer", "null", "!cannot hold a null"},
      {"float", "double", "0.5", "0d 0000003f"},
      {"float", "double", "0.1", "!would round"},
      {"double", "bigint", "9007199254740993", "!would round"},
      {"E", "varchar", "\"B\"", "08 01"},
      {"E", "varchar", "\"9\"", "08 09"},
      {"E", "integer", "1", "08 01"},
      {"E", "varchar", "\"Z\"", "!of its enum"},
      {"string", "date", "1", "0a0a 313937302d30312d3032"},
      {"repeated int32", "integer[]", "[1, 0]", "0a02 0100"},
      {"repeated int32", "integer[]", "null", ""},
      {"repeated int32", "integer[]", "[null]", "!cannot hold a null"},
      {"google.protobuf.Timestamp", "timestamp_ms", "-1",
       "0a11 08ffffffffffffffffff01 10c08faedc03"},
      {"google.protobuf.BoolValue", "boolean", "false", "0a00"},
      {"google.protobuf.Value", "varchar", "\"true\"", "0a02 2001"},
      {"google.protobuf.Struct", "varchar", "\"[]\"", "!not the JSON form"},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.field + " from " + c.column + " " + c.value);
    const Encoded encoded = Encode(*ProtobufEncoder(Proto3(c.field + " v = 1;")),
                                   BatchOf(Columns({"V " + c.column}), "[[" + c.value + "]]"));
    if (c.want.starts_with('!')) {
      EXPECT_THAT(FirstDetail(encoded.faults), HasSubstr(c.want.substr(1)));
    } else {
      EXPECT_THAT(ValuesOf(encoded), ElementsAre(Hex(c.want)));
    }
  }
}

TEST(ProtobufEncoder, RoundsNoIntegerInJsonText) {
  const auto encoder = ProtobufEncoder(
      Proto3("N v = 1;",
             "message N { google.protobuf.Struct s = 1; google.protobuf.Value v = 2; float a_f = 3;"
             "repeated double d = 4; map<string, N> m = 5; google.protobuf.FloatValue w = 6;"
             "google.protobuf.Any a = 7; int64 i = 8; }"));
  const auto write = [&](std::string json, const std::string& number) {
    json = ReplaceAll(ReplaceAll(json, "#", number), "'", "\\\"");
    return Encode(*encoder, BatchOf(Columns({"v varchar"}), "[[\"" + json + "\"]]"));
  };
  for (const char* json :
       {"{'s':{'n':#}}", "{'v':#}", "{'v':[1,{'n':-#}]}", "{'aF':#}", "{'a_f':'#'}", "{'d':[1,#]}",
        "{'m':{'k':{'v':#}}}", "{'w':#}", "{'a':{'v':#,'@type':'type.googleapis.com/N'}}",
        "{'a':{'@type':'type.googleapis.com/google.protobuf.Value','value':#}}"}) {
    SCOPED_TRACE(json);
    EXPECT_TRUE(write(json, "9007199254740992").faults.empty());
    EXPECT_TRUE(write(json, "0.1").faults.empty());
    EXPECT_THAT(FirstDetail(write(json, "9007199254740993").faults), HasSubstr("would round"));
  }
  EXPECT_EQ(write("{'aF':#}", "16777217").faults.size(), 1);
  EXPECT_TRUE(write("{'v':'#'}", "9007199254740993").faults.empty());
  EXPECT_THAT(ValuesOf(write("{'i':#}", "9007199254740993")),
              ElementsAre(SizedField(1, Hex("40") + Varint(9007199254740993))));
}

TEST(ProtobufEncoder, RefusesColumnsAndRowsThatTheMessageCannotHold) {
  const auto encoder = ProtobufEncoder(Proto3("oneof o { int32 a = 1; int32 b = 2; }"));
  EXPECT_THAT(encoder->Check(arrow::Schema(Columns({"a integer"}))),
              IsConfigFault("\"M.b\" has no column"));
  EXPECT_THAT(encoder->Check(arrow::Schema(Columns({"a integer", "b double"}))),
              IsConfigFault("\"M.b\" is int32, which cannot hold double"));
  const Encoded encoded = Encode(
      *encoder,
      BatchOf(Columns({"extra integer", "a integer", "b integer"}), "[[7, 1, 2], [7, null, 0]]"));
  EXPECT_THAT(FirstDetail(encoded.faults), HasSubstr("shares a oneof"));
  EXPECT_THAT(ValuesOf(encoded), ElementsAre(Hex("1000")));
}

TEST(ProtobufFromColumns, MakesAMessageThatHoldsTheRows) {
  const auto columns =
      Columns({"id ubigint not null", "note varchar", "at timestamptz", "price decimal(5,2)",
               "grid smallint[][]", "GridType boolean", "by_day map(date, struct(n float))"});
  const std::string text = Ok(ProtobufFromColumns(columns, "shop.Order"));
  EXPECT_THAT(text, HasSubstr("package shop;"));
  EXPECT_THAT(text, HasSubstr("  uint64 id = 1;\n  optional string note = 2;\n"));
  const Batch rows = BatchOf(columns, R"([
      [0, null, null, null, [], null, []],
      [18446744073709551615, "", 1, "1.50", [[1], []], false, [[1, {"n": 0.5}]]]])");
  EXPECT_THAT(
      RowsOf(DecodeProtobuf(text, ValuesOf(Encode(*ProtobufEncoder(text), rows))).rows),
      ElementsAre(
          R"({"id":0,"note":null,"at":null,"price":null,"grid":[],"GridType":null,"by_day":{}})",
          R"({"id":18446744073709551615,"note":"","at":"1970-01-01T00:00:00.000001Z",)"
          R"("price":"1.50","grid":[{"items":[1]},{"items":[]}],"GridType":false,)"
          R"("by_day":{"1970-01-02":{"n":0.5}}})"));

  for (const auto& [column, want] : {std::pair{"\"a b\" int", "column \"a b\": a Protobuf name"},
                                     {"m map(blob, int)", "for keys"},
                                     {"s struct(a_b int, aB int)", "a_b"}}) {
    EXPECT_THAT(ProtobufFromColumns(Columns({column}), "M").status(), IsConfigFault(want));
  }
  EXPECT_THAT(ProtobufFromColumns(columns, "a-b").status(), IsConfigFault("not a Protobuf name"));
}

TEST(ProtobufKeys, FollowsEachRule) {
  const std::string text = Proto3(
      "int32 a = 1; string b = 2; map<string, int32> m = 3; repeated int32 l = 4; double d = 5;"
      "optional float f = 6; map<sint32, bool> n = 7; google.protobuf.Timestamp t = 8;");
  const ProtobufKeys keys = Ok(ProtobufKeys::Make({text}));
  const struct {
    std::string key, want;
  } cases[] = {
      {"1a030a0179 1200 08ffffffff0f 1a050a01781001",
       "08 ffffffffffffffffff01 1a050a01781001 1a050a01791000"},
      {"08 818000", "08 01"},
      {"2001 2002", "22 02 0102"},
      {"0800 1200 2200", ""},
      {"29 0000000000000080 0801", "0801"},
      {"29 010000000000f8ff", "29 000000000000f87f"},
      {"35 00000080", "35 00000000"},
      {"35 0100c0ff", "35 0000c07f"},
      {"3a020802 3a020803", "3a0408031000 3a0408021000"},
      {"1a030a0179 1a030a0179", "!two entries with one key"},
      {"4801", "!the schema lacks"},
      {"1201ff", "!not UTF-8"},
      {"4206 108094ebdc03", "!not a valid Timestamp"},
      {"08", "!cut short"},
      {"0000000001 00 0801", "!framing"},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.key);
    const auto key = keys.Canonical(Hex(c.key));
    if (c.want.starts_with('!')) {
      EXPECT_THAT(key.status().message(), HasSubstr(c.want.substr(1)));
    } else {
      EXPECT_EQ(Ok(key), Hex(c.want));
    }
  }
  EXPECT_THAT(ProtobufKeys::Make({Proto3("google.protobuf.Any v = 1;")}).status(),
              IsConfigFault("\"M.v\" is an Any"));
  EXPECT_THAT(ProtobufKeys::Make({Proto2("optional group G = 1 {}")}).status(),
              IsConfigFault("is a group"));
}

TEST(ProtobufKeys, AreEmptyAtTheDefaultAndRefuseNullsAndRepeats) {
  const Encoded encoded =
      Encode(*ProtobufEncoder(Proto3("int32 a = 1; map<int32, int32> m = 2;"), Part::kKey),
             BatchOf(Columns({"a integer", "m map(integer, integer)"}),
                     "[[0, []], [null, []], [0, null], [0, [[1, 1], [1, 2]]]]"));
  EXPECT_THAT(ValuesOf(encoded), ElementsAre(""));
  EXPECT_EQ(encoded.faults.size(), 3);
}

}  // namespace
}  // namespace tailrace::codecs
