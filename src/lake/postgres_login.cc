#include "lake/postgres_login.h"

#include <cstdlib>
#include <filesystem>

#include <fmt/format.h>

#include "base/certificates.h"
#include "base/text.h"
#include "lake/location.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"

namespace tailrace::lake {
namespace {

constexpr std::string_view kOffersNoTls = "server does not support SSL";

std::string VariableOrEmpty(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

/// The remedy, if libpq's message is about TLS and trying again would not help.
std::string_view TlsRemedy(const std::string& why) {
  if (why.contains(kOffersNoTls)) return "Turn on TLS in the server, or set sslmode=disable";
  if (why.contains("certificate verify failed") || why.contains("does not match host name") ||
      why.contains("root certificate") || why.contains("host name must be specified")) {
    return "The server's certificate is not trusted. Name its authority in sslrootcert, and use a "
           "host name that it lists; or set sslmode=require to take any certificate";
  }
  for (const char* mark :
       {"client certificate", "certificate authentication", "certificate file", "private key",
        "alert bad certificate", "alert certificate", "alert unknown ca"}) {
    if (why.contains(mark)) return "Check sslcert and sslkey";
  }
  return "";
}

}  // namespace

std::string FirstLine(const char* message) {
  const std::string text = message == nullptr ? "" : message;
  return Printable(Redact(text.substr(0, text.find('\n'))));
}

PostgresLogin::PostgresLogin(std::string settings, std::string place)
    : settings_(std::move(settings)), place_(std::move(place)) {
  auto keywords = ParseConnection(settings_).value_or(std::map<std::string, std::string>());
  const auto given = [&](const char* keyword, const char* variable) {
    return keywords[keyword].empty() ? VariableOrEmpty(variable) : keywords[keyword];
  };
  if (!given("service", "PGSERVICE").empty()) return;  // Ours would override the service's file.
  std::error_code absent;
  const std::string authorities = given("sslrootcert", "PGSSLROOTCERT");
  const bool has_authorities =
      !authorities.empty() ||
      std::filesystem::exists(VariableOrEmpty("HOME") + "/.postgresql/root.crt", absent);
  const std::string mode = given("sslmode", "PGSSLMODE");
  if (mode.empty()) mode_ = "verify-full";
  if ((!has_authorities || authorities == "system") && (mode.empty() || mode == "verify-full")) {
    authorities_ = SystemCertificates();
    if (authorities_.empty()) authorities_ = "system";
  }
  may_be_plain_ = mode.empty() && authorities.empty();
}

template <typename Call>
auto PostgresLogin::WithKeywords(bool plain, Call call) const {
  // What the user's string says overrides what comes before it here, and not what comes after.
  const char* const keywords[] = {"connect_timeout",
                                  "tcp_user_timeout",
                                  "fallback_application_name",
                                  "dbname",
                                  "client_encoding",
                                  "sslmode",
                                  "sslrootcert",
                                  nullptr};
  const char* const values[] = {"5",
                                "15000",
                                "tailrace",
                                settings_.c_str(),
                                "UTF8",
                                plain ? "disable" : mode_.c_str(),
                                plain ? "" : authorities_.c_str(),
                                nullptr};
  return call(keywords, values, 1);
}

PostgresLogin::Connection PostgresLogin::Attempt(bool& plain) const {
  Connection connection(WithKeywords(/*plain=*/false, PQconnectdbParams), PQfinish);
  plain = may_be_plain_ && PQstatus(connection.get()) != CONNECTION_OK &&
          std::string_view(PQerrorMessage(connection.get())).contains(kOffersNoTls);
  if (plain) connection.reset(WithKeywords(plain, PQconnectdbParams));
  return connection;
}

arrow::Result<PostgresLogin::Connection> PostgresLogin::Connect() {
  bool plain = false;
  Connection connection = Attempt(plain);
  const auto has_failed = [&] { return PQstatus(connection.get()) != CONNECTION_OK; };
  // A server that is up, and never let us in, will not change its mind.
  const bool refuses =
      has_failed() && !has_connected_ && WithKeywords(plain, PQpingParams) == PQPING_OK;
  if (refuses) connection = Attempt(plain);
  if (!has_failed()) {
    has_connected_ = true;
    if (PQsslInUse(connection.get()) != 0) may_be_plain_ = false;
    return connection;
  }
  const std::string why = FirstLine(PQerrorMessage(connection.get()));
  if (const std::string_view remedy = TlsRemedy(why); !remedy.empty()) {
    const std::string message =
        fmt::format("{} cannot be reached with TLS: {}. {}", place_, why, remedy);
    return has_connected_ ? Retryable(message) : arrow::Status::IOError(message);
  }
  if (!refuses || why.contains("too many") || why.contains("connection slots")) {
    return Retryable(fmt::format("{} is not available: {}", place_, why));
  }
  return arrow::Status::IOError(place_, " refuses the connection: ", why,
                                ". Check the user, the password, and that the database exists");
}

}  // namespace tailrace::lake
