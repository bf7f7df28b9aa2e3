#include "http/connect_api.h"

#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/secret_scope.h"
#include "base/text.h"
#include "http/connect_plugins.h"
#include "pipeline/connect/compile.h"
#include "pipeline/connect/config_text.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"

namespace tailrace::http {
namespace {

using Json = nlohmann::ordered_json;
using connect::Change;
using connect::ConnectorStatus;
using connect::Properties;
using connect::Wish;

/// Ends a call with Connect's error.
struct Refusal {
  int status;
  std::string message;
};

void Require(const arrow::Status& status) {
  if (status.ok()) return;
  throw Refusal{FailureOf(status) == Failure::kConfig ? 400 : 500, Redact(status.message())};
}

template <typename T>
T Require(arrow::Result<T> result) {
  Require(result.status());
  return *std::move(result);
}

Response Reply(const Json& json, int status = 200) {
  return {status, json.dump(-1, ' ', false, Json::error_handler_t::replace), "application/json"};
}

Json TaskId(const std::string& name) { return {{"connector", name}, {"task", 0}}; }

/// Each worker has one task of a connector, unless that is stopped.
Json TaskList(const ConnectorStatus& connector, const Json& task) {
  return connector.wish == Wish::kStopped ? Json::array() : Json::array({task});
}

Json Info(const std::string& name, const ConnectorStatus& connector) {
  return {{"name", name},
          {"config", connector.config},
          {"tasks", TaskList(connector, TaskId(name))},
          {"type", "sink"}};
}

}  // namespace

/// One request. A `*` in a route stands for a name.
class ConnectApi::Call {
 public:
  Call(ConnectApi& api, const Request& request)
      : api_(api), worker_(api.worker_), request_(request) {
    for (std::string_view rest = request.path; !rest.empty();) {
      const std::string_view part = rest.substr(0, rest.find('/'));
      if (!part.empty()) parts_.emplace_back(part);
      rest.remove_prefix(std::min(rest.size(), part.size() + 1));
    }
    if (parts_.size() > 1) name_ = parts_[1];
  }

  Response Answer() {
    struct Route {
      std::string_view method;
      std::string_view path;
      Response (Call::*answer)();
    };
    constexpr Route kRoutes[] = {{"GET", "", &Call::Root},
                                 {"GET", "health", &Call::Health},
                                 {"GET", "connector-plugins", &Call::ListPlugins},
                                 {"GET", "connector-plugins/*/config", &Call::DescribePlugin},
                                 {"PUT", "connector-plugins/*/config/validate", &Call::Validate},
                                 {"GET", "connectors", &Call::List},
                                 {"POST", "connectors", &Call::Create},
                                 {"GET", "connectors/*", &Call::Get},
                                 {"DELETE", "connectors/*", &Call::Delete},
                                 {"GET", "connectors/*/config", &Call::GetConfig},
                                 {"PUT", "connectors/*/config", &Call::PutConfig},
                                 {"PATCH", "connectors/*/config", &Call::PatchConfig},
                                 {"GET", "connectors/*/status", &Call::GetStatus},
                                 {"GET", "connectors/*/tasks", &Call::GetTasks},
                                 {"GET", "connectors/*/tasks/*/status", &Call::GetTaskStatus},
                                 {"POST", "connectors/*/tasks/*/restart", &Call::RestartTask},
                                 {"GET", "connectors/*/topics", &Call::GetTopics},
                                 {"PUT", "connectors/*/topics/reset", &Call::ResetTopics},
                                 {"PUT", "connectors/*/pause", &Call::SetWish},
                                 {"PUT", "connectors/*/resume", &Call::SetWish},
                                 {"PUT", "connectors/*/stop", &Call::SetWish},
                                 {"POST", "connectors/*/restart", &Call::Restart},
                                 {"GET", "connectors/*/offsets", &Call::GetOffsets},
                                 {"PATCH", "connectors/*/offsets", &Call::MoveOffsets},
                                 {"DELETE", "connectors/*/offsets", &Call::MoveOffsets}};
    const auto fits = [](const std::string& pattern, const std::string& part) {
      return pattern == "*" || pattern == part;
    };
    bool path_is_known = false;
    for (const Route& route : kRoutes) {
      if (!std::ranges::equal(connect::SplitList(route.path, '/'), parts_, fits)) continue;
      path_is_known = true;
      if (route.method == request_.method) return (this->*route.answer)();
    }
    return path_is_known ? Refuse(405, "HTTP 405 Method Not Allowed")
                         : Refuse(404, "HTTP 404 Not Found");
  }

 private:
  Json Body() const {
    if (!request_.content_type.empty() &&
        !Lower(request_.content_type).starts_with("application/json")) {
      throw Refusal{415, "HTTP 415 Unsupported Media Type: send Content-Type: application/json"};
    }
    Json body = Require(connect::ParseJsonText(request_.body));
    if (!body.is_object()) throw Refusal{400, "the body must be a JSON object"};
    return body;
  }

  /// A config that never runs must not leave its passwords masked in every later message.
  std::vector<connect::Remark> FaultsOf(const Properties& config) const {
    const SecretScope scope;
    return Compile(config, worker_.settings(), connect::Author::kCaller).faults;
  }

  bool Asks(const std::string& parameter, const std::string& word) const {
    return std::ranges::any_of(request_.query, [&](const auto& pair) {
      return pair.first == parameter && Lower(pair.second) == word;
    });
  }

  /// Lets one change at a time see all that any worker has made before it.
  void BeginChange() {
    if (changing_) return;
    changing_ = std::unique_lock(api_.changing_);
    Require(worker_.log().CatchUp());
  }

  void Commit(const std::vector<Change>& changes) {
    Require(worker_.log().Append(changes));
    changing_.unlock();
    worker_.AwaitTask(name_);
  }

  ConnectorStatus Find() const {
    const auto connectors = worker_.connectors();
    if (connectors.contains(name_)) return connectors.at(name_);
    throw Refusal{404, fmt::format("Connector {} not found", name_)};
  }

  ConnectorStatus FindWithTask() const {
    ConnectorStatus connector = Find();
    if (parts_[3] == "0" && connector.wish != Wish::kStopped) return connector;
    throw Refusal{404, fmt::format("Unknown task: {}-{}", name_, parts_[3])};
  }

  Json State(std::string_view state) const {
    return {{"state", state}, {"worker_id", api_.worker_id_}, {"version", api_.version_}};
  }

  Json TaskState(const ConnectorStatus& connector) const {
    Json state = {{"id", 0}};
    state.update(State(connector.failure.empty() ? WishName(connector.task) : "FAILED"));
    if (!connector.failure.empty()) state["trace"] = connector.failure;
    return state;
  }

  Json Status(const std::string& name, const ConnectorStatus& connector) const {
    return {{"name", name},
            {"connector", State(WishName(connector.wish))},
            {"tasks", TaskList(connector, TaskState(connector))},
            {"type", "sink"}};
  }

  Response Root() {
    return Reply({{"version", api_.version_},
                  {"commit", "tailrace"},
                  {"kafka_cluster_id", worker_.log().id()}});
  }

  Response Health() {
    if (const arrow::Status status = worker_.log().CatchUp(); !status.ok()) {
      return Reply({{"status", "unhealthy"}, {"message", Redact(status.message())}}, 500);
    }
    return Reply({{"status", "healthy"}, {"message", "The worker is ready for requests."}});
  }

  Response ListPlugins() {
    return Reply(PluginList(!Asks("connectorsOnly", "false"), api_.version_));
  }

  Response DescribePlugin() {
    if (connect::NamesClass(name_, connect::kConnectorClass)) return Reply(KeyDefinitions());
    return Refuse(404, fmt::format("Unknown plugin {}", name_));
  }

  Response Validate() {
    Properties config = Require(connect::PropertiesOf(Body()));
    if (!connect::NamesClass(name_, connect::kConnectorClass)) {
      return Refuse(400, fmt::format("the connector {} is not supported. There is only {}",
                                     Quoted(name_), connect::kConnectorClass));
    }
    config.try_emplace("connector.class", name_);
    return Reply(Validation(config, FaultsOf(config)));
  }

  Response List() {
    const bool expands = request_.query.contains("expand");
    Json list = expands ? Json::object() : Json::array();
    for (const auto& [name, connector] : worker_.connectors()) {
      if (!expands) {
        list.push_back(name);
        continue;
      }
      list[name] = Json::object();
      if (Asks("expand", "status")) list[name]["status"] = Status(name, connector);
      if (Asks("expand", "info")) list[name]["info"] = Info(name, connector);
    }
    return Reply(list);
  }

  /// `wish` is for a connector that is new.
  Response Store(Properties config, Wish wish = Wish::kRunning) {
    if (config.try_emplace("name", name_).first->second != name_) {
      return Refuse(
          400, fmt::format("the config's name differs from the connector's, {}", Quoted(name_)));
    }
    const auto faults = FaultsOf(config);
    if (!faults.empty()) {
      std::string message =
          fmt::format("Connector configuration is invalid and contains the following {} error(s):",
                      faults.size());
      for (const auto& [key, fault] : faults) message += fmt::format("\n{}: {}", key, fault);
      return Refuse(400, message);
    }
    BeginChange();
    const bool is_new = !worker_.connectors().contains(name_);
    if (!is_new && request_.method == "POST")
      return Refuse(409, fmt::format("Connector {} already exists", name_));
    std::vector<Change> changes = {
        {.kind = Change::Kind::kConfig, .name = name_, .config = std::move(config)}};
    if (is_new)
      changes.insert(changes.begin(), {.kind = Change::Kind::kWish, .name = name_, .wish = wish});
    Commit(changes);
    Response response = Reply(Info(name_, Find()), is_new ? 201 : 200);
    if (is_new) response.headers["Location"] = "/connectors/" + UrlEscaped(name_);
    return response;
  }

  static std::string UrlEscaped(const std::string& name) {
    std::string escaped;
    for (const char letter : name) {
      escaped += letter == '.' || CheckTopicName({&letter, 1}).ok()
                     ? std::string(1, letter)
                     : fmt::format("%{:02X}", static_cast<unsigned char>(letter));
    }
    return escaped;
  }

  Response Create() {
    const Json body = Body();
    const Json state = body.value("initial_state", Json());
    const auto wish =
        state.is_null() ? Wish::kRunning : connect::WishNamed(state.get<std::string>());
    if (!wish) return Refuse(400, "initial_state must be RUNNING, PAUSED or STOPPED");
    if (!body.value("name", Json()).is_string() || !body.contains("config")) {
      return Refuse(400, "the body must have \"name\" and \"config\"");
    }
    name_ = connect::Trim(body["name"].get<std::string>());

    return Store(Require(connect::PropertiesOf(body["config"])), *wish);
  }

  Response Get() { return Reply(Info(name_, Find())); }

  Response Delete() {
    BeginChange();
    Find();
    Commit({{Change::Kind::kConfig, name_, true},
            {Change::Kind::kWish, name_, true},
            {Change::Kind::kRestart, name_, true}});
    return {204};
  }

  Response GetConfig() { return Reply(Find().config); }

  Response PutConfig() { return Store(Require(connect::PropertiesOf(Body()))); }

  Response PatchConfig() {
    const Json patch = Body();
    Properties config = Require(connect::PropertiesOf(patch));
    BeginChange();
    for (const auto& entry : Find().config) {
      if (!patch.contains(entry.first)) config.insert(entry);
    }
    return Store(std::move(config));
  }

  Response GetStatus() { return Reply(Status(name_, Find())); }

  Response GetTasks() {
    const ConnectorStatus connector = Find();
    return Reply(TaskList(connector, {{"id", TaskId(name_)}, {"config", connector.config}}));
  }

  Response GetTaskStatus() { return Reply(TaskState(FindWithTask())); }

  Response RestartTask() {
    BeginChange();
    FindWithTask();
    Commit({{Change::Kind::kRestart, name_}});
    return {204};
  }

  Response GetTopics() { return Reply({{name_, {{"topics", Find().topics}}}}); }

  Response ResetTopics() {
    worker_.ForgetTopics(name_);
    return {202};
  }

  Response SetWish() {
    const Wish wish = parts_[2] == "pause"  ? Wish::kPaused
                      : parts_[2] == "stop" ? Wish::kStopped
                                            : Wish::kRunning;
    BeginChange();
    Find();
    Commit({{.kind = Change::Kind::kWish, .name = name_, .wish = wish}});
    return {wish == Wish::kStopped ? 204 : 202};
  }

  Response Restart() {
    const bool only_failed = Asks("onlyFailed", "true");
    BeginChange();
    const ConnectorStatus connector = Find();
    Commit({{.kind = Change::Kind::kRestart, .name = name_, .only_if_failed = only_failed}});
    if (!only_failed && !Asks("includeTasks", "true")) return {204};
    Json status = Status(name_, connector);
    if (!only_failed) status["connector"]["state"] = "RESTARTING";
    for (Json& task : status["tasks"]) {
      if (only_failed && connector.failure.empty()) continue;
      task["state"] = "RESTARTING";
      task.erase("trace");
    }
    return Reply(status, 202);
  }

  Response GetOffsets() {
    Json offsets = Json::array();
    for (const auto& [place, offset] : Require(worker_.OffsetsOf(Find().config))) {
      offsets.push_back(
          {{"partition", {{"kafka_partition", place.partition}, {"kafka_topic", place.topic}}},
           {"offset", {{"kafka_offset", offset}}}});
    }
    return Reply({{"offsets", offsets}});
  }

  /// Connect takes a number in quotes too.
  static int64_t WholeNumber(const Json& object, const std::string& key, int64_t most) {
    const connect::Settings settings(Require(connect::PropertiesOf(object)));
    if (const auto number = settings.Number(key, 0, most)) return *number;
    throw Refusal{400, key + " must be a whole number, from 0 up"};
  }

  Response MoveOffsets() {
    const bool resets = request_.method == "DELETE";
    std::map<TopicPartition, std::optional<int64_t>> offsets;
    for (const Json& entry : resets ? Json::array() : Json(Body().at("offsets"))) {
      const Json& place = entry.at("partition");
      const Json& offset = entry.at("offset");
      offsets[{place.at("kafka_topic").get<std::string>(),
               static_cast<int32_t>(WholeNumber(place, "kafka_partition", INT32_MAX))}] =
          offset.is_null() ? std::nullopt
                           : std::optional(WholeNumber(offset, "kafka_offset", INT64_MAX));
    }
    if (!resets && offsets.empty()) return Refuse(400, "\"offsets\" must list a partition");
    BeginChange();
    const ConnectorStatus connector = Find();
    if (connector.wish != Wish::kStopped) {
      return Refuse(
          400, "a connector must be STOPPED before its offsets change. PUT to its /stop first");
    }
    worker_.AwaitTask(name_);
    Require(worker_.Move(connector.config, offsets));
    return Reply(
        {{"message", fmt::format("The offsets for this connector have been {} successfully",
                                 resets ? "reset" : "altered")}});
  }

  ConnectApi& api_;
  connect::Worker& worker_;
  const Request& request_;
  std::vector<std::string> parts_;
  std::string name_;
  std::unique_lock<std::mutex> changing_;
};

Response ConnectApi::Answer(const Request& request) {
  try {
    return Call(*this, request).Answer();
  } catch (const Refusal& refusal) {
    return Refuse(refusal.status, refusal.message);
  } catch (const Json::exception&) {
    return Refuse(400, "the body lacks a member that this call needs, or has one of another type");
  }
}

Response ConnectApi::Refuse(int status, const std::string& message) {
  return Reply({{"error_code", status}, {"message", message}}, status);
}

}  // namespace tailrace::http
