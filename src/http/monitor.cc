#include "http/monitor.h"

#include <condition_variable>
#include <set>

#include "tailrace/base/clock.h"

namespace tailrace::http {
namespace {

#ifdef __clang__
#pragma clang diagnostic ignored "-Wc23-extensions"
#endif
constexpr unsigned char kPageHtml[] = {
#embed "page/status.html"
};
constexpr unsigned char kPageCss[] = {
#embed "page/status.css"
};
constexpr unsigned char kPageJs[] = {
#embed "page/status.js"
};

Response Served(std::string body, const std::string& type) {
  // Should users' text ever become markup, it could still neither run nor send anything.
  return {200,
          std::move(body),
          type + "; charset=utf-8",
          {{"Cache-Control", "no-store"},
           {"Content-Security-Policy",
            "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
            "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"}}};
}

Response Embedded(std::span<const unsigned char> file, const std::string& type) {
  return Served({file.begin(), file.end()}, type);
}

}  // namespace

Monitor::Monitor(std::function<Sight()> look, std::string version)
    : look_(std::move(look)),
      report_{.version = std::move(version), .began_at_ms = SystemClock().WallUs() / 1000},
      sampler_([this](const std::stop_token& stop) {
        std::condition_variable_any never;
        std::unique_lock lock(mutex_);
        while (!stop.stop_requested()) {
          Look();
          never.wait_for(lock, stop, std::chrono::seconds(1), [] { return false; });
        }
      }) {}

void Monitor::Describe(ServerOptions& options) {
  options.open_paths = {"/healthz", "/readyz"};
  options.linkable_paths.insert("/status");
}

void Monitor::Look() {
  report_.sight = look_();
  report_.now_ms = SystemClock().WallUs() / 1000;
  auto earlier = std::exchange(report_.histories, {});
  for (const WatchedPipeline& pipeline : report_.sight.pipelines) {
    for (const auto& [name, stage] : pipeline.metrics.stages) {
      const std::pair key(pipeline.metrics.name, name);
      report_.histories.insert(earlier.extract(key));
      report_.histories[key].Add(stage, report_.now_ms);
    }
  }
}

std::optional<Response> Monitor::Answer(const Request& request) {
  static const std::set<std::string> own_paths = {
      "/healthz", "/readyz", "/metrics", "/status", "/status.css", "/status.js", "/status.json"};
  const std::string& path = request.path;
  if (!own_paths.contains(path)) return std::nullopt;
  if (request.method != "GET") {
    Response refusal = Refuse(405, "only GET is answered here");
    refusal.headers["Allow"] = "GET, HEAD";
    return refusal;
  }
  if (path == "/healthz") return Served("ok\n", "text/plain");
  if (path == "/status") return Embedded(kPageHtml, "text/html");
  if (path == "/status.css") return Embedded(kPageCss, "text/css");
  if (path == "/status.js") return Embedded(kPageJs, "text/javascript");

  const std::scoped_lock lock(mutex_);
  Look();
  if (path == "/metrics") return Served(MetricsText(report_), "text/plain; version=0.0.4");
  if (path == "/status.json") {
    return Served(StatusJson(report_, request.is_trusted), "application/json");
  }
  const std::string why = report_.WhyUnready();
  return why.empty() ? Served("ok\n", "text/plain") : Refuse(503, why);
}

Response Monitor::Refuse(int status, const std::string& message) {
  Response response = Served(message + "\n", "text/plain");
  response.status = status;
  return response;
}

}  // namespace tailrace::http
