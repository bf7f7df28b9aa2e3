#include "pipeline/connect/java_client.h"

#include <algorithm>
#include <cctype>
#include <memory>

#include <fmt/format.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/pkcs12.h>

#include "base/text.h"
#include "pipeline/connect/config_text.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"
#include "tailrace/kafka/client_options.h"
#include "tailrace/registry/registry.h"

namespace tailrace::connect {
namespace {

constexpr const char* kSameNames[] = {"batch.size",
                                      "check.crcs",
                                      "client.dns.lookup",
                                      "client.rack",
                                      "compression.type",
                                      "connections.max.idle.ms",
                                      "fetch.max.bytes",
                                      "fetch.min.bytes",
                                      "heartbeat.interval.ms",
                                      "linger.ms",
                                      "max.partition.fetch.bytes",
                                      "max.poll.interval.ms",
                                      "metadata.max.age.ms",
                                      "reconnect.backoff.max.ms",
                                      "reconnect.backoff.ms",
                                      "retry.backoff.max.ms",
                                      "retry.backoff.ms",
                                      "sasl.mechanism",
                                      "security.protocol",
                                      "session.timeout.ms",
                                      "socket.connection.setup.timeout.ms"};

struct Moot {
  std::vector<const char*> keys;
  const char* why;
};

const Moot kMoot[] = {
    {{"max.poll.records"}, "a batch is whatever has been fetched, up to a bounded size"},
    {{"enable.auto.commit", "auto.commit.interval.ms"}, "offsets are committed with the rows"},
    {{"isolation.level"}, "only committed records are read"},
    {{"partition.assignment.strategy", "group.protocol", "group.instance.id"},
     "members share partitions cooperatively, by the classic protocol"},
    {{"allow.auto.create.topics"}, "a topic that is read is never created"},
    {{"client.id"}, "the client's id is tailrace, which tells it from a Connect task"},
    {{"request.timeout.ms", "default.api.timeout.ms", "delivery.timeout.ms", "max.block.ms",
      "retries", "socket.connection.setup.timeout.max.ms"},
     "an outage is waited out, however long it lasts"},
    {{"acks", "enable.idempotence", "max.in.flight.requests.per.connection", "buffer.memory"},
     "records are always written idempotently, to all replicas"},
    {{"receive.buffer.bytes", "send.buffer.bytes"}, "the system sizes the sockets' buffers"},
    {{"ssl.protocol", "ssl.enabled.protocols", "ssl.cipher.suites"},
     "OpenSSL's configuration decides on protocols and ciphers"}};

struct LoginModule {
  std::string name;
  Properties options;
};

/// `Module required key="value" ...;`
std::optional<LoginModule> ParseJaas(std::string_view text) {
  std::vector<std::string> words;
  for (text = Trim(text); !text.empty() && text != ";"; text = Trim(text)) {
    std::string& word = words.emplace_back();
    const char first = text[0];
    if (first != '"' && first != '\'') {
      word = text.substr(0, std::max<size_t>(1, text.find_first_of(" \t\r\n=;")));
      text.remove_prefix(word.size());
      continue;
    }
    size_t at = 1;
    for (; at < text.size() && text[at] != first; ++at) {
      word += text[text[at] == '\\' && at + 1 < text.size() ? ++at : at];
    }
    if (at == text.size()) return std::nullopt;
    text.remove_prefix(at + 1);
  }
  if (words.size() % 3 != 2) return std::nullopt;
  LoginModule module{words[0].substr(words[0].rfind('.') + 1)};
  for (size_t index = 2; index < words.size(); index += 3) {
    if (words[index + 1] != "=") return std::nullopt;
    module.options[words[index]] = words[index + 2];
  }
  return module;
}

/// Java takes PEM text whose lines have been joined, and OpenSSL does not.
std::string WithPemLines(std::string_view text) {
  constexpr std::string_view kDashes = "-----";
  constexpr size_t kLineBytes = 64;
  std::string pem;
  for (size_t at = text.find(kDashes); at != std::string_view::npos;) {
    const size_t end = text.find(kDashes, at + kDashes.size());
    if (end == std::string_view::npos) break;
    const std::string_view fence = text.substr(at, end + kDashes.size() - at);
    at = text.find(kDashes, end + kDashes.size());
    std::string body(text.substr(0, at).substr(end + kDashes.size()));
    std::erase_if(body, [](unsigned char letter) { return std::isspace(letter) != 0; });
    pem.append(fence).append("\n");
    for (size_t line = 0; fence.contains("BEGIN") && line < body.size(); line += kLineBytes) {
      pem.append(body, line, kLineBytes).append("\n");
    }
  }
  return pem;
}

/// librdkafka reads keys from PKCS#12, but authorities only from PEM.
std::optional<std::string> CertificatesIn(const std::string& pkcs12, const std::string& password) {
  const auto* bytes = reinterpret_cast<const unsigned char*>(pkcs12.data());
  const std::unique_ptr<PKCS12, decltype(&PKCS12_free)> store(
      d2i_PKCS12(nullptr, &bytes, std::ssize(pkcs12)), PKCS12_free);
  STACK_OF(X509)* certificates = nullptr;
  if (!store || PKCS12_parse(store.get(), password.c_str(), nullptr, nullptr, &certificates) != 1 ||
      certificates == nullptr) {
    ERR_clear_error();
    return std::nullopt;
  }
  const std::unique_ptr<BIO, decltype(&BIO_free)> pem(BIO_new(BIO_s_mem()), BIO_free);
  for (int index = 0; index < sk_X509_num(certificates); ++index) {
    PEM_write_bio_X509(pem.get(), sk_X509_value(certificates, index));
  }
  OSSL_STACK_OF_X509_free(certificates);
  char* text = nullptr;
  const auto size = BIO_get_mem_data(pem.get(), &text);
  return std::string(text, size);
}

/// A key store or a trust store. Its kind is told by its bytes, as Java does for the type JKS.
struct Store {
  std::string path;
  std::string bytes;
  std::string password;

  bool is_pem() const { return bytes.contains("-----BEGIN"); }
};

std::optional<Store> ReadStore(const Settings& settings, const FileCheck& check_file) {
  settings.Choice("type", {"JKS", "JCEKS", "PKCS12", "PEM"});
  Store store{settings.Text("location"), "", settings.Text("password")};
  RegisterSecret(store.password);
  if (store.path.empty()) return std::nullopt;
  arrow::Status status = check_file ? check_file(store.path) : arrow::Status::OK();
  if (status.ok()) status = ReadSmallFile(store.path).Value(&store.bytes);
  if (store.bytes.starts_with("\xfe\xed\xfe\xed") || store.bytes.starts_with("\xce\xce\xce\xce")) {
    status = ConfigFault(fmt::format(
        "a JKS store can only be read by Java. Convert it with `keytool -importkeystore "
        "-srckeystore {0} -destkeystore {0}.p12 -deststoretype PKCS12`, and name the new file here",
        Printable(store.path)));
  }
  if (status.ok()) return store;
  settings.Fault("location", status.message());
  return std::nullopt;
}

class ClientTranslator {
 public:
  ClientTranslator(const Settings& java, const FileCheck& check_file)
      : java_(java), check_file_(check_file) {}

  Properties Translate() {
    for (const char* key : kSameNames) Copy(key, key);
    Copy("fetch.max.wait.ms", "fetch.wait.max.ms");
    Copy("max.request.size", "message.max.bytes");
    for (const Moot& moot : kMoot) {
      for (const char* key : moot.keys) java_.Note(key, moot.why);
    }
    TranslateSsl();
    TranslateSasl();
    return std::move(properties_);
  }

 private:
  void Set(const std::string& key, const std::string& name, const std::string& value) {
    if (value.contains('\0')) return java_.Fault(key, "this holds a NUL character");
    if (const arrow::Status status = CheckClientProperty(name, value); !status.ok()) {
      return java_.Fault(key, status.message());
    }
    properties_[name] = value;
  }

  void Copy(const std::string& key, const std::string& name) {
    if (const auto value = java_.Find(key)) Set(key, name, *value);
  }

  void TranslateSsl() {
    constexpr const char* kIdentification = "ssl.endpoint.identification.algorithm";
    if (const auto algorithm = java_.Find(kIdentification)) {
      Set(kIdentification, kIdentification, algorithm->empty() ? "none" : *algorithm);
    }
    Copy("ssl.key.password", "ssl.key.password");
    for (const auto& [key, name] : {std::pair{"ssl.truststore.certificates", "ssl.ca.pem"},
                                    {"ssl.keystore.certificate.chain", "ssl.certificate.pem"},
                                    {"ssl.keystore.key", "ssl.key.pem"}}) {
      if (const auto text = java_.Find(key)) Set(key, name, WithPemLines(*text));
    }
    if (const auto trust = ReadStore(java_.Under("ssl.truststore."), check_file_)) {
      if (trust->is_pem()) {
        properties_["ssl.ca.location"] = trust->path;
      } else if (const auto pem = CertificatesIn(trust->bytes, trust->password)) {
        properties_["ssl.ca.pem"] = *pem;
      } else {
        java_.Fault(
            "ssl.truststore.location",
            "no certificate can be read from this file, as PEM or as PKCS#12. Check it, and "
            "ssl.truststore.password");
      }
    }
    if (const auto keys = ReadStore(java_.Under("ssl.keystore."), check_file_)) {
      if (keys->is_pem()) {
        properties_["ssl.key.location"] = properties_["ssl.certificate.location"] = keys->path;
      } else {
        properties_["ssl.keystore.location"] = keys->path;
        properties_["ssl.keystore.password"] = keys->password;
      }
    }
  }

  void TranslateSasl() {
    constexpr const char* kJaas = "sasl.jaas.config";
    constexpr const char* kHandler = "sasl.login.callback.handler.class";
    constexpr const char* kEndpoint = "sasl.oauthbearer.token.endpoint.url";
    if (!java_.Text(kHandler, "OAuthBearerLoginCallbackHandler")
             .ends_with("OAuthBearerLoginCallbackHandler")) {
      java_.Fault(kHandler,
                  "Java classes cannot be loaded. Only Kafka's own OAuth handler is built in");
    }
    if (java_.Find("sasl.kerberos.kinit.cmd")) {
      java_.Fault("sasl.kerberos.kinit.cmd", "this would run a shell command. Remove it");
    }
    Copy("sasl.kerberos.service.name", "sasl.kerberos.service.name");
    if (!java_.Text(kEndpoint, "http").starts_with("http")) {
      java_.Fault(kEndpoint, "this must be an http or https URL");
    }
    Copy(kEndpoint, kEndpoint);
    const auto text = java_.Find(kJaas);
    const auto module = text ? ParseJaas(*text) : std::nullopt;
    if (check_file_ && module && module->name == "Krb5LoginModule")
      return java_.Fault(kJaas, std::string(kNoKerberos));
    if (check_file_ && Lower(java_.Text("sasl.mechanism")) == "gssapi")
      java_.Fault("sasl.mechanism", std::string(kNoKerberos));
    if (!text) return;
    if (!module) return java_.Fault(kJaas, "write it as: LoginModule required name=\"value\";");
    const auto copy = [&](const std::string& option, const std::string& name) {
      if (module->options.contains(option)) Set(kJaas, name, module->options.at(option));
    };
    if (module->name == "PlainLoginModule" || module->name == "ScramLoginModule") {
      if (!module->options.contains("username") || !module->options.contains("password")) {
        java_.Fault(kJaas, "this login module needs a username and a password");
      }
      copy("username", "sasl.username");
      copy("password", "sasl.password");
    } else if (module->name == "Krb5LoginModule") {
      copy("keyTab", "sasl.kerberos.keytab");
      copy("principal", "sasl.kerberos.principal");
      copy("serviceName", "sasl.kerberos.service.name");
    } else if (module->name == "OAuthBearerLoginModule") {
      Set(kJaas, "sasl.oauthbearer.method", "oidc");
      copy("clientId", "sasl.oauthbearer.client.id");
      copy("clientSecret", "sasl.oauthbearer.client.secret");
      copy("scope", "sasl.oauthbearer.scope");
      TranslateExtensions(*module);
    } else {
      java_.Fault(
          kJaas,
          "this login module is not supported. There are PlainLoginModule, ScramLoginModule, "
          "OAuthBearerLoginModule and Krb5LoginModule");
    }
  }

  void TranslateExtensions(const LoginModule& module) {
    constexpr std::string_view kPrefix = "extension_";
    for (const auto& [option, value] : module.options) {
      if (!option.starts_with(kPrefix)) continue;
      std::string& list = properties_["sasl.oauthbearer.extensions"];
      list += fmt::format("{}{}={}", list.empty() ? "" : ",", option.substr(kPrefix.size()), value);
    }
  }

  const Settings& java_;
  const FileCheck& check_file_;
  Properties properties_;
};

}  // namespace

Properties TranslateClient(const Settings& java, const FileCheck& check_file) {
  return ClientTranslator(java, check_file).Translate();
}

bool UsesKerberos(Properties properties) {
  return Lower(properties["security.protocol"]).contains("sasl") &&
         Lower(properties.try_emplace("sasl.mechanism", "GSSAPI").first->second) == "gssapi";
}

bool IsAboutSecurity(std::string_view name) {
  return name == "security.protocol" || name.starts_with("ssl.") || name.starts_with("sasl.");
}

Properties TranslateRegistryClient(const Settings& converter, const FileCheck& check_file) {
  Properties properties;
  for (const char* prefix : {"schema.registry.", ""}) {
    for (const std::string name :
         {"basic.auth.credentials.source", "basic.auth.user.info", "bearer.auth.token",
          "bearer.auth.logical.cluster", "bearer.auth.identity.pool.id", "max.retries"}) {
      const auto value = converter.Find(prefix + name);
      if (!value) continue;
      const arrow::Status status = CheckRegistryProperty(name, properties[name] = *value);
      if (!status.ok()) converter.Fault(prefix + name, status.message());
    }
  }
  converter.Choice("bearer.auth.credentials.source", {"STATIC_TOKEN"});
  const Settings ssl = converter.Under("schema.registry.ssl.");
  if (const auto password = ssl.Find("key.password")) {
    RegisterSecret(properties["ssl.key.password"] = *password);
  }
  for (const std::string kind : {"truststore.", "keystore."}) {
    const auto store = ReadStore(ssl.Under(kind), check_file);
    if (!store) continue;
    if (!store->is_pem()) {
      ssl.Fault(
          kind + "location",
          fmt::format("the registry's client reads PEM. Convert the store with `openssl pkcs12 "
                      "-in {0} -out {0}.pem`, and name the new file here",
                      Printable(store->path)));
    } else if (kind == "truststore.") {
      properties["ssl.ca.location"] = store->path;
    } else {
      properties["ssl.key.location"] = properties["ssl.certificate.location"] = store->path;
    }
  }
  return properties;
}

}  // namespace tailrace::connect
