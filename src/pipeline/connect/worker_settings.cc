#include "pipeline/connect/worker_settings.h"

#include <algorithm>
#include <filesystem>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "pipeline/connect/config_text.h"
#include "pipeline/connect/java_client.h"
#include "pipeline/words.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"
#include "tailrace/pipeline/problems.h"

namespace tailrace::connect {
namespace {

/// Keys that start so are about Java, source connectors or Connect's own coordination.
constexpr const char* kMootPrefixes[] = {"access.control.",
                                         "admin.",
                                         "config.storage.",
                                         "connect.protocol",
                                         "exactly.once.source.",
                                         "header.converter",
                                         "internal.",
                                         "inter.worker.",
                                         "metric",
                                         "offset.",
                                         "plugin.",
                                         "rebalance.",
                                         "response.http.",
                                         "rest.",
                                         "scheduled.rebalance.",
                                         "status.storage.",
                                         "task.",
                                         "topic.creation.",
                                         "topic.tracking.",
                                         "worker.",
                                         "listeners."};

std::string ReadListener(const Settings& worker) {
  constexpr std::string_view kScheme = "http://";
  const std::vector<std::string> listeners = worker.List("listeners");
  if (listeners.empty()) {
    const auto port = worker.Find("rest.port");
    return port ? worker.Text("rest.host.name", "127.0.0.1") + ":" + *port : "";
  }
  // Only `connect` listens, so it is for that verb to refuse what it cannot do.
  const bool is_plain = listeners.size() == 1 && Lower(listeners[0]).starts_with(kScheme);
  return is_plain ? listeners[0].substr(kScheme.size()) : worker.Text("listeners");
}

void ReadClients(const Settings& worker, const std::string& brokers, WorkerSettings& settings) {
  const auto read = [&](const Settings& java, const ClientOptions& base) {
    const std::string given = java.Text("bootstrap.servers");
    if (const arrow::Status status = CheckBrokers(given); !status.ok()) {
      java.Fault("bootstrap.servers", status.message());
    }
    return ClientOptions{!brokers.empty() ? brokers
                         : given.empty()  ? base.brokers
                                          : given,
                         Overlay(base.properties, TranslateClient(java, nullptr))};
  };
  settings.own = read(worker, {});
  // The worker's own timeouts are about its group, and say nothing about its connectors'.
  std::erase_if(settings.own.properties,
                [](const auto& entry) { return !IsAboutSecurity(entry.first); });
  settings.consumer = read(worker.Under("consumer."), settings.own);
  settings.producer = read(worker.Under("producer."), settings.own);
  settings.offset_reset = ReadOffsetReset(worker.Under("consumer."));
  for (ClientOptions* client : {&settings.own, &settings.producer}) {
    if (client->properties.contains("security.protocol")) continue;
    for (const auto& property : settings.consumer.properties) {
      if (IsAboutSecurity(property.first)) client->properties.insert(property);
    }
  }
}

std::vector<std::string> ReadLakeFolders(const Settings& worker) {
  constexpr const char* kKey = "ducklake.allowed.paths";
  std::vector<std::string> folders = worker.List(kKey);
  for (const std::string& folder : folders) {
    std::error_code absent;
    if (folder.starts_with('/') && std::filesystem::is_directory(folder, absent)) continue;
    worker.Fault(kKey, Quoted(folder) + " is not the whole path of a folder. Make it first");
  }
  return folders;
}

WorkerSettings Read(const Settings& worker, const std::string& brokers) {
  WorkerSettings settings{.listener = ReadListener(worker), .providers = Providers(worker)};
  settings.group = worker.Text("group.id", settings.group);
  settings.lake_folders = ReadLakeFolders(worker);
  ReadClients(worker, brokers, settings);
  settings.overrides = static_cast<WorkerSettings::Overrides>(
      worker.Choice("connector.client.config.override.policy", {"All", "Principal", "None"})
          .value_or(0));
  settings.replicas = static_cast<int32_t>(
      worker.Number("config.storage.replication.factor", -1, INT16_MAX).value_or(-1));
  for (const std::string name : {"key.converter", "value.converter"}) {
    for (const auto& [key, value] : worker.Under(name).TakeRest())
      settings.converters[name + key] = value;
  }
  for (const char* prefix : kMootPrefixes) {
    for (const auto& [key, value] : worker.Under(prefix).Rest()) worker.Note(prefix + key, "");
  }
  worker.RefuseRest("a worker");
  return settings;
}

}  // namespace

std::string ReadOffsetReset(const Settings& consumer) {
  const std::vector<std::string> words = {"earliest", "latest", "none"};
  const auto choice = consumer.Choice("auto.offset.reset", words);
  return choice ? words[*choice] : "";
}

Properties Overlay(Properties base, const Properties& over) {
  // One store or login must not be completed with the parts of another.
  for (const std::vector<std::string_view>& family :
       {std::vector<std::string_view>{"ssl.ca."},
        {"ssl.key", "ssl.certificate."},
        {"sasl.username", "sasl.password", "sasl.oauthbearer.", "sasl.kerberos."}}) {
    const auto belongs = [&](const auto& entry) {
      return std::ranges::any_of(family,
                                 [&](auto prefix) { return entry.first.starts_with(prefix); });
    };
    if (std::ranges::any_of(over, belongs)) std::erase_if(base, belongs);
  }
  for (const auto& [name, value] : over) base[name] = value;
  return base;
}

arrow::Result<WorkerSettings> ReadWorkerSettings(const WorkerArguments& arguments) {
  ConfigText text;
  if (!arguments.file.empty()) {
    ARROW_ASSIGN_OR_RAISE(text, ReadProperties(arguments.file));
  }
  Problems problems(arguments.file);
  for (const auto& [key, line] : text.lines) problems.SetLine({key}, line);
  const Settings unexpanded(text.properties);
  const Providers providers(unexpanded);
  for (const Remark& fault : unexpanded.faults()) problems.Add({fault.key}, fault.message);
  ARROW_RETURN_NOT_OK(problems.ToStatus());

  const Providers::Expanded expanded = providers.Expand(text.properties, Author::kOperator);
  const Settings worker(expanded.properties);
  for (const Remark& fault : expanded.faults) worker.Fault(fault.key, fault.message);
  WorkerSettings settings = Read(worker, arguments.brokers);
  settings.variables = expanded.variables;
  for (const Remark& fault : worker.faults()) problems.Add({fault.key}, fault.message);
  ARROW_RETURN_NOT_OK(problems.ToStatus());
  std::vector<std::string> moot;
  for (const Remark& note : worker.notes()) moot.push_back(note.key);
  if (!moot.empty()) {
    Log(LogLevel::kInfo,
        fmt::format(
            "{}: these keys are about Java or Connect's own workings, and no longer matter: {}",
            arguments.file, fmt::join(moot, ", ")));
  }
  return settings;
}

}  // namespace tailrace::connect
