#include "registry/client.h"

#include <algorithm>
#include <set>

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <uuid/uuid.h>

#include "base/text.h"
#include "registry/http.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"

namespace tailrace::registry {
namespace {

using Json = nlohmann::json;
using Entry = Registry::Entry;

constexpr size_t kMaxReferences = 1000;
constexpr int kMaxReplyDepth = 32;
constexpr size_t kMaxMessageBytes = 1000;

Json ParseReply(const std::string& body) {
  const auto is_shallow = [](int depth, auto&&...) { return depth <= kMaxReplyDepth; };
  return Json::parse(body, is_shallow, /*allow_exceptions=*/false);
}

/// Whether `text` may refer to the import `name`. A reference too many does no harm.
bool Mentions(std::string_view text, std::string_view name, SchemaFormat format) {
  return text.contains(format == SchemaFormat::kAvro ? name.substr(name.rfind('.') + 1) : name);
}

/// The requests that one call of the client makes. JSON of the wrong shape throws.
class Conversation {
 public:
  /// A qualified `subject` brings its own context, which its references share.
  explicit Conversation(const Client& client, const std::string& subject = "") : client_(client) {
    std::string name = PropertyOf(client.options, "context");
    if (subject.starts_with(":.")) name = subject.substr(2, subject.find(':', 2) - 2);
    if (name.starts_with('.')) name.erase(0, 1);
    if (!name.empty()) context_ = ":." + name + ":";
  }

  arrow::Result<Registry::Found> ById(const SchemaId& id) {
    std::string path = (id.guid.empty() ? "/schemas/ids/" : "/schemas/guids/") + id.ToString();
    if (id.guid.empty() && !context_.empty()) path += "?subject=" + PercentEncoded(context_);
    const arrow::Result<Json> answer = id.number < 0 ? Json() : Call(path);
    // An older registry lacks the whole path for GUIDs. It must show that it is a registry.
    const bool lacks_path = last_status_ == 400 || last_status_ == 404 || last_status_ == 405;
    if (!answer.ok() && !id.guid.empty() && lacks_path) {
      ARROW_RETURN_NOT_OK(Call(fmt::format("/schemas/ids/{}", INT32_MAX)));
      return Registry::Found{.why_not =
                                 "the record's magic byte is 1, which starts a GUID, and this "
                                 "schema registry has none"};
    }
    ARROW_ASSIGN_OR_RAISE(const Json reply, answer);
    if (reply.is_null()) {
      return Registry::Found{
          .why_not = fmt::format("the schema registry has no schema {}. Check that it is the "
                                 "registry, and the context, that the producer uses",
                                 id.ToString())};
    }
    auto entry = Complete(reply, {id.number, id.guid});
    if (entry.status().IsKeyError()) return Registry::Found{.why_not = entry.status().message()};
    ARROW_RETURN_NOT_OK(entry.status());
    return Registry::Found{*entry};
  }

  arrow::Result<Entry> BySubject(const std::string& subject, Client::Version which) {
    std::string version = "latest";
    if (which == Client::Version::kFirst) {
      ARROW_ASSIGN_OR_RAISE(const Json all, Call(PathOf(subject) + "/versions?deleted=true"));
      if (all.empty()) return nullptr;
      version = fmt::format("{}?deleted=true", std::ranges::min(all.get<std::vector<int>>()));
    }
    ARROW_ASSIGN_OR_RAISE(const Json reply, Call(PathOf(subject) + "/versions/" + version));
    if (reply.is_null()) return nullptr;
    return Complete(reply, IdIn(reply));
  }

  arrow::Result<Entry> ByText(const std::string& subject, SchemaFormat format,
                              const SchemaText& schema, Client::IfNew if_new) {
    std::vector<Json> references;
    for (const SchemaImport& import : schema.imports) {
      ARROW_ASSIGN_OR_RAISE(const Json found,
                            Submit(import.name, format, import.text, references, if_new));
      if (found.is_null()) return nullptr;
      references.push_back(
          {{"name", import.name}, {"subject", import.name}, {"version", found.at("version")}});
    }
    ARROW_ASSIGN_OR_RAISE(const Json found,
                          Submit(subject, format, schema.text, references, if_new));
    if (found.is_null()) return nullptr;
    RegisteredSchema registered = IdIn(found);
    registered.format = format;
    registered.schema = schema;
    return std::make_shared<const RegisteredSchema>(std::move(registered));
  }

  arrow::Status Strange(std::string_view what) const {
    return Retryable(fmt::format("{} does not answer as a schema registry does ({}). Check the URL",
                                 Printable(client_.options.url), what));
  }

 private:
  std::string PathOf(const std::string& subject) const {
    return "/subjects/" + PercentEncoded(subject.starts_with(":.") ? subject : context_ + subject);
  }

  /// Null if the registry says that there is no such thing.
  arrow::Result<Json> Call(const std::string& path, const std::string& body = "") {
    ARROW_ASSIGN_OR_RAISE(const Reply reply, Request(client_.options, path, body, client_.stop));
    last_status_ = reply.status;
    Json json = ParseReply(reply.body);
    if (reply.status == 200 && json.is_structured()) return json;
    const bool is_error = json.is_object() && json.contains("error_code");
    const int code = is_error ? json.at("error_code").get<int>() : 0;
    // A bare 404 comes from a wrong path or a proxy, and says nothing about any schema.
    if (reply.status == 404 && code >= 40401 && code <= 40403) return Json();
    std::string said = fmt::format("HTTP {}", reply.status);
    if (is_error && json["message"].is_string()) {
      said +=
          ": " + Printable(Redact(json["message"].get<std::string>()).substr(0, kMaxMessageBytes));
    }
    if (!body.empty() && is_error && (reply.status == 409 || reply.status == 422)) {
      return ConfigFault(fmt::format(
          "the schema registry refuses the schema as {} ({}). Change the columns or the schema, or "
          "write under another subject",
          reply.status == 409 ? "incompatible with earlier versions" : "invalid", said));
    }
    const std::string url = Printable(client_.options.url);
    if (path.starts_with("/subjects/") &&
        (reply.status == 413 || (is_error && (reply.status == 400 || reply.status == 422)))) {
      return ConfigFault(
          fmt::format("the schema registry at {} refuses the request ({}). {}", url, said,
                      reply.status == 413 ? "Use a smaller schema, or raise the registry's limit"
                                          : "Check the subject, the context and the schema"));
    }
    if (reply.status == 401 || reply.status == 403) {
      return Retryable(
          fmt::format("the schema registry at {} refuses our credentials ({}) for {}. Check "
                      "basic.auth.user.info or bearer.auth.token, and their rights",
                      url, said, path));
    }
    if (reply.status < 500 && reply.status != 408 && reply.status != 429) return Strange(said);
    return Retryable(fmt::format("the schema registry at {} is failing ({})", url, said));
  }

  /// Looks up first, which needs no right to write.
  arrow::Result<Json> Submit(const std::string& subject, SchemaFormat format,
                             const std::string& text, const std::vector<Json>& references,
                             Client::IfNew if_new) {
    if (!IsUtf8(text)) return ConfigFault("the schema is not UTF-8. Save it as that");
    Json request = {{"schema", text}};
    if (format != SchemaFormat::kAvro) {
      request["schemaType"] = kSchemaTypes[static_cast<size_t>(format)];
    }
    for (const Json& reference : references) {
      if (Mentions(text, reference.at("name").get<std::string>(), format)) {
        request["references"].push_back(reference);
      }
    }
    const std::string body = request.dump();
    ARROW_ASSIGN_OR_RAISE(Json found, Call(PathOf(subject), body));
    if (!found.is_null() || if_new == Client::IfNew::kLeave) return found;
    const auto made = Call(PathOf(subject) + "/versions", body);
    ARROW_RETURN_NOT_OK(At("subject " + Quoted(subject), made.status()));
    if (made->contains("version")) return made;
    ARROW_ASSIGN_OR_RAISE(found, Call(PathOf(subject), body));
    if (found.is_null()) return Retryable("the schema registry does not show a new schema yet");
    return found;
  }

  static RegisteredSchema IdIn(const Json& reply) {
    RegisteredSchema schema{reply.at("id").get<int32_t>()};
    uuid_t guid;
    if (reply.contains("guid") && reply.at("guid").is_string() &&
        uuid_parse(reply.at("guid").get<std::string>().c_str(), guid) == 0) {
      schema.guid.assign(std::begin(guid), std::end(guid));
    }
    return schema;
  }

  /// Adds the text, and that of the references. A KeyError if they cannot be had.
  arrow::Result<Entry> Complete(const Json& reply, RegisteredSchema schema) {
    schema.schema.text = reply.at("schema").get<std::string>();
    if (reply.contains("schemaType") && !reply.at("schemaType").is_null()) {
      const auto type = reply.at("schemaType").get<std::string>();
      const auto* known = std::ranges::find(kSchemaTypes, type);
      if (known == kSchemaTypes.end()) {
        return arrow::Status::KeyError("the schema is of the unknown type ", Quoted(type));
      }
      schema.format = static_cast<SchemaFormat>(known - kSchemaTypes.begin());
    }
    ARROW_RETURN_NOT_OK(AddImports(reply, schema.schema.imports));
    return std::make_shared<const RegisteredSchema>(std::move(schema));
  }

  /// A name is taken once, which cuts cycles. The nearest reference to it decides its version.
  arrow::Status AddImports(const Json& reply, std::vector<SchemaImport>& imports) {
    if (!reply.contains("references")) return arrow::Status::OK();
    for (const Json& reference : reply.at("references")) {
      references_.emplace(reference.at("name").get<std::string>(), reference);
    }
    if (references_.size() > kMaxReferences) {
      return arrow::Status::KeyError("the schema has more than ", kMaxReferences, " references");
    }
    for (const Json& mention : reply.at("references")) {
      const auto name = mention.at("name").get<std::string>();
      if (!started_.insert(name).second) continue;
      const auto subject = references_.at(name).at("subject").get<std::string>();
      const int version = references_.at(name).at("version").get<int>();
      ARROW_ASSIGN_OR_RAISE(const Json found, Call(fmt::format("{}/versions/{}?deleted=true",
                                                               PathOf(subject), version)));
      if (found.is_null()) {
        return arrow::Status::KeyError("the schema refers to version ", version, " of subject ",
                                       Quoted(subject), ", which the registry does not have");
      }
      ARROW_RETURN_NOT_OK(AddImports(found, imports));
      imports.push_back({name, found.at("schema").get<std::string>()});
    }
    return arrow::Status::OK();
  }

  const Client& client_;
  std::string context_;
  int last_status_ = 0;
  std::map<std::string, Json> references_;
  std::set<std::string> started_;
};

template <typename Ask>
auto Converse(Conversation conversation, Ask ask) -> decltype(ask(conversation)) {
  try {
    return ask(conversation);
  } catch (const Json::exception& error) {
    return conversation.Strange(Printable(error.what()));
  }
}

}  // namespace

arrow::Result<Registry::Found> Client::ById(const SchemaId& id) const {
  return Converse(Conversation(*this), [&](Conversation& talk) { return talk.ById(id); });
}

arrow::Result<Entry> Client::BySubject(const std::string& subject, Version version) const {
  return Converse(Conversation(*this, subject),
                  [&](Conversation& talk) { return talk.BySubject(subject, version); });
}

arrow::Result<Entry> Client::ByText(const std::string& subject, SchemaFormat format,
                                    const SchemaText& schema, IfNew if_new) const {
  return Converse(Conversation(*this, subject),
                  [&](Conversation& talk) { return talk.ByText(subject, format, schema, if_new); });
}

}  // namespace tailrace::registry
