#include "kafka/login.h"

#include <fmt/format.h>

#include "base/text.h"
#include "tailrace/base/status.h"

namespace tailrace::kafka {

arrow::Status CheckLogin(const std::map<std::string, std::string>& properties) {
  const auto word = [&](const char* name) {
    return properties.contains(name) ? Lower(properties.at(name)) : "";
  };
  if (!word("security.protocol").starts_with("sasl")) return arrow::Status::OK();
  const std::string mechanism = word("sasl.mechanism") + word("sasl.mechanisms");
  if (mechanism.empty() && !word("sasl.username").empty()) {
    return ConfigFault(
        "the Kafka client properties have a sasl.username, and no sasl.mechanism. Set that to "
        "PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512");
  }
  if (mechanism == "oauthbearer" && word("sasl.oauthbearer.method") != "oidc" &&
      word("enable.sasl.oauthbearer.unsecure.jwt") != "true") {
    return ConfigFault(
        "the Kafka client properties ask for OAUTHBEARER, and nothing gives a token. Set "
        "sasl.oauthbearer.method to oidc, with sasl.oauthbearer.token.endpoint.url, "
        "sasl.oauthbearer.client.id and sasl.oauthbearer.client.secret");
  }
  return arrow::Status::OK();
}

std::string ExplainRefusal(std::string_view facility, std::string_view line) {
  const auto explained = [&](std::string_view cause, std::string_view remedy) {
    return fmt::format("{} ({}). {}", cause, Printable(line.substr(0, line.rfind(" (after "))),
                       remedy);
  };
  if (facility == "OIDC") {
    if (line.ends_with("(400)") || line.ends_with("(401)") || line.ends_with("(403)")) {
      return explained("the token endpoint refuses the login",
                       "Check sasl.oauthbearer.client.id, client.secret and scope");
    }
    if (!line.starts_with("Failed") || !line.contains("certificate")) return "";
    return explained("the token endpoint's certificate is not trusted",
                     "Name its authority in https.ca.location");
  }
  if (facility == "ADDPARTS") {
    const size_t start = line.find('"');
    if (start == std::string_view::npos || !line.contains("Topic authorization failed")) return "";
    const std::string_view topic = line.substr(start + 1, line.find('"', start + 1) - start - 1);
    return fmt::format(
        "the broker refuses records for topic {}. Give this login an ACL that allows Write on it",
        Quoted(topic));
  }
  if (line.contains("certificate verify failed")) {
    return explained("the broker's certificate is not trusted",
                     "Name its authority in ssl.ca.location, and use a host name that it lists");
  }
  if (const size_t alert = line.find(" alert "); alert != std::string_view::npos) {
    const std::string_view why = line.substr(alert);
    if (!why.contains("certificate") && !why.contains("unknown ca")) return "";
    return explained("the broker wants a client certificate that it trusts",
                     "Check ssl.certificate.location and ssl.key.location");
  }
  if (line.contains("Unsupported SASL mechanism")) {
    return explained("the broker does not take this way of logging in", "Check sasl.mechanism");
  }
  if (line.contains("SASL authentication error") && !line.contains("Local: ")) {
    return explained("the broker refuses the login",
                     "Check sasl.mechanism, and sasl.username and sasl.password or the token");
  }
  return "";
}

}  // namespace tailrace::kafka
