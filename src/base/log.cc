#include "tailrace/base/log.h"

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include "base/secret_scope.h"
#include "base/text.h"

namespace tailrace {
namespace {

struct Secrets {
  std::mutex mutex;
  std::vector<std::string> longest_first;  // A short secret may be part of a long one.
};

Secrets& AllSecrets() {
  static Secrets secrets;
  return secrets;
}

/// Within a `SecretScope`, a copy of them that is this thread's own.
thread_local std::vector<std::string>* scoped_secrets = nullptr;

/// Under their mutex.
std::vector<std::string>& SecretsInForce() {
  return scoped_secrets ? *scoped_secrets : AllSecrets().longest_first;
}

struct Output {
  Output() { logger.set_pattern("%Y-%m-%d %H:%M:%S %l: %v"); }

  std::mutex mutex;
  std::function<void(LogLevel, std::string_view)> handler;
  spdlog::logger logger{"tailrace", std::make_shared<spdlog::sinks::stderr_sink_st>()};
};

Output& LogOutput() {
  static Output output;
  return output;
}

}  // namespace

void Log(LogLevel level, std::string_view message) {
  constexpr spdlog::level::level_enum kLevels[] = {spdlog::level::debug, spdlog::level::info,
                                                   spdlog::level::warn, spdlog::level::err};
  const std::string line = Printable(Redact(message));
  Output& output = LogOutput();
  const std::scoped_lock lock(output.mutex);
  if (output.handler) {
    output.handler(level, line);
  } else {
    output.logger.log(kLevels[std::to_underlying(level)], std::string_view(line));
  }
}

void SetLogHandler(std::function<void(LogLevel, std::string_view)> handler) {
  const std::scoped_lock lock(LogOutput().mutex);
  LogOutput().handler = std::move(handler);
}

SecretScope::SecretScope() {
  const std::scoped_lock lock(AllSecrets().mutex);
  secrets_ = AllSecrets().longest_first;
  scoped_secrets = &secrets_;
}

SecretScope::~SecretScope() { scoped_secrets = nullptr; }

void RegisterSecret(std::string_view secret) {
  const std::scoped_lock lock(AllSecrets().mutex);
  auto& secrets = SecretsInForce();
  if (secret.empty() || std::ranges::contains(secrets, secret)) return;
  secrets.emplace_back(secret);
  std::ranges::sort(secrets, std::greater(), &std::string::size);
}

std::string Redact(std::string_view text) {
  constexpr std::string_view kMask = "***";
  std::string result(text);
  const std::scoped_lock lock(AllSecrets().mutex);
  for (const std::string& secret : SecretsInForce()) {
    for (size_t at = result.find(secret); at != std::string::npos;
         at = result.find(secret, at + kMask.size())) {
      result.replace(at, secret.size(), kMask);
    }
  }
  return result;
}

}  // namespace tailrace
