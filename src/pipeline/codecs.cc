#include "pipeline/codecs.h"

#include <utility>

#include "base/text.h"
#include "pipeline/connect/connector.h"
#include "pipeline/schema_file.h"
#include "record/types.h"
#include "tailrace/base/status.h"
#include "tailrace/codec/arrow_ipc.h"
#include "tailrace/codec/canonical_key.h"
#include "tailrace/codec/gzip.h"
#include "tailrace/codec/json_decoder.h"
#include "tailrace/codec/json_encoder.h"
#include "tailrace/codec/rescue.h"
#include "tailrace/codec/text.h"

namespace tailrace {
namespace {

arrow::Result<std::optional<SchemaText>> SchemaIn(const std::string& path, Format format) {
  if (path.empty()) return std::nullopt;
  return ReadSchemaFile(path, *SchemaFormatOf(format));
}

arrow::Result<std::shared_ptr<Decoder>> FormatDecoder(const SourceSpec& source,
                                                      std::shared_ptr<Registry> registry,
                                                      bool infer_nested) {
  if (!source.connect.empty()) return connect::DecoderOf(source, std::move(registry));
  const bool infer = source.columns.empty();
  arrow::FieldVector columns;
  for (const std::string& declaration : infer ? source.column_types : source.columns) {
    ARROW_ASSIGN_OR_RAISE(columns.emplace_back(), ParseColumn(declaration));
  }
  const auto max_columns =
      static_cast<int>(source.max_columns.value_or(JsonDecoderOptions().max_columns));
  const auto on_mismatch = source.on_mismatch.value_or(OnMismatch::kReject);
  const auto on_unknown_field = source.on_unknown_field.value_or(OnUnknownField::kIgnore);
  ARROW_ASSIGN_OR_RAISE(auto schema, SchemaIn(source.schema, source.format));
  switch (source.format) {
    case Format::kAvro:
    case Format::kProtobuf:
      return MakeSchemaDecoder({.format = *SchemaFormatOf(source.format),
                                .schema = std::move(schema),
                                .message = source.message,
                                .registry = std::move(registry),
                                .columns = std::move(columns),
                                .pins = infer,
                                .max_columns = max_columns,
                                .on_mismatch = on_mismatch,
                                .on_unknown_field = on_unknown_field,
                                .envelope = source.envelope.value_or(Envelope::kNone)});
    case Format::kJson:
      return MakeJsonSchemaDecoder({.json = {.columns = std::move(columns),
                                             .infer = infer,
                                             .infer_nested = infer && infer_nested,
                                             .max_columns = max_columns,
                                             .on_mismatch = on_mismatch,
                                             .on_unknown_field = on_unknown_field,
                                             .time_unit = source.time_unit},
                                    .schema = std::move(schema),
                                    .registry = std::move(registry),
                                    .envelope = source.envelope.value_or(Envelope::kNone)});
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

arrow::Result<std::shared_ptr<Encoder>> FormatEncoder(const SinkSpec& sink,
                                                      std::shared_ptr<Registry> registry) {
  const Format format = sink.format.value_or(Format::kJson);
  if (format == Format::kArrow) return MakeArrowEncoder();
  if (format == Format::kText) return MakeTextEncoder();
  if (format == Format::kBytes) return MakeBytesEncoder();
  if (!HasSchema(sink)) return MakeJsonEncoder();
  ARROW_ASSIGN_OR_RAISE(auto schema, SchemaIn(sink.schema, format));
  return MakeSchemaEncoder({.format = *SchemaFormatOf(format),
                            .schema = std::move(schema),
                            .message = sink.message,
                            .registry = std::move(registry),
                            .subject = sink.subject,
                            .registration = sink.registration.value_or(Registration::kAutoRegister),
                            .framing = sink.framing.value_or(Framing::kId)});
}

}  // namespace

std::optional<SchemaFormat> SchemaFormatOf(Format format) {
  if (format == Format::kAvro) return SchemaFormat::kAvro;
  if (format == Format::kProtobuf) return SchemaFormat::kProtobuf;
  if (format == Format::kJson) return SchemaFormat::kJson;
  return std::nullopt;
}

bool HasSchema(const SinkSpec& sink) {
  const Format format = sink.format.value_or(Format::kJson);
  return NeedsSchema(format) ||
         (format == Format::kJson && (!sink.schema.empty() || !sink.subject.empty()));
}

arrow::Result<std::shared_ptr<Registry>> RegistryFor(const KafkaSpec& kafka, bool dry_run) {
  if (kafka.registry.empty()) {
    if (kafka.registry_client.empty()) return nullptr;
    return ConfigFault("there are registry properties, but no registry. Give its URL");
  }
  RegistryOptions options{kafka.registry, kafka.registry_client, dry_run};
  const auto source = options.properties.extract("basic.auth.credentials.source");
  if (source && Lower(source.mapped()) == "sasl_inherit") {
    auto sasl = kafka.properties;
    if (sasl["sasl.username"].empty()) {
      return ConfigFault(
          "SASL_INHERIT needs the brokers' sasl.username and sasl.password. Set them");
    }
    options.properties["basic.auth.user.info"] =
        sasl["sasl.username"] + ":" + sasl["sasl.password"];
  }
  return Registry::Make(std::move(options));
}

arrow::Result<std::shared_ptr<Decoder>> DecoderFor(const SourceSpec& source,
                                                   std::shared_ptr<Registry> registry,
                                                   bool infer_nested) {
  if (source.framing == Framing::kNone) registry = nullptr;
  ARROW_ASSIGN_OR_RAISE(auto decoder, FormatDecoder(source, std::move(registry), infer_nested));
  if (source.compression == Compression::kGzip) decoder = MakeGzipDecoder(std::move(decoder));
  if (source.on_bad_record == OnBadRecord::kRescue) return RescueBadRecords(std::move(decoder));
  return decoder;
}

arrow::Result<std::shared_ptr<Encoder>> EncoderFor(const SinkSpec& sink,
                                                   std::shared_ptr<Registry> registry) {
  ARROW_ASSIGN_OR_RAISE(auto encoder, FormatEncoder(sink, std::move(registry)));
  return sink.compression == Compression::kGzip ? MakeGzipEncoder(std::move(encoder)) : encoder;
}

arrow::Result<std::shared_ptr<Encoder>> KeyEncoderFor(const SinkSpec& sink,
                                                      std::shared_ptr<Registry> registry) {
  if (sink.key.empty()) return nullptr;
  const KeyFormat format =
      sink.key_format.value_or(sink.key.size() == 1 ? KeyFormat::kText : KeyFormat::kJson);
  if (format == KeyFormat::kText) return MakeTextKeyEncoder();
  if (format == KeyFormat::kJson) return MakeJsonKeyEncoder();
  return MakeSchemaEncoder(
      {.format = format == KeyFormat::kAvro ? SchemaFormat::kAvro : SchemaFormat::kProtobuf,
       .registry = std::move(registry),
       .part = Part::kKey,
       .registration = sink.registration.value_or(Registration::kAutoRegister),
       .framing = sink.framing.value_or(Framing::kId)});
}

SourceSpec ReaderOf(const SinkSpec& sink, const Registry* registry) {
  SourceSpec source{.format = sink.format.value_or(Format::kJson),
                    .compression = sink.compression.value_or(Compression::kNone)};
  if (registry && sink.framing != Framing::kNone) return source;
  source.schema = sink.schema;
  source.message = sink.message;
  source.framing = Framing::kNone;
  return source;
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
