#include "cli/serving.h"

#include "base/text.h"
#include "codec/connect/settings.h"
#include "pipeline/connect/config_text.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"

namespace tailrace::cli {
namespace {

arrow::Result<connect::Properties> ReadUsers(const std::string& path) {
  if (path.empty()) return connect::Properties();
  ARROW_ASSIGN_OR_RAISE(connect::ConfigText file, connect::ReadProperties(path));
  bool is_complete = !file.properties.empty();
  for (auto& [user, password] : file.properties) {
    password = std::string(connect::Trim(password));
    is_complete &= !password.empty();
  }
  if (is_complete) return file.properties;
  return ConfigFault(Quoted(path) +
                     " must have a line USER:PASSWORD for each user, and at least one");
}

}  // namespace

arrow::Result<http::ServerOptions> ServerOptionsFor(const HttpArguments& arguments) {
  http::ServerOptions options{.address = arguments.address};
  const std::string port = options.address.substr(options.address.starts_with(':') ? 1 : 0);
  if (!port.empty() && port.find_first_not_of("0123456789") == std::string::npos) {
    options.address = "127.0.0.1:" + port;
  }
  ARROW_ASSIGN_OR_RAISE(options.users, ReadUsers(arguments.credentials_file));
  http::Monitor::Describe(options);
  return options;
}

JobServer::JobServer(const PipelineJob& job)
    : monitor_([&job] { return http::Sight{{{job.metrics()}}}; }, TAILRACE_VERSION) {}

arrow::Result<std::unique_ptr<JobServer>> JobServer::Start(const HttpArguments& arguments,
                                                           const PipelineJob& job) {
  if (arguments.address.empty()) {
    if (arguments.credentials_file.empty()) return nullptr;
    return ConfigFault("--http-credentials guards nothing without --http. Give both, or neither");
  }
  ARROW_ASSIGN_OR_RAISE(http::ServerOptions options, ServerOptionsFor(arguments));
  std::unique_ptr<JobServer> made(new JobServer(job));
  options.admits_strangers = true;
  options.linkable_paths.insert("/");
  options.refuse = http::Monitor::Refuse;
  options.answer = [&monitor = made->monitor_](http::Request request) {
    if (request.path == "/") request.path = "/status";
    auto response = monitor.Answer(request);
    return response ? *std::move(response)
                    : http::Monitor::Refuse(404, "try /, /metrics, /healthz or /readyz");
  };
  ARROW_ASSIGN_OR_RAISE(made->server_, http::Server::Bind(std::move(options)));
  made->server_->Serve();
  Log(LogLevel::kInfo, "the status page is at http://" + made->server_->address());
  return made;
}

}  // namespace tailrace::cli
