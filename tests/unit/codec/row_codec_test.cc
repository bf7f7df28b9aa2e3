#include "tailrace/codec/row_codec.h"

#include <arrow/array/builder_primitive.h>
#include <fmt/format.h>

#include "unit/codec/codecs.h"

namespace tailrace::codecs {
namespace {

using testing::ElementsAre;

/// Digits, after which it writes the topic and the headers' keys. 0 is a tombstone.
class NumberSerde : public Serde<int> {
 public:
  arrow::Result<int> Deserialize(const SerdeContext& context,
                                 std::string_view value) const override {
    if (value == "outage") return Retryable("the registry is down");
    if (value == "refused") return arrow::Status::Invalid("no number");
    if (value == "context") return context.topic.size() * 10 + context.headers.size();
    return std::stoi(std::string(value));
  }

  arrow::Result<std::optional<std::string>> Serialize(const SerdeContext& context,
                                                      const int& row) const override {
    if (row == 0) return std::nullopt;
    if (row == -1) throw std::runtime_error("negative");
    if (row == -2) return Retryable("the registry is down");
    std::string text = fmt::format("{} {}", row, context.topic);
    for (const Header& header : context.headers) text += fmt::format(" {}", header.key);
    return text;
  }
};

/// Fails on any batch that holds 13, and loses 99.
class NumberBridge : public RowBridge<int> {
 public:
  explicit NumberBridge(const std::string& name, const Type& declared)
      : name_(name), columns_(arrow::schema({arrow::field(name, declared)})) {}

  std::shared_ptr<arrow::Schema> columns() const override { return columns_; }

  arrow::Result<Batch> ToBatch(const std::vector<int>& rows) const override {
    arrow::Int32Builder builder;
    for (const int row : rows) {
      if (row == 13) throw std::runtime_error("unlucky");
      if (row != 99) ARROW_RETURN_NOT_OK(builder.Append(row));
    }
    return BatchOf(Ok(builder.Finish()))->RenameColumns({name_});
  }

  arrow::Result<std::vector<int>> ToRows(const arrow::RecordBatch& batch) const override {
    std::vector<int> rows;
    for (const auto row : static_cast<const arrow::Int32Array&>(*batch.column(0))) {
      if (row == 13) return arrow::Status::Invalid("unlucky");
      if (row != 99) rows.push_back(*row);
    }
    return rows;
  }

 private:
  std::string name_;
  std::shared_ptr<arrow::Schema> columns_;
};

RowCodec Numbers(const std::string& name = "n", const Type& declared = arrow::int32()) {
  return MakeRowCodec<int>(std::make_shared<NumberSerde>(),
                           std::make_shared<NumberBridge>(name, declared));
}

arrow::Status Decoding(const RowCodec& codec, const Values& values) {
  return codec.decoder->Decode(RecordsOf(values), codec.decoder->columns(), Growth::kAsk).status();
}

arrow::Result<Encoded> Encoding(const std::string& rows) {
  return Numbers().encoder->Encode({"out", BatchOf(ArrayOf(arrow::int32(), rows))});
}

TEST(RowCodec, DecodesOneRowPerRecordAndSetsAsideOnlyTheBadOnes) {
  const Decoded decoded =
      Decode(*Numbers().decoder, Values{"1", std::nullopt, "13", "throws", "2", "refused", "3"});
  EXPECT_THAT(RowsOf(decoded.rows), ElementsAre(R"({"n":1})", R"({"n":2})", R"({"n":3})"));
  EXPECT_THAT(decoded.record_of_row, ElementsAre(0, 4, 6));
  EXPECT_THAT(ReasonsOf(decoded.faults), ElementsAre("2 mismatch", "3 malformed", "5 malformed"));
  EXPECT_EQ(FirstDetail(decoded.faults), "the row bridge failed: unlucky");
}

TEST(RowCodec, KeepsItsColumnsForNoRecordsAndEscapesReservedNames) {
  EXPECT_THAT(Declarations(*Decode(*Numbers().decoder, Values{}).rows->schema()),
              ElementsAre("n integer"));
  EXPECT_THAT(RowsOf(Decode(*Numbers("__key").decoder, Values{"1"}).rows),
              ElementsAre(R"({"__payload___key":1})"));
}

TEST(RowCodec, EncodesOneRecordPerRowAndSetsAsideOnlyTheBadOnes) {
  const Encoded encoded = Ok(Encoding("[1, 13, 0, -1, 2]"));
  EXPECT_EQ(ValuesOf(encoded), (Values{"1 out", std::nullopt, "2 out"}));
  EXPECT_THAT(encoded.row_of_value, ElementsAre(0, 2, 4));
  EXPECT_THAT(ReasonsOf(encoded.faults), ElementsAre("1 unencodable", "3 unencodable"));
}

TEST(RowCodec, GivesTheSerdeTheTopicAndEachRecordsHeaders) {
  RecordsBuilder builder;
  builder.Append({.value = "context", .headers = EncodeHeaders({{{"a", "1"}, {"b", {}}}})});
  builder.Append({.value = "context"});
  const Records records = builder.Finish({"four", 0});
  const Batch rows = Decode(*Numbers().decoder, records).rows;
  EXPECT_EQ(ValuesOf(Ok(Numbers().encoder->Encode({"out", rows, records.columns().headers}))),
            (Values{"42 out a b", "40 out"}));
}

TEST(RowCodec, NeverBlamesAnOutageOnARecord) {
  EXPECT_EQ(FailureOf(Decoding(Numbers(), {"1", "outage"})), Failure::kRetryable);
  EXPECT_EQ(FailureOf(Encoding("[1, -2]").status()), Failure::kRetryable);
}

TEST(RowCodec, RefusesABridgeThatLosesRowsOrBreaksItsSchema) {
  EXPECT_THAT(Decoding(Numbers(), {"1", "99"}), IsConfigFault("given 2 rows and returned 1"));
  EXPECT_THAT(Encoding("[1, 99]").status(), IsConfigFault("given 2 rows and returned 1"));
  EXPECT_THAT(Decoding(Numbers("n", arrow::utf8()), {"1"}), IsConfigFault("columns()"));
}

}  // namespace
}  // namespace tailrace::codecs
