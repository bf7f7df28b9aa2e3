#include "http/server.h"

#include <algorithm>
#include <charconv>
#include <list>
#include <mutex>
#include <thread>

#include <arpa/inet.h>
#include <arrow/util/base64.h>
#include <httplib.h>
#include <openssl/crypto.h>

#include "base/text.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"

namespace tailrace::http {
namespace {

/// `HOST:PORT` or `HOST` without the port, and an IPv6 address without its brackets.
std::string HostOf(const std::string& address) {
  if (address.starts_with('[')) return address.substr(1, address.find(']') - 1);
  return address.substr(0, address.find(':'));
}

bool IsLoopback(const std::string& host) {
  in_addr old{};
  in6_addr wide{};
  if (inet_pton(AF_INET, host.c_str(), &old) == 1) return ntohl(old.s_addr) >> 24 == IN_LOOPBACKNET;
  if (inet_pton(AF_INET6, host.c_str(), &wide) == 1) return IN6_IS_ADDR_LOOPBACK(&wide);
  return Lower(host) == "localhost";
}

void Write(const Response& response, httplib::Response& out) {
  out.status = response.status;
  for (const auto& [name, value] : response.headers) out.set_header(name, value);
  out.set_header("X-Content-Type-Options", "nosniff");
  if (!response.body.empty()) out.set_content(response.body, response.content_type);
}

/// Bounds what clients that are slow to send can hold. It takes one request a connection, so the
/// unread body of a refused one can never pass for a second.
class ImpatientServer final : public httplib::Server {
 public:
  ImpatientServer() {
    new_task_queue = [] { return new httplib::ThreadPool(kThreads, kThreads, kMaxQueued); };
  }

  /// Its own backlog is 5.
  void WidenBacklog() { ::listen(svr_sock_, kMaxQueued); }

  /// Requests that have arrived whole are still answered.
  void StopReading() {
    const std::scoped_lock lock(mutex_);
    most_reading_ = 0;
    DropOldest();
  }

 private:
  static constexpr int kThreads = 24;
  static constexpr int kMaxQueued = 256;
  static constexpr int kDeadlineSeconds = 10;

  void DropOldest() {
    for (; sockets_.size() > most_reading_; sockets_.pop_front()) {
      shutdown(sockets_.front(), SHUT_RD);
    }
  }

  bool process_and_close_socket(socket_t socket) override {
    {
      const std::scoped_lock lock(mutex_);
      sockets_.push_back(socket);
      DropOldest();
    }
    httplib::detail::SocketStream stream(socket, kDeadlineSeconds, 0, kDeadlineSeconds, 0,
                                         time_t{kDeadlineSeconds} * 1000,
                                         std::chrono::steady_clock::now());
    bool closed = false;
    const bool answered =
        process_request(stream, "", 0, "", 0, /*close_connection=*/true, closed, nullptr);
    const std::scoped_lock lock(mutex_);
    sockets_.remove(socket);
    shutdown(socket, SHUT_RDWR);
    close(socket);
    return answered;
  }

  std::mutex mutex_;
  std::list<socket_t> sockets_;
  /// Fewer than the threads, so that one is always about to be free.
  size_t most_reading_ = kThreads - 1;
};

class HttplibServer final : public Server {
 public:
  explicit HttplibServer(ServerOptions options) : options_(std::move(options)) {
    for (const auto& [user, password] : options_.users) {
      RegisterSecret(password);
      tokens_.push_back(arrow::util::base64_encode((user + ":").append(password)));
    }
    // Left to itself, it would let a second server share the port.
    server_.set_socket_options([](int socket) {
      const int yes = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
    });
    server_.set_payload_max_length(options_.max_body_bytes);
    const auto handle = [this](const httplib::Request& request, httplib::Response& out) {
      Write(Answer(request), out);
    };
    const std::string any = R"([\s\S]*)";
    server_.Get(any, handle).Post(any, handle).Put(any, handle).Patch(any, handle);
    server_.Delete(any, handle).Options(any, handle);
    server_.set_error_handler([this](const httplib::Request& /*request*/, httplib::Response& out) {
      if (out.body.empty())
        Write(options_.refuse(out.status, httplib::status_message(out.status)), out);
    });
    server_.set_exception_handler(
        [this](const auto& /*request*/, httplib::Response& out, const auto&) {
          Write(options_.refuse(500, "the request could not be answered"), out);
        });
  }

  ~HttplibServer() override {
    if (!listener_.joinable()) return;
    server_.wait_until_ready();
    server_.stop();
    server_.StopReading();
  }

  arrow::Status Bind() {
    const std::string& address = options_.address;
    const size_t colon = address.rfind(':');
    const std::string host = HostOf(address);
    const std::string shown_host = host.contains(':') ? "[" + host + "]" : host;
    uint16_t port = 0;
    const char* end = address.data() + address.size();
    const auto parsed = std::from_chars(address.data() + (colon + 1), end, port);
    if (colon != shown_host.size() || parsed.ec != std::errc() || parsed.ptr != end) {
      return ConfigFault(Quoted(address) +
                         " is not an address for plain HTTP. Give --http a port, or HOST:PORT");
    }
    is_loopback_ = IsLoopback(host);
    if (tokens_.empty() && !is_loopback_ && !options_.admits_strangers) {
      return ConfigFault(Quoted(address) +
                         " can be reached from other machines, so it needs credentials. Give "
                         "--http-credentials FILE, or listen on 127.0.0.1 with --http");
    }
    const std::string interface = host.empty() ? "0.0.0.0" : host;
    const int bound = port == 0                               ? server_.bind_to_any_port(interface)
                      : server_.bind_to_port(interface, port) ? port
                                                              : -1;
    if (bound < 0) {
      return ConfigFault(
          "cannot listen on " + Quoted(address) +
          ": the port is taken, or the address is not this machine's. Give another with --http");
    }
    server_.WidenBacklog();
    address_ = (host.empty() ? interface : shown_host) + ":" + std::to_string(bound);
    return arrow::Status::OK();
  }

  const std::string& address() const override { return address_; }

  void Serve() override {
    listener_ = std::jthread([this] { server_.listen_after_bind(); });
  }

 private:
  bool HasCredentials(const httplib::Request& request) const {
    constexpr std::string_view kScheme = "basic ";
    const std::string header = request.get_header_value("Authorization");
    if (!Lower(header).starts_with(kScheme)) return false;
    const std::string given = header.substr(kScheme.size());
    return std::ranges::any_of(tokens_, [&](const std::string& token) {
      return token.size() == given.size() &&
             CRYPTO_memcmp(token.data(), given.data(), token.size()) == 0;
    });
  }

  bool IsFromAnotherSite(const httplib::Request& request) const {
    if (request.method == "GET" && options_.linkable_paths.contains(request.path) &&
        request.get_header_value("Sec-Fetch-Dest") == "document") {
      return false;
    }
    const std::string site = request.get_header_value("Sec-Fetch-Site", "none");
    return (site != "none" && site != "same-origin") ||
           (request.has_header("Origin") &&
            request.get_header_value("Origin") != "http://" + request.get_header_value("Host"));
  }

  Response Answer(const httplib::Request& request) const {
    if (options_.open_paths.contains(request.path)) return Pass(request, /*is_trusted=*/false);
    if (IsFromAnotherSite(request))
      return options_.refuse(403, "a web page may not call this server");
    // A page whose name has been made to resolve to loopback is of the same origin as itself.
    if (tokens_.empty() && is_loopback_ &&
        !IsLoopback(HostOf(request.get_header_value("Host", "localhost")))) {
      return options_.refuse(
          403, "without credentials, this server answers only as localhost or 127.0.0.1");
    }
    if (!tokens_.empty() && !HasCredentials(request)) {
      Response response = options_.refuse(401, "give a user and password, by Basic authentication");
      response.headers["WWW-Authenticate"] = "Basic realm=\"tailrace\"";
      return response;
    }
    return Pass(request, /*is_trusted=*/is_loopback_ || !tokens_.empty());
  }

  Response Pass(const httplib::Request& request, bool is_trusted) const {
    return options_.answer({request.method == "HEAD" ? "GET" : request.method,
                            request.path,
                            {request.params.begin(), request.params.end()},
                            request.get_header_value("Content-Type"),
                            request.body,
                            is_trusted});
  }

  const ServerOptions options_;
  std::vector<std::string> tokens_;
  std::string address_;
  bool is_loopback_ = false;
  ImpatientServer server_;
  std::jthread listener_;
};

}  // namespace

arrow::Result<std::unique_ptr<Server>> Server::Bind(ServerOptions options) {
  auto server = std::make_unique<HttplibServer>(std::move(options));
  ARROW_RETURN_NOT_OK(server->Bind());
  return server;
}

}  // namespace tailrace::http
