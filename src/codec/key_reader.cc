#include "tailrace/codec/key_reader.h"

#include <algorithm>
#include <map>
#include <mutex>

#include <arrow/record_batch.h>
#include <fmt/format.h>

#include "base/text.h"
#include "codec/conform.h"
#include "codec/frame_groups.h"
#include "codec/json_rewriter.h"
#include "codec/json_scalars.h"
#include "record/bytes_builder.h"
#include "record/types.h"
#include "tailrace/codec/schema_codec.h"
#include "tailrace/record/metadata.h"

namespace tailrace {
namespace {

/// The column of an Avro schema that is not a record.
constexpr std::string_view kBareColumn = "value";

arrow::Result<Decoded> ReadText(const Records& records,
                                const std::shared_ptr<arrow::Field>& column) {
  const arrow::DataType& type = *column->type();
  const bool is_blob = type.id() == arrow::Type::BINARY;
  const bool can_fill = !IsJson(type) && ScalarStore::CanFill(type);
  const std::string misfit =
      fmt::format("the record's key is not the text of a {} for column {}. Check key_format",
                  SqlTypeName(type), Quoted(column->name()));
  ColumnWriter values(can_fill ? column->type() : arrow::null());
  values.Reserve(records.size());
  std::optional<ScalarStore> store;
  if (can_fill) store.emplace(type, values, TimeRules());
  // A copy has the slack that parsers need.
  const arrow::BinaryArray& keys = *records.columns().keys;
  ByteBuffer text;
  text.Append({reinterpret_cast<const char*>(keys.raw_data()) + keys.value_offset(0),
               static_cast<size_t>(keys.total_values_length())});

  Decoded decoded;
  decoded.record_of_row.reserve(records.size());
  for (int32_t record = 0; record < keys.length(); ++record) {
    if (keys.IsNull(record)) continue;
    const std::string_view key(text.as<char>() + keys.value_offset(record) - keys.value_offset(0),
                               keys.value_length(record));
    const int64_t row = std::ssize(decoded.record_of_row);
    if (is_blob) {
      values.SetBytes(row, key);
    } else if (!store || store->Text(row, key) != Misfit::kNone) {
      decoded.faults.Add(record, Reason::kMismatch, misfit);
      continue;
    }
    decoded.record_of_row.push_back(record);
  }
  const int64_t rows = std::ssize(decoded.record_of_row);
  if (!can_fill) {
    ARROW_ASSIGN_OR_RAISE(decoded.rows, EmptyBatch(arrow::schema({column})));
  } else {
    decoded.rows = arrow::RecordBatch::Make(arrow::schema({column}), rows, {values.Finish(rows)});
  }
  return decoded;
}

Records WithValues(const Records& records, std::shared_ptr<arrow::BinaryArray> values) {
  Records::Columns columns = records.columns();
  columns.values = std::move(values);
  return {records.origin(), std::move(columns)};
}

/// JSON keys as values. A bare value becomes an object of `column`, if there is one. Sets
/// `enveloped` if some are in Connect's envelope, and then all are.
Records JsonValues(const Records& records, const std::string& column, bool& enveloped) {
  constexpr std::string_view kPayload = "\"payload\"";
  const arrow::BinaryArray& keys = *records.columns().keys;
  enveloped = std::ranges::any_of(keys, [&](auto key) { return key && key->contains(kPayload); });
  std::string opening = "{";
  AppendJsonString(column, opening);
  opening += ':';
  JsonRewriter rewriter;
  ByteBuffer padded;
  BytesBuilder values;
  ByteBuffer& out = values.bytes();
  for (const std::optional<std::string_view> key : keys) {
    // A frame's magic byte is 0 or 1.
    if (!key || key->empty() || static_cast<uint8_t>(key->front()) <= 1) {
      values.Append(key);
      continue;
    }
    JsonRewriter::Opened opened{"null", *key};
    if (enveloped) {
      padded.Resize(0);
      padded.Append(*key);
      opened = rewriter.OpenEnvelope({padded.as<char>(), key->size()}).value_or(opened);
    }
    const size_t first = opened.payload.find_first_not_of(" \t\r\n");
    const bool is_bare =
        !column.empty() && first != std::string_view::npos && opened.payload[first] != '{';
    if (enveloped) {
      out.Append("{\"schema\":");
      out.Append(is_bare ? "null" : opened.schema);
      out.Append(",\"payload\":");
    }
    if (is_bare) out.Append(opening);
    out.Append(opened.payload);
    if (is_bare) out.Append("}");
    if (enveloped) out.Append("}");
    values.EndValue();
  }
  return WithValues(records, values.Finish());
}

class FormatKeyReader final : public KeyReader {
 public:
  explicit FormatKeyReader(KeyReaderOptions options) : options_(std::move(options)) {}

  arrow::Result<std::vector<std::string>> ColumnsOf(const Records& record) const override {
    bool enveloped = false;
    const Records input = is_json() ? JsonValues(record, "", enveloped) : record;
    ARROW_ASSIGN_OR_RAISE(const auto decoder, DecoderOf({}, enveloped));
    // Only decoding waits for a schema.
    ARROW_RETURN_NOT_OK(decoder->Decode(input, decoder->columns(), Growth::kAsk));
    ARROW_ASSIGN_OR_RAISE(const auto schema, decoder->Propose({&input, 1}, decoder->columns()));
    std::vector<std::string> names = schema->field_names();
    std::erase(names, kRescuedColumn);
    return names;
  }

  arrow::Result<Decoded> Read(const Records& records,
                              const arrow::FieldVector& columns) const override {
    arrow::FieldVector fields;
    for (const auto& column : columns) {
      fields.push_back(
          arrow::field(std::string(PayloadName(column->name())), PlainType(column->type()), false));
    }
    if (options_.one_column_is_text && fields.size() == 1) return ReadText(records, fields[0]);
    bool enveloped = false;
    const std::string only = fields.size() == 1 ? fields[0]->name() : "";
    const Records input = is_json() ? JsonValues(records, only, enveloped) : records;
    ARROW_ASSIGN_OR_RAISE(Decoded decoded, Decode(input, fields, enveloped));
    if (options_.format != SchemaFormat::kAvro || only.empty() || decoded.rows->num_rows() > 0) {
      return decoded;
    }
    ARROW_ASSIGN_OR_RAISE(Decoded bare,
                          Decode(input, {fields[0]->WithName(std::string(kBareColumn))}, false));
    return bare.rows->num_rows() > 0 ? bare : decoded;
  }

 private:
  bool is_json() const { return options_.format == SchemaFormat::kJson; }

  arrow::Result<Decoded> Decode(const Records& input, const arrow::FieldVector& fields,
                                bool enveloped) const {
    const auto decoder = DecoderOf(fields, enveloped);
    Decoded decoded;
    if (decoder.ok()) {
      ARROW_ASSIGN_OR_RAISE(decoded,
                            (*decoder)->Decode(input, (*decoder)->columns(), Growth::kSettled));
    } else {  // No key can fill such columns, which matters only to a tombstone.
      ARROW_ASSIGN_OR_RAISE(decoded.rows, EmptyBatch(arrow::schema(fields)));
      for (int64_t record = 0; record < input.size(); ++record) {
        if (!input[record].key) continue;
        decoded.faults.Add(record, Reason::kMismatch, decoder.status().message());
      }
    }
    // Not kMalformed, of which a run stops the pipeline with advice about values.
    Faults faults;
    const std::string* last = nullptr;
    std::string detail;
    for (const auto& fault : decoded.faults) {
      if (const std::string* why = &decoded.faults.detail(fault); std::exchange(last, why) != why) {
        detail = "the record's key is not the table's key. Check key_format and key: " + *why;
      }
      faults.Add(fault.index, Reason::kMismatch, detail);
    }
    decoded.faults = std::move(faults);
    return decoded;
  }

  /// One that follows the keys, if there are no `fields`.
  arrow::Result<std::shared_ptr<Decoder>> DecoderOf(const arrow::FieldVector& fields,
                                                    bool enveloped) const {
    const std::scoped_lock lock(mutex_);
    auto& decoder = decoders_[{arrow::Schema(fields).ToString(), enveloped}];
    if (decoder) return decoder;
    const auto unknown = fields.empty() ? OnUnknownField::kIgnore : OnUnknownField::kReject;
    if (is_json()) {
      ARROW_ASSIGN_OR_RAISE(
          decoder,
          MakeJsonSchemaDecoder(
              {.json = {.columns = fields, .infer = fields.empty(), .on_unknown_field = unknown},
               .registry = options_.registry,
               .envelope = enveloped ? Envelope::kConnect : Envelope::kNone}));
    } else {
      ARROW_ASSIGN_OR_RAISE(decoder, MakeSchemaDecoder({.format = options_.format,
                                                        .registry = options_.registry,
                                                        .part = Part::kKey,
                                                        .columns = fields,
                                                        .on_unknown_field = unknown}));
    }
    return decoder;
  }

  const KeyReaderOptions options_;
  mutable std::mutex mutex_;
  mutable std::map<std::pair<std::string, bool>, std::shared_ptr<Decoder>> decoders_;
};

}  // namespace

std::shared_ptr<KeyReader> MakeKeyReader(KeyReaderOptions options) {
  return std::make_shared<FormatKeyReader>(std::move(options));
}

}  // namespace tailrace
