#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "http/server.h"
#include "http/watched.h"

namespace tailrace::http {

/// The probes, the metrics and the status page. It looks once a second, on a thread of its own.
class Monitor {
 public:
  /// `look` is called on several threads, one at a time.
  Monitor(std::function<Sight()> look, std::string version);

  /// Tells a server which of the paths need no guard.
  static void Describe(ServerOptions& options);

  /// Nothing if the path is not one of its own. Any thread may call it.
  std::optional<Response> Answer(const Request& request);

  /// In plain text.
  static Response Refuse(int status, const std::string& message);

 private:
  /// Needs the mutex.
  void Look();

  const std::function<Sight()> look_;
  std::mutex mutex_;
  Report report_;
  std::jthread sampler_;
};

}  // namespace tailrace::http
