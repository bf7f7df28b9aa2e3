#include "kafka/client.h"

#include <cstdlib>
#include <cstring>
#include <set>
#include <utility>

#include <fmt/format.h>

#include "base/certificates.h"
#include "base/log_setup.h"
#include "base/text.h"
#include "kafka/login.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"

namespace tailrace::kafka {
namespace {

constexpr int kSyslogError = 3;

/// The logins that have worked.
struct KnownLogins {
  static KnownLogins& Get() {
    static KnownLogins known;
    return known;
  }

  bool Has(size_t login) {
    const std::scoped_lock lock(mutex);
    return hashes.contains(login);
  }

  std::mutex mutex;
  std::set<size_t> hashes;
};

size_t HashOfLogin(const ClientOptions& options) {
  std::string text = options.brokers;
  for (const auto& [name, value] : options.properties) {
    if (name.starts_with("sasl.") || name.starts_with("ssl."))
      text += fmt::format("\n{}={}", name, value);
  }
  return std::hash<std::string>()(text);
}

}  // namespace

arrow::Result<std::unique_ptr<Client>> Client::Make(rd_kafka_type_t type,
                                                    const ClientOptions& options,
                                                    const Properties& defaults, Conf conf,
                                                    void* owner) {
  if (options.brokers.empty()) return ConfigFault("no brokers were given. Name one as host:port");
  for (const auto& [name, value] : options.properties) {
    ARROW_RETURN_NOT_OK(CheckClientProperty(name, value));
  }
  ARROW_RETURN_NOT_OK(CheckLogin(options.properties));
  Properties common = {{"bootstrap.servers", options.brokers},
                       {"client.id", "tailrace"},
                       {"enable.metrics.push", "false"},
                       {"log.thread.name", "false"},
                       {"reconnect.backoff.max.ms", "1000"},
                       {"socket.keepalive.enable", "true"},
                       {"topic.metadata.refresh.interval.ms", "10000"}};
  const std::string authorities = SystemCertificates();
  for (const std::string kind : {"ssl.ca.", "https.ca."}) {
    if (authorities.empty() || options.properties.contains(kind + "pem")) continue;
    common[kind + "location"] = authorities;
  }
  char error[512];
  for (const Properties* layer : {&std::as_const(common), &defaults, &options.properties}) {
    for (const auto& [name, value] : *layer) {
      if (rd_kafka_conf_set(conf.get(), name.c_str(), value.c_str(), error, sizeof(error)) !=
          RD_KAFKA_CONF_OK) {
        return ConfigFault(Redact(error));
      }
    }
  }
  std::unique_ptr<Client> client(new Client());
  client->owner_ = owner;
  client->brokers_ = options.brokers;
  client->login_ = "Kafka at " + options.brokers;
  const auto user = options.properties.find("sasl.username");
  if (user != options.properties.end()) client->login_ += " as " + Quoted(user->second);
  client->login_hash_ = HashOfLogin(options);
  rd_kafka_conf_set_opaque(conf.get(), client.get());
  rd_kafka_conf_set_log_cb(conf.get(), OnLog);
  rd_kafka_conf_t* released = conf.release();
  client->handle_ = rd_kafka_new(type, released, error, sizeof(error));
  if (client->handle_ == nullptr) {
    conf.reset(released);  // librdkafka takes it only on success.
    return ConfigFault(fmt::format("the Kafka client properties are wrong: {}", Redact(error)));
  }
  return client;
}

Client::~Client() {
  if (handle_ != nullptr) rd_kafka_destroy_flags(handle_, RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE);
}

void Client::OnLog(const rd_kafka_t* handle, int level, const char* facility, const char* text) {
  auto& client = *static_cast<Client*>(rd_kafka_opaque(handle));
  LogKafkaLine(level, facility, text);
  // Trouble is told once, by whichever call it holds up, instead of once per thread and attempt.
  const std::string_view kind = facility;
  if (kind != "FAIL" && kind != "OIDC" && kind != "ADDPARTS") return;
  const std::string refusal = ExplainRefusal(kind, text);
  const std::string message = Redact(fmt::format("cannot use {}: {}", client.login_, refusal));
  const bool may_pass = kind != "ADDPARTS" && KnownLogins::Get().Has(client.login_hash_);
  if (!refusal.empty() && may_pass) Log(LogLevel::kWarning, message);
  const std::scoped_lock lock(client.mutex_);
  if (level <= kSyslogError) client.last_trouble_ = text;
  if (!refusal.empty() && !may_pass) client.refusal_ = arrow::Status::IOError(message);
}

std::string Client::Setting(const char* name) const {
  char value[512] = {};
  size_t size = sizeof(value) - 1;
  rd_kafka_conf_get(rd_kafka_conf(handle_), name, value, &size);
  return value;
}

arrow::Status Client::CheckLetIn() const {
  const std::scoped_lock lock(mutex_);
  return refusal_;
}

void Client::NoteLetIn() {
  const std::scoped_lock lock(mutex_, KnownLogins::Get().mutex);
  KnownLogins::Get().hashes.insert(login_hash_);
  refusal_ = arrow::Status::OK();  // It was another broker's.
}

std::string Client::MissingAcl(rd_kafka_resp_err_t code, std::string_view topic_right) const {
  switch (code) {
    case RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED:
      return fmt::format("{} on that topic", topic_right);
    case RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED: {
      const std::string group = Setting("group.id");
      return group.empty() ? "Read on that group" : "Read on group " + Quoted(group);
    }
    case RD_KAFKA_RESP_ERR_TRANSACTIONAL_ID_AUTHORIZATION_FAILED:
      return "Write on transactional id " + Quoted(Setting("transactional.id"));
    case RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED:  // From a producer that may write nowhere.
      return "Write on that topic (before Kafka 2.8, also IdempotentWrite on the cluster)";
    default:
      return "";
  }
}

arrow::Status Client::Failed(std::string_view action, rd_kafka_resp_err_t code, const char* detail,
                             std::string_view topic_right) const {
  if (detail == nullptr || *detail == '\0') detail = rd_kafka_err2str(code);
  if (const std::string acl = MissingAcl(code, topic_right); !acl.empty()) {
    return arrow::Status::IOError("Kafka refused to ", action, " (", detail,
                                  "). Give this login an ACL that allows ", acl);
  }
  if (!IsOutage(code)) return arrow::Status::IOError("Kafka refused to ", action, ": ", detail);
  if (code > RD_KAFKA_RESP_ERR__END || code == RD_KAFKA_RESP_ERR__NOENT) {  // The broker answered.
    return Retryable(fmt::format("Kafka cannot {} yet: {}", action, detail));
  }
  ARROW_RETURN_NOT_OK(CheckLetIn());
  const std::scoped_lock lock(mutex_);
  return Retryable(fmt::format(
      "Kafka at {} is unreachable, so we cannot {} ({}). Check the address, that a broker is up, "
      "and that security.protocol and any credentials are what it expects",
      brokers_, action, last_trouble_.empty() ? detail : last_trouble_));
}

arrow::Status Client::Check(std::string_view action, const rd_kafka_error_t* error) const {
  if (rd_kafka_error_code(error) == RD_KAFKA_RESP_ERR_NO_ERROR) return arrow::Status::OK();
  return Failed(action, rd_kafka_error_code(error), rd_kafka_error_string(error));
}

bool IsOutage(rd_kafka_resp_err_t code) {
  switch (code) {
    case RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN:
    case RD_KAFKA_RESP_ERR__AUTHENTICATION:
    case RD_KAFKA_RESP_ERR__DESTROY_BROKER:
    case RD_KAFKA_RESP_ERR__MSG_TIMED_OUT:
    case RD_KAFKA_RESP_ERR__NOENT:  // No partition has a leader.
    case RD_KAFKA_RESP_ERR__RESOLVE:
    case RD_KAFKA_RESP_ERR__SSL:
    case RD_KAFKA_RESP_ERR__TIMED_OUT:
    case RD_KAFKA_RESP_ERR__TIMED_OUT_QUEUE:
    case RD_KAFKA_RESP_ERR__TRANSPORT:
    case RD_KAFKA_RESP_ERR__UNKNOWN_BROKER:
    case RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION:
    case RD_KAFKA_RESP_ERR__WAIT_COORD:
    case RD_KAFKA_RESP_ERR_BROKER_NOT_AVAILABLE:
    case RD_KAFKA_RESP_ERR_CONCURRENT_TRANSACTIONS:
    case RD_KAFKA_RESP_ERR_COORDINATOR_LOAD_IN_PROGRESS:
    case RD_KAFKA_RESP_ERR_COORDINATOR_NOT_AVAILABLE:
    case RD_KAFKA_RESP_ERR_FENCED_LEADER_EPOCH:
    case RD_KAFKA_RESP_ERR_KAFKA_STORAGE_ERROR:
    case RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE:
    case RD_KAFKA_RESP_ERR_NETWORK_EXCEPTION:
    case RD_KAFKA_RESP_ERR_NOT_CONTROLLER:
    case RD_KAFKA_RESP_ERR_NOT_COORDINATOR:
    case RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS:
    case RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS_AFTER_APPEND:
    case RD_KAFKA_RESP_ERR_NOT_LEADER_OR_FOLLOWER:
    case RD_KAFKA_RESP_ERR_OFFSET_NOT_AVAILABLE:
    case RD_KAFKA_RESP_ERR_REPLICA_NOT_AVAILABLE:
    case RD_KAFKA_RESP_ERR_REQUEST_TIMED_OUT:
    case RD_KAFKA_RESP_ERR_UNKNOWN_LEADER_EPOCH:
    case RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_ID:
    case RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART:
    case RD_KAFKA_RESP_ERR_UNSTABLE_OFFSET_COMMIT:
      return true;
    default:
      return false;
  }
}

namespace {

rd_kafka_topic_partition_t& Add(const PartitionList& list, const TopicPartition& partition,
                                int64_t offset) {
  auto& element =
      *rd_kafka_topic_partition_list_add(list.get(), partition.topic.c_str(), partition.partition);
  element.offset = offset;
  return element;
}

PartitionList NewList(size_t size) {
  return PartitionList(rd_kafka_topic_partition_list_new(static_cast<int>(size)));
}

}  // namespace

PartitionList ToList(const std::vector<TopicPartition>& partitions, int64_t offset) {
  PartitionList list = NewList(partitions.size());
  for (const TopicPartition& partition : partitions) Add(list, partition, offset);
  return list;
}

PartitionList ToList(const Offsets& offsets) {
  PartitionList list = NewList(offsets.size());
  for (const auto& [partition, offset] : offsets) Add(list, partition, offset);
  return list;
}

PartitionList ToList(const GroupOffsets& offsets) {
  PartitionList list = NewList(offsets.size());
  for (const auto& [partition, offset] : offsets) {
    auto& element = Add(list, partition, offset.next_offset);
    element.metadata = strdup(offset.metadata.c_str());  // The list frees it.
    element.metadata_size = std::strlen(offset.metadata.c_str());
  }
  return list;
}

}  // namespace tailrace::kafka
