#include "cli/display.h"

#include <arrow/record_batch.h>
#include <arrow/table.h>
#include <arrow/util/base64.h>
#include <fmt/chrono.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "cli/console.h"
#include "pipeline/json_text.h"

namespace tailrace::cli {
namespace {

constexpr std::string_view kNullCell = "NULL";

/// `"name":"text"`, or `"name_base64":"..."` for bytes that are not UTF-8.
std::string BytesMember(std::string_view name, std::optional<std::string_view> bytes) {
  if (!bytes) return fmt::format("\"{}\":null", name);
  if (IsUtf8(*bytes)) return fmt::format("\"{}\":{}", name, JsonString(*bytes));
  return fmt::format("\"{}_base64\":\"{}\"", name, arrow::util::base64_encode(*bytes));
}

std::string HeadersJson(const RecordView& record) {
  std::vector<Header> headers;
  DecodeHeaders(record.headers, headers);
  std::vector<std::string> items;
  items.reserve(headers.size());
  for (const Header& header : headers) {
    items.push_back(fmt::format("{{{},{}}}", BytesMember("key", header.key),
                                BytesMember("value", header.value)));
  }
  return fmt::format("[{}]", fmt::join(items, ","));
}

std::string WhyJson(const Shown& shown) {
  return fmt::format(R"("reason":{},"detail":{})", JsonString(shown.reason),
                     JsonString(shown.detail));
}

std::string TimeCell(int64_t timestamp_ms) {
  constexpr int64_t kYear10000Ms = 253'402'300'800'000;
  if (timestamp_ms < 0 || timestamp_ms >= kYear10000Ms) return fmt::to_string(timestamp_ms);
  return fmt::format("{:%FT%T}Z", std::chrono::sys_time(std::chrono::milliseconds(timestamp_ms)));
}

}  // namespace

std::string BytesCell(std::optional<std::string_view> bytes) {
  return std::string(bytes.value_or(kNullCell));
}

void AddToGrid(const Shown& shown, const RecordView* record, int32_t partition, Grid::Cells before,
               Grid& grid) {
  if (shown.kind == Shown::Kind::kRow) {
    for (UntypedField& field : FieldsOf(shown.json)) {
      if (field.value.kind == UntypedValue::Kind::kNull) field.value.text = kNullCell;
      before.emplace_back(std::move(field.name), std::move(field.value.text));
    }
    return grid.AddRow(before);
  }
  const bool is_bad = shown.kind == Shown::Kind::kBad;
  std::string note = is_bad ? "(bad record" : "(tombstone";
  if (record && record->offset != kNoOffset) {
    note += fmt::format(" at partition {} offset {}", partition, record->offset);
  }
  if (record && record->key) note += ", key " + Quoted(*record->key);
  if (is_bad) note += fmt::format(", {}: {}", shown.reason, shown.detail);
  if (is_bad && record) note += ". Value: " + Quoted(record->value.value_or(""));
  grid.AddNote(note + ")");
}

std::string RowJson(const Shown& shown, const RecordView* record, int32_t partition) {
  if (shown.kind == Shown::Kind::kRow) return shown.json;
  return fmt::format("{{\"{}\":{}}}",
                     shown.kind == Shown::Kind::kBad ? "__bad_record" : "__tombstone",
                     record ? EnvelopeJson(shown, *record, partition) : "{" + WhyJson(shown) + "}");
}

std::string EnvelopeJson(const Shown& shown, const RecordView& record, int32_t partition) {
  std::string json = "{";
  if (record.offset != kNoOffset) {
    json += fmt::format(R"("partition":{},"offset":{},)", partition, record.offset);
  }
  json += fmt::format(R"("timestamp":{},{},"headers":{},)", record.timestamp_ms,
                      BytesMember("key", record.key), HeadersJson(record));
  if (shown.kind == Shown::Kind::kRow) return json + "\"value\":" + shown.json + "}";
  if (shown.kind == Shown::Kind::kTombstone) return json + R"("value":null,"tombstone":true})";
  return json + BytesMember("value", record.value) + "," + WhyJson(shown) + "}";
}

Grid::Cells MetadataCells(const RecordView& record, int32_t partition) {
  return {{"__partition", fmt::to_string(partition)},
          {"__offset", fmt::to_string(record.offset)},
          {"__timestamp", TimeCell(record.timestamp_ms)},
          {"__key", BytesCell(record.key)},
          {"__headers", HeadersJson(record)}};
}

arrow::Result<std::vector<Shown>> ShowTable(const arrow::Table& table) {
  ARROW_ASSIGN_OR_RAISE(const auto batch, table.CombineChunksToBatch());
  return ShowRows(batch);
}

}  // namespace tailrace::cli
