#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "pipeline/connect/worker_settings.h"

namespace tailrace::connect {

/// What a connector has been told to be.
enum class Wish : uint8_t { kRunning, kPaused, kStopped };

/// One record of the log.
struct Change {
  enum class Kind : uint8_t { kConfig, kWish, kRestart };

  Kind kind;
  std::string name;
  /// Makes the log forget what this kind said about the connector.
  bool erases = false;
  Properties config;
  Wish wish = Wish::kRunning;
  bool only_if_failed = false;
};

/// A compacted topic through which the workers of one group share their connectors. Thread-safe.
class ConfigLog {
 public:
  /// Makes the topic if need be, and calls `apply` with all that it holds. Then calls it, on
  /// another thread, with each later change, until the log is destroyed. An outage is a retryable
  /// failure.
  static arrow::Result<std::unique_ptr<ConfigLog>> Open(
      const WorkerSettings& worker, std::function<void(const std::vector<Change>&)> apply);

  virtual ~ConfigLog() = default;

  /// Returns once every change that any worker has made so far has been applied here.
  virtual arrow::Status CatchUp() = 0;

  /// Writes `changes` in order, and catches up. After a failure, they may have been written or not.
  virtual arrow::Status Append(const std::vector<Change>& changes) = 0;

  /// Tells this Kafka cluster's log from others.
  virtual const std::string& id() const = 0;
};

/// "RUNNING", as Connect spells it.
std::string_view WishName(Wish wish);
std::optional<Wish> WishNamed(std::string_view name);

}  // namespace tailrace::connect
