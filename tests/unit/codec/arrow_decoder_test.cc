#include <cstdlib>
#include <filesystem>

#include <arrow/array/array_dict.h>
#include <arrow/array/array_run_end.h>
#include <arrow/array/util.h>
#include <arrow/extension/bool8.h>
#include <arrow/io/file.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/reader.h>
#include <arrow/ipc/writer.h>
#include <arrow/scalar.h>

#include "codec/arrow_joiner.h"
#include "tailrace/codec/arrow_ipc.h"
#include "tailrace/record/sink.h"
#include "unit/codec/codecs.h"
#include "unit/codec/random_rows.h"

namespace tailrace::codecs {
namespace {

using arrow::TimeUnit;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

std::string StreamOf(const arrow::RecordBatchVector& batches,
                     const std::shared_ptr<arrow::Schema>& schema = nullptr) {
  auto options = arrow::ipc::IpcWriteOptions::Defaults();
  options.emit_dictionary_deltas = true;
  const auto out = Ok(arrow::io::BufferOutputStream::Create());
  const auto writer =
      Ok(arrow::ipc::MakeStreamWriter(out, schema ? schema : batches[0]->schema(), options));
  for (const Batch& batch : batches) Ok(writer->WriteRecordBatch(*batch));
  Ok(writer->Close());
  return Ok(out->Finish())->ToString();
}

std::string Stream(const Strings& columns, const std::string& rows) {
  return StreamOf({BatchOf(Columns(columns), rows)});
}

Decoded DecodeArrow(const Values& values, ArrowDecoderOptions options = {}) {
  return Decode(*Ok(MakeArrowDecoder(std::move(options))), values);
}

Batch Coded(const std::string& indexes, const std::string& words) {
  return BatchOf(Ok(arrow::DictionaryArray::FromArrays(ArrayOf(arrow::int8(), indexes),
                                                       ArrayOf(arrow::utf8(), words))));
}

TEST(ArrowDecoder, ReadsEveryBatchOfEveryRecordAndPassesOverTombstones) {
  const auto n = Columns({"n int"});
  const Decoded decoded =
      DecodeArrow({StreamOf({BatchOf(n, "[[1], [2]]"), BatchOf(n, "[]"), BatchOf(n, "[[3]]")}),
                   std::nullopt, StreamOf({}, arrow::schema(n)), Stream({"n int"}, "[[null]]")});
  EXPECT_THAT(RowsOf(decoded.rows),
              ElementsAre(R"({"n":1})", R"({"n":2})", R"({"n":3})", R"({"n":null})"));
  EXPECT_THAT(decoded.record_of_row, ElementsAre(0, 0, 0, 3));
  EXPECT_THAT(ReasonsOf(decoded.faults), ElementsAre());
}

TEST(ArrowDecoder, KeepsItsColumnsForNoRecords) {
  const Decoded decoded = DecodeArrow({}, {.columns = Columns({"n int", "ids uuid[]"})});
  EXPECT_THAT(Declarations(*decoded.rows->schema()), ElementsAre("n integer", "ids uuid[]"));
  EXPECT_EQ(decoded.rows->num_rows(), 0);
}

TEST(ArrowDecoder, WritesOutDictionariesThatGrowOrAreReplaced) {
  const Decoded decoded =
      DecodeArrow({StreamOf({Coded("[0]", R"(["a"])"), Coded("[1, null]", R"(["a", "b"])"),
                             Coded("[0]", R"(["c"])")}),
                   StreamOf({Coded("[0]", R"(["d"])")})});
  EXPECT_TRUE(
      decoded.rows->Equals(*BatchOf(ArrayOf(arrow::utf8(), R"(["a", "b", null, "c", "d"])"))));
}

TEST(ArrowDecoder, ReadsBooleansThatAreStoredAsBytes) {
  const auto flags = arrow::ExtensionType::WrapArray(arrow::extension::bool8(),
                                                     ArrayOf(arrow::int8(), "[0, 2, null]"));
  EXPECT_THAT(RowsOf(DecodeArrow({StreamOf({BatchOf(flags)})}).rows),
              ElementsAre(R"({"v":false})", R"({"v":true})", R"({"v":null})"));
}

TEST(ArrowDecoder, NeverLendsOneRecordsDictionaryToAnother) {
  const Batch batch = Coded("[0]", R"(["private"])");
  const std::string without =
      Ok(arrow::ipc::SerializeSchema(*batch->schema()))->ToString() +
      Ok(arrow::ipc::SerializeRecordBatch(*batch, arrow::ipc::IpcWriteOptions()))->ToString();
  EXPECT_THAT(ReasonsOf(DecodeArrow({StreamOf({batch}), without}).faults),
              ElementsAre("1 malformed"));
}

TEST(ArrowDecoder, GrowsColumnsAndMatchesThemByNameInAnyCase) {
  const Decoded decoded =
      DecodeArrow({Stream({"id int", "s struct(a int)"}, "[[1, [2]]]"),
                   Stream({"note varchar", "ID bigint", "s struct(b varchar, a int)"},
                          R"([["new", 5000000000, ["x", 3]]])")});
  EXPECT_THAT(Declarations(*decoded.rows->schema()),
              ElementsAre("id bigint", "s struct(a integer, b varchar)", "note varchar"));
  EXPECT_THAT(RowsOf(decoded.rows),
              ElementsAre(R"({"id":1,"s":{"a":2,"b":null},"note":null})",
                          R"({"id":5000000000,"s":{"a":3,"b":"x"},"note":"new"})"));
}

TEST(ArrowDecoder, ABadRecordAddsNoColumn) {
  const Decoded decoded = DecodeArrow(
      {Stream({"id int"}, "[[1]]"), Stream({"id varchar", "extra int"}, R"([["x", 1]])")});
  EXPECT_THAT(Declarations(*decoded.rows->schema()), ElementsAre("id integer"));
  EXPECT_THAT(decoded.record_of_row, ElementsAre(0));
  EXPECT_THAT(ReasonsOf(decoded.faults), ElementsAre("1 mismatch"));
}

TEST(ArrowDecoder, StopsGrowingAtMaxColumns) {
  const Decoded decoded = DecodeArrow(
      {Stream({"a int"}, "[[1]]"), Stream({"b int", "c int"}, "[[1, 2]]")}, {.max_columns = 2});
  EXPECT_THAT(ReasonsOf(decoded.faults), ElementsAre("1 too_many_columns"));
}

TEST(ArrowDecoder, CountsFieldsThatAreNotDeclared) {
  const Decoded decoded = DecodeArrow({Stream({"extra int", "id int"}, "[[0, 1], [0, 2]]")},
                                      {.columns = Columns({"id bigint"}), .infer = false});
  EXPECT_THAT(RowsOf(decoded.rows), ElementsAre(R"({"id":1})", R"({"id":2})"));
  EXPECT_THAT(decoded.ignored_fields, ElementsAre(Pair("extra", 2)));
}

TEST(ArrowDecoder, ConvertsAValueOnlyIfItStaysTheSame) {
  const struct {
    Type from;
    std::string fits, unfit, column, want;
  } cases[] = {
      {arrow::int64(), "127", "128", "tinyint", "127"},
      {arrow::int64(), "1", "-1", "ubigint", "1"},
      {arrow::int64(), "9007199254740992", "9007199254740993", "double", "9007199254740992.0"},
      {arrow::int64(), "99", "100", "decimal(4,2)", "99.00"},
      {arrow::float64(), "2", "2.5", "bigint", "2"},
      {arrow::float64(), "0.5", "0.1", "float", "0.5"},
      {arrow::float64(), "1.25", "1.255", "decimal(4,2)", "1.25"},
      {arrow::decimal128(6, 3), R"("1.250")", R"("1.255")", "decimal(4,2)", "1.25"},
      {arrow::timestamp(TimeUnit::NANO), "1000", "1001", "timestamp",
       R"("1970-01-01T00:00:00.000001")"},
      {arrow::utf8(), R"("[1]")", R"("[1")", "json", "[1]"},
      {arrow::large_list(arrow::int64()), "[1]", "[1, 128]", "tinyint[]", "[1]"},
      {arrow::map(arrow::utf8(), arrow::int64()), R"([["k", 1]])", R"([["k", 128]])",
       "map(varchar, tinyint)", R"({"k":1})"},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.from->ToString() + " to " + c.column);
    const std::string good = StreamOf({BatchOf(ArrayOf(c.from, "[" + c.fits + "]"))});
    const std::string bad = StreamOf({BatchOf(ArrayOf(c.from, "[null, " + c.unfit + "]"))});
    const Decoded decoded = DecodeArrow({good, bad, good}, {.columns = Columns({"v " + c.column})});
    EXPECT_EQ(RowsOf(decoded.rows), Strings(2, "{\"v\":" + c.want + "}"));
    EXPECT_THAT(ReasonsOf(decoded.faults), ElementsAre("1 mismatch"));
    EXPECT_THAT(FirstDetail(decoded.faults), HasSubstr("column \"v\""));
  }
}

TEST(ArrowDecoder, RefusesAnotherKindOfValue) {
  for (const auto& [from, to] : {std::pair{"v boolean", "v int"},
                                 {"v timestamp", "v timestamptz"},
                                 {"v struct(a int, b int)", "v struct(a int)"}}) {
    const std::string value = std::string_view(from).contains("struct")    ? "[1, 2]"
                              : std::string_view(from).contains("boolean") ? "true"
                                                                           : "0";
    EXPECT_THAT(
        ReasonsOf(DecodeArrow({Stream({from}, "[[" + value + "]]")}, {Columns({to})}).faults),
        ElementsAre("0 mismatch"))
        << from;
  }
}

TEST(ArrowDecoder, RefusesANullInARequiredColumn) {
  const Decoded decoded = DecodeArrow({Stream({"id int"}, "[[1], [null]]"),
                                       Stream({"id int"}, "[[2]]"), Stream({"other int"}, "[[3]]")},
                                      {.columns = Columns({"id int not null"}), .infer = false});
  EXPECT_THAT(RowsOf(decoded.rows), ElementsAre(R"({"id":2})"));
  EXPECT_THAT(ReasonsOf(decoded.faults), ElementsAre("0 missing_value", "2 missing_value"));
}

TEST(ArrowDecoder, HeedsTheTagsOfATableButNotThoseOfARecord) {
  const auto table =
      arrow::schema({WithTag(arrow::Field("id", arrow::int8()), kFixedTypeTag, "it is too large"),
                     WithTag(arrow::Field("n", arrow::int8()), kHasDefaultTag, "true")});
  const Decoded decoded = Decode(*Ok(MakeArrowDecoder()),
                                 Values{Stream({"id int"}, "[[1]]"), Stream({"id int"}, "[[300]]"),
                                        Stream({"id tinyint", "n tinyint"}, "[[2, null]]")},
                                 table);
  EXPECT_THAT(RowsOf(decoded.rows), ElementsAre(R"({"id":1,"n":null,"__absent_n":true})",
                                                R"({"id":2,"n":null,"__absent_n":false})"));
  EXPECT_THAT(FirstDetail(decoded.faults), HasSubstr("it is too large"));

  const Decoded inferred = DecodeArrow({StreamOf({BatchOf(table->fields(), "[[1, 2]]")})});
  EXPECT_EQ(TagOf(*inferred.rows->schema()->field(0), kFixedTypeTag), "");
}

TEST(ArrowDecoder, EscapesReservedNamesWithoutACollision) {
  const Decoded decoded = DecodeArrow({Stream({"__key int", "__payload___key int"}, "[[1, 2]]")});
  EXPECT_THAT(RowsOf(decoded.rows),
              ElementsAre(R"({"__payload___key":1,"__payload___payload___key":2})"));
  EXPECT_EQ(TagOf(*decoded.rows->schema()->field(0), "krabka.payload.name"), "__key");
}

TEST(ArrowDecoder, RefusesNamesThatDifferOnlyInCase) {
  EXPECT_THAT(ReasonsOf(DecodeArrow({Stream({"a int", "A int"}, "[[1, 2]]")}).faults),
              ElementsAre("0 duplicate_field"));
  EXPECT_THAT(MakeArrowDecoder({Columns({"a int", "A int"})}).status(), IsConfigFault("\"A\""));
}

TEST(ArrowDecoder, SetsAsideOnlyTheInvalidStreams) {
  const std::string good = Stream({"s varchar"}, R"([["abcde"], ["fg"]])");
  const auto with = [&](std::string_view old_bytes, std::string_view new_bytes) {
    return std::string(good).replace(good.rfind(old_bytes), old_bytes.size(), new_bytes);
  };
  using namespace std::string_view_literals;
  for (const std::string& bad :
       {std::string(), std::string("{\"s\":1}"), "ARROW1" + good, good.substr(0, good.size() - 12),
        good + "x", good + good,
        with("abc",
             "a\xff"
             "c"),
        with("ef", "\xc3\xa9"),  // Valid as a whole, but cut between two rows.
        with("\5\0\0\0\7\0\0\0"sv, "\5\0\0\0\7\1\0\0"sv),
        with("\5\0\0\0\7\0\0\0"sv, "\10\0\0\0\7\0\0\0"sv)}) {
    const Decoded decoded = DecodeArrow({good, bad, good});
    EXPECT_THAT(decoded.record_of_row, ElementsAre(0, 0, 2, 2));
    EXPECT_THAT(ReasonsOf(decoded.faults), ElementsAre("1 malformed"));
    EXPECT_FALSE(DeserializeBatch(bad).ok());
  }
  EXPECT_THAT(FirstDetail(DecodeArrow({"ARROW1"}).faults), HasSubstr("streaming format"));
  const auto big_endian = arrow::schema(Columns({"n int"}), arrow::Endianness::Big);
  EXPECT_THAT(FirstDetail(DecodeArrow({StreamOf({}, big_endian)}).faults), HasSubstr("big-endian"));
}

// It takes the undefined-behaviour sanitizer to see a misaligned load.
TEST(ArrowDecoder, ReadsViewsAtAnyAddress) {
  const auto type = arrow::large_list_view(arrow::utf8_view());
  const std::string stream = StreamOf({BatchOf(ArrayOf(type, R"([["longer than a view"]])"))});
  for (size_t shift = 1; shift < 8; ++shift) {
    EXPECT_THAT(RowsOf(DecodeArrow({std::string(shift, 'x'), stream}).rows),
                ElementsAre(R"({"v":["longer than a view"]})"));
  }
}

TEST(ArrowDecoder, RefusesASmallRecordThatStandsForAHugeOne) {
  const auto zeros = Ok(arrow::MakeArrayFromScalar(arrow::Int64Scalar(0), 100'000));
  const auto word = ArrayOf(arrow::utf8(), "[\"" + std::string(1000, 'w') + "\"]");
  const std::string values[] = {
      Ok(SerializeBatch(*BatchOf(zeros), ArrowCompression::kZstd)),
      StreamOf({BatchOf(Ok(arrow::DictionaryArray::FromArrays(zeros->Slice(0, 1000), word)))}),
      StreamOf({BatchOf(
          Ok(arrow::RunEndEncodedArray::Make(1000, ArrayOf(arrow::int32(), "[1000]"), word)))})};
  for (const std::string& value : values) {
    EXPECT_THAT(ReasonsOf(DecodeArrow({value}, {.limits = {.max_bytes = 500'000}}).faults),
                ElementsAre("0 too_large"));
    EXPECT_THAT(ReasonsOf(DecodeArrow({value}).faults), ElementsAre());
  }
  const auto nulls = std::make_shared<arrow::NullArray>(INT32_MAX);
  EXPECT_THAT(ReasonsOf(DecodeArrow({StreamOf({BatchOf(nulls)})}).faults),
              ElementsAre("0 too_large"));
}

TEST(ArrowDecoder, CountsRowsOverAllOfARecordsBatches) {
  const Batch two = BatchOf(Columns({"n int"}), "[[1], [2]]");
  const Decoded decoded =
      DecodeArrow({StreamOf({two}), StreamOf({two, two}), StreamOf({two, two, two})},
                  {.limits = {.max_rows = 4}});
  EXPECT_THAT(ReasonsOf(decoded.faults), ElementsAre("2 too_large"));
  EXPECT_THAT(FirstDetail(decoded.faults), HasSubstr("4 rows"));
}

TEST(ArrowDecoder, BoundsTheCopiesOfAKeyAndAWholeBatch) {
  const auto decoder = Ok(MakeArrowDecoder({Columns({"v boolean"})}));
  const std::string value =
      StreamOf({BatchOf(Ok(arrow::MakeArrayFromScalar(arrow::BooleanScalar(true), 100'000)))});
  const auto decode = [&](int records, int key_bytes) {
    RecordsBuilder builder;
    while (builder.size() < records) builder.Append({std::string(key_bytes, 'k'), value});
    return decoder->Decode(builder.Finish({}), decoder->columns(), Growth::kAsk);
  };
  EXPECT_THAT(ReasonsOf(Ok(decode(2, 3000)).faults), ElementsAre("0 too_large", "1 too_large"));
  EXPECT_EQ(Ok(decode(1, 2000)).rows->num_rows(), 100'000);
  EXPECT_TRUE(decode(2, 2000).status().IsCapacityError());
}

TEST(ArrowDecoder, RandomRowsComeBackHoweverTheyAreCut) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    std::mt19937_64 random(seed);
    const Batch rows = MakeRandomRows(random, 100, /*nested=*/seed % 2 == 0).batch;
    Values values;
    for (int64_t row = 0; row < rows->num_rows();) {
      arrow::RecordBatchVector batches(random() % 4 == 0 ? 3 : 1);
      for (Batch& batch : batches) {
        batch = rows->Slice(row, static_cast<int64_t>(random() % (2 + seed % 20)));
        row += batch->num_rows();
      }
      values.emplace_back(StreamOf(batches));
    }
    ASSERT_TRUE(DecodeArrow(values).rows->Equals(*rows)) << "seed " << seed;
  }
}

TEST(ArrowDecoder, ADamagedRecordIsReadAsItIsAloneAndSparesItsNeighbours) {
  int refused = 0;
  for (uint64_t seed = 0; seed < 40; ++seed) {
    std::mt19937_64 random(seed);
    const Batch rows = MakeRandomRows(random, 12, /*nested=*/seed % 2 == 0).batch;
    const auto decoder =
        Ok(MakeArrowDecoder({.columns = rows->schema()->fields(), .infer = false}));
    const std::string good = StreamOf({rows});
    for (int round = 0; round < 100; ++round) {
      SCOPED_TRACE(testing::Message() << "seed " << seed << " round " << round);
      std::string bad = good;
      bad[random() % bad.size()] = static_cast<char>(random() % 2 == 0 ? random() : random() % 9);
      if (random() % 10 == 0) bad.resize(random() % bad.size());
      const Decoded alone = Decode(*decoder, Values{bad});
      const Decoded decoded = Decode(*decoder, Values{good, bad, good});
      refused += static_cast<int>(alone.faults.size());
      ASSERT_EQ(decoded.faults.size(), alone.faults.size());
      const Batch want = Ok(arrow::ConcatenateRecordBatches({rows, alone.rows, rows}));
      ASSERT_EQ(RowsOf(decoded.rows), RowsOf(want));
    }
  }
  EXPECT_GT(refused, 1000);
}

TEST(ArrowJoiner, TakesStreamsLikeItsModelAndNoOthers) {
  const Strings columns = {"id bigint", "ok boolean", "s struct(tags varchar[], d decimal(4,2))"};
  const std::string model = Stream(columns, R"([[1, true, [["a"], "1.50"]]])");
  const auto read = Ok(ArrowStreamReader({}).Read(arrow::Buffer::FromString(model)));
  auto joiner = ArrowJoiner::Make(model, read, {});
  ASSERT_TRUE(joiner);
  EXPECT_TRUE(joiner->Add(model));
  EXPECT_FALSE(joiner->Add(Stream({"id bigint"}, "[[1]]")));
  EXPECT_FALSE(joiner->Add(Ok(SerializeBatch(*read.batches[0], ArrowCompression::kLz4))));
  EXPECT_TRUE(
      joiner->Add(Stream(columns, R"([[null, false, [["b", null], null]], [3, null, null]])")));
  EXPECT_THAT(RowsOf(Ok(std::move(*joiner).Finish()).batches[0]),
              ElementsAre(R"({"id":1,"ok":true,"s":{"tags":["a"],"d":1.50}})",
                          R"({"id":null,"ok":false,"s":{"tags":["b",null],"d":null}})",
                          R"({"id":3,"ok":null,"s":null})"));
}

TEST(ArrowSerde, RoundTripsABatchWithItsDictionaries) {
  const Batch batch = Coded("[1, 0]", R"(["a", "b"])");
  for (const auto compression :
       {ArrowCompression::kNone, ArrowCompression::kLz4, ArrowCompression::kZstd}) {
    EXPECT_TRUE(Ok(DeserializeBatch(Ok(SerializeBatch(*batch, compression))))->Equals(*batch));
  }
}

TEST(ArrowSerde, ReadsEveryBatchAndNeedsOne) {
  const Batch batch = BatchOf(Columns({"n int"}), "[[1]]");
  EXPECT_EQ(Ok(DeserializeBatch(StreamOf({batch, batch})))->num_rows(), 2);
  EXPECT_THAT(DeserializeBatch(StreamOf({}, batch->schema())).status().message(),
              HasSubstr("no batch"));
}

/// A value in words that do not depend on its layout, by way of Arrow's scalars alone.
std::string Spell(const arrow::Scalar& value) {
  if (const auto* coded = dynamic_cast<const arrow::DictionaryScalar*>(&value)) {
    return Spell(*Ok(coded->GetEncodedValue()));
  }
  if (!value.is_valid) return "null";
  if (const auto* run = dynamic_cast<const arrow::RunEndEncodedScalar*>(&value)) {
    return Spell(*run->value);
  }
  if (const auto* extension = dynamic_cast<const arrow::ExtensionScalar*>(&value)) {
    return Spell(*extension->value);
  }
  if (const auto* choice = dynamic_cast<const arrow::UnionScalar*>(&value)) {
    return Spell(*choice->child_value());
  }
  std::string text = "(";
  if (const auto* list = dynamic_cast<const arrow::BaseListScalar*>(&value)) {
    for (int64_t item = 0; item < list->value->length(); ++item) {
      text += Spell(*Ok(list->value->GetScalar(item)));
    }
  } else if (const auto* members = dynamic_cast<const arrow::StructScalar*>(&value)) {
    for (const auto& member : members->value) text += Spell(*member);
  } else {
    text += dynamic_cast<const arrow::internal::PrimitiveScalarBase&>(value).view();
  }
  return text + ")";
}

Strings SpellColumn(const arrow::RecordBatchVector& batches, const std::string& name) {
  Strings values;
  for (const Batch& batch : batches) {
    const auto column = batch->GetColumnByName(name);
    for (int64_t row = 0; row < batch->num_rows(); ++row) {
      values.push_back(column ? Spell(*Ok(column->GetScalar(row))) : "null");
    }
  }
  return values;
}

TEST(ArrowCorpus, EveryStreamDecodesToWhatArrowReadsAndEncodesAgain) {
  const char* data = std::getenv("TAILRACE_TEST_DATA");
  ASSERT_NE(data, nullptr) << "Set TAILRACE_TEST_DATA to the folder of public test files.";
  int files = 0;
  for (const auto& file :
       std::filesystem::directory_iterator(std::filesystem::path(data) / "arrow-ipc")) {
    SCOPED_TRACE(file.path().filename());
    ++files;
    const auto input = Ok(arrow::io::ReadableFile::Open(file.path()));
    const auto reader = Ok(arrow::ipc::RecordBatchStreamReader::Open(input));
    const auto want = Ok(reader->ToRecordBatches());
    const std::string value = Ok(input->ReadAt(0, Ok(input->GetSize())))->ToString();
    const Decoded decoded = DecodeArrow({value, value});
    if (file.path().stem() == "generated_duplicate_fieldnames") {
      EXPECT_THAT(ReasonsOf(decoded.faults), ElementsAre("0 duplicate_field", "1 duplicate_field"));
      continue;
    }
    EXPECT_EQ(FirstDetail(decoded.faults), "no fault");
    const Batch again = DecodeArrow(ValuesOf(Encode(*MakeArrowEncoder(), decoded.rows))).rows;
    auto twice = want;
    twice.append_range(want);
    for (const std::string& name : reader->schema()->field_names()) {
      EXPECT_TRUE(SpellColumn({decoded.rows}, name) == SpellColumn(twice, name)) << name;
      EXPECT_TRUE(SpellColumn({again}, name) == SpellColumn(twice, name)) << name;
    }
    for (const Batch& batch : want) EXPECT_EQ(std::ssize(RowsOf(batch)), batch->num_rows());
  }
  EXPECT_GT(files, 30);
}

}  // namespace
}  // namespace tailrace::codecs
