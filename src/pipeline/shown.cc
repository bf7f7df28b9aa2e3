#include "pipeline/shown.h"

#include <algorithm>

#include <arrow/record_batch.h>

#include "pipeline/codecs.h"
#include "pipeline/json_text.h"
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
  std::erase_if(row.json, [](char letter) { return letter == '\n' || letter == '\r'; });
  return row;
}

Shown ShowJson(std::string_view value) {
  const auto why = WhyNotJson(value);
  return why ? Bad(Reason::kMalformed, "not valid JSON: " + *why) : Row(value);
}

}  // namespace

arrow::Result<std::vector<Shown>> ShowRecord(const Records& records, int64_t index, Format format,
                                             Compression compression) {
  const auto value = records[index].value;
  if (!value) return std::vector<Shown>{{Shown::Kind::kTombstone}};
  const bool is_json = format == Format::kJson;
  if (is_json && compression == Compression::kNone) return std::vector{ShowJson(*value)};

  // Each record keeps its own columns, so that none is made to fit another's.
  ARROW_ASSIGN_OR_RAISE(const auto decoder, DecoderFor({.format = is_json ? Format::kBytes : format,
                                                        .compression = compression}));
  auto schema = decoder->columns();
  std::vector<Shown> shown;
  const auto take = [&](const Records& /*piece*/, const Decoded& decoded) -> arrow::Status {
    if (!decoded.faults.empty()) {
      const auto& fault = *decoded.faults.begin();
      shown.push_back(Bad(fault.reason, decoded.faults.detail(fault)));
    } else if (is_json) {
      shown.push_back(ShowJson(arrow::BinaryArray(decoded.rows->column_data(0)).GetView(0)));
    } else {
      ARROW_ASSIGN_OR_RAISE(shown, ShowRows(WithPayloadNames(*decoded.rows)));
    }
    return arrow::Status::OK();
  };
  ARROW_RETURN_NOT_OK(DecodeGrowing(*decoder, records.Slice(index, 1), schema, take));
  return shown;
}

arrow::Result<std::vector<Shown>> ShowRows(const std::shared_ptr<arrow::RecordBatch>& rows) {
  const auto encoder = EncoderFor(Format::kJson, Compression::kNone);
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
