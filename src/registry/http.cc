#include "registry/http.h"

#include <algorithm>
#include <charconv>

#include <cpr/session.h>
#include <cpr/util.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include "base/certificates.h"
#include "base/text.h"
#include "tailrace/base/clock.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

constexpr size_t kMaxReplyBytes = 32 << 20;
constexpr int kDefaultTimeoutMs = 10'000;
constexpr int kDefaultRetries = 2;
constexpr int64_t kFirstRetryMs = 100;
constexpr int64_t kMaxRetryMs = 2000;
constexpr const char* kUserInfo = "basic.auth.user.info";

const std::vector<std::string>& PropertyNames() {
  static const std::vector<std::string> names = {"basic.auth.credentials.source",
                                                 kUserInfo,
                                                 "bearer.auth.token",
                                                 "bearer.auth.logical.cluster",
                                                 "bearer.auth.identity.pool.id",
                                                 "ssl.ca.location",
                                                 "ssl.certificate.location",
                                                 "ssl.key.location",
                                                 "ssl.key.password",
                                                 "context",
                                                 "request.timeout.ms",
                                                 "max.retries"};
  return names;
}

/// -1 unless `text` is a whole number.
int NumberIn(std::string_view text) {
  int number = -1;
  return std::from_chars(text.begin(), text.end(), number).ptr == text.end() ? number : -1;
}

int NumberOf(const RegistryOptions& options, const std::string& name, int usual) {
  return options.properties.contains(name) ? NumberIn(options.properties.at(name)) : usual;
}

void HideUserInfo(std::string_view user_info) {
  RegisterSecret(user_info);
  RegisterSecret(user_info.substr(user_info.find(':') + 1));
}

void Authenticate(const RegistryOptions& options, cpr::Session& session) {
  const auto property = [&](const char* name) { return registry::PropertyOf(options, name); };
  cpr::Header headers{{"Accept", registry::kContentType}, {"Content-Type", registry::kContentType}};
  for (const auto& [name, header] :
       {std::pair{"bearer.auth.logical.cluster", "target-sr-cluster"},
        {"bearer.auth.identity.pool.id", "Confluent-Identity-Pool-Id"}}) {
    if (!property(name).empty()) headers[header] = property(name);
  }
  session.SetHeader(headers);
  if (const std::string token = property("bearer.auth.token"); !token.empty()) {
    session.SetBearer(cpr::Bearer(token));
  } else if (const std::string user = property(kUserInfo); !user.empty()) {
    const size_t colon = user.find(':');
    session.SetAuth({user.substr(0, colon), user.substr(colon + 1), cpr::AuthMode::BASIC});
  }
  cpr::SslOptions tls;
  tls.ca_info = property("ssl.ca.location");
  if (tls.ca_info.empty()) tls.ca_info = SystemCertificates();
  tls.cert_file = property("ssl.certificate.location");
  tls.key_file = property("ssl.key.location");
  tls.key_pass = property("ssl.key.password");
  session.SetSslOptions(tls);
}

arrow::Result<registry::Reply> RequestOnce(const RegistryOptions& options, const std::string& path,
                                           const std::string& body, const std::stop_token& stop) {
  cpr::Session session;
  session.SetUrl(options.url + path);
  session.SetTimeout(NumberOf(options, "request.timeout.ms", kDefaultTimeoutMs));
  session.SetRedirect(cpr::Redirect(false));  // Credentials go only where the user said.
  Authenticate(options, session);
  registry::Reply reply;
  session.SetWriteCallback({[&](std::string_view part, intptr_t /*unused*/) {
    reply.body += part;
    return reply.body.size() <= kMaxReplyBytes;
  }});
  session.SetProgressCallback({[&](auto&&...) { return !stop.stop_requested(); }});
  if (!body.empty()) session.SetBody(cpr::Body(body));
  const cpr::Response response = body.empty() ? session.Get() : session.Post();
  if (reply.body.size() > kMaxReplyBytes) {
    return ConfigFault(fmt::format(
        "the schema registry at {} sends a reply of over 32 MiB. Check the URL, or use a smaller "
        "schema",
        Printable(options.url)));
  }
  if (response.error && response.error.message.contains("certificate")) {
    return Retryable(fmt::format(
        "the schema registry at {} and this client do not accept each other's certificates: {}. "
        "Check the registry properties ssl.ca.location and ssl.certificate.location",
        Printable(options.url), response.error.message));
  }
  if (response.error) {
    return Retryable(fmt::format("the schema registry at {} does not answer: {}",
                                 Printable(options.url), response.error.message));
  }
  reply.status = static_cast<int>(response.status_code);
  return reply;
}

}  // namespace

arrow::Status CheckRegistryUrl(const std::string& url) {
  const RegistryOptions parts = WithoutUserInUrl({url});
  for (const auto& [name, value] : parts.properties) {
    ARROW_RETURN_NOT_OK(At("the user in the URL", CheckRegistryProperty(name, value)));
  }
  const std::string bare = Lower(parts.url);
  const size_t host = bare.starts_with("http://") ? 7 : bare.starts_with("https://") ? 8 : 0;
  const auto is_odd = [](unsigned char letter) {
    return letter <= ' ' || std::string_view(",?#").contains(static_cast<char>(letter));
  };
  if (host > 0 && bare.size() > host && bare[host] != '/' && std::ranges::none_of(bare, is_odd)) {
    return arrow::Status::OK();
  }
  return ConfigFault("this is not a registry's URL. Give one, such as http://localhost:8081");
}

arrow::Status CheckRegistryProperty(const std::string& name, const std::string& value) {
  if (name == kUserInfo) HideUserInfo(value);
  if (name == "bearer.auth.token" || name == "ssl.key.password") RegisterSecret(value);
  if (!std::ranges::contains(PropertyNames(), name)) {
    return ConfigFault(fmt::format("{} is not a registry property.{} They are {}", Quoted(name),
                                   DidYouMean(name, PropertyNames()),
                                   fmt::join(PropertyNames(), ", ")));
  }
  const auto unless = [&](bool good, std::string_view must) {
    if (good) return arrow::Status::OK();
    return ConfigFault(fmt::format("the registry property {} must {}", Quoted(name), must));
  };
  ARROW_RETURN_NOT_OK(unless(value.find_first_of("\r\n") == std::string::npos, "be one line"));
  if (name == kUserInfo) return unless(value.contains(':'), "be USER:PASSWORD");
  if (name == "request.timeout.ms") return unless(NumberIn(value) > 0, "be a number above 0");
  if (name == "max.retries") return unless(NumberIn(value) >= 0, "be a whole number");
  if (name.ends_with(".location")) {
    return unless(access(value.c_str(), R_OK) == 0, "name a file that can be read");
  }
  const std::string word = Lower(value);
  return unless(
      !name.ends_with(".source") || word == "url" || word == "user_info" || word == "sasl_inherit",
      "be URL, USER_INFO or SASL_INHERIT");
}

RegistryOptions WithoutUserInUrl(RegistryOptions options) {
  const size_t scheme = options.url.find("://");
  const size_t start = scheme == std::string::npos ? 0 : scheme + 3;
  // The last, since people leave slashes and at signs in passwords as they are.
  const size_t at = options.url.rfind('@');
  if (at == std::string::npos || at < start) return options;
  const std::string written = options.url.substr(start, at - start);
  const std::string user_info(cpr::util::urlDecode(written));
  HideUserInfo(written);
  HideUserInfo(user_info);
  options.properties.emplace(kUserInfo, user_info);
  options.url.erase(start, at + 1 - start);
  return options;
}

namespace registry {

arrow::Result<Reply> Request(const RegistryOptions& options, const std::string& path,
                             const std::string& body, const std::stop_token& stop) {
  int64_t backoff_ms = kFirstRetryMs;
  for (int retries = NumberOf(options, "max.retries", kDefaultRetries);; --retries) {
    auto reply = RequestOnce(options, path, body, stop);
    const bool may_pass = reply.ok()
                              ? reply->status == 408 || reply->status == 429 || reply->status >= 500
                              : FailureOf(reply.status()) == Failure::kRetryable;
    if (!may_pass || retries == 0 || stop.stop_requested()) return reply;
    SystemClock().SleepMs(backoff_ms);
    backoff_ms = std::min(2 * backoff_ms, kMaxRetryMs);
  }
}

std::string PercentEncoded(std::string_view text) {
  return std::string(cpr::util::urlEncode(text));
}

std::string PropertyOf(const RegistryOptions& options, const std::string& name) {
  const auto found = options.properties.find(name);
  return found == options.properties.end() ? "" : found->second;
}

}  // namespace registry
}  // namespace tailrace
