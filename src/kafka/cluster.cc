#include "tailrace/kafka/cluster.h"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <functional>
#include <mutex>
#include <set>

#include <fmt/format.h>

#include "base/substitute.h"
#include "base/text.h"
#include "kafka/client.h"
#include "kafka/client_maker.h"
#include "kafka/end_offsets.h"
#include "kafka/topic_settings.h"
#include "tailrace/base/clock.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace kafka {
namespace {

constexpr int kTimeoutMs = 5000;
/// How often a wait looks whether the login has been refused.
constexpr int kLookEveryMs = 200;
constexpr int32_t kNoBroker = -1;
/// So that a broker that answers, but has lost touch with the others, is not asked for good.
constexpr int64_t kChooseEveryMs = 30'000;

/// Calls one of librdkafka's accessors that return an array and its length.
template <typename Accessor, typename Result>
auto ArrayOf(Accessor accessor, const Result* result) {
  size_t count = 0;
  auto* elements = accessor(result, &count);
  return std::span(elements, count);
}

/// Positions store it, so it is spelt as Kafka spells it, whichever base64 librdkafka uses.
std::string IdText(const rd_kafka_Uuid_t* id) {
  const bool unset =
      rd_kafka_Uuid_most_significant_bits(id) == 0 && rd_kafka_Uuid_least_significant_bits(id) == 0;
  std::string text = unset ? "" : rd_kafka_Uuid_base64str(id);
  std::ranges::replace(text, '+', '-');
  std::ranges::replace(text, '/', '_');
  return text;
}

TopicRules RulesFrom(Properties settings) {
  TopicRules rules{.needs_keys = settings["cleanup.policy"].contains("compact")};
  const auto read = [&](const std::string& name, int64_t& number) {
    const std::string& text = settings[name];
    std::from_chars(text.data(), text.data() + text.size(), number);
  };
  read("max.message.bytes", rules.max_message_bytes);
  if (settings["message.timestamp.type"] == "CreateTime") {
    read("message.timestamp.after.max.ms", rules.max_ahead_ms);
    read("message.timestamp.before.max.ms", rules.max_behind_ms);
  }
  return rules;
}

class RealCluster : public Cluster {
 public:
  RealCluster(ClientOptions options, std::unique_ptr<Client> client)
      : options_(std::move(options)), client_(std::move(client)) {}

  arrow::Result<std::vector<std::string>> ListTopics() override {
    ARROW_ASSIGN_OR_RAISE(const Metadata metadata, ReadMetadata(/*all_topics=*/true));
    std::vector<std::string> names;
    for (const auto& topic : std::span(metadata->topics, metadata->topic_cnt)) {
      names.emplace_back(topic.topic);
    }
    return names;
  }

  arrow::Result<std::map<std::string, TopicInfo>> DescribeTopics(
      const std::vector<std::string>& topics) override {
    std::map<std::string, TopicInfo> found;
    if (topics.empty()) return found;
    std::vector<const char*> names;
    names.reserve(topics.size());
    for (const std::string& topic : topics) names.push_back(topic.c_str());
    const Owned<rd_kafka_TopicCollection_t, rd_kafka_TopicCollection_destroy> collection(
        rd_kafka_TopicCollection_of_topic_names(names.data(), names.size()));
    // Choosing lists every topic of the cluster, so stay with a broker while it answers.
    int32_t broker = describer_.exchange(kNoBroker);
    if (broker == kNoBroker || SystemClock().SteadyMs() >= choose_at_ms_) {
      ARROW_ASSIGN_OR_RAISE(broker, ChooseBroker());
      choose_at_ms_ = SystemClock().SteadyMs() + kChooseEveryMs;
    }
    ARROW_ASSIGN_OR_RAISE(const Event event,
                          Call(*client_, "look up the topics", [&](auto* how, auto* to) {
                            rd_kafka_AdminOptions_set_broker(how, broker, nullptr, 0);
                            rd_kafka_DescribeTopics(handle(), collection.get(), how, to);
                          }));
    describer_ = broker;
    for (const auto* topic : ArrayOf(rd_kafka_DescribeTopics_result_topics, event.get())) {
      const std::string name = rd_kafka_TopicDescription_name(topic);
      const rd_kafka_error_t* error = rd_kafka_TopicDescription_error(topic);
      if (rd_kafka_error_code(error) == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART) continue;
      ARROW_RETURN_NOT_OK(client_->Check("describe topic " + Quoted(name), error));
      found[name] = {
          IdText(rd_kafka_TopicDescription_topic_id(topic)),
          static_cast<int32_t>(ArrayOf(rd_kafka_TopicDescription_partitions, topic).size())};
    }
    return found;
  }

  arrow::Result<Offsets> OffsetsAt(const std::vector<TopicPartition>& partitions,
                                   int64_t time_ms) override {
    auto offsets = ListOffsets(partitions, time_ms);
    if (FailureOf(offsets.status()) != Failure::kRetryable) return offsets;
    // librdkafka goes by the leaders that it has cached, and by a topic's absence too.
    std::set<std::string> topics;
    for (const TopicPartition& partition : partitions) topics.insert(partition.topic);
    describer_ = kNoBroker;
    ARROW_RETURN_NOT_OK(DescribeTopics({topics.begin(), topics.end()}));
    return ListOffsets(partitions, time_ms);
  }

  arrow::Result<Offsets> ListOffsets(const std::vector<TopicPartition>& partitions, int64_t time_ms,
                                     const std::stop_token& stop = {}) {
    Offsets offsets;
    if (partitions.empty()) return offsets;
    // Asked first, so that a record that arrives between the two questions is not passed over.
    if (time_ms >= 0) {
      ARROW_ASSIGN_OR_RAISE(offsets, ListOffsets(partitions, kLatestTime));
    }
    const PartitionList list = ToList(partitions, time_ms);
    ARROW_ASSIGN_OR_RAISE(const Event event,
                          Call(
                              *client_, "look up offsets",
                              [&](auto* how, auto* to) {
                                const Error unused(rd_kafka_AdminOptions_set_isolation_level(
                                    how, RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED));
                                rd_kafka_ListOffsets(handle(), list.get(), how, to);
                              },
                              stop));
    for (const auto* info : ArrayOf(rd_kafka_ListOffsets_result_infos, event.get())) {
      const auto& element = *rd_kafka_ListOffsetsResultInfo_topic_partition(info);
      const TopicPartition partition{element.topic, element.partition};
      if (element.err != RD_KAFKA_RESP_ERR_NO_ERROR) {
        return client_->Failed("look up an offset in " + partition.ToString(), element.err);
      }
      if (element.offset >= 0) offsets[partition] = element.offset;
    }
    if (offsets.size() < partitions.size()) {
      return client_->Failed("look up offsets", RD_KAFKA_RESP_ERR_OFFSET_NOT_AVAILABLE);
    }
    return offsets;
  }

  arrow::Result<GroupOffsets> ReadGroup(const std::string& group,
                                        const std::vector<TopicPartition>& partitions) override {
    const std::string action = "read the offsets of group " + Quoted(group);
    const PartitionList list = partitions.empty() ? nullptr : ToList(partitions);
    const Owned<rd_kafka_ListConsumerGroupOffsets_t, rd_kafka_ListConsumerGroupOffsets_destroy>
        request(rd_kafka_ListConsumerGroupOffsets_new(group.c_str(), list.get()));
    return WithGroup(group, [&](const Client& client) -> arrow::Result<GroupOffsets> {
      ARROW_ASSIGN_OR_RAISE(
          const Event event, Call(client, action, [&](auto* how, auto* to) {
            const Error unused(rd_kafka_AdminOptions_set_require_stable_offsets(how, 1));
            auto* requests = request.get();
            rd_kafka_ListConsumerGroupOffsets(client.handle(), &requests, 1, how, to);
          }));
      return GroupResult(client, action,
                         ArrayOf(rd_kafka_ListConsumerGroupOffsets_result_groups, event.get()));
    });
  }

  arrow::Status WriteGroup(const std::string& group, const GroupOffsets& offsets) override {
    if (offsets.empty()) return arrow::Status::OK();
    const std::string action = "store the offsets of group " + Quoted(group);
    const Owned<rd_kafka_AlterConsumerGroupOffsets_t, rd_kafka_AlterConsumerGroupOffsets_destroy>
        request(rd_kafka_AlterConsumerGroupOffsets_new(group.c_str(), ToList(offsets).get()));
    return WithGroup(group,
                     [&](const Client& client) -> arrow::Result<GroupOffsets> {
                       ARROW_ASSIGN_OR_RAISE(const Event event,
                                             Call(client, action, [&](auto* how, auto* to) {
                                               auto* requests = request.get();
                                               rd_kafka_AlterConsumerGroupOffsets(
                                                   client.handle(), &requests, 1, how, to);
                                             }));
                       return GroupResult(
                           client, action,
                           ArrayOf(rd_kafka_AlterConsumerGroupOffsets_result_groups, event.get()));
                     })
        .status();
  }

  arrow::Result<std::vector<std::string>> MembersOf(const std::string& group) override {
    const std::string action = "describe group " + Quoted(group);
    return WithGroup(group, [&](const Client& client) -> arrow::Result<std::vector<std::string>> {
      ARROW_ASSIGN_OR_RAISE(const Event event, Call(client, action, [&](auto* how, auto* to) {
                              const char* name = group.c_str();
                              rd_kafka_DescribeConsumerGroups(client.handle(), &name, 1, how, to);
                            }));
      std::vector<std::string> members;
      for (const auto* found :
           ArrayOf(rd_kafka_DescribeConsumerGroups_result_groups, event.get())) {
        const rd_kafka_error_t* error = rd_kafka_ConsumerGroupDescription_error(found);
        if (rd_kafka_error_code(error) == RD_KAFKA_RESP_ERR_GROUP_ID_NOT_FOUND) continue;
        ARROW_RETURN_NOT_OK(client.Check(action, error));
        for (size_t index = 0; index < rd_kafka_ConsumerGroupDescription_member_count(found);
             ++index) {
          members.emplace_back(rd_kafka_MemberDescription_client_id(
              rd_kafka_ConsumerGroupDescription_member(found, index)));
        }
      }
      return members;
    });
  }

  arrow::Status CreateTopic(const std::string& topic, int32_t partitions,
                            const std::map<std::string, std::string>& settings,
                            int32_t replicas) override {
    // Asking first lets a user who may not create topics make them beforehand.
    ARROW_ASSIGN_OR_RAISE(const auto existing, DescribeTopics({topic}));
    if (!existing.empty()) return arrow::Status::OK();
    const std::string action = "create topic " + Quoted(topic);
    const Owned<rd_kafka_NewTopic_t, rd_kafka_NewTopic_destroy> request(
        rd_kafka_NewTopic_new(topic.c_str(), partitions, replicas, nullptr, 0));
    TAILRACE_CHECK(request != nullptr);
    for (const auto& [name, value] : settings) {
      rd_kafka_NewTopic_set_config(request.get(), name.c_str(), value.c_str());
    }
    ARROW_ASSIGN_OR_RAISE(const int32_t broker, ChooseBroker());
    const auto event = Call(*client_, action, [&](auto* how, auto* to) {
      rd_kafka_AdminOptions_set_broker(how, broker, nullptr, 0);
      auto* requests = request.get();
      rd_kafka_CreateTopics(handle(), &requests, 1, how, to);
    });
    // That loses the settings, so it is not for a real cluster, which has a controller.
    if (event.status().IsNotImplemented() && broker != rd_kafka_controllerid(handle(), 0)) {
      return CreateByAsking(topic);
    }
    ARROW_RETURN_NOT_OK(event.status());
    for (const auto* result : ArrayOf(rd_kafka_CreateTopics_result_topics, event->get())) {
      const auto code = rd_kafka_topic_result_error(result);
      // The count is the cluster's own, so it has that many brokers when all are up.
      if (code == RD_KAFKA_RESP_ERR_INVALID_REPLICATION_FACTOR && replicas < 0) {
        return Retryable(fmt::format(
            "Kafka cannot {} while it has fewer brokers than its default.replication.factor. Start "
            "the others, or create the topic with fewer replicas",
            action));
      }
      if (code != RD_KAFKA_RESP_ERR_NO_ERROR && code != RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS) {
        return client_->Failed(action, code, rd_kafka_topic_result_error_string(result), "Create");
      }
    }
    return arrow::Status::OK();
  }

  arrow::Status DeleteRecords(const Offsets& before) override {
    const Owned<rd_kafka_DeleteRecords_t, rd_kafka_DeleteRecords_destroy> request(
        rd_kafka_DeleteRecords_new(ToList(before).get()));
    const std::string action = "trim an internal topic";
    ARROW_ASSIGN_OR_RAISE(const auto event, Call(*client_, action, [&](auto* how, auto* to) {
                            auto* requests = request.get();
                            rd_kafka_DeleteRecords(handle(), &requests, 1, how, to);
                          }));
    for (const auto& element : Elements(rd_kafka_DeleteRecords_result_offsets(event.get()))) {
      if (element.err == RD_KAFKA_RESP_ERR_NO_ERROR) continue;
      return client_->Failed("trim topic " + Quoted(element.topic), element.err, nullptr, "Delete");
    }
    return arrow::Status::OK();
  }

  arrow::Result<TopicRules> RulesOf(const std::string& topic) override {
    ARROW_ASSIGN_OR_RAISE(Properties settings, SettingsOf(topic));
    if (settings.empty()) return TopicRules();
    return RulesFrom(std::move(settings));
  }

  arrow::Result<Properties> SettingsOf(const std::string& topic) {
    Properties settings;
    const std::string action = "read the settings of topic " + Quoted(topic);
    const Owned<rd_kafka_ConfigResource_t, rd_kafka_ConfigResource_destroy> request(
        rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, topic.c_str()));
    ARROW_ASSIGN_OR_RAISE(const int32_t broker, ChooseBroker());
    const auto event = Call(*client_, action, [&](auto* how, auto* to) {
      rd_kafka_AdminOptions_set_broker(how, broker, nullptr, 0);
      auto* requests = request.get();
      rd_kafka_DescribeConfigs(handle(), &requests, 1, how, to);
    });
    if (FailureOf(event.status()) == Failure::kRetryable) return event.status();
    if (!event.ok()) return settings;
    for (const auto* found : ArrayOf(rd_kafka_DescribeConfigs_result_resources, event->get())) {
      const auto code = rd_kafka_ConfigResource_error(found);
      // Guessing would miss that a topic is compacted, and would lose what is sent to it.
      if (IsOutage(code) || code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED) {
        return client_->Failed(action, code, nullptr, "DescribeConfigs");
      }
      for (const auto* entry : ArrayOf(rd_kafka_ConfigResource_configs, found)) {
        const char* value = rd_kafka_ConfigEntry_value(entry);
        if (value != nullptr) settings[rd_kafka_ConfigEntry_name(entry)] = value;
      }
    }
    return settings;
  }

 private:
  using Metadata = Owned<const rd_kafka_metadata_t, rd_kafka_metadata_destroy>;

  rd_kafka_t* handle() const { return client_->handle(); }

  arrow::Result<Metadata> ReadMetadata(bool all_topics) {
    const rd_kafka_metadata_t* raw = nullptr;
    const auto ask = [&](int timeout_ms) {
      return rd_kafka_metadata(handle(), all_topics ? 1 : 0, nullptr, &raw, timeout_ms);
    };
    auto code = was_answered_ ? ask(kTimeoutMs) : RD_KAFKA_RESP_ERR__TRANSPORT;
    // The first connection is waited for in steps, so that a wrong password is told at once.
    for (int waited_ms = 0;
         !was_answered_ && code == RD_KAFKA_RESP_ERR__TRANSPORT && waited_ms < kTimeoutMs;
         waited_ms += kLookEveryMs) {
      ARROW_RETURN_NOT_OK(client_->CheckLetIn());
      code = ask(kLookEveryMs);
      if (code == RD_KAFKA_RESP_ERR__TIMED_OUT) code = ask(kTimeoutMs);  // Connected, and slow.
    }
    if (code != RD_KAFKA_RESP_ERR_NO_ERROR) return client_->Failed("look up the topics", code);
    if (!was_answered_.exchange(true)) client_->NoteLetIn();
    return Metadata(raw);
  }

  /// The controller if it is a broker, else any. librdkafka would wait for one that is, and the
  /// demo's cluster has none.
  arrow::Result<int32_t> ChooseBroker() {
    ARROW_ASSIGN_OR_RAISE(const Metadata cluster, ReadMetadata(/*all_topics=*/false));
    const std::span brokers(cluster->brokers, cluster->broker_cnt);
    const int32_t controller = rd_kafka_controllerid(handle(), 0);
    const bool is_broker =
        std::ranges::contains(brokers, controller, &rd_kafka_metadata_broker::id);
    return is_broker || brokers.empty() ? controller : brokers[0].id;
  }

  /// For a broker that takes no orders, but makes a topic when a producer asks about it.
  arrow::Status CreateByAsking(const std::string& topic) {
    ARROW_ASSIGN_OR_RAISE(const auto producer, Client::Make(RD_KAFKA_PRODUCER, options_, {}));
    const Owned<rd_kafka_topic_t, rd_kafka_topic_destroy> wanted(
        rd_kafka_topic_new(producer->handle(), topic.c_str(), nullptr));
    const rd_kafka_metadata_t* raw = nullptr;
    const auto code = rd_kafka_metadata(producer->handle(), 0, wanted.get(), &raw, kTimeoutMs);
    const Metadata unused(raw);
    if (code == RD_KAFKA_RESP_ERR_NO_ERROR) return arrow::Status::OK();
    return producer->Failed("create topic " + Quoted(topic), code);
  }

  /// NotImplemented if the broker lacks the request.
  static arrow::Result<Event> Call(
      const Client& client, std::string_view action,
      const std::function<void(rd_kafka_AdminOptions_t*, rd_kafka_queue_t*)>& send,
      const std::stop_token& stop = {}) {
    const Owned<rd_kafka_AdminOptions_t, rd_kafka_AdminOptions_destroy> options(
        rd_kafka_AdminOptions_new(client.handle(), RD_KAFKA_ADMIN_OP_ANY));
    rd_kafka_AdminOptions_set_request_timeout(options.get(), kTimeoutMs, nullptr, 0);
    const Queue replies(rd_kafka_queue_new(client.handle()));
    send(options.get(), replies.get());
    Event event;
    for (int waited_ms = 0; !event && waited_ms < 2 * kTimeoutMs; waited_ms += kLookEveryMs) {
      if (stop.stop_requested()) return arrow::Status::Cancelled("stopped");
      if (waited_ms > 0) ARROW_RETURN_NOT_OK(client.CheckLetIn());
      event.reset(rd_kafka_queue_poll(replies.get(), kLookEveryMs));
    }
    rd_kafka_poll(client.handle(), 0);  // Or its notices would pile up.
    if (!event) return client.Failed(action, RD_KAFKA_RESP_ERR__TIMED_OUT);
    if (const auto code = rd_kafka_event_error(event.get())) {
      const auto failure = client.Failed(action, code, rd_kafka_event_error_string(event.get()));
      if (code != RD_KAFKA_RESP_ERR__UNSUPPORTED_FEATURE) return failure;
      return arrow::Status::NotImplemented(failure.message());
    }
    return event;
  }

  /// Asks through a client of the group's own, which never joins it. librdkafka crashes if one
  /// without a group is told that the coordinator has moved, and it never forgets the old
  /// coordinator, so a client that failed is not used again.
  template <typename Ask>
  std::invoke_result_t<Ask, const Client&> WithGroup(const std::string& group, Ask ask) {
    std::unique_lock lock(mutex_);
    std::unique_ptr<Client> client = std::move(idle_by_group_[group]);
    lock.unlock();
    if (!client) {
      ARROW_ASSIGN_OR_RAISE(client,
                            Client::Make(RD_KAFKA_CONSUMER, options_, {{"group.id", group}}));
    }
    auto answer = ask(*client);
    lock.lock();
    if (answer.ok()) idle_by_group_[group] = std::move(client);
    return answer;
  }

  static arrow::Result<GroupOffsets> GroupResult(const Client& client, std::string_view action,
                                                 std::span<const rd_kafka_group_result_t*> groups) {
    GroupOffsets offsets;
    for (const auto* group : groups) {
      ARROW_RETURN_NOT_OK(client.Check(action, rd_kafka_group_result_error(group)));
      for (const auto& element : Elements(rd_kafka_group_result_partitions(group))) {
        if (element.err != RD_KAFKA_RESP_ERR_NO_ERROR) {
          return client.Failed(fmt::format("{} for topic {}", action, Quoted(element.topic)),
                               element.err, nullptr, "Read");
        }
        if (element.offset < 0) continue;
        GroupOffset& offset = offsets[{element.topic, element.partition}];
        offset.next_offset = element.offset;
        if (element.metadata != nullptr) {
          offset.metadata.assign(static_cast<const char*>(element.metadata), element.metadata_size);
          // Offsets that were copied with Python's client have gained one.
          if (offset.metadata.ends_with('\0')) offset.metadata.pop_back();
        }
      }
    }
    return offsets;
  }

  ClientOptions options_;
  std::unique_ptr<Client> client_;
  std::atomic<bool> was_answered_ = false;
  std::atomic<int32_t> describer_ = kNoBroker;
  std::atomic<int64_t> choose_at_ms_ = 0;
  std::mutex mutex_;
  std::map<std::string, std::unique_ptr<Client>> idle_by_group_;
};

}  // namespace
}  // namespace kafka

arrow::Result<int> Cluster::CountMembers(const std::string& group) {
  ARROW_ASSIGN_OR_RAISE(const auto members, MembersOf(group));
  return static_cast<int>(members.size());
}

arrow::Result<std::unique_ptr<Cluster>> MakeCluster(const ClientOptions& options) {
  if (auto* maker = substitute<kafka::ClientMaker>) return maker->MakeCluster();
  ARROW_ASSIGN_OR_RAISE(auto client, kafka::Client::Make(RD_KAFKA_PRODUCER, options,
                                                         {{"allow.auto.create.topics", "false"}}));
  return std::make_unique<kafka::RealCluster>(options, std::move(client));
}

arrow::Result<std::map<std::string, std::string>> kafka::ReadTopicSettings(
    const ClientOptions& options, const std::string& topic) {
  ARROW_ASSIGN_OR_RAISE(const auto cluster, MakeCluster(options));
  return static_cast<RealCluster&>(*cluster).SettingsOf(topic);
}

arrow::Result<Offsets> kafka::ReadEndOffsets(Cluster& cluster,
                                             const std::vector<TopicPartition>& partitions,
                                             const std::stop_token& stop) {
  auto* real = dynamic_cast<RealCluster*>(&cluster);
  return real ? real->ListOffsets(partitions, kLatestTime, stop)
              : cluster.OffsetsAt(partitions, kLatestTime);
}

std::vector<TopicPartition> PartitionsOf(const std::map<std::string, TopicInfo>& topics) {
  std::vector<TopicPartition> partitions;
  for (const auto& [topic, info] : topics) {
    for (int32_t number = 0; number < info.partitions; ++number) {
      partitions.emplace_back(topic, number);
    }
  }
  return partitions;
}

}  // namespace tailrace
