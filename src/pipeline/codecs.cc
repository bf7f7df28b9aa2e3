#include "pipeline/codecs.h"

#include <utility>

#include "record/types.h"
#include "tailrace/codec/arrow_ipc.h"
#include "tailrace/codec/gzip.h"
#include "tailrace/codec/json_decoder.h"
#include "tailrace/codec/json_encoder.h"
#include "tailrace/codec/rescue.h"
#include "tailrace/codec/text.h"

namespace tailrace {
namespace {

arrow::Result<std::shared_ptr<Decoder>> FormatDecoder(const SourceSpec& source, bool infer_nested) {
  const bool infer = source.columns.empty();
  arrow::FieldVector columns;
  for (const std::string& declaration : infer ? source.column_types : source.columns) {
    ARROW_ASSIGN_OR_RAISE(columns.emplace_back(), ParseColumn(declaration));
  }
  const auto max_columns =
      static_cast<int>(source.max_columns.value_or(JsonDecoderOptions().max_columns));
  switch (source.format) {
    case Format::kJson:
      return MakeJsonDecoder(
          {.columns = std::move(columns),
           .infer = infer,
           .infer_nested = infer && infer_nested,
           .max_columns = max_columns,
           .on_mismatch = source.on_mismatch.value_or(OnMismatch::kReject),
           .on_unknown_field = source.on_unknown_field.value_or(OnUnknownField::kIgnore),
           .time_unit = source.time_unit});
    case Format::kArrow:
      return MakeArrowDecoder(
          {.columns = std::move(columns), .infer = infer, .max_columns = max_columns});
    case Format::kText:
      return MakeTextDecoder();
    case Format::kBytes:
      return MakeBytesDecoder();
  }
  std::unreachable();
}

std::shared_ptr<Encoder> FormatEncoder(Format format) {
  switch (format) {
    case Format::kJson:
      return MakeJsonEncoder();
    case Format::kArrow:
      return MakeArrowEncoder();
    case Format::kText:
      return MakeTextEncoder();
    case Format::kBytes:
      return MakeBytesEncoder();
  }
  std::unreachable();
}

}  // namespace

arrow::Result<std::shared_ptr<Decoder>> DecoderFor(const SourceSpec& source, bool infer_nested) {
  ARROW_ASSIGN_OR_RAISE(auto decoder, FormatDecoder(source, infer_nested));
  if (source.compression == Compression::kGzip) decoder = MakeGzipDecoder(std::move(decoder));
  if (source.on_bad_record == OnBadRecord::kRescue) return RescueBadRecords(std::move(decoder));
  return decoder;
}

std::shared_ptr<Encoder> EncoderFor(Format format, Compression compression) {
  auto encoder = FormatEncoder(format);
  return compression == Compression::kGzip ? MakeGzipEncoder(std::move(encoder)) : encoder;
}

arrow::Status DecodeGrowing(
    const Decoder& decoder, const Records& records, std::shared_ptr<arrow::Schema>& schema,
    const std::function<arrow::Status(const Records&, const Decoded&)>& take) {
  const auto decoded = [&]() -> arrow::Result<Decoded> {
    ARROW_ASSIGN_OR_RAISE(Decoded first, decoder.Decode(records, schema, Growth::kAsk));
    if (!first.wants_columns) return first;
    ARROW_ASSIGN_OR_RAISE(schema, decoder.Propose({&records, 1}, schema));
    return decoder.Decode(records, schema, Growth::kSettled);
  }();
  if (decoded.status().IsCapacityError() && records.size() > 1) {
    const int64_t half = records.size() / 2;
    ARROW_RETURN_NOT_OK(DecodeGrowing(decoder, records.Slice(0, half), schema, take));
    return DecodeGrowing(decoder, records.Slice(half, records.size() - half), schema, take);
  }
  ARROW_RETURN_NOT_OK(decoded.status());
  return take(records, *decoded);
}

}  // namespace tailrace
