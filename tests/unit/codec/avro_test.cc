#include "tailrace/codec/avro.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <random>

#include <arrow/extension/json.h>
#include <arrow/extension/uuid.h>
#include <arrow/memory_pool.h>
#include <arrow/type.h>
#include <arrow/util/string.h>
#include <fmt/format.h>

#include "codec/avro_output.h"
#include "codec/wire_schema.h"
#include "tailrace/codec/row_codec.h"
#include "unit/codec/codecs.h"

namespace tailrace::codecs {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::string FromHex(std::string hex) {
  std::erase(hex, ' ');
  std::string bytes(hex.size() / 2, '\0');
  Ok(arrow::ParseHexValues(hex, reinterpret_cast<uint8_t*>(bytes.data())));
  return bytes;
}

std::string ZigZag(int64_t value) {
  ByteBuffer bytes;
  avro::PutLong(value, bytes);
  return {bytes.as<char>(), static_cast<size_t>(bytes.size())};
}

std::string RecordOf(const std::string& fields, const std::string& name = "R") {
  return fmt::format(R"({{"type":"record","name":"{}","fields":[{}]}})", name, fields);
}

/// A record whose one field is `v`.
std::string Holding(const std::string& type) {
  return RecordOf(fmt::format(R"({{"name":"v","type":{}}})", type));
}

std::string ArrayOfType(const std::string& items) {
  return fmt::format(R"({{"type":"array","items":{}}})", items);
}

std::string LogicalType(const std::string& base, const std::string& logical,
                        const std::string& rest = "") {
  return fmt::format(R"({{"type":"{}","logicalType":"{}"{}}})", base, logical, rest);
}

const std::string kSuit = R"({"type":"enum","name":"n.Suit","symbols":["A","B"]})";
const std::string kPair = R"({"type":"fixed","name":"n.Pair","size":2})";
const std::string kMoney = LogicalType("bytes", "decimal", R"(,"precision":4,"scale":2)");
const std::string kIntMap = R"({"type":"map","values":"int"})";
const std::string kChain = Holding(R"(["null","R"])");

arrow::Result<Decoded> TryRead(const SchemaText& writer, const SchemaText& reader,
                               const Strings& bodies) {
  const auto schema = Ok(ParseAvroSchema(reader));
  ARROW_ASSIGN_OR_RAISE(const auto plan, schema->Reader(*Ok(ParseAvroSchema(writer))));
  const Records records = RecordsOf({bodies.begin(), bodies.end()});
  std::vector<std::string_view> views(bodies.size());
  for (int64_t index = 0; index < records.size(); ++index) views[index] = *records[index].value;
  ColumnWriter columns(arrow::struct_(schema->columns()));
  columns.Reserve(records.size());
  Decoded decoded;
  ARROW_RETURN_NOT_OK(plan->Read(views, columns, decoded.faults));
  const int64_t rows = records.size() - decoded.faults.size();
  decoded.rows = arrow::RecordBatch::Make(arrow::schema(schema->columns()), rows,
                                          columns.Finish(rows)->child_data);
  Ok(decoded.rows->ValidateFull());
  return decoded;
}

Decoded ReadAvro(const std::string& schema, const Strings& bodies) {
  return Ok(TryRead({schema}, {schema}, bodies));
}

/// The row, the fault's detail, or why no record could be read.
std::string Resolved(const std::string& writer, const std::string& reader, const std::string& hex) {
  const auto decoded = TryRead({writer}, {reader}, {FromHex(hex)});
  if (!decoded.ok()) return "refused: " + decoded.status().message();
  return decoded->faults.empty() ? RowsOf(decoded->rows)[0] : FirstDetail(decoded->faults);
}

Encoded WriteAvro(const std::string& schema, const Batch& rows,
                  Spelling spelling = Spelling::kAny) {
  return Ok(Ok(Ok(ParseAvroSchema({schema}))->Writer(*rows->schema(), spelling))->Write(*rows, ""));
}

Strings HexOf(const Encoded& encoded) {
  Strings texts;
  for (const auto value : *encoded.values) texts.push_back(arrow::HexEncode(*value));
  return texts;
}

TEST(AvroSchema, GivesEachTypeItsColumn) {
  using arrow::TimeUnit;
  const auto required = [](const char* name, const Type& type) {
    return arrow::field(name, type, false);
  };
  const std::pair<std::string, Type> cases[] = {
      {R"("boolean")", arrow::boolean()},
      {R"("int")", arrow::int32()},
      {R"({"type":"long"})", arrow::int64()},
      {R"("float")", arrow::float32()},
      {R"(["double"])", arrow::float64()},
      {R"("bytes")", arrow::binary()},
      {kSuit, arrow::utf8()},
      {kPair, arrow::fixed_size_binary(2)},
      {LogicalType("long", "timestamp-micros"), arrow::timestamp(TimeUnit::MICRO, "UTC")},
      {LogicalType("long", "local-timestamp-millis"), arrow::timestamp(TimeUnit::MILLI)},
      {R"({"type":"fixed","name":"F","size":2000000000})", arrow::binary()},
      {kMoney, arrow::decimal128(4, 2)},
      {LogicalType("bytes", "decimal", R"(,"precision":39)"), arrow::decimal256(39, 0)},
      {LogicalType("bytes", "decimal", R"(,"precision":2,"scale":3)"), arrow::binary()},
      {LogicalType("fixed", "decimal", R"(,"name":"F","size":2,"precision":5)"),
       arrow::fixed_size_binary(2)},
      {LogicalType("string", "uuid"), arrow::utf8()},
      {LogicalType("fixed", "uuid", R"(,"name":"F","size":16)"), arrow::extension::uuid()},
      {LogicalType("fixed", "duration", R"(,"name":"F","size":12)"), arrow::fixed_size_binary(12)},
      {LogicalType("int", "date"), arrow::date32()},
      {LogicalType("long", "date"), arrow::int64()},
      {LogicalType("int", "time-millis"), arrow::time32(TimeUnit::MILLI)},
      {LogicalType("long", "time-micros"), arrow::time64(TimeUnit::MICRO)},
      {LogicalType("long", "timestamp-millis"), arrow::timestamp(TimeUnit::MILLI, "UTC")},
      {LogicalType("long", "timestamp-nanos"), arrow::timestamp(TimeUnit::NANO)},
      {LogicalType("long", "local-timestamp-micros"), arrow::timestamp(TimeUnit::MICRO)},
      {ArrayOfType(R"("int")"), arrow::list(required("item", arrow::int32()))},
      {kIntMap, arrow::map(arrow::utf8(), required("value", arrow::int32()))},
      {R"(["int",)" + kSuit + "]",
       arrow::struct_({{"int", arrow::int32()}, {"n.Suit", arrow::utf8()}})},
      {RecordOf("", "Empty"), arrow::struct_(arrow::FieldVector{})},
      {ArrayOfType(R"("R")"), arrow::list(required("item", arrow::extension::json()))},
  };
  for (const auto& [type, want] : cases) {
    const auto column = Ok(ColumnsFromAvroSchema({Holding(type)}))->field(0);
    EXPECT_EQ(column->ToString(), required("v", want)->ToString()) << type;
  }
  EXPECT_EQ(Ok(ColumnsFromAvroSchema({Holding(R"("null")")}))->field(0)->type(), arrow::null());
}

TEST(AvroSchema, TagsWhatAColumnsTypeDoesNotShow) {
  const auto tag = [](const std::string& type, std::string_view name) {
    return TagOf(*Ok(ColumnsFromAvroSchema({type}))->GetFieldByName("value"), name);
  };
  EXPECT_EQ(tag(kSuit, "krabka.avro.enum"), "n.Suit");
  EXPECT_EQ(tag(kSuit, "krabka.avro.enum.symbols"), "A,B");
  EXPECT_EQ(tag(kPair, "krabka.avro.fixed"), "n.Pair");
  EXPECT_EQ(tag(LogicalType("string", "uuid"), "krabka.avro.logical"), "uuid");
  EXPECT_EQ(tag(R"(["int","long"])", "krabka.avro.union"), "true");
}

TEST(AvroSchema, ReadsAFileAsPeopleSaveIt) {
  const auto columns = Ok(ColumnsFromAvroSchema(
      {"\xEF\xBB\xBF// Orders\r\n" + Holding("\r\n[\"long\", \"null\"]") + "\r\n\r\n"}));
  EXPECT_THAT(Declarations(*columns), ElementsAre("v bigint"));
}

TEST(AvroSchema, SaysWhatIsWrongAndWhere) {
  std::string deep = R"("int")";
  for (int level = 0; level <= kAvroMaxSchemaDepth; ++level) deep = ArrayOfType(deep);
  std::string doubling = RecordOf("", "T0");
  for (int level = 1; level < 40; ++level) {
    doubling = RecordOf(
        fmt::format(R"({{"name":"a","type":{}}},{{"name":"b","type":"T{}"}})", doubling, level - 1),
        fmt::format("T{}", level));
  }
  const std::pair<std::string, std::string> cases[] = {
      {"{\n\"type\": }", "line 2"},
      {"", "not JSON"},
      {"7", "must be a name"},
      {Holding(R"("strng")"), R"(field "v": the type "strng" is not defined)"},
      {Holding(R"("strng")"), R"(Did you mean "string"?)"},
      {Holding(R"({"type":"array"})"), R"(lacks "items")"},
      {Holding(R"(["int","int"])"), R"(holds "int" twice)"},
      {Holding(R"([["int"]])"), "cannot hold a union"},
      {Holding("[]"), "no branch"},
      {Holding(RecordOf("")), R"("R" is defined twice)"},
      {RecordOf(R"({"name":"a","type":"int"},{"name":"a","type":"int"})"), "two of that name"},
      {RecordOf("1"), R"(lacks "name" or "type")"},
      {R"({"type":"enum","name":"E","symbols":["A","A"]})", "distinct"},
      {R"({"type":"fixed","name":"F","size":-1})", "size"},
      {Holding(LogicalType("bytes", "decimal", R"(,"precision":77)")), "77 digits"},
      {deep, "more than 64 deep"},
      {std::string(100'000, '[') + std::string(100'000, ']'), "more than 64 deep"},
      {doubling, "more than 10000 fields"},
  };
  for (const auto& [text, want] : cases) {
    EXPECT_THAT(ColumnsFromAvroSchema({text}).status(), IsConfigFault(want));
  }
}

TEST(AvroSchema, FollowsReferencesThatShareOne) {
  const SchemaText order{
      RecordOf(R"({"name":"buyer","type":"Party"},{"name":"total","type":"shop.Money"})",
               "shop.Order"),
      {{"shop.Money", RecordOf(R"({"name":"cents","type":"long"})", "shop.Money")},
       {"shop.Party", RecordOf(R"({"name":"credit","type":"Money"})", "shop.Party")}}};
  EXPECT_EQ(Ok(ParseAvroSchema(order))->name(), "shop.Order");
  EXPECT_THAT(RowsOf(Ok(TryRead(order, order, {FromHex("02 04")})).rows),
              ElementsAre(R"({"buyer":{"credit":{"cents":1}},"total":{"cents":2}})"));
}

TEST(AvroReader, ReadsEverySpellingOfAValue) {
  const std::array<std::string, 3> cases[] = {
      {R"("long")", "FF FF FF FF FF FF FF FF FF 01", "-9223372036854775808"},
      {R"("int")", "82 80 80 00", "1"},
      {R"(["null","int"])", "82 00 04", "2"},
      {ArrayOfType(R"("int")"), "03 04 02 04  02 06  00", "[1,2,3]"},
      {kIntMap, "01 06 02 61 02  00", R"({"a":1})"},
      {ArrayOfType(R"("null")"), "06 00", "[null,null,null]"},
      {kMoney, "28" + std::string(38, 'F') + "85", "-1.23"},
      {kMoney, "00", "0.00"},
      {R"(["null","R"])", "02 02 00", R"({"v":{"R":{"v":null}}})"},
  };
  for (const auto& [type, hex, want] : cases) {
    EXPECT_EQ(Resolved(Holding(type), Holding(type), hex), R"({"v":)" + want + "}");
  }
}

TEST(AvroReader, RejectsABadValueAloneAndLeavesNothingOfIt) {
  const std::array<std::string, 5> cases[] = {
      {R"("long")", "02", "80", "malformed", "cut short"},
      {R"("long")", "02", "FF FF FF FF FF FF FF FF FF 02", "malformed", "64 bits"},
      {R"("long")", "02", "02 00", "malformed", "bytes follow"},
      {R"("int")", "02", "80 80 80 80 10", "malformed", "32 bits"},
      {R"("boolean")", "00", "03", "malformed", "neither 0 nor 1"},
      {R"("float")", "00 00 00 00", "00 00 00", "malformed", "cut short"},
      {R"("string")", "02 61", "04 61", "malformed", R"("v": an Avro length)"},
      {R"("string")", "02 61", "01", "malformed", "negative"},
      {R"("string")", "02 61", "04 C0 80", "malformed", "UTF-8"},
      {R"("string")", "02 61", "22" + std::string(32, '6') + "FF", "malformed", "UTF-8"},
      {R"("bytes")", "02 61", "FE FF FF FF FF FF FF FF FF 01", "malformed", "length"},
      {kSuit, "02", "04", "malformed", "out of range"},
      {R"(["null","int"])", "02 02", "04", "malformed", "out of range"},
      {R"(["int","null"])", "02", "", "malformed", "cut short"},
      {kPair, "61 62", "61", "malformed", "length"},
      {kMoney, "02 01", "04 27 10", "mismatch", "digits"},
      {kMoney, "02 01", "20 80" + std::string(30, '0'), "mismatch", "digits"},
      {LogicalType("int", "time-millis"), "02", "01", "mismatch", "outside the day"},
      {kIntMap, "02 02 61 02 00", "04 02 61 02 02 61 04 00", "duplicate_field", "same key"},
      {ArrayOfType(R"("string")"), "02 02 61 00", "04 02 62 02 FF 00", "malformed", "UTF-8"},
      {ArrayOfType(R"("int")"), "02 02 00", "FE FF FF FF 0F 02 00", "malformed", "more items"},
      {ArrayOfType(R"("int")"), "00", "FF FF FF FF FF FF FF FF FF 01 00", "malformed",
       "more items"},
      {ArrayOfType(R"("null")"), "02 00", "FE FF FF FF FF FF FF FF FF 01 00", "too_large",
       "64 MiB"},
  };
  for (const auto& [type, good, bad, reason, detail] : cases) {
    SCOPED_TRACE(fmt::format("{} {}", type, bad));
    const std::string schema =
        RecordOf(fmt::format(R"({{"name":"s","type":"string"}},{{"name":"v","type":{}}})", type));
    Strings bodies(300, FromHex("02 78" + good));
    const Batch want = ReadAvro(schema, bodies).rows;
    bodies.insert(bodies.begin() + 130, FromHex("04 79 79" + bad));
    const Decoded decoded = ReadAvro(schema, bodies);
    EXPECT_THAT(ReasonsOf(decoded.faults), ElementsAre("130 " + reason));
    EXPECT_THAT(FirstDetail(decoded.faults), HasSubstr(detail));
    EXPECT_TRUE(decoded.rows->Equals(*want));
  }
}

TEST(AvroReader, TakesNoMemoryForWhatARecordClaims) {
  const std::string wide = R"(["null",{"type":"fixed","name":"F","size":1024}])";
  const std::pair<std::string, std::string> cases[] = {
      {R"("bytes")", ZigZag(1 << 30)},
      {ArrayOfType(R"("long")"), ZigZag(1 << 30)},
      {kIntMap, ZigZag(1 << 30)},
      {ArrayOfType(RecordOf("", "Empty")), ZigZag(2'000'000) + '\0'},
      {ArrayOfType(wide), ZigZag(100'000) + std::string(100'001, '\0')},
  };
  for (const auto& [type, body] : cases) {
    const int64_t before = arrow::default_memory_pool()->total_bytes_allocated();
    EXPECT_EQ(ReadAvro(Holding(type), {body}).faults.size(), 1) << type;
    EXPECT_LT(arrow::default_memory_pool()->total_bytes_allocated() - before, 1 << 20) << type;
  }
}

TEST(AvroReader, KeepsToItsLimitsOfLengthAndDepth) {
  const auto of_size = [](int64_t size) { return ZigZag(size - 4) + std::string(size - 4, 'x'); };
  EXPECT_THAT(ReasonsOf(ReadAvro(Holding(R"("bytes")"),
                                 {of_size(kAvroMaxBytes), of_size(kAvroMaxBytes + 1)})
                            .faults),
              ElementsAre("1 too_large"));

  const auto chain = [](int links) { return std::string(links, '\2') + '\0'; };
  const Strings chains{chain(kAvroMaxDepth), chain(kAvroMaxDepth + 1), chain(1'000'000)};
  const Decoded decoded = ReadAvro(kChain, chains);
  EXPECT_THAT(ReasonsOf(decoded.faults), ElementsAre("1 too_deep", "2 too_deep"));
  EXPECT_THAT(ValuesOf(WriteAvro(kChain, decoded.rows)), ElementsAre(chains[0]));
  EXPECT_THAT(ReasonsOf(Ok(TryRead({kChain}, {RecordOf("")}, chains)).faults),
              ElementsAre("1 too_deep", "2 too_deep"));
  EXPECT_THAT(ReasonsOf(ReadAvro(Holding(R"("R")"), {""}).faults), ElementsAre("0 too_deep"));
}

TEST(AvroReader, AsksForFewerRecordsWhenTheyExpandTooFar) {
  const std::string schema = Holding(ArrayOfType(R"("null")"));
  const std::string body = ZigZag(1'000'000) + '\0';
  EXPECT_EQ(ReadAvro(schema, {body}).rows->num_rows(), 1);
  EXPECT_TRUE(TryRead({schema}, {schema}, Strings(8, body)).status().IsCapacityError());
}

TEST(AvroResolution, PromotesMatchesOrSaysWhyNot) {
  const std::string millis = LogicalType("long", "timestamp-millis");
  const std::array<std::string, 4> cases[] = {
      {R"("int")", R"("long")", "01", R"({"v":-1})"},
      {R"("int")", R"("float")", "06", R"({"v":3.0})"},
      {R"("long")", R"("float")", "06", R"({"v":3.0})"},
      {R"("float")", R"("double")", "00 00 C0 3F", R"({"v":1.5})"},
      {R"("bytes")", R"("string")", "02 61", R"({"v":"a"})"},
      {R"("bytes")", R"("string")", "02 FF", "not valid UTF-8"},
      {R"("long")", R"("int")", "02",
       R"(refused: "v" was written as long, which cannot be read as int)"},
      {R"("int")", R"(["null","double","int"])", "02", R"({"v":{"double":null,"int":1}})"},
      {R"("int")", R"(["string","null","long","double"])", "02", R"("long":1,"double":null)"},
      {R"(["int","string"])", R"("long")", "00 02", R"({"v":1})"},
      {R"(["int","string"])", R"("long")", "02 00", "was written as string"},
      {R"(["null","int"])", R"("int")", "00", "was written as null"},
      {R"("long")", millis, "02", "1970-01-01T00:00:00.001Z"},
      {millis, LogicalType("long", "timestamp-micros"), "02", "refused"},
      {kMoney, LogicalType("bytes", "decimal", R"(,"precision":4,"scale":1)"), "02 01", "refused"},
      {R"("string")", kMoney, "04 31 32", "refused"},
      {R"("bytes")", kMoney, "04 31 32", "refused"},
      {kMoney, R"("string")", "04 31 32", "refused"},
      {kPair, R"({"type":"fixed","name":"other.Pair","size":2})", "61 62", R"({"v":"YWI="})"},
      {kPair, R"({"type":"fixed","name":"n.Pair","size":3})", "61 62", "refused"},
      {kPair, R"({"type":"fixed","name":"Two","size":2})", "61 62", R"(to "aliases")"},
      {kPair, R"({"type":"fixed","name":"Two","size":2,"aliases":["n.Pair"]})", "61 62", "YWI="},
      {kSuit, R"({"type":"enum","name":"Suit","symbols":["B"]})", "02", R"({"v":"B"})"},
      {kSuit, R"({"type":"enum","name":"Suit","symbols":["B"]})", "00", "lacks this symbol"},
      {kSuit, R"({"type":"enum","name":"Suit","symbols":["Z"],"default":"Z"})", "00", R"("Z")"},
  };
  for (const auto& [writer, reader, hex, want] : cases) {
    EXPECT_THAT(Resolved(Holding(writer), Holding(reader), hex), HasSubstr(want)) << reader;
  }
}

TEST(AvroResolution, FillsAMissingFieldWithItsDefault) {
  const std::string inner = RecordOf(R"({"name":"a","type":"int","default":7})", "Inner");
  const std::array<std::string, 3> cases[] = {
      {R"("bytes")", R"("\u00ff\u0000")", R"({"v":"/wA="})"},
      {kMoney, R"("\u00ff\u0085")", R"({"v":-1.23})"},
      {kPair, R"("ab")", R"({"v":"YWI="})"},
      {kSuit, R"("B")", R"({"v":"B"})"},
      {R"(["null","string"])", R"("x")", R"({"v":"x"})"},
      {R"("double")", "1", R"({"v":1.0})"},
      {inner, "{}", R"({"v":{"a":7}})"},
      {R"("int")", "2147483648", "no valid default"},
      {R"("bytes")", R"("\u0100")", "no valid default"},
      {R"("string")", "null", "no valid default"},
      {R"("R")", "{}", "no valid default"},
  };
  for (const auto& [type, value, want] : cases) {
    const std::string reader = Holding(fmt::format(R"({},"default":{})", type, value));
    EXPECT_THAT(Resolved(RecordOf(""), reader, ""), HasSubstr(want)) << reader;
  }
}

TEST(AvroResolution, KeepsAnExplicitNullThatHasADefault) {
  const std::string schema =
      RecordOf(R"({"name":"tier","type":["string","null"],"default":"basic"})");
  EXPECT_EQ(Resolved(schema, schema, "02"), R"({"tier":null})");
  EXPECT_EQ(Resolved(RecordOf(""), schema, ""), R"({"tier":"basic"})");
}

TEST(Avro, LeavesOutTheLengthOfAValueThatIsOnlyBytes) {
  const Strings bodies{"", "abc", std::string(200, '\xff')};
  const Decoded decoded = ReadAvro(R"("bytes")", bodies);
  EXPECT_EQ(RowsOf(decoded.rows)[1], R"({"value":"YWJj"})");
  EXPECT_EQ(ValuesOf(WriteAvro(R"("bytes")", decoded.rows)), Values(bodies.begin(), bodies.end()));
}

TEST(AvroWriter, WritesAValueOnlyIfItStaysTheSame) {
  using arrow::TimeUnit;
  const std::string uuid = "00000000-0000-0000-0000-00000000000a";
  const struct {
    std::string type;
    Type column;
    std::string good_bad_good;
    std::string want;
  } cases[] = {
      {R"("int")", arrow::int64(), "[1, 2147483648, 1]", "02"},
      {R"(["null","int"])", arrow::int64(), "[null, 2147483648, null]", "00"},
      {R"("int")", arrow::int32(), "[1, null, 1]", "02"},
      {R"("long")", arrow::uint64(), "[1, 9223372036854775808, 1]", "02"},
      {R"("long")", arrow::float64(), "[2, 2.5, 2]", "04"},
      {R"("float")", arrow::float64(), "[1.5, 0.1, 1.5]", "0000C03F"},
      {kMoney, arrow::decimal128(9, 3), R"(["1.280", "1.281", "1.280"])", "040080"},
      {kMoney, arrow::int32(), "[-1, 100, -1]", "029C"},
      {kSuit, arrow::utf8(), R"(["B", "C", "B"])", "02"},
      {kPair, arrow::binary(), R"(["ab", "abc", "ab"])", "6162"},
      {LogicalType("long", "timestamp-millis"), arrow::timestamp(TimeUnit::MICRO, "UTC"),
       "[1000, 1001, 1000]", "02"},
      {LogicalType("string", "uuid"), arrow::utf8(), fmt::format(R"(["{0}", "x", "{0}"])", uuid),
       "48" + arrow::HexEncode(uuid)},
      {ArrayOfType(R"("int")"), arrow::list(arrow::int8()), "[[1], [2, null], [1]]", "020200"},
      {R"(["string","double","long"])", arrow::int64(), "[1, null, 1]", "0402"},
      {R"(["int","string"])", arrow::struct_({{"string", arrow::utf8()}, {"int", arrow::int32()}}),
       "[[null, 1], [null, null], [null, 1]]", "0002"},
      {R"(["int","string"])", arrow::struct_({{"int", arrow::int32()}, {"string", arrow::utf8()}}),
       R"([[1, "also set"], [null, null], [1, null]])", "0002"},
      {R"(["null","R"])", arrow::utf8(), R"(["{\"v\":null}", "{\"w\":null}", "{\"v\":null}"])",
       "0200"},
  };
  for (const auto& [type, column, values, want] : cases) {
    SCOPED_TRACE(type);
    const Batch rows = BatchOf(ArrayOf(column, values));
    const Encoded encoded = WriteAvro(Holding(type), rows);
    EXPECT_THAT(HexOf(encoded), ElementsAre(want, want));
    EXPECT_THAT(ReasonsOf(encoded.faults), ElementsAre("1 unencodable"));
    EXPECT_THAT(FirstDetail(encoded.faults), HasSubstr(R"("v")"));
    EXPECT_THAT(HexOf(WriteAvro(Holding(type), rows->Slice(2))), ElementsAre(want));
  }
}

TEST(AvroWriter, RoundsNoIntegerInJsonText) {
  const std::array<std::string, 3> cases[] = {
      {"float", "16777216", "16777217"},
      {"float", "18446744073709551616", "18446744073709555712"},
      {"double", "-9007199254740992", "-9007199254740993"},
      {"double", "18446744073709551616", "18446744073709551617"},
  };
  for (const auto& [type, good, bad] : cases) {
    const std::string schema = RecordOf(
        fmt::format(R"({{"name":"v","type":["null","R"]}},{{"name":"x","type":"{}"}})", type));
    const Batch rows =
        BatchOf(Columns({"v varchar", "x float"}),
                fmt::format(R"([["{{\"v\":null,\"x\":{}}}", 0], ["{{\"v\":null,\"x\":{}}}", 0]])",
                            good, bad));
    EXPECT_THAT(ReasonsOf(WriteAvro(schema, rows).faults), ElementsAre("1 unencodable")) << bad;
  }
}

TEST(AvroWriter, FindsColumnsByNameAndRefusesThoseThatCouldNeverFit) {
  const std::string schema =
      RecordOf(R"({"name":"id","type":"int"},{"name":"name","type":"string"})");
  EXPECT_THAT(HexOf(WriteAvro(schema, BatchOf(Columns({"NAME varchar", "extra int", "id int"}),
                                              R"([["a", 5, 1]])"))),
              ElementsAre("020261"));
  const auto refusal = [&](const Strings& columns) {
    return Ok(ParseAvroSchema({schema}))
        ->Writer(arrow::Schema(Columns(columns)), Spelling::kAny)
        .status();
  };
  EXPECT_THAT(refusal({"id int", "nam varchar"}), IsConfigFault(R"(Did you mean "nam"?)"));
  EXPECT_THAT(refusal({"id varchar", "name varchar"}), IsConfigFault(R"(column "id" is varchar)"));
  EXPECT_THAT(refusal({"id int[]", "name varchar"}), IsConfigFault(R"(column "id" is)"));
}

TEST(AvroDerivation, HoldsEveryColumnTypeWithoutLoss) {
  const Batch rows =
      BatchOf(Columns({"a tinyint not null", "b uinteger", "c ubigint", "d decimal(38,10)",
                       "e date", "f time", "g timestamp_s", "h timestamptz", "i timestamp_ns",
                       "j blob", "k struct(x struct(y boolean))[]", "l map(varchar, float)"}),
              R"([[-1, 4294967295, 18446744073709551615, "-1.5000000000", 1, 2, 3, 4, 5, "b",
           [[[true]], [null], null], [["k", 0.5]]],
          [0, null, null, null, null, null, null, null, null, null, null, null]])");
  const std::string schema = Ok(AvroSchemaFromColumns(*rows->schema(), "my-topic"));
  EXPECT_EQ(Ok(ParseAvroSchema({schema}))->name(), "my_topic");
  const auto bridge = Ok(MakeAvroBridge({schema}));
  EXPECT_EQ(RowsOf(Ok(bridge->ToBatch(Ok(bridge->ToRows(*rows))))), RowsOf(rows));

  // A new nullable column leaves old records readable.
  const auto wider = Ok(rows->schema()->AddField(0, arrow::field("z", arrow::utf8())));
  EXPECT_EQ(Ok(TryRead({schema}, {Ok(AvroSchemaFromColumns(*wider, "my-topic"))},
                       Ok(bridge->ToRows(*rows))))
                .rows->column(0)
                ->null_count(),
            2);
}

TEST(AvroDerivation, WritesOtherMapsAsEntriesAndUuidsAsText) {
  const auto through = [](const std::shared_ptr<arrow::Array>& values) {
    const Batch rows = BatchOf(values);
    const auto bridge = Ok(MakeAvroBridge({Ok(AvroSchemaFromColumns(*rows->schema(), "R"))}));
    return RowsOf(Ok(bridge->ToBatch(Ok(bridge->ToRows(*rows)))))[0];
  };
  EXPECT_EQ(through(ArrayOf(arrow::map(arrow::int32(), arrow::utf8()), R"([[[1, "a"]]])")),
            R"({"v":[{"key":1,"value":"a"}]})");
  EXPECT_EQ(through(arrow::ExtensionType::WrapArray(
                arrow::extension::uuid(),
                ArrayOf(arrow::fixed_size_binary(16), R"(["0123456789:;<=>?"])"))),
            R"({"v":"30313233-3435-3637-3839-3a3b3c3d3e3f"})");
}

TEST(AvroDerivation, KeepsApartTheRecordsInTwoUnionsOfMaps) {
  const auto field = [](const std::string& name) {
    return fmt::format(R"({{"name":"{}","type":["int",{{"type":"map","values":{}}}]}})", name,
                       RecordOf(fmt::format(R"({{"name":"{}","type":"int"}})", name), name));
  };
  const auto columns = Ok(ColumnsFromAvroSchema({RecordOf(field("a") + "," + field("b"))}));
  const auto again = Ok(ColumnsFromAvroSchema({Ok(DeriveAvroSchema(*columns, "R"))}));
  EXPECT_EQ(Declarations(*again), Declarations(*columns));
}

TEST(AvroDerivation, NamesAColumnThatAvroCannotHold) {
  const auto refusal = [](const std::string& name, const Type& type) {
    return AvroSchemaFromColumns(arrow::Schema({arrow::field(name, type)}), "R").status();
  };
  EXPECT_THAT(refusal("count(*)", arrow::int64()), IsConfigFault("AS count___"));
  EXPECT_THAT(refusal("s", arrow::struct_({{"gap", arrow::month_day_nano_interval()}})),
              IsConfigFault(R"(column "s.gap")"));
}

// The example in docs/avro.md.
TEST(AvroKey, HasTheDocumentedBytes) {
  const std::string schema =
      RecordOf(R"({"name":"id","type":"long"},{"name":"x","type":"float"},{"name":"m","type":)" +
               kIntMap + "}");
  const Decoded spellings =
      ReadAvro(schema, {FromHex("02 00000000 04 0261 02 0262 04 00"),
                        FromHex("8200 00000080 02 0262 04 01 06 0261 02 00")});
  EXPECT_THAT(HexOf(WriteAvro(schema, spellings.rows, Spelling::kCanonical)),
              ElementsAre("02000000000402610202620400", "02000000000402610202620400"));
}

TEST(AvroKey, IsTheSameForEverySpellingOfAValue) {
  const std::string schema = RecordOf(fmt::format(
      R"({{"name":"m","type":{}}},{{"name":"x","type":"double"}},{{"name":"d","type":{}}},
         {{"name":"next","type":["null","R"]}})",
      kIntMap, kMoney));
  for (int seed = 0; seed < 50; ++seed) {
    std::mt19937 random(seed);
    const auto padded = [&](int64_t value) {
      std::string bytes = ZigZag(value);
      for (auto extra = random() % 3; extra > 0; --extra) {
        bytes.back() |= '\x80';
        bytes += '\0';
      }
      return bytes;
    };
    const auto spell = [&] {
      std::vector<int> keys(seed % 12);
      std::ranges::iota(keys, 0);
      std::ranges::shuffle(keys, random);
      std::string bytes;
      for (const int key : keys) {
        const std::string entry = padded(1) + static_cast<char>('a' + key) + padded(key * seed);
        bytes += (random() % 2 == 0 ? padded(1) : padded(-1) + padded(std::ssize(entry))) + entry;
      }
      // Either zero, or any NaN.
      const uint64_t sign = uint64_t{random() % 2} << 63;
      const uint64_t bits = sign | (seed % 2 == 0 ? 0 : 0x7ff0000000000001 | random());
      const std::string cents = std::string(random() % 3, '\xff') + "\x85";
      const std::string_view number(reinterpret_cast<const char*>(&bits), sizeof(bits));
      return fmt::format("{}{}{}{}{}", bytes, padded(0), number, padded(std::ssize(cents)), cents);
    };
    Strings bodies(20);
    for (std::string& body : bodies) body = spell() + padded(1) + spell() + padded(0);
    const Strings keys =
        HexOf(WriteAvro(schema, ReadAvro(schema, bodies).rows, Spelling::kCanonical));
    ASSERT_EQ(keys.size(), bodies.size());
    EXPECT_THAT(keys, testing::Each(keys[0])) << "seed " << seed;
  }
}

TEST(AvroKey, HasOneSpellingOfAUuidAndOfZeroAtAnyDepth) {
  const std::string schema = RecordOf(fmt::format(
      R"({{"name":"u","type":{}}},{{"name":"d","type":{}}},{{"name":"next","type":["null","R"]}})",
      LogicalType("string", "uuid"), kMoney));
  const auto twice = [](char last, const std::string& zero) {
    const std::string fields =
        ZigZag(36) + "00000000-0000-0000-0000-00000000000" + last + FromHex(zero);
    return fields + '\2' + fields + '\0';
  };
  const Decoded decoded = ReadAvro(schema, {twice('A', "00")});
  EXPECT_THAT(ValuesOf(WriteAvro(schema, decoded.rows, Spelling::kCanonical)),
              ElementsAre(twice('a', "02 00")));
}

TEST(AvroKey, RefusesAMapWithEqualKeys) {
  const Batch rows = BatchOf(Columns({"v map(varchar, int)"}), R"([[[["a", 1], ["a", 2]]]])");
  EXPECT_THAT(FirstDetail(WriteAvro(Holding(kIntMap), rows, Spelling::kCanonical).faults),
              HasSubstr("two equal keys"));
}

TEST(AvroBridge, ServesASerdeWithFramingOfItsOwn) {
  struct Marked : Serde<std::string> {
    arrow::Result<std::string> Deserialize(const SerdeContext&,
                                           std::string_view value) const override {
      return std::string(value.substr(1));
    }
    arrow::Result<std::optional<std::string>> Serialize(const SerdeContext&,
                                                        const std::string& row) const override {
      return "#" + row;
    }
  };
  const RowCodec codec = MakeRowCodec<std::string>(std::make_shared<Marked>(),
                                                   Ok(MakeAvroBridge({Holding(R"("int")")})));
  const Decoded decoded = Decode(*codec.decoder, Values{"#\2", "#\x80", "#\4"});
  EXPECT_THAT(RowsOf(decoded.rows), ElementsAre(R"({"v":1})", R"({"v":2})"));
  EXPECT_THAT(FirstDetail(decoded.faults), HasSubstr("cut short"));
  EXPECT_THAT(ValuesOf(Encode(*codec.encoder, decoded.rows)), ElementsAre("#\2", "#\4"));
}

}  // namespace
}  // namespace tailrace::codecs
