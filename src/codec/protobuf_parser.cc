// The only file that includes libprotobuf.

#include <map>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <google/protobuf/compiler/parser.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/dynamic_message.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/json/json.h>

#include "base/text.h"
#include "codec/json_number.h"
#include "codec/json_tokens.h"
#include "codec/protobuf_types.h"
#include "codec/protobuf_wire.h"
#include "tailrace/base/status.h"
#include "tailrace/codec/protobuf.h"

namespace tailrace {
namespace protobuf {
namespace {

namespace pb = google::protobuf;

constexpr size_t kMaxSchemaBytes = 16 << 20;
constexpr std::string_view kWellKnownFolder = "google/protobuf/";
/// Registries print maps as entry messages with `option map_entry`, which the parser refuses. So
/// the option passes through it under this name.
constexpr std::string_view kMaskedMapEntry = "MAP_ENTRY";

class FirstError final : public pb::io::ErrorCollector, public pb::DescriptorPool::ErrorCollector {
 public:
  void RecordError(int line, int column, absl::string_view message) override {
    Keep(absl::StrCat("line ", line + 1, ", column ", column + 1, ": ", message));
  }
  void RecordError(absl::string_view /*file*/, absl::string_view element,
                   const pb::Message* /*descriptor*/, ErrorLocation /*location*/,
                   absl::string_view message) override {
    Keep(absl::StrCat(element, ": ", message));
  }

  arrow::Status status;

 private:
  void Keep(const std::string& text) {
    if (status.ok()) status = ConfigFault("not a valid Protobuf schema: " + Printable(text));
  }
};

struct ParsedFile {
  pb::FileDescriptorProto proto;
  /// Whether the schema, as it was given, lists the entry types of its maps.
  bool shows_entries = false;
};

/// Drops custom options, which never change the wire format and whose files are often missing.
void TidyOptions(pb::Message& part, ParsedFile& file) {
  const pb::Reflection& reflection = *part.GetReflection();
  std::vector<const pb::FieldDescriptor*> fields;
  reflection.ListFields(part, &fields);
  for (const auto* field : fields) {
    if (field->message_type() == nullptr) continue;
    if (!field->is_repeated()) {
      TidyOptions(*reflection.MutableMessage(&part, field), file);
      continue;
    }
    std::vector<pb::UninterpretedOption> kept;
    const bool are_options = field->message_type() == pb::UninterpretedOption::descriptor();
    for (int index = 0; index < reflection.FieldSize(part, field); ++index) {
      pb::Message& item = *reflection.MutableRepeatedMessage(&part, field, index);
      if (!are_options) {
        TidyOptions(item, file);
        continue;
      }
      const auto& option = static_cast<const pb::UninterpretedOption&>(item);
      if (option.name().empty() ||
          std::ranges::any_of(option.name(), &pb::UninterpretedOption::NamePart::is_extension)) {
        continue;
      }
      if (option.name(0).name_part() == kMaskedMapEntry &&
          part.GetDescriptor() == pb::MessageOptions::descriptor()) {
        static_cast<pb::MessageOptions&>(part).set_map_entry(option.identifier_value() == "true");
        file.shows_entries = true;
      } else {
        kept.push_back(option);
      }
    }
    if (are_options) reflection.ClearField(&part, field);
    for (const auto& option : kept) reflection.AddMessage(&part, field)->CopyFrom(option);
  }
}

bool DeclaresSyntax(std::string_view text) {
  FirstError ignored;
  pb::io::ArrayInputStream input(text.data(), static_cast<int>(text.size()));
  pb::io::Tokenizer tokens(&input, &ignored);
  return tokens.Next() && (tokens.current().text == "syntax" || tokens.current().text == "edition");
}

arrow::Status ParseFile(std::string_view text, ParsedFile& file) {
  if (text.size() > kMaxSchemaBytes) {
    return ConfigFault("the schema is larger than 16 MiB, the limit for Protobuf");
  }
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  if (std::string bytes; absl::Base64Unescape(text, &bytes) && !bytes.empty() &&
                         file.proto.ParsePartialFromString(bytes)) {
    file.shows_entries = true;
  } else {
    file.proto.Clear();
    // The parser assumes the same, but says so on standard error.
    std::string source = DeclaresSyntax(text) ? "" : "syntax = 'proto2';";
    source +=
        absl::StrReplaceAll(text, {{"option map_entry", absl::StrCat("option ", kMaskedMapEntry)}});
    FirstError errors;
    pb::io::ArrayInputStream input(source.data(), static_cast<int>(source.size()));
    pb::io::Tokenizer tokens(&input, &errors);
    pb::compiler::Parser parser;
    parser.RecordErrorsTo(&errors);
    const bool parsed = parser.Parse(&tokens, &file.proto);
    ARROW_RETURN_NOT_OK(errors.status);
    if (!parsed) return ConfigFault("not a valid Protobuf schema");
  }
  file.proto.clear_source_code_info();
  TidyOptions(file.proto, file);
  return arrow::Status::OK();
}

const pb::FileDescriptor* WellKnownFile(std::string_view path) {
  if (!path.starts_with(kWellKnownFolder)) return nullptr;
  return pb::DescriptorPool::generated_pool()->FindFileByName(path);
}

bool IsBundled(std::string_view path) { return WellKnownFile(path) || BundledFile(path); }

Special SpecialOf(const pb::Descriptor& message) {
  // An entry's shape is checked only where a map uses it.
  for (int index = 0; message.containing_type() && index < message.containing_type()->field_count();
       ++index) {
    const pb::FieldDescriptor& field = *message.containing_type()->field(index);
    if (field.is_map() && field.message_type() == &message) return Special::kMapEntry;
  }
  // Only the bundled files are sure to have the fields that these names promise.
  if (WellKnownFile(message.file()->name()) == nullptr) return Special::kNone;
  const std::string_view file = message.file()->name().substr(kWellKnownFolder.size());
  if (file == "timestamp.proto") return Special::kTimestamp;
  if (file == "duration.proto") return Special::kDuration;
  if (file == "wrappers.proto") return Special::kWrapper;
  if (file == "struct.proto") return Special::kDynamic;
  return file == "any.proto" ? Special::kAny : Special::kNone;
}

/// Finds the integers that libprotobuf rounds, unasked, as it reads JSON into floats and doubles.
class RoundingCheck {
 public:
  explicit RoundingCheck(const pb::DescriptorPool& pool) : pool_(pool) {}

  /// libprotobuf must have taken `json` as a `message`.
  arrow::Status Run(const pb::Descriptor& message, std::string_view json) {
    const Cursor first = tokens_.Find(json, nullptr);
    if (first == nullptr || tokens_.Skip(first, kMaxJsonDepth) != tokens_.end()) {
      return arrow::Status::Invalid("it is not valid JSON");
    }
    if (Message(first, message) != nullptr) return arrow::Status::OK();
    return arrow::Status::Invalid("a float or double would round one of its integers");
  }

 private:
  using Cursor = JsonTokens::Cursor;

  /// A message in a list takes two levels.
  static constexpr int kMaxJsonDepth = 2 * kMaxDepth + 2;

  // Each of these returns the cursor after its value, or null if that would be rounded.

  Cursor Skip(Cursor at) { return tokens_.Skip(at, kMaxJsonDepth); }

  template <typename Real>
  Cursor Number(Cursor at) {
    JsonNumber number;
    const bool rounds =
        ScanAnyNumber(Unquoted(at), number) && number.integer && !ToReal<Real>(number);
    return rounds ? nullptr : Skip(at);
  }

  template <typename Visit>
  Cursor Members(Cursor at, Visit visit) {
    if (tokens_.Sign(at) != '{') return Skip(at);
    return tokens_.Each(at, '}', [&](Cursor name) { return visit(Unquoted(name), name + 2); });
  }

  Cursor Value(Cursor at, const pb::FieldDescriptor* field) {
    if (field == nullptr) return Skip(at);
    if (field->is_map()) {
      return Members(at, [&](const std::string& /*key*/, Cursor value) {
        return Value(value, field->message_type()->map_value());
      });
    }
    if (tokens_.Sign(at) == '[') {
      return tokens_.Each(at, ']', [&](Cursor item) { return Value(item, field); });
    }
    if (field->message_type() != nullptr) return Message(at, *field->message_type());
    if (field->type() == pb::FieldDescriptor::TYPE_FLOAT) return Number<float>(at);
    return field->type() == pb::FieldDescriptor::TYPE_DOUBLE ? Number<double>(at) : Skip(at);
  }

  Cursor Message(Cursor at, const pb::Descriptor& message) {
    switch (SpecialOf(message)) {
      case Special::kDynamic:
        return Dynamic(at);
      case Special::kWrapper:
        return Value(at, message.field(0));
      case Special::kAny:
        return Any(at);
      default:
        return Members(at, [&](const std::string& name, Cursor value) {
          return Value(value, FieldNamed(message, name));
        });
    }
  }

  /// Every number in a `Struct`, `Value` or `ListValue` is a double.
  Cursor Dynamic(Cursor at) {
    const Cursor end = Skip(at);
    for (; at != end; ++at) {
      const char sign = tokens_.Sign(at);
      if ((sign == '-' || absl::ascii_isdigit(sign)) && !Number<double>(at)) return nullptr;
    }
    return end;
  }

  Cursor Any(Cursor at) {
    const pb::Descriptor* payload = nullptr;
    const Cursor end = Members(at, [&](const std::string& name, Cursor value) {
      if (name == "@type") {
        const std::string url = Unquoted(value);
        payload = pool_.FindMessageTypeByName(url.substr(url.rfind('/') + 1));
      }
      return Skip(value);
    });
    if (payload == nullptr) return end;
    if (SpecialOf(*payload) == Special::kNone) return Message(at, *payload);
    return Members(at, [&](const std::string& name, Cursor value) {
      return name == "value" ? Message(value, *payload) : Skip(value);
    });
  }

  std::string Unquoted(Cursor at) const {
    std::string_view token = tokens_.Text(at, at + 1);
    return token.starts_with('"') && !tokens_.Unquote(token) ? "" : std::string(token);
  }

  static const pb::FieldDescriptor* FieldNamed(const pb::Descriptor& message,
                                               const std::string& name) {
    if (const auto* field = message.FindFieldByCamelcaseName(name)) return field;
    if (const auto* field = message.FindFieldByName(name)) return field;
    for (int index = 0; index < message.field_count(); ++index) {
      if (message.field(index)->json_name() == name) return message.field(index);
    }
    return nullptr;
  }

  const pb::DescriptorPool& pool_;
  JsonTokens tokens_;
};

using Messages = std::vector<const pb::Descriptor*>;

/// The messages directly within `parent`, or within `file` if there is none.
Messages Within(const pb::FileDescriptor& file, const pb::Descriptor* parent, bool with_entries) {
  Messages messages;
  const int count = parent ? parent->nested_type_count() : file.message_type_count();
  for (int index = 0; index < count; ++index) {
    const auto* message = parent ? parent->nested_type(index) : file.message_type(index);
    if (with_entries || !message->options().map_entry()) messages.push_back(message);
  }
  return messages;
}

Messages AllWithin(const pb::FileDescriptor& file) {
  Messages all = Within(file, nullptr, false);
  for (size_t index = 0; index < all.size(); ++index) {
    for (const auto* nested : Within(file, all[index], false)) all.push_back(nested);
  }
  return all;
}

const pb::Descriptor* AtPath(const pb::FileDescriptor& file, const std::vector<int32_t>& path,
                             bool with_entries) {
  const pb::Descriptor* message = nullptr;
  for (const int32_t index : path) {
    const Messages messages = Within(file, message, with_entries);
    if (index < 0 || index >= std::ssize(messages)) return nullptr;
    message = messages[index];
  }
  return message->options().map_entry() ? nullptr : message;
}

arrow::Result<const pb::Descriptor*> Named(const pb::FileDescriptor& file, std::string_view name) {
  if (name.starts_with('.')) name.remove_prefix(1);
  Messages matches;
  std::vector<std::string> names;
  for (const pb::Descriptor* message : AllWithin(file)) {
    if (message->full_name() == name) return message;
    if (message->full_name().ends_with(absl::StrCat(".", name))) matches.push_back(message);
    names.emplace_back(name.contains('.') ? message->full_name() : message->name());
  }
  if (matches.size() == 1) return matches[0];
  if (matches.empty()) {
    return ConfigFault("the schema has no message " + Quoted(name) + "." + DidYouMean(name, names));
  }
  return ConfigFault(absl::StrCat("message ", Quoted(name), " could be ", matches[0]->full_name(),
                                  " or ", matches[1]->full_name(), ". Give its full name"));
}

class PoolTypes final : public Types {
 public:
  arrow::Status Load(const SchemaText& schema, const MessageChoice& choice) {
    ParsedFile parsed;
    ARROW_RETURN_NOT_OK(ParseFile(schema.text, parsed));
    parsed.proto.set_name("the schema");
    ARROW_ASSIGN_OR_RAISE(const auto* file, Build(parsed.proto, schema.imports, 0));
    shows_entries_ = parsed.shows_entries;
    ARROW_ASSIGN_OR_RAISE(root_, Choose(*file, choice));
    for (Declare(root_); !pending_.empty();) {
      const pb::Descriptor* message = pending_.back();
      pending_.pop_back();
      Define(*message, messages_[message]);
      if (messages_[message].special != Special::kAny) continue;
      for (const auto* other : files_) {
        for (const auto* payload : AllWithin(*other)) Declare(payload);
      }
    }
    return arrow::Status::OK();
  }

  const MessageType& root() const override { return messages_.at(root_); }

  std::vector<int32_t> root_path() const override {
    std::vector<int32_t> path;
    for (const auto* message = root_; message != nullptr; message = message->containing_type()) {
      const Messages siblings = Within(*root_->file(), message->containing_type(), shows_entries_);
      path.insert(path.begin(), std::ranges::find(siblings, message) - siblings.begin());
    }
    return path;
  }

  const MessageType* Find(std::string_view type_url) const override {
    const auto found =
        messages_.find(pool_.FindMessageTypeByName(type_url.substr(type_url.rfind('/') + 1)));
    return found == messages_.end() ? nullptr : &found->second;
  }

  arrow::Result<std::string> ToJson(const MessageType& type, std::string_view body) const override {
    const auto message = New(type);
    if (!message->ParsePartialFromString(body)) return arrow::Status::Invalid("it is malformed");
    if (!message->IsInitialized()) return arrow::Status::Invalid("a required field is missing");
    std::string json;
    const auto status = pb::json::MessageToJsonString(*message, &json);
    if (!status.ok()) return arrow::Status::Invalid(Printable(status.message()));
    return json.empty() ? "null" : json;  // A Value of no kind.
  }

  arrow::Result<std::string> FromJson(const MessageType& type,
                                      std::string_view json) const override {
    const auto message = New(type);
    // The reason would quote the value.
    if (!pb::json::JsonStringToMessage(json, message.get()).ok() || !message->IsInitialized()) {
      return arrow::Status::Invalid("it is not the JSON form of ", type.name);
    }
    ARROW_RETURN_NOT_OK(RoundingCheck(pool_).Run(*message->GetDescriptor(), json));
    return message->SerializeAsString();
  }

 private:
  std::unique_ptr<pb::Message> New(const MessageType& type) const {
    return std::unique_ptr<pb::Message>(factory_.GetPrototype(descriptors_.at(&type))->New());
  }

  arrow::Result<const pb::FileDescriptor*> Build(const pb::FileDescriptorProto& file,
                                                 const std::vector<SchemaImport>& imports,
                                                 int depth) {
    if (depth > kMaxDepth) return ConfigFault("the schema's imports nest more than 100 deep");
    for (const std::string& path : file.dependency()) {
      if (pool_.FindFileByName(path) != nullptr) continue;
      if (!started_.insert(path).second) return ConfigFault(Quoted(path) + " imports itself");
      ParsedFile imported;
      const auto given = std::ranges::find(imports, path, &SchemaImport::name);
      if (const auto* known = WellKnownFile(path)) {
        known->CopyTo(&imported.proto);
      } else if (const auto text = given != imports.end() ? given->text : BundledFile(path)) {
        ARROW_RETURN_NOT_OK(At("import " + Quoted(path), ParseFile(*text, imported)));
      } else {
        return ConfigFault("the schema imports " + Quoted(path) +
                           ", which is missing. Supply that file, or register it as a reference");
      }
      imported.proto.set_name(path);
      ARROW_RETURN_NOT_OK(Build(imported.proto, imports, depth + 1));
    }
    FirstError errors;
    if (const auto* built = pool_.BuildFileCollectingErrors(file, &errors)) {
      return files_.emplace_back(built);
    }
    TAILRACE_CHECK(!errors.status.ok());
    return depth == 0 ? errors.status : At("import " + Quoted(file.name()), errors.status);
  }

  arrow::Result<const pb::Descriptor*> Choose(const pb::FileDescriptor& file,
                                              const MessageChoice& choice) const {
    if (!choice.name.empty()) return Named(file, choice.name);
    if (file.message_type_count() == 0) return ConfigFault("the schema declares no message");
    if (choice.path.empty()) return file.message_type(0);
    // Serialisers disagree on whether a map's entry type takes an index.
    for (const bool with_entries : {shows_entries_, !shows_entries_}) {
      if (const auto* message = AtPath(file, choice.path, with_entries)) return message;
    }
    return ConfigFault("the schema has no message at the indexes [" +
                       absl::StrJoin(choice.path, ", ") + "]");
  }

  const MessageType* Declare(const pb::Descriptor* message) {
    const auto [place, added] = messages_.try_emplace(message);
    if (added) pending_.push_back(message);
    return &place->second;
  }

  const EnumType* Declare(const pb::EnumDescriptor* source) {
    EnumType& type = enums_[source];
    if (!type.values.empty()) return &type;
    type = {std::string(source->full_name()), source->is_closed(), source->value(0)->number()};
    for (int index = 0; index < source->value_count(); ++index) {
      const auto* value = source->value(index);
      type.by_name.push_back({value->number(), std::string(value->name())});
      if (source->FindValueByNumber(value->number()) == value) {
        type.values.push_back(type.by_name.back());
      }
    }
    std::ranges::sort(type.values, {}, &EnumType::Value::number);
    std::ranges::sort(type.by_name, {}, &EnumType::Value::name);
    for (auto& value : type.values) value.name.reserve(ByteBuffer::kSlackBytes);
    return &type;
  }

  void Define(const pb::Descriptor& source, MessageType& type) {
    descriptors_[&type] = &source;
    type.name = source.full_name();
    type.special = SpecialOf(source);
    for (int index = 0; index < source.real_oneof_decl_count(); ++index) {
      type.oneofs.emplace_back(source.real_oneof_decl(index)->name());
    }
    for (int index = 0; index < source.field_count(); ++index) {
      const pb::FieldDescriptor& field = *source.field(index);
      const auto* oneof = field.real_containing_oneof();
      const auto* message = field.message_type();
      type.fields.push_back({
          .name = std::string(field.name()),
          .full_name = std::string(field.full_name()),
          .type_name = std::string(message ? message->full_name() : field.type_name()),
          .number = static_cast<uint32_t>(field.number()),
          .kind = static_cast<Kind>(field.type()),
          .repeated = field.is_repeated(),
          .is_map = field.is_map(),
          .packed = field.is_packed(),
          .has_presence = field.has_presence() && type.special != Special::kMapEntry,
          .required = field.is_required(),
          .oneof = oneof ? oneof->index() : -1,
          .message = message ? Declare(message) : nullptr,
          .enumeration = field.enum_type() ? Declare(field.enum_type()) : nullptr,
      });
    }
    for (const Field& field : type.fields) type.by_number.push_back(&field);
    std::ranges::sort(type.by_number, {}, &Field::number);
  }

  pb::DescriptorPool pool_;
  mutable pb::DynamicMessageFactory factory_{&pool_};  // It locks for itself.
  const pb::Descriptor* root_ = nullptr;
  bool shows_entries_ = false;
  std::map<const pb::Descriptor*, MessageType> messages_;
  std::map<const pb::EnumDescriptor*, EnumType> enums_;
  std::map<const MessageType*, const pb::Descriptor*> descriptors_;
  std::set<std::string> started_;
  std::vector<const pb::FileDescriptor*> files_;
  Messages pending_;
};

void AddImports(const pb::FileDescriptor& file, std::vector<SchemaImport>& imports) {
  for (int index = 0; index < file.dependency_count(); ++index) {
    const pb::FileDescriptor& imported = *file.dependency(index);
    const std::string path(imported.name());
    if (IsBundled(path) || std::ranges::contains(imports, path, &SchemaImport::name)) continue;
    AddImports(imported, imports);
    imports.push_back({path, imported.DebugString()});
  }
}

}  // namespace

arrow::Result<TypesPtr> ParseTypes(const SchemaText& schema, const MessageChoice& message) {
  auto types = std::make_shared<PoolTypes>();
  ARROW_RETURN_NOT_OK(types->Load(schema, message));
  return types;
}

}  // namespace protobuf

arrow::Result<std::vector<std::string>> ProtobufImports(std::string_view text) {
  protobuf::ParsedFile file;
  ARROW_RETURN_NOT_OK(protobuf::ParseFile(text, file));
  std::vector<std::string> paths;
  for (const std::string& path : file.proto.dependency()) {
    if (!protobuf::IsBundled(path)) paths.push_back(path);
  }
  return paths;
}

SchemaText ProtobufSchemaOf(const google::protobuf::Descriptor& message) {
  SchemaText schema{message.file()->DebugString()};
  protobuf::AddImports(*message.file(), schema.imports);
  return schema;
}

}  // namespace tailrace
