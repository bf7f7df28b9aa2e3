#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include <arrow/result.h>
#include <nlohmann/json_fwd.hpp>

#include "codec/connect/settings.h"

// The forms in which Kafka Connect's settings are written down. A failure is a configuration fault
// that quotes no value.

namespace tailrace::connect {

inline constexpr int64_t kMaxConfigBytes = 512 << 10;
inline constexpr size_t kMaxConfigKeys = 5000;

struct ConfigText {
  Properties properties;
  /// Where each key was written.
  std::map<std::string, int> lines;
};

/// A file of at most `kMaxConfigBytes`.
arrow::Result<std::string> ReadSmallFile(const std::string& path);

/// Java's format, in UTF-8.
arrow::Result<ConfigText> ParseProperties(std::string_view text);
arrow::Result<ConfigText> ReadProperties(const std::string& path);

/// Refuses deep nesting.
arrow::Result<nlohmann::ordered_json> ParseJsonText(std::string_view text);

/// An object of text, numbers and booleans. Nulls are left out.
arrow::Result<Properties> PropertiesOf(const nlohmann::ordered_json& object);

/// A flat object, or one of `name` and `config`.
arrow::Result<ConfigText> ParseConnectorJson(std::string_view text);

}  // namespace tailrace::connect
