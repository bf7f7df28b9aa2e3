#pragma once

#include <memory>
#include <string>

#include <arrow/result.h>
#include <libpq-fe.h>

namespace tailrace::lake {

/// libpq's message, without its hints.
std::string FirstLine(const char* message);

/// Opens connections to one PostgreSQL database.
///
/// libpq's own default takes any certificate. Unless the user has chosen an `sslmode`, this
/// verifies the certificate of a server that offers TLS, and does without only if the server never
/// has.
class PostgresLogin {
 public:
  using Connection = std::unique_ptr<PGconn, decltype(&PQfinish)>;

  /// `settings` is a connection string. Messages call the database `place`.
  PostgresLogin(std::string settings, std::string place);

  /// Retryable, unless the server is up and has never let us in.
  arrow::Result<Connection> Connect();

 private:
  /// Calls one of libpq's functions that take keywords and values.
  template <typename Call>
  auto WithKeywords(bool plain, Call call) const;
  Connection Attempt(bool& plain) const;

  const std::string settings_;
  const std::string place_;
  /// What we add to the user's settings. Empty adds nothing.
  std::string mode_;
  std::string authorities_;
  bool may_be_plain_ = false;
  bool has_connected_ = false;
};

}  // namespace tailrace::lake
