#include "fuzz/decoding.h"

#include <algorithm>
#include <functional>
#include <ranges>

#include <arrow/array.h>
#include <arrow/compare.h>
#include <arrow/extension/json.h>
#include <arrow/extension/uuid.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/writer.h>
#include <arrow/json/from_string.h>
#include <arrow/record_batch.h>
#include <arrow/util/compression.h>

#include "base/text.h"
#include "codec/connect/table_columns.h"
#include "record/types.h"
#include "tailrace/codec/json_encoder.h"
#include "tailrace/record/metadata.h"

namespace tailrace::fuzz {
namespace {

bool IsBad(const Decoded& decoded, int64_t record) {
  return std::ranges::contains(decoded.faults, record, &Faults::Fault::index);
}

Batch RowsOfRecord(const Decoded& decoded, int32_t record) {
  const auto rows = std::ranges::equal_range(decoded.record_of_row, record);
  const Batch own =
      decoded.rows->Slice(rows.begin() - decoded.record_of_row.begin(), std::ssize(rows));
  // A connector's own column is read from the clock.
  const int clock = own->schema()->GetFieldIndex(connect::kInsertedAt);
  return clock < 0 ? own : Must(own->RemoveColumn(clock));
}

void CheckShape(const Decoded& decoded, int64_t records) {
  Require(decoded.rows != nullptr, "rows, once the columns are settled");
  Must(decoded.rows->ValidateFull());
  const auto& sources = decoded.record_of_row;
  Require(std::ssize(sources) == decoded.rows->num_rows(), "a record for each row");
  Require(std::ranges::is_sorted(sources), "rows in their records' order");
  Require(sources.empty() || (sources.front() >= 0 && sources.back() < records), "real records");
  int64_t last = -1;
  for (const auto& fault : decoded.faults) {
    Require(std::exchange(last, fault.index) < fault.index && last < records, "faults in order");
    Require(!std::ranges::binary_search(sources, fault.index), "no row from a bad record");
    const std::string& detail = decoded.faults.detail(fault);
    Require(!detail.empty() && IsUtf8(detail), "a detail in UTF-8, not " + Quoted(detail));
  }
}

/// Whatever was decoded, a sink can be handed it.
void CheckWritable(const Batch& rows) {
  constexpr int64_t kEnoughRows = 16;
  const auto encoder = MakeJsonEncoder();
  const Batch named = WithPayloadNames(*rows->Slice(0, kEnoughRows));
  if (!Accepted(encoder->Check(*named->schema()))) return;
  const Encoded encoded = Must(encoder->Encode({.rows = named}));
  Require(encoded.values->length() + encoded.faults.size() == named->num_rows(),
          "each row written or bad");
  for (const auto text : *encoded.values) {
    const auto json = ReferenceJson(*text);
    Require(!json || json->is_object(), "JSON from the encoder, not " + Printable(*text));
  }
}

std::string StreamOf(const arrow::ArrayVector& columns, bool compressed) {
  arrow::FieldVector fields;
  for (const auto& column : columns) {
    fields.push_back(arrow::field({static_cast<char>('a' + fields.size())}, column->type()));
  }
  const auto batch = arrow::RecordBatch::Make(arrow::schema(fields), columns[0]->length(), columns);
  arrow::ipc::IpcWriteOptions options{.use_threads = false};
  if (compressed) options.codec = Must(arrow::util::Codec::Create(arrow::Compression::LZ4_FRAME));
  const auto sink = Must(arrow::io::BufferOutputStream::Create());
  Must(arrow::ipc::WriteRecordBatchStream({batch}, options, sink.get()));
  return Must(sink->Finish())->ToString();
}

}  // namespace

Records RecordsOf(const Strings& values, std::optional<std::string_view> key) {
  RecordsBuilder records;
  for (const std::string& value : values) {
    records.Append({.key = key, .value = value, .timestamp_ms = 1, .offset = records.size()});
  }
  return records.Finish({"in", 0});
}

Decoded DecodeChecked(const Decoder& decoder, const Records& records,
                      RowsPerRecord rows_per_record) {
  auto schema = decoder.columns();
  Decoded decoded = Must(decoder.Decode(records, schema, Growth::kAsk));
  if (decoded.wants_columns) {
    schema = Must(decoder.Propose({&records, 1}, schema));
    decoded = Must(decoder.Decode(records, schema, Growth::kSettled));
  }
  CheckShape(decoded, records.size());
  CheckWritable(decoded.rows);
  for (int32_t record = 0; record < records.size(); ++record) {
    const Batch rows = RowsOfRecord(decoded, record);
    if (rows_per_record == RowsPerRecord::kOne) {
      Require(rows->num_rows() == (IsBad(decoded, record) ? 0 : 1), "a row or a bad record");
    }
    if (records.size() == 1) break;
    // A copy, so that the sanitizer sees a read past it.
    RecordsBuilder copy;
    copy.Append(records[record]);
    const Decoded alone =
        Must(decoder.Decode(copy.Finish(records.origin()), schema, Growth::kSettled));
    CheckShape(alone, 1);
    Require(IsBad(alone, 0) == IsBad(decoded, record), "one verdict, alone or in a batch");
    Require(SameRows(*RowsOfRecord(alone, 0), *rows), "the same rows, alone or in a batch");
  }
  return decoded;
}

bool SameRows(const arrow::RecordBatch& left, const arrow::RecordBatch& right) {
  if (left.num_rows() == 0) return right.num_rows() == 0;
  return left.Equals(right, arrow::EqualOptions().nans_equal(true).signed_zeros_equal(false));
}

arrow::FieldVector ColumnsOf(std::string_view declarations) {
  arrow::FieldVector columns;
  for (const auto line : std::views::split(declarations, '\n')) {
    const auto column = ParseColumn(std::string_view(line));
    if (Accepted(column.status())) columns.push_back(*column);
  }
  return columns;
}

std::shared_ptr<Registry> RegistryOf(const std::vector<RegisteredSchema>& schemas) {
  auto registry = Must(Registry::Make({}));
  int32_t number = 0;
  for (RegisteredSchema schema : schemas) {
    schema.number = ++number;
    schema.guid.assign(16, static_cast<char>(number));
    registry->Seed(std::move(schema));
  }
  return registry;
}

Strings SampleStreams() {
  using namespace arrow;
  const auto of = [](const std::shared_ptr<DataType>& type, const std::string& values) {
    return Must(json::ArrayFromJSONString(type, values));
  };
  const std::string numbers = "[1, null, 3]";
  const std::string words = R"(["a", null, "longer than a view"])";
  const std::string lists = "[[1, null], null, []]";
  const FieldVector members{field("n", int32()), field("s", utf8())};
  const std::vector<ArrayVector> samples = {
      {of(int64(), numbers), of(utf8(), words), of(boolean(), "[true, null, false]")},
      {of(uint8(), numbers), of(large_binary(), words)},
      {of(float32(), numbers), of(utf8_view(), words)},
      {of(float16(), numbers), of(null(), "[null, null, null]")},
      {of(decimal128(10, 2), R"(["1.50"])"), of(decimal256(50, 0), R"(["7"])")},
      {of(timestamp(TimeUnit::NANO, "UTC"), numbers), of(date64(), "[0, null, 86400000]")},
      {of(time32(TimeUnit::SECOND), numbers), of(duration(TimeUnit::MILLI), numbers)},
      {of(month_day_nano_interval(), "[[1, 2, 3]]"), of(date32(), "[1]")},
      {of(list(int32()), lists), of(large_list_view(int8()), lists)},
      {of(fixed_size_list(int16(), 2), "[[1, 2], null]")},
      {of(struct_(members), R"([[1, "a"], null])")},
      {of(map(utf8(), list(int32())), R"([[["k", [1]]], null])")},
      {of(dense_union(members), R"([[0, 1], [1, "a"]])")},
      {of(sparse_union(members), R"([[0, 1], [1, "a"]])")},
      {Must(json::DictArrayFromJSONString(dictionary(int8(), utf8()), "[2, null, 0]", words))},
      {Must(RunEndEncodedArray::Make(6, of(int32(), "[1, 3, 6]"), of(utf8(), words)))},
      {ExtensionType::WrapArray(extension::json(), of(utf8(), R"(["[1]"])")),
       ExtensionType::WrapArray(extension::uuid(),
                                of(fixed_size_binary(16), R"(["0123456789abcdef"])"))},
  };
  Strings streams{StreamOf(samples[0], /*compressed=*/true)};
  for (const auto& columns : samples) streams.push_back(StreamOf(columns, /*compressed=*/false));
  return streams;
}

std::optional<nlohmann::json> ReferenceJson(std::string_view text) {
  nlohmann::json malformed(nlohmann::json::value_t::discarded);
  // It would take a NUL for the end.
  if (text.contains('\0')) return malformed;
  try {
    return nlohmann::json::parse(text);
  } catch (const nlohmann::json::out_of_range&) {
    return std::nullopt;
  } catch (const nlohmann::json::parse_error&) {
    return malformed;
  }
}

}  // namespace tailrace::fuzz
