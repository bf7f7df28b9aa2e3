#pragma once

#include <string>

#include <arrow/result.h>

#include "codec/connect/settings.h"
#include "pipeline/connect/providers.h"
#include "tailrace/kafka/client_options.h"

namespace tailrace::connect {

/// What `--worker` and `--brokers` name. Either may be empty.
struct WorkerArguments {
  std::string file;
  std::string brokers;
};

/// What a worker's properties say about every connector.
struct WorkerSettings {
  enum class Overrides : uint8_t { kAll, kPrincipal, kNone };

  /// Workers of one group run the same connectors.
  std::string group = "tailrace-connect";
  /// `HOST:PORT`, or empty.
  std::string listener;
  /// For the worker's own topic, for connectors' records, and for their dead letters.
  ClientOptions own;
  ClientOptions consumer;
  ClientOptions producer;
  /// `consumer.auto.offset.reset`.
  std::string offset_reset;
  Overrides overrides = Overrides::kAll;
  /// Of the topic of configs. -1 is the broker's default.
  int32_t replicas = -1;
  /// `key.converter`, `value.converter` and the keys under them.
  Properties converters;
  Providers providers;
  /// `ducklake.allowed.paths`: the local folders that a caller's lake may use.
  std::vector<std::string> lake_folders;
  /// For each text that a provider put in, a variable that could hold it.
  Properties variables;
};

/// A failure is a configuration fault that lists every problem. Logs the keys that have no effect.
arrow::Result<WorkerSettings> ReadWorkerSettings(const WorkerArguments& arguments);

/// The words of `auto.offset.reset`. "" if it is not given.
std::string ReadOffsetReset(const Settings& consumer);

/// `base` with `over` on top. If `over` has any credentials or stores, those of `base` are dropped.
Properties Overlay(Properties base, const Properties& over);

}  // namespace tailrace::connect
