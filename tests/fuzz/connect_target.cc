// Records through Kafka Connect's converters and transforms, and its date formats.

#include <fmt/format.h>

#include "base/text.h"
#include "codec/connect/date_format.h"
#include "codec/connect/decoder.h"
#include "fuzz/decoding.h"
#include "fuzz/sample_schemas.h"
#include "pipeline/connect/config_text.h"

namespace tailrace::fuzz {
namespace {

using connect::DateFormat;

constexpr int kAvroId = 1;
constexpr int kProtobufId = 2;
constexpr int kJsonSchemaId = 3;
constexpr const char* kSecondsToText =
    "type=TimestampConverter$Value\nfield=a\ntarget.type=string\nformat=y D\n"
    "unix.precision=seconds";

/// The keys of each, without their prefix.
const Strings& SampleTransforms() {
  static const Strings transforms = {
      "type=Cast$Value\nspec=a:int8,b:float32,c:string,d:boolean",
      "type=Cast$Key\nspec=int64",
      "type=ExtractField$Value\nfield=d.`a`\nfield.syntax.version=V2",
      "type=Flatten$Value\ndelimiter=_",
      "type=HoistField$Value\nfield=h",
      "type=InsertField$Value\ntimestamp.field=t!\ntopic.field=a\nstatic.field=s\nstatic.value=1",
      "type=MaskField$Value\nfields=a,b\nreplacement=7",
      "type=ReplaceField$Value\nrenames=a:b\nexclude=c",
      "type=TimestampConverter$Value\nfield=b\ntarget.type=Timestamp\nformat=yyyy-MM-dd",
      kSecondsToText,
      "type=ValueToKey\nfields=a",
      "type=RegexRouter\nregex=(i+)[m-o]|x{2}\nreplacement=$1_",
      "type=ExtractNewRecordState\nadd.fields=op,source.ts_ms:t\ndelete.handling.mode=rewrite"};
  return transforms;
}

void AddTransform(const std::string& alias, const std::string& text, connect::Properties& config) {
  const auto parsed = connect::ParseProperties(text);
  if (!Accepted(parsed.status()) || parsed->properties.empty()) return;
  config["transforms"] += alias + ",";
  for (const auto& [key, value] : parsed->properties) {
    config[fmt::format("transforms.{}.{}", alias, key)] = value;
  }
}

void FuzzConversion(Input& input) {
  static const auto registry = RegistryOf(
      {{.format = SchemaFormat::kAvro, .schema = {SampleSchemas(SchemaFormat::kAvro)[0]}},
       {.format = SchemaFormat::kProtobuf, .schema = {SampleSchemas(SchemaFormat::kProtobuf)[1]}},
       {.format = SchemaFormat::kJson, .schema = {R"({"properties":{"a":{"type":"number"}}})"}}});
  const auto classes = connect::ConverterClasses();
  connect::Properties config;
  // One choice more than there are classes, for JSON without envelopes.
  for (const std::string part : {"value", "key"}) {
    const size_t choice = input.Choose(classes.size() + 1);
    config[part + ".converter"] = choice < classes.size() ? classes[choice] : "JsonConverter";
    if (choice == classes.size()) config[part + ".converter.schemas.enable"] = "false";
  }
  for (const char* alias : {"first", "second"}) {
    const size_t choice = input.Choose(SampleTransforms().size() + 1);
    if (choice > 0) AddTransform(alias, SampleTransforms()[choice - 1], config);
  }
  AddTransform("own", input.Take(), config);
  const connect::Settings settings(config);
  connect::DecoderOptions options{std::make_shared<connect::Conversion>(settings), registry};
  if (input.Choose(2) == 1) options.key = {"a"};
  const std::string key = input.Take();
  const Strings values = input.TakeRest();
  if (!settings.faults().empty() || values.empty()) return;
  const auto decoder = connect::MakeDecoder(options);
  if (!Accepted(decoder.status())) return;
  DecodeChecked(**decoder, RecordsOf(values, key), RowsPerRecord::kAny);
}

std::string Written(const DateFormat& format, int64_t micros) {
  ByteBuffer text;
  text.Room(0);
  format.Write(micros, text);
  return {text.as<char>(), static_cast<size_t>(text.size())};
}

void FuzzDates(Input& input) {
  // The first takes a short cut, which the second does not.
  static const auto quick = Must(DateFormat::Make("yyyy-MM-dd'T'HH:mm:ss.SSSSSSX"));
  static const auto plain = Must(DateFormat::Make("'<'yyyy-MM-dd'T'HH:mm:ss.SSSSSSX"));
  const auto format = DateFormat::Make(input.Take());
  const std::string text = input.Take();
  const auto standard = quick.Parse(text);
  const auto spelled_out = plain.Parse("<" + text);
  Require(!spelled_out || standard == spelled_out, "the short cut to give the same time");
  if (!format.ok()) return;
  for (const auto micros : {standard, format->Parse(text)}) {
    if (!micros || *micros < DateFormat::kFirst || *micros > DateFormat::kLast) continue;
    Require(plain.Parse(Written(plain, *micros)) == micros, "a time to survive being written");
    format->Parse(Written(*format, *micros));
  }
}

void FuzzConnect(Input input) { input.Choose(8) == 1 ? FuzzDates(input) : FuzzConversion(input); }

Strings ConnectSeeds() {
  const std::string json = R"({"a":1767225600,"b":"2026-03-01","c":[1.5,null],"d":{"a":true}})";
  const std::string envelope =
      R"({"schema":{"type":"struct","fields":[{"field":"a","type":"int16","default":1},)"
      R"({"field":"b","type":"bytes","name":"org.apache.kafka.connect.data.Decimal",)"
      R"("parameters":{"scale":"2"}},{"field":"c","type":"map","keys":{"type":"int8"},)"
      R"("values":{"type":"array","items":{"type":"float"}},"optional":true},{"field":"d",)"
      R"("type":"int32","name":"org.apache.kafka.connect.data.Date"}]},)"
      R"("payload":{"a":null,"b":"AQI=","c":[[1,[2]]],"d":3}})";
  const std::string change = R"({"op":"d","before":{"a":1},"after":null,"source":{"ts_ms":1}})";
  const auto sample = [](SchemaFormat format, int id, int index) {
    return Framed(format, id, SampleBody(format, SampleSchemas(format)[index]));
  };
  // In the order of the converters.
  const Strings values = {json,
                          json,
                          envelope,
                          SampleStreams()[1],
                          sample(SchemaFormat::kAvro, kAvroId, 0),
                          sample(SchemaFormat::kProtobuf, kProtobufId, 1),
                          Framed(SchemaFormat::kJson, kJsonSchemaId, json),
                          json};
  const int plain_json = static_cast<int>(values.size()) - 1;
  Strings seeds = {Seed({1}, {"EEE, d MMM yy h:mm a z", "Sun, 1 Mar 26 9:05 PM GMT+01:00"}),
                   Seed({1}, {"yyyyDDDkk''K", "2024-02-29T23:59:59.999999Z"})};
  for (int converter = 0; converter < std::ssize(values); ++converter) {
    const std::string& value = values[converter];
    seeds.push_back(Seed({0, converter, converter}, {"", value, value, value}));
  }
  for (const std::string& stream : SampleStreams()) seeds.push_back(Seed({0, 3}, {"", "", stream}));
  for (const std::string& transform : SampleTransforms()) {
    seeds.push_back(Seed({0, plain_json, 1}, {transform, "7", json, change}));
    seeds.push_back(Seed({0, 2, 1}, {transform, "7", envelope}));
  }
  return seeds;
}

}  // namespace

const Target kConnectTarget{"connect", FuzzConnect, ConnectSeeds};

}  // namespace tailrace::fuzz
