#include "tailrace/kafka/consumer.h"

#include <algorithm>
#include <chrono>
#include <ranges>
#include <utility>

#include <fmt/format.h>

#include "base/memory.h"
#include "base/substitute.h"
#include "base/text.h"
#include "kafka/client.h"
#include "kafka/client_maker.h"
#include "tailrace/base/clock.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace kafka {
namespace {

// After the first record of a poll, how long to wait for others to share its batch.
constexpr int64_t kLingerMs = 10;
/// librdkafka's default for `message.max.bytes`, below which it does not let a fetch's size go.
constexpr int64_t kRequestBytes = 1'000'000;
/// What a partition's own queue comes to: as much as the shared one, and one more fetch.
constexpr int64_t kOwnQueueBytes = 16 << 20;

Properties ConsumerDefaults(const ClientOptions& client, const ConsumerOptions& options) {
  // A fetch is as large as the queue.
  const int64_t fetch_bytes = BytesFor(MemoryUse::kFetch);
  Properties defaults = {
      {"group.id", options.group},
      {"auto.offset.reset", "error"},
      {"check.crcs", "true"},
      {"enable.auto.commit", "false"},
      {"enable.auto.offset.store", "false"},
      {"enable.partition.eof", "true"},
      {"fetch.queue.backoff.ms", "2"},
      {"fetch.wait.max.ms", "100"},
      {"max.partition.fetch.bytes", "524288"},
      {"message.max.bytes", std::to_string(std::min(kRequestBytes, fetch_bytes))},
      {"queued.max.messages.kbytes", std::to_string(fetch_bytes >> 10)},
      {"queued.min.messages", "8000"}};
  const auto protocol = client.properties.find("group.protocol");
  if (protocol != client.properties.end() && Lower(protocol->second) == "consumer") {
    if (options.pair_partitions) defaults["group.remote.assignor"] = "range";
  } else {
    defaults["partition.assignment.strategy"] =
        options.pair_partitions ? "range" : "cooperative-sticky";
    defaults["session.timeout.ms"] = "10000";
    defaults["heartbeat.interval.ms"] = "1000";
  }
  return defaults;
}

/// Records come through a queue of our own, apart from the group's events. So the group can be
/// polled without taking records, and nothing has to pause, which would drop what was fetched.
class RealConsumer : public Consumer {
 public:
  explicit RealConsumer(ConsumerOptions options) : options_(std::move(options)) {}

  arrow::Status Open(const ClientOptions& client) {
    Conf conf(rd_kafka_conf_new());
    rd_kafka_conf_set_rebalance_cb(conf.get(), OnRebalance);
    ARROW_ASSIGN_OR_RAISE(
        client_, Client::Make(RD_KAFKA_CONSUMER, client, ConsumerDefaults(client, options_),
                              std::move(conf), this));
    rd_kafka_poll_set_consumer(handle());
    records_.reset(rd_kafka_queue_new(handle()));
    return arrow::Status::OK();
  }

  ~RealConsumer() override {
    if (!client_) return;
    closing_ = true;
    if (unanswered_) Decline(*unanswered_);
    // Leaving lets the others take over at once, but is not worth waiting long for.
    constexpr int64_t kLeaveMs = 2000;
    const Queue events(rd_kafka_queue_new(handle()));
    const Error error(rd_kafka_consumer_close_queue(handle(), events.get()));
    const int64_t deadline_ms = SystemClock().SteadyMs() + kLeaveMs;
    while (!error && rd_kafka_consumer_closed(handle()) == 0 &&
           SystemClock().SteadyMs() < deadline_ms) {
      rd_kafka_queue_poll_callback(events.get(), 2);
    }
    for (auto& [partition, reader] : readers_) rd_kafka_queue_forward(reader.queue.get(), nullptr);
  }

  const std::string& group() const override { return options_.group; }

  arrow::Status Subscribe(const std::vector<std::string>& topics) override {
    topics_ = topics;
    std::vector<TopicPartition> wanted;
    wanted.reserve(topics.size());
    for (const std::string& topic : topics) wanted.emplace_back(topic, RD_KAFKA_PARTITION_UA);
    const auto code = topics.empty() ? rd_kafka_unsubscribe(handle())
                                     : rd_kafka_subscribe(handle(), ToList(wanted).get());
    return code == RD_KAFKA_RESP_ERR_NO_ERROR ? arrow::Status::OK()
                                              : client_->Failed("subscribe", code);
  }

  arrow::Status Rejoin() override {
    rd_kafka_unsubscribe(handle());
    rejoining_ = true;
    ForgetFailure();
    return arrow::Status::OK();
  }

  arrow::Result<Polled> Poll(int64_t timeout_ms) override {
    Polled polled;
    ARROW_ASSIGN_OR_RAISE(polled.rebalance,
                          PollGroup(readers_.empty() || rejoining_ ? timeout_ms : 0));
    if (polled.rebalance || readers_.empty() || rejoining_) return polled;

    // An earlier Unassign that finishes late cuts the forwarding, so repeat it until it has worked.
    for (auto& [partition, reader] : readers_) {
      if (!reader.heard && !reader.deferred)
        rd_kafka_queue_forward(reader.queue.get(), records_.get());
    }
    int64_t now_ms = SystemClock().SteadyMs();
    int64_t deadline_ms = now_ms + timeout_ms;
    do {
      last_reader_ = nullptr;
      const int served = rd_kafka_consume_callback_queue(
          records_.get(), static_cast<int>(deadline_ms - now_ms), OnMessage, this);
      now_ms = SystemClock().SteadyMs();
      if (served > 0) deadline_ms = std::min(deadline_ms, now_ms + kLingerMs);
    } while (now_ms < deadline_ms && batches_.empty() && failure_.ok());
    ARROW_RETURN_NOT_OK(failure_);
    for (auto& [partition, reader] : readers_) {
      if (reader.builder.size() > 0 || reader.at_end) Emit(reader);
    }
    polled.batches = std::exchange(batches_, {});
    return polled;
  }

  arrow::Result<std::optional<Rebalance>> PollGroup() override { return PollGroup(0); }

  arrow::Status Assign(const Offsets& starts) override {
    for (const auto& [partition, offset] : starts) {
      Reader& reader = readers_[partition];
      reader = {.partition = partition,
                .queue = Queue(rd_kafka_queue_get_partition(handle(), partition.topic.c_str(),
                                                            partition.partition)),
                .next_offset = offset};
      if (!reader.queue) return CheckTopicName(partition.topic);
      rd_kafka_queue_forward(reader.queue.get(), records_.get());
    }
    return Answer(/*assign=*/true, ToList(starts));
  }

  arrow::Status Unassign(const std::vector<TopicPartition>& partitions) override {
    for (const TopicPartition& partition : partitions) {
      if (readers_.contains(partition)) Resume(readers_.at(partition));  // Or it would stay paused.
      readers_.erase(partition);
    }
    if (readers_.empty()) ForgetFailure();
    return Answer(/*assign=*/false, ToList(partitions));
  }

  arrow::Status Seek(const Offsets& offsets) override {
    constexpr int kSeekTimeoutMs = 5000;
    // A partition that is already there may not have started yet, and then could not seek.
    Offsets moved = offsets;
    std::erase_if(moved, [&](const auto& target) {
      Reader& reader = readers_.at(target.first);
      return !Resume(reader) && reader.next_offset == target.second;
    });
    if (moved.empty()) return arrow::Status::OK();
    const PartitionList list = ToList(moved);
    const Error error(rd_kafka_seek_partitions(handle(), list.get(), kSeekTimeoutMs));
    for (const auto& element : Elements(list.get())) {
      if (error || element.err != RD_KAFKA_RESP_ERR_NO_ERROR) {
        return Fenced(fmt::format("could not go back in {}",
                                  TopicPartition(element.topic, element.partition).ToString()));
      }
    }
    for (const auto& [partition, offset] : moved) readers_.at(partition).next_offset = offset;
    return arrow::Status::OK();
  }

  arrow::Status Pause(const TopicPartition& partition) override {
    readers_.at(partition).paused = true;
    const auto code = rd_kafka_pause_partitions(handle(), ToList(std::vector{partition}).get());
    return code == RD_KAFKA_RESP_ERR_NO_ERROR ? arrow::Status::OK()
                                              : client_->Failed("pause a partition", code);
  }

  void Defer(const TopicPartition& partition, bool deferred) override {
    Reader& reader = readers_.at(partition);
    if (deferred == (reader.deferred || reader.halted)) return;
    if (reader.halted) {
      if (!reader.paused) failure_ &= Seek({{partition, reader.next_offset}});
    } else if (!deferred || HasRoomToDefer()) {
      reader.deferred = deferred;
      rd_kafka_queue_forward(reader.queue.get(), deferred ? nullptr : records_.get());
    } else if (reader.heard) {  // Until then, it could not seek.
      reader.halted = true;
      rd_kafka_pause_partitions(handle(), ToList(std::vector{partition}).get());
    }
  }

  arrow::Status Commit(const GroupOffsets& offsets, int64_t timeout_ms) override {
    if (offsets.empty()) return arrow::Status::OK();
    const Queue replies(rd_kafka_queue_new(handle()));
    auto code =
        rd_kafka_commit_queue(handle(), ToList(offsets).get(), replies.get(), nullptr, nullptr);
    if (code == RD_KAFKA_RESP_ERR_NO_ERROR && timeout_ms > 0) {
      const Event reply(rd_kafka_queue_poll(replies.get(), static_cast<int>(timeout_ms)));
      code = reply ? rd_kafka_event_error(reply.get()) : RD_KAFKA_RESP_ERR__TIMED_OUT;
    }
    if (code == RD_KAFKA_RESP_ERR_NO_ERROR) return arrow::Status::OK();
    return client_->Failed("store the offsets of group " + Quoted(group()), code);
  }

  arrow::Result<std::shared_ptr<const Membership>> membership() override {
    auto membership = std::make_shared<Membership>();
    membership->group.reset(rd_kafka_consumer_group_metadata(handle()));
    // The broker lets a commit with no generation and no member id through unchecked.
    const auto* group = membership->group.get();
    if (group == nullptr || rd_kafka_assignment_lost(handle()) != 0 ||
        (!topics_.empty() && rd_kafka_consumer_group_metadata_generation_id(group) < 0)) {
      return Stale("this process has lost its place in group " + Quoted(options_.group));
    }
    return membership;
  }

  std::optional<int64_t> EndOffset(const TopicPartition& partition) override {
    int64_t low = 0;
    int64_t high = -1;
    rd_kafka_get_watermark_offsets(handle(), partition.topic.c_str(), partition.partition, &low,
                                   &high);
    return high < 0 ? std::nullopt : std::optional(high);
  }

 private:
  struct Reader {
    TopicPartition partition;
    Queue queue;
    int64_t next_offset = 0;
    RecordsBuilder builder;
    bool at_end = false;
    bool heard = false;
    bool paused = false;
    /// Put off, and fetching into its own queue.
    bool deferred = false;
    /// Put off, and paused for want of room for such a queue.
    bool halted = false;
  };

  rd_kafka_t* handle() const { return client_->handle(); }

  /// For when every partition is given up, with whatever the failed poll had gathered.
  void ForgetFailure() {
    failure_ = arrow::Status::OK();
    batches_.clear();
  }

  bool HasRoomToDefer() const {
    const auto queues = std::ranges::count(std::views::values(readers_), true, &Reader::deferred);
    return (queues + 1) * kOwnQueueBytes <= BytesFor(MemoryUse::kPutOff);
  }

  /// Returns whether it was paused.
  bool Resume(Reader& reader) {
    if (!reader.paused && !reader.halted) return false;
    reader.paused = reader.halted = false;
    rd_kafka_resume_partitions(handle(), ToList(std::vector{reader.partition}).get());
    return true;
  }

  static void OnRebalance(rd_kafka_t* handle, rd_kafka_resp_err_t code,
                          rd_kafka_topic_partition_list_t* partitions, void* opaque) {
    auto& self = Client::OwnerOf<RealConsumer>(opaque);
    Rebalance rebalance{code == RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS ? Rebalance::Kind::kAssigned
                        : rd_kafka_assignment_lost(handle) != 0      ? Rebalance::Kind::kLost
                                                                     : Rebalance::Kind::kRevoked};
    for (const auto& element : Elements(partitions)) {
      rebalance.partitions.emplace_back(element.topic, element.partition);
    }
    self.unanswered_ = rebalance;
    if (self.closing_) {
      self.Decline(rebalance);
    } else {
      rd_kafka_yield(handle);
    }
  }

  void Decline(const Rebalance& rebalance) {
    const bool assigned = rebalance.kind == Rebalance::Kind::kAssigned;
    ARROW_UNUSED(Answer(assigned, assigned ? ToList(Offsets()) : ToList(rebalance.partitions)));
  }

  arrow::Status Answer(bool assign, const PartitionList& list) {
    const bool eager = std::exchange(unanswered_, std::nullopt) &&
                       std::string_view(rd_kafka_rebalance_protocol(handle())) != "COOPERATIVE";
    if (eager) {
      const auto code = rd_kafka_assign(handle(), assign ? list.get() : nullptr);
      return code == RD_KAFKA_RESP_ERR_NO_ERROR ? arrow::Status::OK()
                                                : client_->Failed("assign partitions", code);
    }
    const Error error(assign ? rd_kafka_incremental_assign(handle(), list.get())
                             : rd_kafka_incremental_unassign(handle(), list.get()));
    return client_->Check("assign partitions", error.get());
  }

  arrow::Result<std::optional<Rebalance>> PollGroup(int64_t timeout_ms) {
    // Only once everything is given up, or librdkafka would merge the two into no change.
    if (rejoining_ && readers_.empty() && !unanswered_) {
      rejoining_ = false;
      ARROW_RETURN_NOT_OK(Subscribe(std::vector(topics_)));
    }
    while (!unanswered_) {
      const Owned<rd_kafka_message_t, rd_kafka_message_destroy> event(
          rd_kafka_consumer_poll(handle(), static_cast<int>(std::exchange(timeout_ms, 0))));
      if (!event) break;
      TAILRACE_CHECK(event->err != RD_KAFKA_RESP_ERR_NO_ERROR);
      OnError(*event);
    }
    ARROW_RETURN_NOT_OK(failure_);
    ARROW_RETURN_NOT_OK(client_->CheckLetIn());
    return unanswered_;
  }

  static void OnMessage(rd_kafka_message_t* message, void* opaque) {
    auto& self = *static_cast<RealConsumer*>(opaque);
    if (message->err == RD_KAFKA_RESP_ERR_NO_ERROR) [[likely]] {
      self.OnRecord(*message);
    } else {
      self.OnError(*message);
    }
  }

  Reader* ReaderOf(const rd_kafka_message_t& message) {
    if (last_reader_ == nullptr || message.rkt != last_topic_ ||
        message.partition != last_reader_->partition.partition) [[unlikely]] {
      const auto found = readers_.find({rd_kafka_topic_name(message.rkt), message.partition});
      last_topic_ = message.rkt;
      last_reader_ = found == readers_.end() ? nullptr : &found->second;
      if (last_reader_ != nullptr) last_reader_->heard = true;
    }
    return last_reader_;
  }

  static std::optional<std::string_view> View(const void* bytes, size_t size) {
    if (bytes == nullptr) return std::nullopt;
    return std::string_view(static_cast<const char*>(bytes), size);
  }

  void OnRecord(const rd_kafka_message_t& message) {
    Reader* reader = ReaderOf(message);
    if (reader == nullptr || message.offset < reader->next_offset) return;
    if (reader->builder.size() == 0 && !batches_.empty()) {
      reader->builder.ReserveLike(batches_.front().records);
    }
    reader->builder.Append({View(message.key, message.key_len), View(message.payload, message.len),
                            rd_kafka_message_timestamp(&message, nullptr), message.offset,
                            HeadersOf(message)});
    reader->next_offset = message.offset + 1;
    reader->at_end = false;
    if (reader->builder.size() >= options_.batch_records ||
        reader->builder.bytes() >= options_.batch_bytes) {
      Emit(*reader);
    }
  }

  std::string_view HeadersOf(const rd_kafka_message_t& message) {
    rd_kafka_headers_t* headers = nullptr;
    const auto code = rd_kafka_message_headers(&message, &headers);
    if (code == RD_KAFKA_RESP_ERR__NOENT) return kNoHeaders;
    if (code != RD_KAFKA_RESP_ERR_NO_ERROR) {
      failure_ = client_->Failed(fmt::format("give the headers of {} offset {}",
                                             last_reader_->partition.ToString(), message.offset),
                                 code);
      return kNoHeaders;
    }
    headers_.clear();
    const char* key = nullptr;
    const void* value = nullptr;
    size_t size = 0;
    while (rd_kafka_header_get_all(headers, headers_.size(), &key, &value, &size) ==
           RD_KAFKA_RESP_ERR_NO_ERROR) {
      headers_.emplace_back(key, View(value, size));
    }
    EncodeHeaders(headers_, encoded_headers_);
    return encoded_headers_;
  }

  void OnError(const rd_kafka_message_t& message) {
    last_reader_ = nullptr;
    Reader* reader = message.rkt != nullptr ? ReaderOf(message) : nullptr;
    switch (message.err) {
      case RD_KAFKA_RESP_ERR__PARTITION_EOF:
        if (reader == nullptr) return;
        reader->next_offset = std::max(reader->next_offset, message.offset);
        reader->at_end = true;
        return;
      case RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET:
      case RD_KAFKA_RESP_ERR__LOG_TRUNCATION:
        if (reader == nullptr) return;
        failure_ =
            arrow::Status::IndexError(reader->partition.ToString(), " has no offset ",
                                      reader->next_offset, ": ", rd_kafka_message_errstr(&message));
        return;
      // The group or the client recovers from these by itself.
      case RD_KAFKA_RESP_ERR__MAX_POLL_EXCEEDED:
      case RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC:
      case RD_KAFKA_RESP_ERR_ILLEGAL_GENERATION:
      case RD_KAFKA_RESP_ERR_REBALANCE_IN_PROGRESS:
      case RD_KAFKA_RESP_ERR_UNKNOWN_MEMBER_ID:
        return;
      default:
        // librdkafka asks after the group even for a reader that never joins it.
        if (message.err == RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED && topics_.empty()) return;
        // Anything else may mean that librdkafka passed over records, such as a bad checksum.
        if (IsOutage(message.err) || !failure_.ok()) return;
        failure_ = client_->Failed(
            reader != nullptr ? fmt::format("serve {} offset {}", reader->partition.ToString(),
                                            reader->next_offset)
                              : "serve group " + Quoted(group()),
            message.err, rd_kafka_message_errstr(&message), "Read");
    }
  }

  void Emit(Reader& reader) {
    batches_.push_back({reader.builder.Finish(reader.partition), reader.next_offset,
                        std::exchange(reader.at_end, false)});
  }

  ConsumerOptions options_;
  std::unique_ptr<Client> client_;  // Outlives the queues below.
  Queue records_;
  std::map<TopicPartition, Reader> readers_;
  std::vector<std::string> topics_;
  std::optional<Rebalance> unanswered_;
  bool rejoining_ = false;
  bool closing_ = false;
  arrow::Status failure_;

  std::vector<Fetched> batches_;
  const rd_kafka_topic_t* last_topic_ = nullptr;
  Reader* last_reader_ = nullptr;
  std::vector<Header> headers_;
  std::string encoded_headers_;
};

}  // namespace
}  // namespace kafka

arrow::Result<std::unique_ptr<Consumer>> MakeConsumer(const ClientOptions& client,
                                                      const ConsumerOptions& options) {
  if (options.group.empty()) return ConfigFault("a consumer needs a group name");
  if (auto* maker = substitute<kafka::ClientMaker>) return maker->MakeConsumer(client, options);
  auto consumer = std::make_unique<kafka::RealConsumer>(options);
  ARROW_RETURN_NOT_OK(consumer->Open(client));
  return consumer;
}

}  // namespace tailrace
