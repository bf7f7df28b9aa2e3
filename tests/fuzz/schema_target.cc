// Avro and Protobuf: schemas, bodies, frames and canonical keys. Bodies must survive a round trip,
// and Protobuf's are judged by libprotobuf.

#include <arrow/record_batch.h>
#include <google/protobuf/compiler/parser.h>
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/dynamic_message.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include "base/text.h"
#include "fuzz/decoding.h"
#include "fuzz/sample_schemas.h"
#include "tailrace/codec/protobuf.h"
#include "tailrace/codec/schema_codec.h"
#include "tailrace/record/metadata.h"

namespace tailrace::fuzz {
namespace {

namespace pb = google::protobuf;

/// libprotobuf's view of a schema's first message.
class ReferenceProtobuf final : pb::io::ErrorCollector {
 public:
  explicit ReferenceProtobuf(const std::string& text) {
    pb::io::ArrayInputStream stream(text.data(), static_cast<int>(text.size()));
    pb::io::Tokenizer tokens(&stream, this);
    pb::FileDescriptorProto file;
    if (!pb::compiler::Parser().Parse(&tokens, &file)) return;
    file.set_name("fuzz.proto");
    for (const std::string& import : file.dependency()) {
      if (!pb::DescriptorPool::generated_pool()->FindFileByName(import)) return;
    }
    const pb::FileDescriptor* built = pool_.BuildFile(file);
    if (built && built->message_type_count() > 0) {
      prototype_ = factory_.GetPrototype(built->message_type(0));
    }
  }

  bool knows_schema() const { return prototype_ != nullptr; }

  /// `body` as libprotobuf writes it, if it can read it.
  std::optional<std::string> Respell(const std::string& body) const {
    const std::unique_ptr<pb::Message> message(prototype_->New());
    if (!message->ParseFromString(body)) return std::nullopt;
    message->DiscardUnknownFields();
    return message->SerializeAsString();
  }

 private:
  void RecordError(int /*line*/, int /*column*/, absl::string_view /*message*/) override {}

  pb::DescriptorPool pool_{pb::DescriptorPool::generated_pool()};
  pb::DynamicMessageFactory factory_;
  const pb::Message* prototype_ = nullptr;
};

/// Reads and writes bare bodies of one schema.
class BodyJudge {
 public:
  BodyJudge(SchemaFormat format, const std::string& text) {
    const SchemaText schema{text};
    if (!Accepted(MakeSchemaDecoder({format, schema}).Value(&decoder_))) return;
    Accepted(MakeSchemaEncoder({.format = format, .schema = schema}).Value(&values_));
    Accepted(
        MakeSchemaEncoder({.format = format, .schema = schema, .part = Part::kKey}).Value(&keys_));
    if (format != SchemaFormat::kProtobuf) return;
    reference_.emplace(text);
    if (auto made = ProtobufKeys::Make(schema); Accepted(made.status())) canonical_ = *made;
  }

  void Check(const Strings& bodies) const {
    if (!decoder_ || bodies.empty()) return;
    const Decoded decoded = DecodeChecked(*decoder_, RecordsOf(bodies));
    for (int64_t row = 0; row < decoded.rows->num_rows(); ++row) {
      CheckRow(decoded.rows->Slice(row, 1), bodies[decoded.record_of_row[row]]);
    }
    for (const std::string& body : canonical_ ? bodies : Strings()) {
      const auto key = canonical_->Canonical(body);
      Require(!key.ok() || Must(canonical_->Canonical(*key)) == *key, "a key to stay as it is");
    }
  }

 private:
  void CheckRow(const Batch& row, const std::string& body) const {
    if (const auto written = Write(values_.get(), row)) {
      const Batch again = Read(*written);
      // The order of a map in Protobuf's JSON is libprotobuf's to choose.
      Require(SameRows(*again, *row) || (reference_ && KeyOf(again) == KeyOf(row)),
              "a row to survive being written");
    }
    const auto key = KeyOf(row);
    Require(!key || KeyOf(Read(*key)) == key, "a key to survive being read");
    if (!reference_ || !reference_->knows_schema()) return;
    const auto respelled = reference_->Respell(body);
    Require(respelled.has_value(), "no row from what libprotobuf refuses");
    Require(KeyOf(Read(*respelled)) == key, "the values that libprotobuf reads");
  }

  Batch Read(const std::string& body) const {
    const Decoded decoded =
        Must(decoder_->Decode(RecordsOf({body}), decoder_->columns(), Growth::kSettled));
    for (const auto& fault : decoded.faults) {
      Require(false, "what was written to be read, but " + decoded.faults.detail(fault));
    }
    return decoded.rows;
  }

  static std::optional<std::string> Write(const Encoder* encoder, const Batch& row) {
    const Batch named = WithPayloadNames(*row);
    if (!encoder || !Accepted(encoder->Check(*named->schema()))) return std::nullopt;
    const Encoded encoded = Must(encoder->Encode({.topic = "out", .rows = named}));
    return encoded.faults.empty() ? std::optional(encoded.values->GetString(0)) : std::nullopt;
  }

  std::optional<std::string> KeyOf(const Batch& row) const { return Write(keys_.get(), row); }

  std::shared_ptr<Decoder> decoder_;
  std::shared_ptr<SchemaEncoder> values_;
  std::shared_ptr<SchemaEncoder> keys_;
  std::optional<ReferenceProtobuf> reference_;
  std::optional<ProtobufKeys> canonical_;
};

/// Records of two writers' schemas, which are followed, or read as the first or as declared.
void FuzzFramed(SchemaFormat format, Input& input) {
  const SchemaText first{input.Take()};
  const SchemaText second{input.Take()};
  SchemaDecoderOptions options{.format = format,
                               .registry = RegistryOf({{.format = format, .schema = first},
                                                       {.format = format, .schema = second}})};
  const int columns = input.Choose(3);
  if (columns == 1) options.schema = first;
  if (columns == 2) options.columns = ColumnsOf("a double\nb json\nc bigint[]\nd struct(a int)");
  options.on_mismatch = static_cast<OnMismatch>(input.Choose(3));
  options.on_unknown_field = static_cast<OnUnknownField>(input.Choose(3));
  if (input.Choose(4) == 1) options.envelope = Envelope::kDebezium;
  const auto decoder = MakeSchemaDecoder(options);
  const Strings values = input.TakeRest();
  if (!Accepted(decoder.status()) || values.empty()) return;
  DecodeChecked(**decoder, RecordsOf(values),
                options.envelope == Envelope::kNone ? RowsPerRecord::kOne : RowsPerRecord::kAny);
}

void FuzzSchema(Input input) {
  const auto format = static_cast<SchemaFormat>(input.Choose(2));
  switch (input.Choose(3)) {
    case 0: {
      // Here no mutation is spent on the schema, and no time on parsing it.
      static std::map<std::string, BodyJudge> judges;
      const Strings& samples = SampleSchemas(format);
      const std::string& schema = samples[input.Choose(samples.size())];
      return judges.try_emplace(schema, format, schema).first->second.Check(input.TakeRest());
    }
    case 1: {
      const BodyJudge judge(format, input.Take());
      return judge.Check(input.TakeRest());
    }
    default:
      return FuzzFramed(format, input);
  }
}

Strings SchemaSeeds() {
  Strings seeds;
  for (const SchemaFormat format : {SchemaFormat::kAvro, SchemaFormat::kProtobuf}) {
    const int choice = std::to_underlying(format);
    const Strings& schemas = SampleSchemas(format);
    for (int index = 0; index < std::ssize(schemas); ++index) {
      const std::string& schema = schemas[index];
      const std::string body = SampleBody(format, schema);
      seeds.push_back(Seed({choice, 0, index}, {body, body}));
      seeds.push_back(Seed({choice, 1}, {schema, body}));
      for (int columns = 0; columns < 3; ++columns) {
        seeds.push_back(Seed({choice, 2, columns},
                             {schema, schema, Framed(format, 1, body), Framed(format, 2, body)}));
      }
    }
  }
  return seeds;
}

}  // namespace

const Target kSchemaTarget{"schema", FuzzSchema, SchemaSeeds};

}  // namespace tailrace::fuzz
