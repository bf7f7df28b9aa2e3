#include "tailrace/kafka/client_options.h"

#include <algorithm>
#include <cctype>

#include <fmt/format.h>

#include "base/text.h"
#include "kafka/client.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

struct Reserved {
  std::string_view name;
  std::vector<std::string_view> harmless_values;
  std::string_view remedy;
};

constexpr std::string_view kGuarantees = "Exactly-once depends on it, so remove it";

const Reserved kReserved[] = {
    {"acks", {"all", "-1"}, kGuarantees},
    {"auto.commit.enable", {"false"}, kGuarantees},
    {"auto.offset.reset", {"error"}, "Use start (or --start) instead"},
    {"bootstrap.servers", {}, "Use brokers (or --brokers) instead"},
    {"delivery.report.only.error", {"true"}, kGuarantees},
    {"enable.auto.commit", {"false"}, kGuarantees},
    {"enable.auto.offset.store", {"false"}, kGuarantees},
    {"enable.idempotence", {"true"}, kGuarantees},
    {"enable.partition.eof", {"true"}, kGuarantees},
    {"group.id", {}, "Use name (or --name) instead"},
    {"isolation.level", {"read_committed"}, kGuarantees},
    {"metadata.broker.list", {}, "Use brokers (or --brokers) instead"},
    {"request.required.acks", {"all", "-1"}, kGuarantees},
    {"transactional.id", {}, kGuarantees},
};

/// The properties that have a default. The rest cannot be listed.
std::vector<std::string> PropertyNames() {
  const kafka::Conf conf(rd_kafka_conf_new());
  size_t count = 0;
  const char** pairs = rd_kafka_conf_dump(conf.get(), &count);
  std::vector<std::string> names = {"sasl.username", "sasl.password", "ssl.ca.location"};
  for (size_t index = 0; index < count; index += 2) names.emplace_back(pairs[index]);
  rd_kafka_conf_dump_free(pairs, count);
  return names;
}

}  // namespace

arrow::Status CheckClientProperty(const std::string& name, const std::string& value) {
  if (IsSecretProperty(name)) RegisterSecret(value);
  // librdkafka takes a topic-level property under either name.
  const std::string_view bare = std::string_view(name).substr(name.starts_with("topic.") ? 6 : 0);
  const auto* reserved = std::ranges::find(kReserved, bare, &Reserved::name);
  if (reserved != std::end(kReserved) &&
      !std::ranges::contains(reserved->harmless_values, Lower(value))) {
    return ConfigFault(fmt::format("Tailrace sets the client property {} itself. {}", Quoted(name),
                                   reserved->remedy));
  }
  char error[512];
  const kafka::Conf conf(rd_kafka_conf_new());
  switch (rd_kafka_conf_set(conf.get(), name.c_str(), value.c_str(), error, sizeof(error))) {
    case RD_KAFKA_CONF_OK:
      return arrow::Status::OK();
    case RD_KAFKA_CONF_UNKNOWN:
      return ConfigFault(fmt::format("{} is not a client property.{} Use librdkafka's names",
                                     Quoted(name), DidYouMean(name, PropertyNames())));
    default:
      return ConfigFault(fmt::format("client property {}: {}", Quoted(name), Redact(error)));
  }
}

bool IsSecretProperty(std::string_view name) {
  constexpr std::string_view kMarks[] = {"password",       "passphrase",  "secret",
                                         "key.pem",        "jaas.config", "oauthbearer.config",
                                         "auth.user.info", "auth.token"};
  return std::ranges::any_of(
      kMarks, [folded = Lower(name)](std::string_view mark) { return folded.contains(mark); });
}

arrow::Status CheckTopicName(std::string_view name) {
  constexpr size_t kMaxLength = 249;
  const bool allowed = std::ranges::all_of(name, [](unsigned char letter) {
    return (letter < 0x80 && std::isalnum(letter) != 0) || letter == '.' || letter == '_' ||
           letter == '-';
  });
  if (allowed && !name.empty() && name.size() <= kMaxLength && name != "." && name != "..") {
    return arrow::Status::OK();
  }
  return ConfigFault(fmt::format(
      "{} cannot name a topic. Use 1 to {} letters, digits, dots, dashes or underscores",
      Quoted(name), kMaxLength));
}

}  // namespace tailrace
