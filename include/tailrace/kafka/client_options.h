#pragma once

#include <map>
#include <string>
#include <string_view>

#include <arrow/status.h>

namespace tailrace {

struct ClientOptions {
  /// `host:port`, comma-separated.
  std::string brokers;
  /// librdkafka properties, which override our defaults.
  std::map<std::string, std::string> properties;
};

/// A configuration fault if librdkafka would refuse the property, or if our guarantees depend on
/// its value. The message never holds a secret.
arrow::Status CheckClientProperty(const std::string& name, const std::string& value);

/// Whether the property's value must never be printed.
bool IsSecretProperty(std::string_view name);

/// A configuration fault unless Kafka allows `name` for a topic.
arrow::Status CheckTopicName(std::string_view name);

}  // namespace tailrace
