#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace tailrace {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError };

/// Writes one line, with secrets redacted and control characters escaped. Thread-safe.
void Log(LogLevel level, std::string_view message);

/// Sends lines to `handler`, one call at a time, instead of to standard error. Null undoes it.
void SetLogHandler(std::function<void(LogLevel, std::string_view)> handler);

/// Makes `Redact` hide `secret` for the rest of the process's life. Thread-safe.
void RegisterSecret(std::string_view secret);

/// Returns `text` with every registered secret replaced by `***`.
std::string Redact(std::string_view text);

}  // namespace tailrace
