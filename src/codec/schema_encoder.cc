#include <algorithm>
#include <mutex>

#include <arrow/record_batch.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/replace.h"
#include "base/text.h"
#include "codec/conform.h"
#include "codec/frame_groups.h"
#include "codec/json_rewriter.h"
#include "codec/left_out.h"
#include "codec/parse_schema.h"
#include "codec/protobuf_columns.h"
#include "codec/rewrite_values.h"
#include "tailrace/base/log.h"
#include "tailrace/codec/canonical_key.h"
#include "tailrace/codec/json_encoder.h"
#include "tailrace/codec/schema_codec.h"
#include "tailrace/record/metadata.h"

namespace tailrace {
namespace {

using SchemaPtr = std::shared_ptr<arrow::Schema>;

class JsonBodyWriter final : public BodyWriter {
 public:
  JsonBodyWriter(JsonShape shape, Spelling spelling)
      : shape_(std::move(shape)),
        inner_(spelling == Spelling::kCanonical ? MakeJsonKeyEncoder() : MakeJsonEncoder()) {
    shape_.name.clear();
  }

  arrow::Result<Encoded> Write(const arrow::RecordBatch& rows,
                               std::string_view prefix) const override {
    ARROW_ASSIGN_OR_RAISE(const Encoded objects, inner_->Encode({.rows = rows.Slice(0)}));
    JsonRewriter rewriter;
    return RewriteValues(objects, [&](std::string_view object, ByteBuffer& out) {
      out.Append(prefix);
      return rewriter.Fit(object, shape_, out);
    });
  }

 private:
  JsonShape shape_;
  std::shared_ptr<Encoder> inner_;
};

/// One schema, made ready to write rows of one set of columns.
struct Compiled {
  std::shared_ptr<const BodyWriter> writer;
  std::string name;
  std::vector<int32_t> message_path;
  /// The columns and struct members that the schema has no field for, listed for a message.
  std::string left_out;
};

arrow::Result<Compiled> CompileJson(const SchemaText& schema, const arrow::Schema& rows,
                                    Spelling spelling) {
  ARROW_RETURN_NOT_OK(MakeJsonEncoder()->Check(rows));
  ARROW_ASSIGN_OR_RAISE(const JsonShape shape, ShapeOfJsonSchema(schema));
  if (shape.kind != JsonShape::Kind::kObject && shape.kind != JsonShape::Kind::kAny) {
    return ConfigFault("rows are written as objects, so the JSON Schema must be of one");
  }
  for (const JsonShape& member : shape.children) {
    if (!member.required || rows.GetFieldByName(member.name)) continue;
    return ConfigFault(fmt::format("the schema requires {}, and no column has that name. Add one",
                                   Quoted(member.name)));
  }
  for (const auto& column : rows.fields()) {
    if (!shape.closed || shape.Member(column->name())) continue;
    return ConfigFault(fmt::format("the schema forbids column {}. Leave it out in a view",
                                   Quoted(column->name())));
  }
  return Compiled{std::make_shared<JsonBodyWriter>(shape, spelling), shape.name};
}

/// For a topic and a set of columns.
struct WritePlan {
  std::string topic;
  SchemaPtr columns;
  SchemaPtr plain;
  std::shared_ptr<const BodyWriter> writer;
  std::string prefix;
  std::string header;
};

class RegisteringEncoder final : public SchemaEncoder {
 public:
  explicit RegisteringEncoder(SchemaEncoderOptions options) : options_(std::move(options)) {
    if (options_.framing == Framing::kNone) options_.registry = nullptr;
    if (options_.subject.empty()) options_.subject = is_key() ? "{topic}-key" : "{topic}-value";
  }

  arrow::Status Check(const arrow::Schema& schema) const override {
    // The registry's schema decides, and only writing may ask for it.
    if (options_.registry && options_.registration == Registration::kUseLatest) {
      return arrow::Status::OK();
    }
    {
      const std::scoped_lock lock(mutex_);
      if (checked_ && checked_->Equals(schema)) return arrow::Status::OK();
    }
    arrow::FieldVector fields = schema.fields();
    for (auto& field : fields) field = field->WithName(std::string(PayloadName(field->name())));
    const SchemaPtr plain = Plain(arrow::Schema(fields));
    ARROW_ASSIGN_OR_RAISE(const SchemaText text, OwnSchema(*plain));
    ARROW_RETURN_NOT_OK(Compile(text, *plain, options_.schema ? options_.message : ""));
    const std::scoped_lock lock(mutex_);
    checked_ = arrow::schema(schema.fields());
    return arrow::Status::OK();
  }

  arrow::Result<Encoded> Encode(const Outgoing& outgoing) const override {
    ARROW_ASSIGN_OR_RAISE(const auto plan, PlanFor(outgoing));
    arrow::ArrayVector columns = outgoing.rows->columns();
    for (int index = 0; index < std::ssize(columns); ++index) {
      const auto& type = plan->plain->field(index)->type();
      if (columns[index]->type()->Equals(type)) continue;
      ARROW_ASSIGN_OR_RAISE(columns[index], Conform(columns[index], type));
    }
    return plan->writer->Write(
        *arrow::RecordBatch::Make(plan->plain, outgoing.rows->num_rows(), std::move(columns)),
        plan->prefix);
  }

  arrow::Result<std::string> HeaderFor(const Outgoing& outgoing) const override {
    ARROW_ASSIGN_OR_RAISE(const auto plan, PlanFor(outgoing));
    return plan->header;
  }

 private:
  bool is_key() const { return options_.part == Part::kKey; }

  /// A key's bytes must not depend on whether its columns were declared `not null`.
  SchemaPtr Plain(const arrow::Schema& columns) const {
    arrow::FieldVector fields = columns.fields();
    for (auto& field : fields) {
      field =
          field->WithType(PlainType(field->type()))->WithNullable(field->nullable() || is_key());
    }
    return arrow::schema(std::move(fields));
  }

  std::string DerivedName() const {
    if (!options_.message.empty()) return options_.message;
    return is_key() ? "Key" : "Value";
  }

  arrow::Result<SchemaText> OwnSchema(const arrow::Schema& rows) const {
    if (options_.schema) return *options_.schema;
    const std::string name = DerivedName();
    if (options_.format == SchemaFormat::kJson) return SchemaText{DeriveJsonSchema(rows, name)};
    ARROW_ASSIGN_OR_RAISE(std::string text, options_.format == SchemaFormat::kAvro
                                                ? DeriveAvroSchema(rows, name)
                                                : DeriveProtobufSchema(rows, name));
    return SchemaText{std::move(text)};
  }

  /// Protobuf's readers go by number, so a derived schema must keep those of the subject.
  arrow::Result<SchemaText> SchemaFor(const std::string& subject, const arrow::Schema& rows) const {
    if (options_.schema || options_.format != SchemaFormat::kProtobuf) return OwnSchema(rows);
    ARROW_ASSIGN_OR_RAISE(const Registry::Entry latest, options_.registry->Latest(subject));
    if (!latest || latest->format != options_.format) return OwnSchema(rows);
    const auto text = DeriveNextProtobufSchema(rows, DerivedName(), latest->schema);
    ARROW_RETURN_NOT_OK(At("subject " + Quoted(subject), AsConfigFault(text.status())));
    return SchemaText{*text};
  }

  arrow::Result<Registry::Entry> LookUp(const std::string& subject,
                                        const arrow::Schema& rows) const {
    ARROW_ASSIGN_OR_RAISE(const SchemaText next, SchemaFor(subject, rows));
    ARROW_ASSIGN_OR_RAISE(auto entry, options_.registry->LookUp(subject, options_.format, next));
    ARROW_ASSIGN_OR_RAISE(const SchemaText own, OwnSchema(rows));
    if (entry || own.text == next.text) return entry;
    // The columns may be those of an older version.
    return options_.registry->LookUp(subject, options_.format, own);
  }

  arrow::Result<Compiled> Compile(const SchemaText& text, const arrow::Schema& rows,
                                  const std::string& message) const {
    const Spelling spelling = is_key() ? Spelling::kCanonical : Spelling::kAny;
    if (options_.format == SchemaFormat::kJson) return CompileJson(text, rows, spelling);
    ARROW_ASSIGN_OR_RAISE(const auto schema, ParseSchema(options_.format, text, {message}));
    Compiled compiled{nullptr, schema->name(), schema->message_path()};
    ARROW_ASSIGN_OR_RAISE(compiled.writer, schema->Writer(rows, spelling));
    ARROW_ASSIGN_OR_RAISE(auto paths, LeftOut(options_.format, text, {message}, rows));
    for (std::string& path : paths) path = Quoted(path);
    compiled.left_out = fmt::to_string(fmt::join(paths, ", "));
    if (is_key() && !compiled.left_out.empty()) {
      return ConfigFault(
          fmt::format("the schema has no field for the key's {}, so keys that differ "
                      "would be equal. Write to a new topic",
                      compiled.left_out));
    }
    return compiled;
  }

  arrow::Result<std::shared_ptr<const WritePlan>> PlanFor(const Outgoing& outgoing) const {
    const SchemaPtr& columns = outgoing.rows->schema();
    {
      const std::scoped_lock lock(mutex_);
      for (const auto& plan : plans_) {
        if (plan->topic == outgoing.topic && plan->columns->Equals(*columns)) return plan;
      }
    }
    auto plan = std::make_shared<WritePlan>(std::string(outgoing.topic), columns, Plain(*columns));
    if (options_.registry) {
      ARROW_RETURN_NOT_OK(PlanFramed(*plan));
    } else {
      ARROW_ASSIGN_OR_RAISE(const SchemaText text, OwnSchema(*plan->plain));
      ARROW_ASSIGN_OR_RAISE(const Compiled compiled,
                            Compile(text, *plan->plain, options_.schema ? options_.message : ""));
      Use(compiled, *plan);
    }
    const std::scoped_lock lock(mutex_);
    return plans_.emplace_back(std::move(plan));
  }

  static void Use(const Compiled& compiled, WritePlan& plan) {
    plan.writer = compiled.writer;
    if (compiled.left_out.empty()) return;
    Log(LogLevel::kWarning,
        fmt::format("topic {}: its schema has no field for {}, which will not be written",
                    Quoted(plan.topic), compiled.left_out));
  }

  /// Whatever the registry holds under an id is what writes under it.
  arrow::Status PlanFramed(WritePlan& plan) const {
    std::string subject = ReplaceAll(options_.subject, "{topic}", plan.topic);
    if (subject.contains("{record}")) {
      ARROW_ASSIGN_OR_RAISE(const std::string name, RecordName(*plan.plain));
      subject = ReplaceAll(subject, "{record}", name);
    }
    ARROW_ASSIGN_OR_RAISE(const Registry::Entry entry, Resolve(subject, *plan.plain));
    const std::string place =
        fmt::format("schema {} of subject {}", entry->number, Quoted(subject));
    if (entry->format != options_.format) {
      return ConfigFault(fmt::format("{} is for the format {}. Use that, or another subject", place,
                                     FormatWord(entry->format)));
    }
    const bool is_derived = !options_.schema && options_.registration != Registration::kUseLatest;
    const auto compiled = Compile(entry->schema, *plan.plain, is_derived ? "" : options_.message);
    ARROW_RETURN_NOT_OK(At(place, compiled.status()));
    Use(*compiled, plan);
    const Framing framing = options_.framing;
    const bool by_guid = framing == Framing::kGuid || framing == Framing::kGuidHeader;
    if (by_guid && entry->guid.empty()) {
      return ConfigFault("the schema registry gives no GUIDs. Use the framing id or id_header");
    }
    (framing == Framing::kId || framing == Framing::kGuid ? plan.prefix : plan.header) =
        WriteFrame({entry->number, by_guid ? entry->guid : ""}, compiled->message_path);
    return arrow::Status::OK();
  }

  arrow::Result<std::string> RecordName(const arrow::Schema& rows) const {
    if (!options_.schema && !options_.message.empty()) return options_.message;
    ARROW_ASSIGN_OR_RAISE(const SchemaText text, OwnSchema(rows));
    ARROW_ASSIGN_OR_RAISE(const Compiled compiled, Compile(text, rows, options_.message));
    if (!compiled.name.empty()) return compiled.name;
    return ConfigFault("the subject holds {record}, and the schema has no name. Give it one");
  }

  arrow::Result<Registry::Entry> Resolve(const std::string& subject,
                                         const arrow::Schema& rows) const {
    Registry& registry = *options_.registry;
    const Registration registration = options_.registration;
    Registry::Entry entry;
    if (is_key()) {
      ARROW_ASSIGN_OR_RAISE(entry, registry.First(subject));
    } else if (registration == Registration::kUseLatest) {
      ARROW_ASSIGN_OR_RAISE(entry, registry.Latest(subject));
    } else if (registration == Registration::kLookupOnly) {
      ARROW_ASSIGN_OR_RAISE(entry, LookUp(subject, rows));
    }
    if (entry) return entry;
    if (registration != Registration::kAutoRegister) {
      return ConfigFault(fmt::format(
          "the registry has no {}schema under subject {}. Register one, or set registration = "
          "\"auto_register\"",
          registration == Registration::kLookupOnly && !is_key() ? "such " : "", Quoted(subject)));
    }
    ARROW_ASSIGN_OR_RAISE(const SchemaText text, SchemaFor(subject, rows));
    ARROW_ASSIGN_OR_RAISE(entry, registry.Register(subject, options_.format, text));
    if (!is_key()) return entry;
    // Another process may have been quicker.
    ARROW_ASSIGN_OR_RAISE(entry, registry.First(subject));
    if (entry) return entry;
    return Retryable("the schema registry does not show a new subject yet");
  }

  SchemaEncoderOptions options_;

  mutable std::mutex mutex_;
  mutable SchemaPtr checked_;
  mutable std::vector<std::shared_ptr<const WritePlan>> plans_;
};

}  // namespace

arrow::Result<std::shared_ptr<SchemaEncoder>> MakeSchemaEncoder(SchemaEncoderOptions options) {
  if (options.schema) {
    ARROW_RETURN_NOT_OK(ColumnsOfSchema(options.format, *options.schema, options.message));
  }
  return std::make_shared<RegisteringEncoder>(std::move(options));
}

}  // namespace tailrace
