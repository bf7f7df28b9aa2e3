#include "pipeline/shown.h"

#include <algorithm>

#include <arrow/record_batch.h>

#include "pipeline/codecs.h"
#include "pipeline/json_text.h"
#include "tailrace/codec/json_encoder.h"
#include "tailrace/record/metadata.h"

namespace tailrace {
namespace {

Shown Bad(Reason reason, std::string detail) {
  return {.kind = Shown::Kind::kBad,
          .reason = std::string(ReasonName(reason)),
          .detail = std::move(detail)};
}

Shown Row(std::string_view json) {
  Shown row{.json = std::string(json)};
  // In valid JSON a raw line break is only ever space between tokens.
  if (json.contains('\n') || json.contains('\r')) {
    std::erase_if(row.json, [](char letter) { return letter == '\n' || letter == '\r'; });
  }
  return row;
}

/// For rows whose one column holds what should be JSON.
std::vector<Shown> ShowAsJson(const arrow::RecordBatch& rows, bool framed) {
  const arrow::BinaryArray values(rows.column_data(0));
  std::vector<Shown> shown;
  shown.reserve(values.length());
  for (int64_t row = 0; row < values.length(); ++row) {
    std::string_view json = values.GetView(row);
    if (framed && FrameBytes(json) < json.size()) json.remove_prefix(FrameBytes(json));
    const auto why = WhyNotJson(json);
    shown.push_back(why ? Bad(Reason::kMalformed, "not valid JSON: " + *why) : Row(json));
  }
  return shown;
}

/// How many records from `start` on are decoded together. Each keeps the columns of its own schema,
/// so that none is made to fit another's.
int64_t RunFrom(const Records& records, int64_t start, Format format) {
  if (format == Format::kArrow) return 1;
  const auto frame_of = [&](int64_t index) {
    const std::string_view value = records[index].value.value_or("");
    const size_t path_bytes = format == Format::kProtobuf ? 1 : 0;
    const std::string_view frame = value.substr(0, FrameBytes(value) + path_bytes);
    const bool is_whole = FrameBytes(value) > 0 && (path_bytes == 0 || frame.ends_with('\0')) &&
                          !records[index].headers.contains(FrameHeader(Part::kValue));
    return is_whole ? frame : "";
  };
  const std::string_view frame = frame_of(start);
  int64_t end = start + 1;
  while (end < records.size() && !frame.empty() && frame_of(end) == frame) ++end;
  return end - start;
}

}  // namespace

arrow::Status ShowRecords(
    const Records& records, const SourceSpec& source, const std::shared_ptr<Registry>& registry,
    const std::function<arrow::Status(const RecordView&, const Shown&)>& take) {
  const bool is_json = source.format == Format::kJson;
  const SourceSpec as_bytes{.format = Format::kBytes, .compression = source.compression};
  ARROW_ASSIGN_OR_RAISE(const auto decoder, DecoderFor(is_json ? as_bytes : source, registry));
  const auto show = [&](const Records& piece, const Decoded& decoded) -> arrow::Status {
    ARROW_ASSIGN_OR_RAISE(const std::vector<Shown> rows,
                          is_json ? ShowAsJson(*decoded.rows, registry != nullptr)
                                  : ShowRows(WithPayloadNames(*decoded.rows)));
    auto fault = decoded.faults.begin();
    size_t row = 0;
    for (int64_t index = 0; index < piece.size(); ++index) {
      const RecordView record = piece[index];
      if (!record.value) ARROW_RETURN_NOT_OK(take(record, {Shown::Kind::kTombstone}));
      if (fault != decoded.faults.end() && fault->index == index) {
        ARROW_RETURN_NOT_OK(take(record, Bad(fault->reason, decoded.faults.detail(*fault))));
        ++fault;
      }
      for (; row < rows.size() && decoded.record_of_row[row] == index; ++row) {
        ARROW_RETURN_NOT_OK(take(record, rows[row]));
      }
    }
    return arrow::Status::OK();
  };
  for (int64_t start = 0, step = 0; start < records.size(); start += step) {
    step = decoder->grows() ? RunFrom(records, start, source.format) : records.size();
    auto schema = decoder->columns();
    ARROW_RETURN_NOT_OK(DecodeGrowing(*decoder, records.Slice(start, step), schema, show));
  }
  return arrow::Status::OK();
}

arrow::Result<std::vector<Shown>> ShowRows(const std::shared_ptr<arrow::RecordBatch>& rows) {
  const auto encoder = MakeJsonEncoder();
  std::vector<Shown> shown(rows->num_rows());
  if (const arrow::Status unfit = encoder->Check(*rows->schema()); !unfit.ok()) {
    std::ranges::fill(shown, Bad(Reason::kUnencodable, unfit.message()));
    return shown;
  }
  ARROW_ASSIGN_OR_RAISE(const Encoded encoded, encoder->Encode({.rows = rows}));
  for (int64_t index = 0; index < encoded.values->length(); ++index) {
    shown[encoded.row_of_value[index]] = Row(encoded.values->GetView(index));
  }
  for (const auto& fault : encoded.faults) {
    shown[fault.index] = Bad(fault.reason, encoded.faults.detail(fault));
  }
  return shown;
}

}  // namespace tailrace
