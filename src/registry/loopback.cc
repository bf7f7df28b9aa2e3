#include "tailrace/registry/loopback.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <thread>

#include <httplib.h>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "registry/http.h"

namespace tailrace {
namespace {

using Json = nlohmann::json;

Json Error(int code, const char* message) { return {{"error_code", code}, {"message", message}}; }

/// The schemas, and the answer to each kind of request.
class Store {
 public:
  Json ById(const std::string& id) const {
    for (const Json& schema : schemas_) {
      if (schema.at("id").dump() == id || schema.at("guid") == id) return schema;
    }
    return Error(40403, "Schema not found");
  }

  Json Versions(const std::string& subject) const {
    if (!subjects_.contains(subject)) return NoSubject();
    Json versions = Json::array();
    for (const Json& schema : subjects_.at(subject)) versions.push_back(schema.at("version"));
    return versions;
  }

  Json ByVersion(const std::string& subject, const std::string& version) const {
    if (!subjects_.contains(subject)) return NoSubject();
    if (version == "latest") return subjects_.at(subject).back();
    for (const Json& schema : subjects_.at(subject)) {
      if (schema.at("version").dump() == version) return schema;
    }
    return Error(40402, "Version not found");
  }

  Json LookUp(const std::string& subject, const Json& request) const {
    if (!subjects_.contains(subject)) return NoSubject();
    const Json* found = Like(subjects_.at(subject), request);
    return found ? *found : Error(40403, "Schema not found");
  }

  Json Register(const std::string& subject, const Json& request) {
    if (!Like(schemas_, request)) {
      Json schema = Content(request);
      schema["id"] = schemas_.size() + 1;
      schema["guid"] = NewUuid();
      schemas_.push_back(std::move(schema));
    }
    std::vector<Json>& versions = subjects_[subject];
    if (!Like(versions, request)) {
      versions.push_back(*Like(schemas_, request));
      versions.back()["subject"] = subject;
      versions.back()["version"] = versions.size();
    }
    return *Like(versions, request);
  }

 private:
  static Json NoSubject() { return Error(40401, "Subject not found"); }

  static Json Content(const Json& schema) {
    return {{"schema", schema.at("schema").get<std::string>()},
            {"schemaType", schema.value("schemaType", "AVRO")},
            {"references", schema.value("references", Json::array())}};
  }

  static const Json* Like(const std::vector<Json>& schemas, const Json& request) {
    const auto found = std::ranges::find(schemas, Content(request), Content);
    return found == schemas.end() ? nullptr : &*found;
  }

  std::vector<Json> schemas_;
  std::map<std::string, std::vector<Json>> subjects_;
};

}  // namespace

class LoopbackRegistry::Server {
 public:
  Server() {
    using Request = const httplib::Request&;
    http.Get("/schemas/(?:ids|guids)/([^/]+)",
             Handler([this](Request request) { return store.ById(request.matches[1]); }));
    http.Get("/subjects/(.+)/versions",
             Handler([this](Request request) { return store.Versions(request.matches[1]); }));
    http.Get("/subjects/(.+)/versions/([^/]+)", Handler([this](Request request) {
               return store.ByVersion(request.matches[1], request.matches[2]);
             }));
    http.Post("/subjects/(.+)/versions", Handler([this](Request request) {
                return store.Register(request.matches[1], Json::parse(request.body));
              }));
    http.Post("/subjects/(.+)", Handler([this](Request request) {
                return store.LookUp(request.matches[1], Json::parse(request.body));
              }));
  }

  ~Server() { http.stop(); }

  httplib::Server::Handler Handler(std::function<Json(const httplib::Request&)> answer) {
    return [this, answer = std::move(answer)](const httplib::Request& request,
                                              httplib::Response& response) {
      const std::scoped_lock lock(mutex);
      requests.push_back(request.method + " " + request.target);
      Json reply;
      try {
        reply = failure != 0 ? Error(failure * 100, "Failing as asked") : answer(request);
      } catch (const Json::exception& error) {
        reply = Error(42201, error.what());
      }
      if (reply.contains("error_code")) response.status = reply["error_code"].get<int>() / 100;
      response.set_content(reply.dump(-1, ' ', false, Json::error_handler_t::replace),
                           registry::kContentType);
    };
  }

  std::mutex mutex;  // Guards the next three.
  Store store;
  std::vector<std::string> requests;
  int failure = 0;

  httplib::Server http;
  int port = 0;
  std::jthread listener;
};

arrow::Result<std::unique_ptr<LoopbackRegistry>> LoopbackRegistry::Start() {
  auto server = std::make_unique<Server>();
  server->port = server->http.bind_to_any_port("127.0.0.1");
  if (server->port < 0) return arrow::Status::IOError("no port of 127.0.0.1 is free");
  server->listener = std::jthread([&http = server->http] { http.listen_after_bind(); });
  server->http.wait_until_ready();
  return std::unique_ptr<LoopbackRegistry>(new LoopbackRegistry(std::move(server)));
}

LoopbackRegistry::LoopbackRegistry(std::unique_ptr<Server> server) : server_(std::move(server)) {}
LoopbackRegistry::~LoopbackRegistry() = default;

std::string LoopbackRegistry::url() const {
  return "http://127.0.0.1:" + std::to_string(server_->port);
}

std::vector<std::string> LoopbackRegistry::requests() const {
  const std::scoped_lock lock(server_->mutex);
  return server_->requests;
}

void LoopbackRegistry::FailWith(int status) {
  const std::scoped_lock lock(server_->mutex);
  server_->failure = status;
}

}  // namespace tailrace
