#include "tailrace/kafka/producer.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include <fmt/format.h>

#include "base/memory.h"
#include "base/substitute.h"
#include "base/text.h"
#include "kafka/client.h"
#include "kafka/client_maker.h"
#include "tailrace/base/clock.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace kafka {
namespace {

constexpr int kCallTimeoutMs = 3000;
/// What brokers allow by default.
constexpr int64_t kLongestTransactionMs = 900'000;
// The batch's header, and a record's lengths and deltas at their longest.
constexpr int64_t kFramingBytes = 61 + 36;

/// Whether sending the same records again would meet the same error.
bool IsFinal(rd_kafka_resp_err_t code) {
  switch (code) {
    case RD_KAFKA_RESP_ERR__UNSUPPORTED_FEATURE:
    case RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED:
    case RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED:
    case RD_KAFKA_RESP_ERR_INVALID_MSG:
    case RD_KAFKA_RESP_ERR_INVALID_RECORD:
    case RD_KAFKA_RESP_ERR_INVALID_TIMESTAMP:
    case RD_KAFKA_RESP_ERR_INVALID_TRANSACTION_TIMEOUT:
    case RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE:
    case RD_KAFKA_RESP_ERR_POLICY_VIOLATION:
    case RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE:
    case RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED:
    case RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION:
    case RD_KAFKA_RESP_ERR_TRANSACTIONAL_ID_AUTHORIZATION_FAILED:
    case RD_KAFKA_RESP_ERR_UNSUPPORTED_COMPRESSION_TYPE:
    case RD_KAFKA_RESP_ERR_UNSUPPORTED_FOR_MESSAGE_FORMAT:
      return true;
    default:
      return false;
  }
}

/// librdkafka takes a null pointer for a null, so an empty value needs another.
void* PointerTo(std::optional<std::string_view> bytes) {
  if (!bytes) return nullptr;
  return const_cast<char*>(bytes->empty() ? "" : bytes->begin());
}

class RealProducer : public Producer {
 public:
  RealProducer(ClientOptions client, ProducerOptions options)
      : client_options_(std::move(client)), options_(std::move(options)) {
    // The user's own, from which the linger follows.
    const auto given = client_options_.properties.find("transaction.timeout.ms");
    if (given == client_options_.properties.end() || !transactional()) return;
    const int64_t timeout_ms = std::strtoll(given->second.c_str(), nullptr, 10);
    if (timeout_ms <= 0) return;
    options_.transaction_timeout_ms = timeout_ms;
    client_options_.properties.erase(given);
  }

  ~RealProducer() override {
    // Otherwise committed readers would wait for the transaction to time out.
    if (in_transaction_) const Error unused(rd_kafka_abort_transaction(handle(), kCallTimeoutMs));
    Close();
  }

  arrow::Status Open() {
    Close();
    Properties defaults = {{"batch.num.messages", "100000"},
                           {"batch.size", "262144"},
                           {"compression.type", "lz4"},
                           {"delivery.report.only.error", "true"},
                           {"enable.idempotence", "true"},
                           {"linger.ms", "20"},
                           {"message.max.bytes", "100000000"},
                           {"partitioner", "murmur2_random"},
                           {"queue.buffering.max.kbytes", "131072"},
                           {"retry.backoff.ms", "10"}};
    const std::string timeout_ms = std::to_string(options_.transaction_timeout_ms);
    if (transactional()) {
      defaults["transactional.id"] = options_.transactional_id;
      defaults["transaction.timeout.ms"] = timeout_ms;
      // Whatever its timeout, librdkafka waits for a group's coordinator that has left the cluster
      // until some connection opens or closes. This is over the metadata's refresh interval, so
      // that another stays open to ask on.
      defaults["connections.max.idle.ms"] = "20000";
      // Nothing shows before the commit, which flushes. And librdkafka spins while a batch that
      // has lingered long enough waits for the one before it.
      defaults["linger.ms"] =
          std::to_string(std::min<int64_t>(options_.transaction_timeout_ms / 2, 900'000));
    } else {
      defaults["message.timeout.ms"] = timeout_ms;
    }
    Conf conf(rd_kafka_conf_new());
    rd_kafka_conf_set_dr_msg_cb(conf.get(), OnUndelivered);
    rd_kafka_conf_interceptor_add_on_new(conf.get(), "tailrace", WatchAcknowledgements, this);
    ARROW_ASSIGN_OR_RAISE(
        client_, Client::Make(RD_KAFKA_PRODUCER, client_options_, defaults, std::move(conf), this));
    return arrow::Status::OK();
  }

  bool transactional() const override { return !options_.transactional_id.empty(); }

  arrow::Result<int64_t> FitTopic(int64_t max_message_bytes) override {
    // The broker refuses a whole batch that is over the limit, and librdkafka does not split it.
    if (max_message_bytes - kFramingBytes < Setting("batch.size")) {
      client_options_.properties["batch.size"] =
          std::to_string(std::max<int64_t>(1, max_message_bytes - kFramingBytes));
      if (in_transaction_ || rd_kafka_outq_len(handle()) > 0) {
        return Stale("a topic takes only smaller batches than those queued");
      }
      ARROW_RETURN_NOT_OK(Open());
    }
    return std::min(max_message_bytes, Setting("message.max.bytes")) - kFramingBytes;
  }

  arrow::Status Send(const Records& records) override {
    if (records.empty()) return arrow::Status::OK();
    ARROW_RETURN_NOT_OK(BeginTransaction());
    auto& topic = topics_[records.origin().topic];
    if (!topic) topic.reset(rd_kafka_topic_new(handle(), records.origin().topic.c_str(), nullptr));
    if (!topic) return CheckTopicName(records.origin().topic);
    for (int64_t index = 0; index < records.size(); ++index) {
      const auto code = Produce(topic.get(), records.origin().partition, records[index]);
      if (code != RD_KAFKA_RESP_ERR_NO_ERROR) [[unlikely]] {
        ARROW_RETURN_NOT_OK(Undelivered());
        const std::string action = "take a record for topic " + Quoted(records.origin().topic);
        return Refused(action, code, rd_kafka_err2str(code));
      }
    }
    return AwaitRoom(records.bytes() / records.size());
  }

  arrow::Status Flush() override {
    ARROW_RETURN_NOT_OK(InitTransactions());
    const auto code = rd_kafka_flush(handle(), kCallTimeoutMs);
    ARROW_RETURN_NOT_OK(Undelivered());
    return code == RD_KAFKA_RESP_ERR_NO_ERROR ? arrow::Status::OK()
                                              : client_->Failed("deliver records", code);
  }

  arrow::Status Commit(const GroupOffsets& offsets, const Membership& membership) override {
    TAILRACE_CHECK(transactional() && !offsets.empty());  // Without offsets nothing is fenced.
    ARROW_RETURN_NOT_OK(BeginTransaction());
    if (!offsets_sent_) {
      ARROW_RETURN_NOT_OK(
          Step("add the offsets of group " +
                   Quoted(rd_kafka_consumer_group_metadata_group_id(membership.group.get())) +
                   " to the transaction",
               rd_kafka_send_offsets_to_transaction(handle(), ToList(offsets).get(),
                                                    membership.group.get(), kCallTimeoutMs)));
      offsets_sent_ = true;
    }
    // The commit would flush too, but then leave no moment to check the outcome.
    if (const auto code = rd_kafka_flush(handle(), kCallTimeoutMs);
        code != RD_KAFKA_RESP_ERR_NO_ERROR) {
      return client_->Failed("commit the transaction", code);
    }
    if (is_in_doubt_) return Undelivered();
    ARROW_RETURN_NOT_OK(
        Step("commit the transaction", rd_kafka_commit_transaction(handle(), kCallTimeoutMs)));
    in_transaction_ = offsets_sent_ = false;
    overruns_ = 0;
    return arrow::Status::OK();
  }

  // A new producer under the same id settles the old one's transaction, whatever state it was in.
  arrow::Status Abort() override {
    // Once may be a frozen process. Twice is work that takes longer, such as a huge window closing,
    // and that would be tried for ever.
    if (in_transaction_ &&
        SystemClock().SteadyMs() - begun_ms_ >= options_.transaction_timeout_ms &&
        ++overruns_ >= 2) {
      options_.transaction_timeout_ms =
          std::max(options_.transaction_timeout_ms,
                   std::min(4 * options_.transaction_timeout_ms, kLongestTransactionMs));
    }
    if (in_transaction_ || broken_ || rd_kafka_outq_len(handle()) > 0 || is_in_doubt_ ||
        !undelivered_.ok()) {
      ARROW_RETURN_NOT_OK(Open());
    }
    return InitTransactions();
  }

 private:
  rd_kafka_t* handle() const { return client_->handle(); }

  arrow::Status Refused(std::string_view action, rd_kafka_resp_err_t code,
                        const char* detail) const {
    ARROW_RETURN_NOT_OK(client_->CheckLetIn());
    if (IsFinal(code)) return client_->Failed(action, code, detail, "Write");
    const auto fatal = rd_kafka_fatal_error(handle(), nullptr, 0);
    if (IsFinal(fatal)) return client_->Failed(action, fatal, nullptr, "Write");
    if (code == RD_KAFKA_RESP_ERR__PURGE_QUEUE) detail = "its transaction timed out or was fenced";
    return Stale(fmt::format("Kafka did not {}: {}", action, detail));
  }

  void Close() {
    if (client_) {
      rd_kafka_purge(handle(), RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_INFLIGHT);
      rd_kafka_poll(handle(), 0);
    }
    topics_.clear();
    client_.reset();
    undelivered_ = arrow::Status::OK();
    is_in_doubt_ = false;
    initialised_ = in_transaction_ = offsets_sent_ = broken_ = false;
  }

  int64_t Setting(const char* name) const {
    char value[32] = {};
    size_t size = sizeof(value);
    rd_kafka_conf_get(rd_kafka_conf(handle()), name, value, &size);
    return std::strtoll(value, nullptr, 10);
  }

  static void OnUndelivered(rd_kafka_t* /*handle*/, const rd_kafka_message_t* message,
                            void* opaque) {
    auto& self = Client::OwnerOf<RealProducer>(opaque);
    if (message->err == RD_KAFKA_RESP_ERR_NO_ERROR) return;
    const bool more_telling =
        FailureOf(self.undelivered_) == Failure::kStale && IsFinal(message->err);
    if (self.undelivered_.ok() || more_telling) {
      self.undelivered_ =
          self.Refused("take a record for topic " + Quoted(rd_kafka_topic_name(message->rkt)),
                       message->err, rd_kafka_err2str(message->err));
    }
  }

  /// When a batch fails and the next succeeds, librdkafka reports both as delivered. But a broker
  /// takes any batch as a producer's first, so the earlier may be lost, as when a topic is new or
  /// its leader has just moved. Only its lack of an offset shows that.
  static rd_kafka_resp_err_t WatchAcknowledgements(rd_kafka_t* handle,
                                                   const rd_kafka_conf_t* /*conf*/, void* self,
                                                   char* /*error*/, size_t /*size*/) {
    const auto watch = [](rd_kafka_t* /*handle*/, rd_kafka_message_t* message, void* producer) {
      if (message->offset == RD_KAFKA_OFFSET_INVALID &&
          message->err == RD_KAFKA_RESP_ERR_NO_ERROR) {
        static_cast<RealProducer*>(producer)->is_in_doubt_ = true;
      }
      return RD_KAFKA_RESP_ERR_NO_ERROR;
    };
    return rd_kafka_interceptor_add_on_acknowledgement(handle, "tailrace", watch, self);
  }

  arrow::Status Undelivered() {
    rd_kafka_poll(handle(), 0);
    if (is_in_doubt_ && undelivered_.ok()) {
      undelivered_ = Stale("Kafka took a batch of records, but may not have the one before it");
    }
    return undelivered_;
  }

  /// librdkafka's own bound is fixed, sends nothing that lingers, and never lets a larger record
  /// in.
  arrow::Status AwaitRoom(int64_t record_bytes) {
    constexpr int64_t kEntryBytes = 256;
    constexpr int kFlushMs = 10;
    const int64_t max_records = BytesFor(MemoryUse::kProduced) / (record_bytes + kEntryBytes);
    while (Undelivered().ok() && rd_kafka_outq_len(handle()) > max_records) {
      rd_kafka_flush(handle(), kFlushMs);
    }
    return undelivered_;
  }

  arrow::Status Step(std::string_view action, rd_kafka_error_t* raw) {
    const Error error(raw);
    if (!error) return arrow::Status::OK();
    if (rd_kafka_error_txn_requires_abort(raw) == 0 && rd_kafka_error_is_retriable(raw) != 0) {
      return client_->Failed(action, RD_KAFKA_RESP_ERR__TIMED_OUT, rd_kafka_error_string(raw));
    }
    broken_ = true;
    // The records of a transaction that was refused are only reported as dropped.
    const arrow::Status undelivered = Undelivered();
    if (FailureOf(undelivered) != Failure::kStale || !IsFinal(rd_kafka_error_code(raw))) {
      ARROW_RETURN_NOT_OK(undelivered);
    }
    return Refused(action, rd_kafka_error_code(raw), rd_kafka_error_string(raw));
  }

  arrow::Status InitTransactions() {
    if (!transactional() || initialised_) return arrow::Status::OK();
    ARROW_RETURN_NOT_OK(
        Step("set up transactions", rd_kafka_init_transactions(handle(), kCallTimeoutMs)));
    initialised_ = true;
    return arrow::Status::OK();
  }

  arrow::Status BeginTransaction() {
    if (!transactional() || in_transaction_) return arrow::Status::OK();
    ARROW_RETURN_NOT_OK(InitTransactions());
    ARROW_RETURN_NOT_OK(Step("begin a transaction", rd_kafka_begin_transaction(handle())));
    in_transaction_ = true;
    begun_ms_ = SystemClock().SteadyMs();
    return arrow::Status::OK();
  }

  rd_kafka_resp_err_t Produce(rd_kafka_topic_t* topic, int32_t partition,
                              const RecordView& record) {
    Owned<rd_kafka_headers_t, rd_kafka_headers_destroy> headers;
    if (record.headers != kNoHeaders) {
      if (!DecodeHeaders(record.headers, headers_)) return RD_KAFKA_RESP_ERR_INVALID_RECORD;
      headers.reset(rd_kafka_headers_new(headers_.size()));
      for (const Header& header : headers_) {
        rd_kafka_header_add(headers.get(), static_cast<char*>(PointerTo(header.key)),
                            std::ssize(header.key), PointerTo(header.value),
                            std::ssize(header.value.value_or("")));
      }
    }
    while (true) {
      const auto code = rd_kafka_producev(
          handle(), RD_KAFKA_V_RKT(topic), RD_KAFKA_V_PARTITION(partition),
          RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY),
          RD_KAFKA_V_KEY(PointerTo(record.key), record.key.value_or("").size()),
          RD_KAFKA_V_VALUE(PointerTo(record.value), record.value.value_or("").size()),
          RD_KAFKA_V_TIMESTAMP(std::max<int64_t>(0, record.timestamp_ms)),  // 0 means now.
          RD_KAFKA_V_HEADERS(headers.get()), RD_KAFKA_V_END);
      if (code == RD_KAFKA_RESP_ERR_NO_ERROR) std::ignore = headers.release();
      if (code != RD_KAFKA_RESP_ERR__QUEUE_FULL || !undelivered_.ok()) return code;
      rd_kafka_poll(handle(), 2);
    }
  }

  ClientOptions client_options_;
  ProducerOptions options_;
  std::unique_ptr<Client> client_;
  std::map<std::string, Owned<rd_kafka_topic_t, rd_kafka_topic_destroy>> topics_;
  std::vector<Header> headers_;
  arrow::Status undelivered_;
  /// Set on librdkafka's threads.
  std::atomic<bool> is_in_doubt_ = false;
  bool initialised_ = false;
  bool in_transaction_ = false;
  bool offsets_sent_ = false;
  bool broken_ = false;
  int64_t begun_ms_ = 0;
  /// Transactions in a row that have timed out.
  int overruns_ = 0;
};

}  // namespace
}  // namespace kafka

arrow::Result<std::unique_ptr<Producer>> MakeProducer(const ClientOptions& client,
                                                      const ProducerOptions& options) {
  if (auto* maker = substitute<kafka::ClientMaker>) return maker->MakeProducer(options);
  auto producer = std::make_unique<kafka::RealProducer>(client, options);
  ARROW_RETURN_NOT_OK(producer->Open());
  return producer;
}

}  // namespace tailrace
