#pragma once

#include <memory>
#include <optional>
#include <string>

#include <arrow/result.h>

#include "http/monitor.h"
#include "tailrace/pipeline/job.h"

namespace tailrace::cli {

struct HttpArguments {
  std::string address;
  std::string credentials_file;
};

/// With the address and the users. A port without a host is on loopback.
arrow::Result<http::ServerOptions> ServerOptionsFor(const HttpArguments& arguments);

/// Serves a job's probes, metrics and status page while it lives.
class JobServer {
 public:
  /// Null if no address is given. `job` must outlive the result.
  static arrow::Result<std::unique_ptr<JobServer>> Start(const HttpArguments& arguments,
                                                         const PipelineJob& job);

 private:
  explicit JobServer(const PipelineJob& job);

  http::Monitor monitor_;
  std::unique_ptr<http::Server> server_;
};

}  // namespace tailrace::cli
