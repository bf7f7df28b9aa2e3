#include "cli/connect.h"

#include <atomic>

#include <fmt/format.h>

#include "base/text.h"
#include "cli/console.h"
#include "cli/file.h"
#include "cli/signals.h"
#include "http/connect_api.h"
#include "pipeline/connect/config_text.h"
#include "tailrace/base/log.h"
#include "tailrace/base/waiter.h"

namespace tailrace::cli {
namespace {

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
