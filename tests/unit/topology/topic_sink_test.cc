#include "tailrace/codec/arrow_ipc.h"
#include "tailrace/codec/gzip.h"
#include "tailrace/codec/text.h"
#include "tailrace/ops/columns.h"
#include "tailrace/ops/filter.h"
#include "tailrace/record/metadata.h"
#include "unit/topology/drivers.h"

namespace tailrace::drivers {
namespace {

using testing::ElementsAre;

std::string SomeHeaders() { return EncodeHeaders({{{"a", "x"}, {"n", std::nullopt}, {"a", ""}}}); }

/// Replaces each batch with `rows`.
std::shared_ptr<Operator> Giving(const Strings& columns, const std::string& rows) {
  return OperatorOf([=](const Batch& /*batch*/, arrow::RecordBatchVector& forward) {
    forward.push_back(BatchOf(Columns(columns), rows));
    return arrow::Status::OK();
  });
}

TopicSink KeyedSink(Strings key, std::shared_ptr<Encoder> key_encoder = MakeTextEncoder()) {
  return {"out", MakeJsonEncoder(), std::move(key), std::move(key_encoder)};
}

TEST(TopicSink, KeepsKeysTimestampsAndHeaders) {
  const std::vector<TestRecord> records = {
      {std::string("\0\xff", 2), R"({"n":1})", 5, SomeHeaders()},
      {"", R"({"n":2})", 0},
      {std::nullopt, R"({"n":3})"}};
  const auto driver = Drive(Chain(Select({"n"})));
  Ok(driver->Pipe({"in"}, records));
  EXPECT_EQ(driver->Drain("out"), records);
}

TEST(TopicSink, AbsentOrNullMetadataMeansNoKeyNoHeadersAndTheProducersTime) {
  for (const auto& op : {Giving({"n int"}, "[[1]]"),
                         Giving({"n int", "__key blob", "__timestamp bigint", "__headers blob"},
                                "[[1, null, null, null]]")}) {
    const auto driver = Drive(Chain(op));
    Ok(driver->Pipe({"in"}, {{"key", "{}", 5, SomeHeaders()}}));
    EXPECT_THAT(driver->Drain("out"),
                ElementsAre(TestRecord{std::nullopt, R"({"n":1})", kNoTimestamp}));
  }
}

TEST(TopicSink, SetsAsideARowWhoseHeadersAreMalformed) {
  const auto driver = Drive(Chain(
      Giving({"n int", "__offset bigint", "__headers blob"}, R"([[1, 0, "junk"], [2, 1, null]])")));
  Ok(driver->Pipe({"in"}, Numbers({1, 2})));
  EXPECT_EQ(driver->Drain("out"), Numbers({2}));
  EXPECT_THAT(DrainReasons(*driver), ElementsAre("sink@0 unencodable"));
}

TEST(TopicSink, PassesRawRecordsThroughBesideASinkThatDecodesThem) {
  const std::vector<TestRecord> records = {
      {"a", "\xff not JSON", 1, SomeHeaders()}, {"b", std::nullopt, 2}, {"", "", 3}};
  for (const Source& source : {Source{.topics = {"in"}}, JsonSource()}) {
    Topology topology = Chain(nullptr, source, PassThroughSink{"copy"});
    if (source.decoder) topology.AddSink("decoded", JsonSink(), topology.node(0));
    const auto driver = Drive(topology);
    Ok(driver->Pipe({"in"}, records));
    EXPECT_EQ(driver->Drain("copy"), records);
    EXPECT_EQ(driver->DrainRejects().size(), source.decoder ? 2 : 0);
  }
}

TEST(TopicSink, ATombstoneStaysOneAndKeepsItsPlaceInEveryFormat) {
  const std::pair<std::shared_ptr<Decoder>, std::shared_ptr<Encoder>> formats[] = {
      {JsonSource({"in"}, {"value varchar"}).decoder, MakeJsonEncoder()},
      {MakeTextDecoder(), MakeTextEncoder()},
      {MakeBytesDecoder(), MakeBytesEncoder()},
      {Ok(MakeArrowDecoder()), MakeArrowEncoder()},
      {MakeGzipDecoder(Ok(MakeArrowDecoder())), MakeGzipEncoder(MakeArrowEncoder())}};
  for (const auto& [decoder, encoder] : formats) {
    const auto value =
        ValuesOf(Encode(*encoder, BatchOf(Columns({"value varchar"}), R"([["a"]])")));
    const TestRecord live{"k", value[0], 1};
    const TestRecord tombstone{"k", std::nullopt, 1, SomeHeaders()};
    const auto driver =
        Drive(Chain(Filter("value IS NOT NULL"), {{"in"}, "", decoder}, TopicSink{"out", encoder}));
    Ok(driver->Pipe({"in"}, {tombstone}));
    Ok(driver->Pipe({"in"}, {live, tombstone, live}));
    const auto row = testing::Field(&TestRecord::value, testing::Ne(std::nullopt));
    EXPECT_THAT(driver->Drain("out"), ElementsAre(tombstone, row, tombstone, row));
    EXPECT_THAT(DrainReasons(*driver), ElementsAre());
  }
}

TEST(TopicSink, PacksOnlyNeighboursWithEqualKeyTimestampAndHeaders) {
  const std::string row = R"({"n":1})";
  const auto driver = Drive(Chain(nullptr, JsonSource(), TopicSink{"out", MakeArrowEncoder()}));
  Ok(driver->Pipe({"in"}, {{"a", row, 1},
                           {"a", row, 1},
                           {"b", row, 1},
                           {"b", row, 2},
                           {"b", row, 2, SomeHeaders()},
                           {"b", row, 2, SomeHeaders()},
                           {"", row, 2},
                           {std::nullopt, row, 2}}));
  auto packed = driver->Drain("out");
  for (TestRecord& record : packed) {
    record.value = std::to_string(Ok(DeserializeBatch(*record.value))->num_rows());
  }
  EXPECT_EQ(packed, (std::vector<TestRecord>{{"a", "2", 1},
                                             {"b", "1", 1},
                                             {"b", "1", 2},
                                             {"b", "2", 2, SomeHeaders()},
                                             {"", "1", 2},
                                             {std::nullopt, "1", 2}}));
}

TEST(TopicSink, RestoresAnEscapedNameAndDropsItsTag) {
  const Batch rows = BatchOf(Columns({"__key int"}), "[[1]]");
  const auto driver = Drive(
      Chain(nullptr, {{"in"}, "", Ok(MakeArrowDecoder())}, TopicSink{"out", MakeArrowEncoder()}));
  Ok(driver->Pipe({"in"}, {{.value = Ok(SerializeBatch(*rows))}}));
  EXPECT_TRUE(
      Ok(DeserializeBatch(*Ok(driver->Read("out")).value))->Equals(*rows, /*check_metadata=*/true));
}

TEST(TopicSink, TracesARowPastTheCapToItsRecord) {
  const auto driver = Drive(Chain(nullptr, {{"in"}, "", MakeTextDecoder()},
                                  TopicSink{"out", MakeArrowEncoder({.max_value_bytes = 1000})}));
  Ok(driver->Pipe({"in"}, {{.value = "a"}, {.value = std::string(1000, 'b')}, {.value = "c"}}));
  EXPECT_EQ(driver->Size("out"), 2);
  EXPECT_THAT(DrainReasons(*driver), ElementsAre("sink@1 too_large"));
}

TEST(TopicSink, MakesKeysOfColumns) {
  const Source source = JsonSource({"in"}, {"n bigint", "s varchar"});
  const TestRecord record{"old", R"({"n":1,"s":"a"})"};
  const auto key_from = [&](TopicSink sink) {
    const auto driver = Drive(Chain(nullptr, source, std::move(sink)));
    Ok(driver->Pipe({"in"}, {record}));
    return Ok(driver->Read("out")).key;
  };
  EXPECT_EQ(key_from(KeyedSink({"S"})), "a");
  EXPECT_EQ(key_from(KeyedSink({"__offset"})), "0");
  EXPECT_EQ(key_from(KeyedSink({"s", "n"}, MakeJsonEncoder())), R"({"s":"a","n":1})");
}

TEST(TopicSink, RejectsTombstonesOnceAKeyHasChanged) {
  const std::vector<TestRecord> records = {
      {"1", R"({"n":1})"}, {"1", std::nullopt}, {"1", R"({"n":2})"}, {"1", std::nullopt}};
  for (const int64_t cut : {0, 2, 3}) {
    const auto driver = Drive(Chain(nullptr, JsonSource(), KeyedSink({"n"})));
    Ok(driver->Pipe({"in"}, {records.begin(), records.begin() + cut}));
    Ok(driver->Pipe({"in"}, {records.begin() + cut, records.end()}));
    EXPECT_THAT(driver->Drain("out"),
                ElementsAre(records[0], records[1], TestRecord{"2", R"({"n":2})"}));
    EXPECT_THAT(DrainReasons(*driver), ElementsAre("sink@3 unencodable"));
  }
}

}  // namespace
}  // namespace tailrace::drivers
