#include "tailrace/base/log.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <mutex>
#include <utility>
#include <vector>

#include <fmt/format.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include "base/log_setup.h"
#include "base/repeat_limit.h"
#include "base/secret_scope.h"
#include "base/text.h"
#include "tailrace/base/clock.h"
#include "tailrace/base/status.h"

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

thread_local std::string log_source;

struct Output {
  Output() {
    logger.set_level(spdlog::level::debug);
    SetFormat(/*json=*/false);
  }

  // These three need the mutex.

  void SetFormat(bool json) {
    is_json = json;
    logger.set_pattern(is_json ? R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v})"
                               : "%Y-%m-%dT%H:%M:%S.%eZ %l: %v",
                       spdlog::pattern_time_type::utc);
  }

  void Write(const LogLine& line) {
    constexpr spdlog::level::level_enum kLevels[] = {spdlog::level::debug, spdlog::level::info,
                                                     spdlog::level::warn, spdlog::level::err};
    if (handler) return handler(line.level, line.message);
    std::string text;
    if (is_json) {
      if (!line.source.empty()) {
        AppendJsonString(line.source, text += "\"source\":");
        text += ',';
      }
      AppendJsonString(line.message, text += "\"message\":");
    } else {
      text = line.source.empty() ? line.message : fmt::format("[{}] {}", line.source, line.message);
    }
    logger.log(kLevels[std::to_underlying(line.level)], std::string_view(text));
  }

  void Flush(int64_t now_ms = INT64_MAX) {
    for (const LogLine& count : repeats.Expire(now_ms)) Write(count);
  }

  std::atomic<LogLevel> least_level = LogLevel::kInfo;
  std::mutex mutex;  // Guards what follows.
  bool is_json = false;
  RepeatLimit repeats;
  std::function<void(LogLevel, std::string_view)> handler;
  spdlog::logger logger{"tailrace", std::make_shared<spdlog::sinks::stderr_sink_st>()};
};

Output& LogOutput() {
  static Output output;
  return output;
}

LogLine SafeLine(LogLevel level, std::string_view message) {
  constexpr size_t kMaxBytes = 16 << 10;
  std::string text = Redact(message);
  if (text.size() > kMaxBytes) text.replace(kMaxBytes, std::string::npos, "...");
  return {level, Printable(Redact(log_source)), Printable(text)};
}

}  // namespace

void Log(LogLevel level, std::string_view message) {
  Output& output = LogOutput();
  if (level < output.least_level) return;
  LogLine line = SafeLine(level, message);
  const std::scoped_lock lock(output.mutex);
  for (const LogLine& due : output.repeats.Admit(std::move(line), SystemClock().SteadyMs())) {
    output.Write(due);
  }
}

void LogKafkaLine(int level, std::string_view facility, std::string_view text) {
  constexpr int kSyslogWarning = 4;
  constexpr int kSyslogDebug = 7;
  const std::string message = fmt::format("librdkafka {}: {}", facility, text);
  // Only its `debug` property brings these, and whoever sets that wants them all.
  if (level >= kSyslogDebug) {
    const LogLine line = SafeLine(LogLevel::kDebug, message);
    const std::scoped_lock lock(LogOutput().mutex);
    return LogOutput().Write(line);
  }
  // A failed connection is told once, by the call that it holds up, and not by each thread. And
  // consumers and producers share properties, so each would warn of the other's.
  const bool is_noise = facility == "FAIL" || facility == "ERROR" || facility == "CONFWARN";
  if (is_noise || level > kSyslogWarning) return Log(LogLevel::kDebug, message);
  Log(level == kSyslogWarning ? LogLevel::kInfo : LogLevel::kWarning, message);
}

void SetLogHandler(std::function<void(LogLevel, std::string_view)> handler) {
  const std::scoped_lock lock(LogOutput().mutex);
  LogOutput().Flush();
  LogOutput().handler = std::move(handler);
}

arrow::Status ChooseLogLevel(const std::string& word) {
  const std::vector<std::string> words = {"debug", "info", "warning", "error"};
  const auto found = std::ranges::find(words, Lower(word) == "warn" ? "warning" : Lower(word));
  if (found == words.end()) {
    return ConfigFault(Quoted(word) + " is not a level. Give debug, info, warning or error");
  }
  LogOutput().least_level = static_cast<LogLevel>(found - words.begin());
  return arrow::Status::OK();
}

arrow::Status ChooseLogFormat(const std::string& word) {
  if (Lower(word) != "text" && Lower(word) != "json") {
    return ConfigFault(Quoted(word) + " is not a format. Give text or json");
  }
  const std::scoped_lock lock(LogOutput().mutex);
  LogOutput().SetFormat(Lower(word) == "json");
  return arrow::Status::OK();
}

bool LogsJson() {
  const std::scoped_lock lock(LogOutput().mutex);
  return LogOutput().is_json;
}

void LogLastWords(std::string_view text) {
  const LogLine line = SafeLine(LogLevel::kError, text);
  const std::scoped_lock lock(LogOutput().mutex);
  if (LogOutput().is_json) return LogOutput().Write(line);
  std::fprintf(stderr, "tailrace: %s\n", line.message.c_str());
}

void LogDueRepeats() {
  const std::scoped_lock lock(LogOutput().mutex);
  LogOutput().Flush(SystemClock().SteadyMs());
}

void FlushLog() {
  const std::scoped_lock lock(LogOutput().mutex);
  LogOutput().Flush();
}

LogSource::LogSource(std::string source) : before_(std::exchange(log_source, std::move(source))) {}

LogSource::~LogSource() { log_source = std::move(before_); }

const std::string& LogSource::Current() { return log_source; }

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
