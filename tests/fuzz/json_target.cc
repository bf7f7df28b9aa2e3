// JSON records and keys, JSON Schemas, envelopes and column declarations, against nlohmann_json.

#include <arrow/record_batch.h>
#include <arrow/type_traits.h>

#include "base/text.h"
#include "codec/likely_format.h"
#include "fuzz/decoding.h"
#include "pipeline/json_text.h"
#include "record/types.h"
#include "tailrace/codec/canonical_key.h"
#include "tailrace/codec/json_encoder.h"
#include "tailrace/codec/key_reader.h"
#include "tailrace/codec/rescue.h"
#include "tailrace/codec/schema_codec.h"
#include "tailrace/record/metadata.h"

namespace tailrace::fuzz {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kEveryType =
    "i bigint\nn tinyint\nu ubigint\nd double\nf float\nm decimal(20,4)\nb boolean\ns varchar\n"
    "j json\nt timestamptz\nw timestamp_ns\nday date\nat time\nid uuid\nx blob\nl integer[][]\n"
    "o struct(a bigint, s varchar[])\np map(varchar, double)\nq map(integer, json)";

/// Whether `stored`, which was written from a column of `type`, is what the record had.
bool Agrees(const arrow::DataType& type, const Json& stored, const Json& given) {
  if (stored.is_null() || given.is_null()) return stored.is_null() && given.is_null();
  if (IsJson(type) || (given.is_boolean() && stored.is_boolean())) {
    return stored == given;
  }
  if (type.id() == arrow::Type::STRING) return !given.is_string() || stored == given;
  if (type.id() == arrow::Type::LIST) {
    return given.is_array() &&
           std::ranges::equal(stored, given, [&](const Json& left, const Json& right) {
             return Agrees(*type.field(0)->type(), left, right);
           });
  }
  if (type.id() == arrow::Type::STRUCT) {
    if (!given.is_object()) return false;
    return std::ranges::all_of(type.fields(), [&](const auto& field) {
      Json value;
      for (const auto& [name, member] : given.items()) {
        if (Lower(name) == Lower(field->name()) && !member.is_null()) value = member;
      }
      return field->name() == kRescuedColumn ||
             Agrees(*field->type(), stored.at(field->name()), value);
    });
  }
  if (!stored.is_number() || !given.is_number() || type.id() == arrow::Type::FLOAT) return true;
  return stored.is_number_integer() && given.is_number_integer()
             ? stored.dump() == given.dump()
             : stored.get<double>() == given.get<double>();
}

void CheckAgainstReference(const Decoded& decoded, const Strings& values, bool keeps_values) {
  for (const auto& fault : decoded.faults) {
    const auto given = ReferenceJson(values[fault.index]);
    Require(fault.reason != Reason::kMalformed || !given || given->is_discarded(),
            "valid JSON not to be malformed");
  }
  const Batch rows = WithPayloadNames(*decoded.rows);
  const bool compares = keeps_values && MakeJsonEncoder()->Check(*rows->schema()).ok();
  for (int64_t row = 0; row < rows->num_rows(); ++row) {
    const auto given = ReferenceJson(values[decoded.record_of_row[row]]);
    Require(!given || given->is_object(), "rows from JSON objects only");
    if (!given || !compares) continue;
    const Encoded encoded = Must(MakeJsonEncoder()->Encode({.rows = rows->Slice(row, 1)}));
    Require(encoded.faults.empty(), "what JSON gave to have a JSON form");
    const auto stored = ReferenceJson(encoded.values->GetView(0));
    Require(!stored || Agrees(*arrow::struct_(rows->schema()->fields()), *stored, *given),
            "the record's values, not " + encoded.values->GetString(0));
  }
}

JsonDecoderOptions ChooseJsonOptions(Input& input) {
  JsonDecoderOptions options;
  const int inference = input.Choose(3);
  options.infer = inference > 0;
  options.infer_nested = inference > 1;
  options.max_columns = 40;
  options.on_mismatch = static_cast<OnMismatch>(input.Choose(3));
  options.on_unknown_field = static_cast<OnUnknownField>(input.Choose(3));
  if (const int unit = input.Choose(5); unit > 0) {
    options.time_unit = static_cast<arrow::TimeUnit::type>(unit - 1);
  }
  return options;
}

void FuzzJsonRecords(Input& input, const arrow::FieldVector& columns) {
  JsonDecoderOptions options = ChooseJsonOptions(input);
  options.columns = columns;
  const auto decoder = MakeJsonDecoder(options);
  const Strings values = input.TakeRest();
  if (!Accepted(decoder.status()) || values.empty()) return;
  const Records records = RecordsOf(values);
  CheckAgainstReference(DecodeChecked(**decoder, records), values,
                        options.on_mismatch == OnMismatch::kReject);
  if (input.Choose(4) != 1) return;
  const auto rescuing = RescueBadRecords(*decoder);
  if (!Accepted(rescuing.status())) return;
  Require(DecodeChecked(**rescuing, records).faults.empty(), "every bad record rescued");
}

void FuzzJsonSchema(Input& input) {
  JsonSchemaDecoderOptions options{.json = ChooseJsonOptions(input)};
  const SchemaText schema{input.Take()};
  options.envelope = static_cast<Envelope>(input.Choose(3));
  options.registry = RegistryOf({{.format = SchemaFormat::kJson, .schema = schema}});
  if (!options.json.infer) options.schema = schema;
  const auto decoder = MakeJsonSchemaDecoder(options);
  const Strings values = input.TakeRest();
  if (!Accepted(decoder.status()) || values.empty()) return;
  // An envelope may hold a tombstone or a delete.
  DecodeChecked(**decoder, RecordsOf(values),
                options.envelope == Envelope::kNone ? RowsPerRecord::kOne : RowsPerRecord::kAny);
}

void FuzzJsonKey(const std::string& text) {
  const auto given = ReferenceJson(text);
  if (!WhyNotJson(text)) {
    Require(!given || !given->is_discarded(), "only JSON to pass as JSON");
    FieldsOf(text);
  }
  if (const auto canonical = CanonicalJson(text); canonical.ok()) {
    Require(Must(CanonicalJson(*canonical)) == *canonical, "a canonical key to stay as it is");
    const auto respelled = ReferenceJson(*canonical);
    Require(!given || !respelled || *given == *respelled, "the same value, not " + *canonical);
  }
  const Records record = RecordsOf({text}, text);
  LikelyFormat(record[0]);
  const auto keys = MakeKeyReader();
  Must(keys->ColumnsOf(record));
  const Decoded key = Must(keys->Read(record, ColumnsOf("i bigint\ns varchar")));
  Require(std::ssize(key.record_of_row) + key.faults.size() == 1, "a key or a bad record");
}

void FuzzJson(Input input) {
  static const arrow::FieldVector every_type = ColumnsOf(kEveryType);
  switch (input.Choose(5)) {
    case 0:
      return FuzzJsonRecords(input, {});
    case 1:
      return FuzzJsonRecords(input, every_type);
    case 2:
      return FuzzJsonRecords(input, ColumnsOf(input.Take()));
    case 3:
      return FuzzJsonSchema(input);
    default:
      return FuzzJsonKey(input.Take());
  }
}

Strings JsonSeeds() {
  const std::string with_schema =
      R"({"schema":{"type":"struct","fields":[{"field":"i","type":"int32","optional":true},)"
      R"({"field":"m","type":"bytes","name":"org.apache.kafka.connect.data.Decimal",)"
      R"("parameters":{"scale":"2"}}]},"payload":{"i":1,"m":"AQI="}})";
  const Strings records = {
      R"({"i":-9223372036854775808,"n":"8","u":18446744073709551615,"d":1.5e-7,"f":"NaN"})",
      R"({"m":12.5,"b":true,"s":"\u00e9\ud83d\ude00\n","j":{"a":[1,null]},"x":"Zm9v"})",
      R"({"t":"2026-03-01T09:00:00.5+01:00","w":1767225600000,"day":"2024-02-29"})",
      R"({"at":"23:59:59.999","id":"30313233-3435-3637-3839-3a3b3c3d3e3f","__key":2e3})",
      R"({"l":[[1],[],null],"o":{"A":1,"s":["a"]},"p":{"k":0.1},"q":{"1":[]}})",
      with_schema,
      R"({"op":"u","before":null,"after":{"i":1},"source":{"lsn":7,"ts_ms":1,"file":"b.01"}})"};
  const std::string schema =
      R"({"type":"object","required":["i"],"$defs":{"o":{"properties":{"a":{"enum":[1]}}}},)"
      R"("properties":{"i":{"type":"integer"},"t":{"type":"string","format":"date-time"},)"
      R"("o":{"$ref":"#/$defs/o"},"l":{"type":["array","null"],"items":{"oneOf":[{}]}}}})";
  Strings seeds;
  for (const std::string& record : records) {
    seeds.push_back(Seed({0, 1}, {record, records[0]}));
    seeds.push_back(Seed({0, 2, 1, 0, 0, 1}, {record, record}));
    seeds.push_back(Seed({1}, {record, record}));
    seeds.push_back(Seed({2}, {"i integer not null\no struct(\"a\" map(date, int[]))", record}));
    seeds.push_back(Seed({3}, {schema, record}));
    seeds.push_back(Seed({3, 1}, {schema, WriteFrame({1}) + record}));
    seeds.push_back(Seed({3, 1, 0, 0, 0, 1}, {"", record}));
    seeds.push_back(Seed({3, 2, 0, 0, 0, 2}, {"", record}));
    seeds.push_back(Seed({4}, {record}));
  }
  return seeds;
}

}  // namespace

const Target kJsonTarget{"json", FuzzJson, JsonSeeds};

}  // namespace tailrace::fuzz
