#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/result.h>
#include <librdkafka/rdkafka.h>

#include "tailrace/kafka/client_options.h"
#include "tailrace/kafka/cluster.h"
#include "tailrace/record/records.h"

namespace tailrace::kafka {

template <auto destroy>
struct Destroy {
  void operator()(auto* pointer) const { destroy(pointer); }
};

template <typename T, auto destroy>
using Owned = std::unique_ptr<T, Destroy<destroy>>;

using Conf = Owned<rd_kafka_conf_t, rd_kafka_conf_destroy>;
using Error = Owned<rd_kafka_error_t, rd_kafka_error_destroy>;
using Event = Owned<rd_kafka_event_t, rd_kafka_event_destroy>;
using Queue = Owned<rd_kafka_queue_t, rd_kafka_queue_destroy>;
using PartitionList = Owned<rd_kafka_topic_partition_list_t, rd_kafka_topic_partition_list_destroy>;

using Properties = std::map<std::string, std::string>;

/// A librdkafka handle, with the last trouble that its background threads reported.
class Client {
 public:
  /// The user's properties override `defaults`. `conf` may carry callbacks, which find `owner`
  /// through `OwnerOf`.
  static arrow::Result<std::unique_ptr<Client>> Make(rd_kafka_type_t type,
                                                     const ClientOptions& options,
                                                     const Properties& defaults,
                                                     Conf conf = Conf(rd_kafka_conf_new()),
                                                     void* owner = nullptr);
  ~Client();

  template <typename Owner>
  static Owner& OwnerOf(void* opaque) {
    return *static_cast<Owner*>(static_cast<Client*>(opaque)->owner_);
  }

  rd_kafka_t* handle() const { return handle_; }

  /// The status for an error met while trying to `action`: retryable if it is an outage. An action
  /// on a topic names it, and `topic_right` is the ACL's operation that it needs there.
  arrow::Status Failed(std::string_view action, rd_kafka_resp_err_t code,
                       const char* detail = nullptr,
                       std::string_view topic_right = "Read, Write or Describe") const;
  /// The same; success if `error` is null.
  arrow::Status Check(std::string_view action, const rd_kafka_error_t* error) const;

  /// Fails if a transaction's topic has been refused, or a login or certificate that has never
  /// worked in this process. librdkafka would report an abort or an outage, to be tried for ever.
  /// One that has worked may again, so its refusal is logged, and is an outage.
  arrow::Status CheckLetIn() const;
  /// Call this once a broker has answered.
  void NoteLetIn();

 private:
  Client() = default;
  /// Says which ACL an authorization error asks for. "" for any other error.
  std::string MissingAcl(rd_kafka_resp_err_t code, std::string_view topic_right) const;
  std::string Setting(const char* name) const;
  static void OnLog(const rd_kafka_t* handle, int level, const char* facility, const char* text);

  rd_kafka_t* handle_ = nullptr;
  void* owner_ = nullptr;
  std::string brokers_;
  mutable std::mutex mutex_;
  std::string last_trouble_;
  /// For messages, and a hash of all that decides whether the brokers let us in.
  std::string login_;
  size_t login_hash_ = 0;
  arrow::Status refusal_;
};

/// Whether the error means that the cluster is unreachable or rearranging itself.
bool IsOutage(rd_kafka_resp_err_t code);

PartitionList ToList(const std::vector<TopicPartition>& partitions,
                     int64_t offset = RD_KAFKA_OFFSET_INVALID);
PartitionList ToList(const Offsets& offsets);
PartitionList ToList(const GroupOffsets& offsets);

inline std::span<const rd_kafka_topic_partition_t> Elements(
    const rd_kafka_topic_partition_list_t* list) {
  if (list == nullptr) return {};
  return {list->elems, static_cast<size_t>(list->cnt)};
}

}  // namespace tailrace::kafka

namespace tailrace {

struct Membership {
  kafka::Owned<rd_kafka_consumer_group_metadata_t, rd_kafka_consumer_group_metadata_destroy> group;
};

}  // namespace tailrace
