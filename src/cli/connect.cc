#include "cli/connect.h"

#include <atomic>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/briefly.h"
#include "base/text.h"
#include "cli/console.h"
#include "cli/json.h"
#include "cli/signals.h"
#include "http/connect_api.h"
#include "pipeline/connect/compile.h"
#include "pipeline/connect/config_text.h"
#include "pipeline/connect/connector.h"
#include "pipeline/connect/takeover.h"
#include "pipeline/stages.h"
#include "tailrace/base/log.h"
#include "tailrace/base/waiter.h"

namespace tailrace::cli {
namespace {

arrow::Status NoBrokers() {
  return ConfigFault(
      "no brokers are named. Give --brokers HOST:PORT, or --worker FILE with bootstrap.servers");
}

arrow::Result<connect::ConfigDraft> ReadConfig(const FileArguments& file, Brokers brokers) {
  ARROW_ASSIGN_OR_RAISE(auto config, connect::ReadConfigFile(file.path, file.worker));
  const PipelineDraft& draft = config.pipeline;
  if (brokers == Brokers::kNeeded && draft.problems.empty() && draft.spec.kafka.brokers.empty()) {
    return NoBrokers();
  }
  return config;
}

http::Sight SightOf(connect::Worker& worker) {
  http::Sight sight{.is_worker = true};
  for (auto& [name, connector] : worker.connectors()) {
    connector.metrics.name = name;
    sight.pipelines.push_back(
        {std::move(connector.metrics),
         connector.failure.empty() ? Lower(WishName(connector.task)) : "failed",
         connector.failure});
  }
  return sight;
}

}  // namespace

arrow::Result<PipelineDraft> ReadDraft(const FileArguments& file, Brokers brokers) {
  if (connect::IsConfigFile(file.path)) {
    ARROW_ASSIGN_OR_RAISE(auto config, ReadConfig(file, brokers));
    return std::move(config.pipeline);
  }
  if (file.worker.brokers.empty() && file.worker.file.empty()) return ReadPipelineFile(file.path);
  return ConfigFault(
      "--brokers and --worker are for a connector's config (.json or .properties). A pipeline file "
      "names its brokers under [kafka]");
}

arrow::Status PrintConfig(const FileArguments& file) {
  if (!connect::IsConfigFile(file.path)) {
    return ConfigFault(
        "--print-config is for a connector's config (.json or .properties). Remove it");
  }
  ARROW_ASSIGN_OR_RAISE(const auto config, ReadConfig(file, Brokers::kNeeded));
  ARROW_ASSIGN_OR_RAISE(const std::string text, connect::PrintEquivalent(config));
  return Print(text);
}

arrow::Status CheckConnector(PipelineDraft& draft) {
  std::unique_ptr<Cluster> cluster;
  arrow::Status held = NoBrokers();
  if (!draft.spec.kafka.brokers.empty()) {
    ARROW_ASSIGN_OR_RAISE(cluster, MakeCluster(draft.spec.kafka));
    held = RetryBriefly([&] { return connect::CheckNoTask(*cluster, draft.spec.name); });
  }
  if (FailureOf(held) != Failure::kOther) {
    cluster.reset();
    Log(LogLevel::kWarning, "the topics' records are unchecked: " + held.message());
  } else if (!held.ok()) {
    Log(LogLevel::kWarning, "`run` would refuse for now: " + held.message());
  }
  return RetryBriefly(
      [&] { return connect::CheckTables(draft.spec, cluster.get(), draft.problems); });
}

arrow::Status PrintConnector(const PipelineSpec& spec, bool json) {
  const Connector& connector = *spec.connector;
  const auto joined = [](const std::vector<std::string>& list) {
    return Redact(fmt::to_string(fmt::join(list, ", ")));
  };
  const std::string bad_records =
      connector.dead_letters ? Redact("go to topic " + Quoted(connector.dead_letters->topic))
      : spec.on_bad_record == BadRecordPolicy::kFail ? "stop the connector"
                                                     : "go to table " + Quoted(RejectsTable(spec));
  Json report = {{"ok", true},
                 {"faults", Json::array()},
                 {"name", Redact(connector.name)},
                 {"group", Redact(spec.name)},
                 {"bad_records", bad_records}};
  std::string text = Redact(fmt::format("Connector {} has no faults.\n\nGroup {}, exactly once\n",
                                        Quoted(connector.name), Quoted(spec.name)));
  for (size_t index = 0; index < spec.sinks.size(); ++index) {
    const SourceSpec& source = spec.sources[index];
    const SinkSpec& sink = spec.sinks[index];
    const std::string topics =
        source.topics.empty() ? Redact(connector.pattern_text) : joined(source.topics);
    report["tables"].push_back(
        {{"table", Redact(sink.table)}, {"topics", topics}, {"id_columns", joined(sink.key)}});
    text += fmt::format(
        "  {} to {}, {}\n", Printable(topics),
        sink.table == "{topic}" ? "any other table" : "table " + Quoted(Redact(sink.table)),
        sink.key.empty() ? "appended" : "upserted on " + Printable(joined(sink.key)));
  }
  return json ? PrintJson(Dump(report))
              : Print(fmt::format("{}  bad records {}\n", text, bad_records));
}

arrow::Status Connect(const ConnectArguments& arguments, bool json) {
  constexpr int kHourMs = 3'600'000;
  ARROW_ASSIGN_OR_RAISE(const auto settings, connect::ReadWorkerSettings(arguments.worker));
  if (settings.own.brokers.empty()) return NoBrokers();
  const StopOnSignal stop;
  std::unique_ptr<connect::Worker> worker;
  std::optional<http::ConnectApi> api;
  // The probes are answered before there is a worker.
  std::atomic<bool> is_up = false;
  Waiter waiter(stop.token());
  http::Monitor monitor(
      [&] {
        if (is_up) return SightOf(*worker);
        const std::string outage = waiter.reason();
        return http::Sight{
            .is_worker = true,
            .worker_waits_for = outage.empty() ? "it is reading its configs" : outage};
      },
      TAILRACE_VERSION);
  ARROW_ASSIGN_OR_RAISE(http::ServerOptions options, ServerOptionsFor(arguments.http));
  if (options.address.empty()) {
    options.address = settings.listener.empty() ? "127.0.0.1:8083" : settings.listener;
  }
  options.max_body_bytes = connect::kMaxConfigBytes;
  options.refuse = http::ConnectApi::Refuse;
  options.answer = [&](const http::Request& request) {
    if (auto response = monitor.Answer(request)) return *std::move(response);
    return is_up ? api->Answer(request) : http::ConnectApi::Refuse(503, "the worker is starting");
  };
  ARROW_ASSIGN_OR_RAISE(const auto server, http::Server::Bind(std::move(options)));
  server->Serve();
  Log(LogLevel::kInfo, fmt::format("the status page is at http://{}/status", server->address()));

  JobOptions job_options = arguments.options;
  job_options.follows_ends = true;
  auto started = waiter.RetryFor([&] { return connect::Worker::Make(settings, job_options); });
  if (started.status().IsCancelled()) return arrow::Status::OK();
  ARROW_ASSIGN_OR_RAISE(worker, std::move(started));
  api.emplace(*worker, server->address(), TAILRACE_VERSION);
  is_up = true;
  const std::string url = "http://" + server->address();
  ARROW_RETURN_NOT_OK(json ? PrintJson(fmt::format("{{\"url\":{}}}", JsonString(url)))
                           : Print(fmt::format("Kafka Connect's REST API is at {}\n", url)));
  while (!SleepUnlessStopped(stop.token(), kHourMs)) {
  }
  return arrow::Status::OK();
}

}  // namespace tailrace::cli
