#include "pipeline/line_encoder.h"

#include <algorithm>

#include <arrow/record_batch.h>
#include <arrow/util/base64.h>
#include <fmt/format.h>

#include "base/text.h"
#include "pipeline/codecs.h"
#include "pipeline/json_text.h"
#include "pipeline/schema_file.h"
#include "pipeline/topic_sender.h"
#include "pipeline/words.h"
#include "record/bytes_builder.h"
#include "record/types.h"
#include "tailrace/base/status.h"
#include "tailrace/codec/canonical_key.h"
#include "tailrace/record/metadata.h"

namespace tailrace {
namespace {

using BadLine = LineEncoder::BadLine;
using Text = std::optional<std::string>;

Text TextOf(const UntypedValue& value) {
  return value.kind == UntypedValue::Kind::kNull ? Text() : value.text;
}

arrow::Result<Text> KeyOf(const std::vector<UntypedField>& fields,
                          const std::vector<std::string>& names) {
  std::string object;
  for (const std::string& name : names) {
    const auto is_key = [&](const UntypedField& field) { return IsSameName(field.name, name); };
    if (const auto count = std::ranges::count_if(fields, is_key); count != 1) {
      return arrow::Status::Invalid("it has ", count == 0 ? "no" : "more than one", " field ",
                                    Quoted(name), " for the key");
    }
    const UntypedValue& value = std::ranges::find_if(fields, is_key)->value;
    if (names.size() == 1) {
      if (value.kind != UntypedValue::Kind::kOther) return TextOf(value);
      return CanonicalJson(value.text);
    }
    object += object.empty() ? '{' : ',';
    AppendJsonString(name, object);
    object += ':';
    if (value.kind == UntypedValue::Kind::kString) {
      AppendJsonString(value.text, object);
    } else {
      object += value.text;
    }
  }
  return CanonicalJson(object + '}');
}

/// The value for a format that has no fields.
arrow::Result<Text> OnlyValue(std::vector<UntypedField> fields, const LineEncoderOptions& options) {
  for (const std::string& name : options.key) {
    if (fields.size() > 1)
      std::erase_if(fields, [&](auto& field) { return IsSameName(field.name, name); });
  }
  if (fields.size() != 1) {
    return arrow::Status::Invalid("the format ", Spell(options.format), " takes one field beside ",
                                  "the key, as in {\"value\": \"...\"}, not ", fields.size());
  }
  Text text = TextOf(fields[0].value);
  if (!text || options.format == Format::kText) return text;
  const arrow::Result<std::string> bytes = arrow::util::base64_decode(*text);
  if (fields[0].value.kind != UntypedValue::Kind::kString || !bytes.ok()) {
    return arrow::Status::Invalid("the format bytes takes a string in base64");
  }
  return *bytes;
}

/// Encodes `rows`, of which row i has the key and number of `lines[i]`.
arrow::Status AppendEncoded(const Encoder& encoder, const std::shared_ptr<arrow::RecordBatch>& rows,
                            const Records& lines, RecordsBuilder& out,
                            std::optional<BadLine>& bad) {
  std::vector<int32_t> breaks;
  for (int32_t row = 1; row < lines.size(); ++row) {
    if (lines[row].key != lines[row - 1].key) breaks.push_back(row);
  }
  ARROW_ASSIGN_OR_RAISE(const Encoded encoded,
                        encoder.Encode({lines.origin().topic, rows, nullptr, breaks}));
  if (!encoded.faults.empty()) {
    const auto& fault = *encoded.faults.begin();
    bad = {lines[fault.index].offset, encoded.faults.detail(fault)};
  }
  for (int64_t index = 0; index < encoded.values->length(); ++index) {
    RecordView record = lines[encoded.row_of_value[index]];
    record.value = (*encoded.values)[index];
    out.Append(record);
  }
  return arrow::Status::OK();
}

arrow::Result<Records> Compress(const Records& records, Compression compression,
                                std::optional<BadLine>& bad) {
  const auto values = arrow::RecordBatch::Make(arrow::schema({{"value", arrow::binary()}}),
                                               records.size(), {records.columns().values});
  RecordsBuilder builder;
  ARROW_ASSIGN_OR_RAISE(const auto encoder,
                        EncoderFor({.format = Format::kBytes, .compression = compression}));
  ARROW_RETURN_NOT_OK(AppendEncoded(*encoder, values, records, builder, bad));
  return builder.Finish(records.origin());
}

void CheckSizes(const Records& records, int64_t max_record_bytes, std::optional<BadLine>& bad) {
  for (int64_t index = 0; index < records.size() && !bad; ++index) {
    if (auto why = WhyTooLarge(records[index], max_record_bytes)) {
      bad = {records[index].offset, *std::move(why)};
    }
  }
}

/// The nearest that JSON can fill. Nulls are left for the encoder to judge.
std::shared_ptr<arrow::Field> Fillable(const arrow::Field& field) {
  std::shared_ptr<arrow::DataType> type = field.type();
  arrow::FieldVector inner = type->fields();
  for (auto& child : inner) child = Fillable(*child);
  if (type->id() == arrow::Type::STRUCT) {
    type = arrow::struct_(inner);
  } else if (type->id() == arrow::Type::LIST) {
    type = arrow::list(inner[0]);
  } else if (type->id() == arrow::Type::MAP) {
    type = arrow::map(inner[0]->type()->field(0)->type(), inner[0]->type()->field(1)->type());
  } else if (type->id() == arrow::Type::FIXED_SIZE_BINARY) {
    type = arrow::binary();
  } else if (type->id() == arrow::Type::TIME32) {
    type = arrow::time64(arrow::TimeUnit::MICRO);
  }
  return arrow::field(field.name(), type);
}

/// Gives Protobuf's default to each value that is missing in a field without presence. `values` are
/// fresh from the JSON decoder, which leaves zeros and nothing else under a null. An item of
/// a list or map cannot be missing, so its null stays for the encoder to refuse.
void FillDefaults(const arrow::Field& field, arrow::ArrayData& values, bool is_item = false) {
  const bool has_items = values.type->id() != arrow::Type::STRUCT;
  for (int index = 0; index < std::ssize(values.child_data); ++index) {
    FillDefaults(*field.type()->field(index), *values.child_data[index], has_items);
  }
  if (field.nullable() || is_item) return;
  if (values.type->id() == arrow::Type::STRING && !TagOf(field, "krabka.proto.enum").empty()) {
    BytesBuilder names;
    for (const auto name : arrow::StringArray(values.Copy())) names.Append(name.value_or("0"));
    values.buffers = names.Finish()->data()->buffers;
  }
  values.buffers[0] = nullptr;
  values.null_count = 0;
}

/// The columns of the schema that `sink` is to write with, or none if it is to derive one.
arrow::Result<arrow::FieldVector> ChooseSchema(SinkSpec& sink, Registry* registry) {
  const SchemaFormat format = *SchemaFormatOf(*sink.format);
  SchemaText schema;
  if (!sink.schema.empty()) {
    ARROW_ASSIGN_OR_RAISE(schema, ReadSchemaFile(sink.schema, format));
  } else if (!registry) {
    return ConfigFault(fmt::format("the format {} needs a schema. Give --registry or --schema",
                                   Spell(*sink.format)));
  } else {
    const std::string subject =
        ReplaceAll(ReplaceAll(sink.subject, "{topic}", sink.topic), "{record}",
                   sink.message.empty() ? "Value" : sink.message);
    ARROW_ASSIGN_OR_RAISE(const Registry::Entry latest, registry->Latest(subject));
    if (!latest || latest->format != format) return arrow::FieldVector();
    sink.registration = Registration::kUseLatest;
    schema = latest->schema;
  }
  return ColumnsOfSchema(format, schema, sink.message);
}

}  // namespace

arrow::Result<LineEncoder> LineEncoder::Make(LineEncoderOptions options, const std::string& topic,
                                             const std::shared_ptr<Registry>& registry) {
  SinkSpec sink{.topic = topic,
                .format = options.format,
                .schema = options.schema,
                .message = options.message,
                .subject = options.subject};
  if (registry && sink.subject.empty()) sink.subject = "{topic}-value";
  const bool has_schema = HasSchema(sink);
  if ((!has_schema && !(sink.schema + sink.message + sink.subject).empty()) ||
      (!registry && !sink.subject.empty())) {
    return ConfigFault(
        "--registry, --schema and --message are for avro, protobuf and json, and --subject needs "
        "--registry");
  }
  arrow::FieldVector columns;
  if (has_schema) {
    ARROW_ASSIGN_OR_RAISE(columns, ChooseSchema(sink, registry.get()));
  }
  LineEncoder encoder;
  if (columns.empty() && (has_schema || options.format == Format::kArrow)) {
    ARROW_ASSIGN_OR_RAISE(encoder.decoder_, DecoderFor({.column_types = options.column_types},
                                                       nullptr, /*infer_nested=*/has_schema));
  } else if (!options.column_types.empty()) {
    return ConfigFault(
        "column types apply only to the format arrow, or to a schema that is derived. Remove them");
  } else if (has_schema) {
    if (options.format == Format::kProtobuf) encoder.message_fields_ = columns;
    for (auto& column : columns) column = Fillable(*column);
    ARROW_ASSIGN_OR_RAISE(encoder.decoder_,
                          MakeJsonDecoder({.columns = std::move(columns),
                                           .on_unknown_field = OnUnknownField::kReject}));
  }
  if (encoder.decoder_) {
    encoder.schema_ = encoder.decoder_->columns();
  }
  encoder.options_ = std::move(options);
  encoder.sink_ = std::move(sink);
  ARROW_RETURN_NOT_OK(encoder.UseRegistry(registry));
  return encoder;
}

arrow::Status LineEncoder::UseRegistry(const std::shared_ptr<Registry>& registry) {
  return EncoderFor(sink_, registry).Value(&encoder_);
}

Records LineEncoder::AddKeys(const Records& lines, std::optional<BadLine>& bad) const {
  const bool has_fields = options_.format != Format::kText && options_.format != Format::kBytes;
  RecordsBuilder builder;
  const auto append = [&](RecordView line) -> arrow::Status {
    if (const auto why = WhyNotJson(*line.value)) {
      return arrow::Status::Invalid("not valid JSON (", *why, "). ",
                                    *line.value == "["
                                        ? "Turn an array into lines with jq -c '.[]'"
                                        : "Each line must be one whole value, in UTF-8");
    }
    std::vector<UntypedField> fields;
    if (!has_fields) {
      fields = FieldsOf(*line.value);
    } else if (!options_.key.empty()) {
      fields = FieldsOf(*line.value, options_.key);
    }
    Text key;
    Text value;
    if (!options_.key.empty()) {
      ARROW_ASSIGN_OR_RAISE(key, KeyOf(fields, options_.key));
      line.key = key;
    }
    if (!has_fields) {
      ARROW_ASSIGN_OR_RAISE(value, OnlyValue(std::move(fields), options_));
      line.value = value;
    }
    builder.Append(line);
    return arrow::Status::OK();
  };
  for (int64_t index = 0; index < lines.size() && !bad; ++index) {
    if (const auto status = append(lines[index]); !status.ok()) {
      bad = {lines[index].offset, status.message()};
    }
  }
  return builder.Finish(lines.origin());
}

arrow::Result<Records> LineEncoder::Transcode(const Records& lines, std::optional<BadLine>& bad) {
  RecordsBuilder builder;
  const auto take = [&](const Records& piece, const Decoded& decoded) {
    if (!bad && !decoded.faults.empty()) {
      const auto& fault = *decoded.faults.begin();
      bad = {piece[fault.index].offset, decoded.faults.detail(fault)};
    }
    if (bad) return arrow::Status::OK();
    arrow::ArrayDataVector columns = decoded.rows->column_data();
    for (size_t index = 0; index < message_fields_.size(); ++index) {
      FillDefaults(*message_fields_[index], *columns[index]);
    }
    const auto rows = arrow::RecordBatch::Make(decoded.rows->schema(), decoded.rows->num_rows(),
                                               std::move(columns));
    return AppendEncoded(*encoder_, WithPayloadNames(*rows), piece, builder, bad);
  };
  ARROW_RETURN_NOT_OK(DecodeGrowing(*decoder_, lines, schema_, take));
  return builder.Finish(lines.origin());
}

arrow::Result<LineEncoder::Output> LineEncoder::Encode(const Records& lines,
                                                       int64_t max_record_bytes) {
  if (lines.empty()) return Output();
  std::optional<BadLine> bad;
  Records records = AddKeys(lines, bad);
  if (!bad && decoder_) {
    ARROW_ASSIGN_OR_RAISE(records, Transcode(records, bad));
  }
  if (!bad && options_.compression != Compression::kNone) {
    ARROW_ASSIGN_OR_RAISE(records, Compress(records, options_.compression, bad));
  }
  CheckSizes(records, max_record_bytes, bad);
  if (!bad) return Output{std::move(records), lines.size()};
  // A later step may yet find an earlier line bad.
  ARROW_ASSIGN_OR_RAISE(Output before,
                        Encode(lines.Slice(0, *lines.Find(bad->number)), max_record_bytes));
  if (!before.bad_line) before.bad_line = std::move(bad);
  return before;
}

}  // namespace tailrace
