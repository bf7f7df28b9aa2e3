#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>

#include <arrow/result.h>

namespace tailrace::http {

struct Request {
  std::string method;
  /// Decoded.
  std::string path;
  std::multimap<std::string, std::string> query;
  std::string content_type;
  std::string body;
  /// Whether it has the credentials, or else came to a loopback address.
  bool is_trusted = false;
};

struct Response {
  int status = 200;
  std::string body;
  std::string content_type;
  std::map<std::string, std::string> headers;
};

struct ServerOptions {
  /// `HOST:PORT`. No host means every interface, and port 0 any that is free.
  std::string address;
  /// Passwords by user, for Basic authentication. Without any, the address must be loopback.
  std::map<std::string, std::string> users;
  /// Allows any address without users. Requests to one that is not loopback are not trusted.
  bool admits_strangers = false;
  /// Those that anyone may ask for.
  std::set<std::string> open_paths;
  /// Those that a link on another site may lead to.
  std::set<std::string> linkable_paths;
  /// 0 sets no limit.
  size_t max_body_bytes = 1024;
  /// Called on several threads at once.
  std::function<Response(const Request&)> answer;
  /// Words the server's own refusals.
  std::function<Response(int status, const std::string& message)> refuse;
};

/// Serves HTTP on threads of its own while it lives. It refuses callers without the credentials,
/// and whatever a web page of another site makes a browser ask. A request that is slow to arrive
/// is dropped, and delays neither others nor the end.
class Server {
 public:
  /// Binds the address, but answers nothing before `Serve`. A failure is a configuration fault.
  static arrow::Result<std::unique_ptr<Server>> Bind(ServerOptions options);
  virtual ~Server() = default;

  /// With the port that was bound.
  virtual const std::string& address() const = 0;

  virtual void Serve() = 0;
};

}  // namespace tailrace::http
