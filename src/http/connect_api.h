#pragma once

#include <mutex>
#include <string>

#include "http/server.h"
#include "pipeline/connect/worker.h"

namespace tailrace::http {

/// Kafka Connect's REST API, for one worker. Thread-safe.
class ConnectApi {
 public:
  /// `worker` must outlive it. `worker_id` is the server's address.
  ConnectApi(connect::Worker& worker, std::string worker_id, std::string version)
      : worker_(worker), worker_id_(std::move(worker_id)), version_(std::move(version)) {}

  Response Answer(const Request& request);

  /// Connect's `{error_code, message}`.
  static Response Refuse(int status, const std::string& message);

 private:
  class Call;

  connect::Worker& worker_;
  const std::string worker_id_;
  const std::string version_;
  /// Held from reading a connector to writing it.
  std::mutex changing_;
};

}  // namespace tailrace::http
