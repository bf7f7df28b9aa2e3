#include "tailrace/codec/json_bridge.h"

#include <cmath>

#include "tailrace/codec/json_decoder.h"
#include "unit/codec/codecs.h"
#include "unit/codec/random_rows.h"

namespace tailrace::codecs {
namespace {

using Json = nlohmann::ordered_json;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

struct Order {
  std::string id;
  int32_t qty = 0;
  double price = 0;
  std::vector<std::string> tags;

  bool operator==(const Order&) const = default;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Order, id, qty, price, tags)

class JsonSerde : public Serde<Json> {
 public:
  arrow::Result<Json> Deserialize(const SerdeContext& /*context*/,
                                  std::string_view value) const override {
    return Json::parse(value);
  }
  arrow::Result<std::optional<std::string>> Serialize(const SerdeContext& /*context*/,
                                                      const Json& row) const override {
    return row.dump();
  }
};

RowCodec JsonRows(const Strings& columns = {}) {
  return MakeRowCodec<Json>(std::make_shared<JsonSerde>(),
                            Ok(JsonBridge<Json>::Make(Columns(columns))));
}

Strings Described(const std::string& json_schema) {
  return Declarations(arrow::Schema(Ok(ColumnsFromJsonSchema(json_schema))));
}

TEST(JsonBridge, InfersAStructsColumnsAndRoundTripsNestedValues) {
  const auto bridge = Ok(JsonBridge<Order>::Make());
  const std::vector<Order> orders = {{"a", 1, 2.5, {"x", "y"}}, {"", -2, 3, {}}};
  const Batch batch = Ok(bridge->ToBatch(orders));
  EXPECT_THAT(Declarations(*batch->schema()),
              ElementsAre("id varchar", "qty bigint", "price double", "tags json"));
  EXPECT_EQ(Ok(bridge->ToRows(*batch)), orders);
}

TEST(JsonBridge, TakesDeclaredColumnsEvenForNoRows) {
  const Strings columns = {"id varchar not null", "qty smallint", "price double", "tags varchar[]"};
  const auto bridge = Ok(JsonBridge<Order>::Make(Columns(columns)));
  EXPECT_EQ(Declarations(*Ok(bridge->ToBatch({}))->schema()), columns);
  const std::vector<Order> orders = {{"a", 1, -HUGE_VAL, {"x"}}};
  EXPECT_EQ(Ok(bridge->ToRows(*Ok(bridge->ToBatch(orders)))), orders);
  EXPECT_THAT(bridge->ToBatch({{"a", 1}, {"b", 70'000}}).status().message(), HasSubstr("row 1"));
}

TEST(JsonBridge, PutsAScalarOrAnArrayInTheColumnValue) {
  const auto texts = Ok(JsonBridge<std::string>::Make());
  EXPECT_THAT(RowsOf(Ok(texts->ToBatch({"a"}))), ElementsAre(R"({"value":"a"})"));
  EXPECT_THAT(Ok(texts->ToRows(*Ok(texts->ToBatch({"a"})))), ElementsAre("a"));
  EXPECT_FALSE(texts->ToBatch({"\xff"}).ok());
  const auto lists = Ok(JsonBridge<std::vector<int>>::Make());
  EXPECT_THAT(Ok(lists->ToRows(*Ok(lists->ToBatch({{1, 2}})))), ElementsAre(ElementsAre(1, 2)));
}

TEST(JsonBridge, KeepsOneSchemaAcrossBatchesButLosesNoLaterField) {
  const auto decoder = JsonRows().decoder;
  const Decoded first = Decode(*decoder, Values{R"({"b":null,"a":1})", R"({"b":true})"});
  const auto schema = first.rows->schema();
  EXPECT_THAT(Declarations(*schema), testing::UnorderedElementsAre("a bigint", "b boolean"));
  EXPECT_TRUE(Decode(*decoder, Values{"{}"}, schema).rows->schema()->Equals(*schema));
  EXPECT_THAT(RowsOf(Decode(*decoder, Values{R"({"later":"x"})"}, schema).rows),
              ElementsAre(HasSubstr(R"(null,"later":"x"})")));
}

TEST(JsonBridge, SetsAsideValuesThatWouldBeCorrupted) {
  const Decoded decoded =
      Decode(*JsonRows({"s varchar", "b boolean", "n bigint not null"}).decoder,
             Values{R"({"n":1,"s":{"a":1}})", R"({"n":1,"b":5})", R"({"n":9223372036854775808})",
                    R"({"n":null})", "{}", std::nullopt, R"({"n":1,"extra":0})"});
  EXPECT_THAT(ReasonsOf(decoded.faults), ElementsAre("0 mismatch", "1 mismatch", "2 mismatch",
                                                     "3 missing_value", "4 missing_value"));
  EXPECT_THAT(RowsOf(decoded.rows), ElementsAre(R"({"s":null,"b":null,"n":1})"));
  EXPECT_THAT(decoded.record_of_row, ElementsAre(6));
  EXPECT_THAT(decoded.ignored_fields, ElementsAre(Pair("extra", 1)));
}

TEST(JsonBridge, RefusesARowThatItsTypeWouldWrapOrTruncate) {
  const auto bridge = Ok(JsonBridge<Order>::Make());
  const auto with_qty = [&](const std::string& type, const std::string& qty) {
    return bridge->ToRows(
        *BatchOf(Columns({"id varchar", "qty " + type, "price int", "tags int[]"}),
                 R"([["a", )" + qty + ", 1, []]]"));
  };
  EXPECT_EQ(Ok(with_qty("double", "2"))[0].qty, 2);
  EXPECT_FALSE(with_qty("bigint", "4294967298").ok());
  EXPECT_FALSE(with_qty("decimal(4,2)", R"("2.50")").ok());
  EXPECT_FALSE(with_qty("int", "null").ok());
}

TEST(JsonBridge, EncodesDecimalsNestedValuesAndBlobsAsValues) {
  const Batch rows = BatchOf(Columns({"d decimal(4,2)", "s struct(a int[])", "b blob", "n int"}),
                             R"([["2.75", [[1]], "foo", null]])");
  EXPECT_THAT(ValuesOf(Encode(*JsonRows().encoder, rows)),
              ElementsAre(R"({"d":2.75,"s":{"a":[1]},"b":"Zm9v","n":null})"));
}

TEST(JsonBridge, RandomRowsRoundTripThroughItAndThroughTheJsonCodec) {
  for (uint64_t seed = 0; seed < 50; ++seed) {
    std::mt19937_64 random(seed);
    const Batch rows = MakeRandomRows(random, 30).batch;
    const auto bridge = Ok(JsonBridge<Json>::Make(rows->schema()->fields()));
    ASSERT_TRUE(Ok(bridge->ToBatch(Ok(bridge->ToRows(*rows))))->Equals(*rows)) << "seed " << seed;
    const auto decoder = Ok(MakeJsonDecoder({.columns = rows->schema()->fields()}));
    ASSERT_TRUE(Decode(*decoder, ValuesOf(Encode(*MakeJsonEncoder(), rows))).rows->Equals(*rows))
        << "seed " << seed;
  }
}

TEST(JsonSchemaColumns, FollowThePropertiesInOrder) {
  EXPECT_THAT(
      Described(R"({"type": "object", "required": ["z", "maybe", "any", "ref"],
      "properties": {
        "z": {"type": "integer"}, "n": {"type": "number"}, "b": {"type": "boolean"},
        "o": {"type": "object"}, "a": {"type": "array"},
        "raw": {"type": "string", "contentEncoding": "base64"}, "s": {"type": "string"},
        "maybe": {"type": ["null", "integer", "string"]}, "any": true,
        "ref": {"$ref": "#/$defs/a~1b"}},
      "$defs": {"a/b": {"type": "number"}}})"),
      ElementsAre("z bigint not null", "n double", "b boolean", "o json", "a json", "raw blob",
                  "s varchar", "maybe bigint", "any varchar", "ref double not null"));
  EXPECT_THAT(Described("\xEF\xBB\xBF{\"type\":\r\n\"array\"}\r\n"),
              ElementsAre("value json not null"));
}

TEST(JsonSchemaColumns, RefuseANullWhereAValueIsRequiredScalarsIncluded) {
  const auto required = Ok(JsonBridge<Json>::FromJsonSchema(R"({"type": "integer"})"));
  EXPECT_TRUE(required->ToBatch({Json(1)}).ok());
  EXPECT_FALSE(required->ToBatch({Json(nullptr)}).ok());
  const auto optional = Ok(JsonBridge<Json>::FromJsonSchema(R"({"type": ["integer", "null"]})"));
  EXPECT_THAT(RowsOf(Ok(optional->ToBatch({Json(nullptr)}))), ElementsAre(R"({"value":null})"));
}

TEST(JsonSchemaColumns, HoldBase64AsBytes) {
  const auto bridge = Ok(JsonBridge<std::string>::FromJsonSchema(
      R"({"type": "string", "contentEncoding": "base64"})"));
  const Batch batch = Ok(bridge->ToBatch({"Zm9v"}));
  EXPECT_TRUE(batch->column(0)->Equals(ArrayOf(arrow::binary(), R"(["foo"])")));
  EXPECT_THAT(Ok(bridge->ToRows(*batch)), ElementsAre("Zm9v"));
}

TEST(JsonSchemaColumns, RefuseASchemaThatGivesNone) {
  const std::pair<std::string, std::string> cases[] = {
      {"{", "parse error"},
      {"[]", "must be an object"},
      {R"({"type": "object"})", "needs \"properties\""},
      {R"({"properties": {"a": {"$ref": "#/$defs/gone"}}})", "\"#/$defs/gone\" names nothing"},
      {R"({"properties": {"a": {"$ref": "other.json"}}})", "names nothing"},
      {R"({"$ref": "#"})", "circle"},
      {R"({"required":)" + std::string(100'000, '['), "nests more than"},
  };
  for (const auto& [schema, want] : cases) {
    EXPECT_THAT(ColumnsFromJsonSchema(schema).status(), IsConfigFault(want));
  }
}

}  // namespace
}  // namespace tailrace::codecs
