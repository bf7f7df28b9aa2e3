#include "pipeline/connect/config_log.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/stored_version.h"
#include "base/text.h"
#include "kafka/topic_settings.h"
#include "pipeline/connect/config_text.h"
#include "pipeline/topic_reader.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"
#include "tailrace/base/waiter.h"
#include "tailrace/kafka/producer.h"

// A record's key is its kind, a slash and the connector's name. Its value is a JSON object with
// `format` and one of `config`, `state` and `only_failed`.

namespace tailrace::connect {
namespace {

using Json = nlohmann::ordered_json;
using Apply = std::function<void(const std::vector<Change>&)>;

constexpr int kFormat = 1;
constexpr std::string_view kKinds[] = {"config", "state", "restart"};
constexpr std::string_view kWishes[] = {"RUNNING", "PAUSED", "STOPPED"};
constexpr std::chrono::seconds kPatience{30};

std::string ValueOf(const Change& change) {
  Json value = {{"format", kFormat}};
  if (change.kind == Change::Kind::kConfig) value["config"] = change.config;
  if (change.kind == Change::Kind::kWish) value["state"] = WishName(change.wish);
  if (change.kind == Change::Kind::kRestart) value["only_failed"] = change.only_if_failed;
  return value.dump();
}

arrow::Result<Change> ChangeIn(const RecordView& record) {
  ARROW_ASSIGN_OR_RAISE(const Json value, record.value ? ParseJsonText(*record.value) : Json());
  if (record.value && value.at("format") != kFormat) {
    return UnknownVersion(value["format"].dump(), kFormat);
  }
  const std::string_view key = record.key.value_or("");
  const size_t slash = key.find('/');
  const auto* kind = std::ranges::find(kKinds, key.substr(0, slash));
  if (slash == std::string_view::npos || kind == std::end(kKinds)) {
    return arrow::Status::Invalid("its key is unknown");
  }
  Change change{static_cast<Change::Kind>(kind - kKinds), std::string(key.substr(slash + 1)),
                !record.value};
  if (change.erases) return change;
  ARROW_ASSIGN_OR_RAISE(change.config, PropertiesOf(value.value("config", Json::object())));
  change.wish = WishNamed(value.value("state", "")).value_or(Wish::kRunning);
  change.only_if_failed = value.value("only_failed", false);
  return change;
}

class KafkaConfigLog final : public ConfigLog {
 public:
  KafkaConfigLog(const WorkerSettings& worker, Apply apply)
      : worker_(worker),
        place_{worker.group + "-tailrace-connectors", 0},
        apply_(std::move(apply)) {}

  arrow::Status Start() {
    ARROW_RETURN_NOT_OK(At("group.id", CheckTopicName(place_.topic)));
    ARROW_ASSIGN_OR_RAISE(cluster_, MakeCluster(worker_.own));
    ARROW_ASSIGN_OR_RAISE(producer_, MakeProducer(worker_.own));
    ARROW_RETURN_NOT_OK(
        cluster_->CreateTopic(place_.topic, 1, {{"cleanup.policy", "compact"}}, worker_.replicas));
    ARROW_ASSIGN_OR_RAISE(const auto topics, cluster_->DescribeTopics({place_.topic}));
    if (topics.empty()) return Retryable("topic " + Quoted(place_.topic) + " is being made");
    id_ = topics.begin()->second.id;
    ARROW_ASSIGN_OR_RAISE(const TopicRules rules, cluster_->RulesOf(place_.topic));
    ARROW_ASSIGN_OR_RAISE(auto settings, kafka::ReadTopicSettings(worker_.own, place_.topic));
    // Settings may be unreadable for a moment after the topic is made.
    if (settings.empty())
      return Retryable("the settings of topic " + Quoted(place_.topic) +
                       " cannot be read. The worker needs the right to describe them");
    if (settings["cleanup.policy"] != "compact") {
      return ConfigFault("topic " + Quoted(place_.topic) +
                         " can delete old records, so its connectors could expire. Set its "
                         "cleanup.policy to just compact");
    }
    ARROW_RETURN_NOT_OK(producer_->FitTopic(rules.max_message_bytes));
    ARROW_ASSIGN_OR_RAISE(const Offsets starts, cluster_->OffsetsAt({place_}, kEarliestTime));
    ARROW_ASSIGN_OR_RAISE(const Offsets ends, cluster_->OffsetsAt({place_}, kLatestTime));
    ARROW_ASSIGN_OR_RAISE(TopicReader reader,
                          TopicReader::Open(worker_.own, *cluster_, worker_.group, starts, ends));
    std::vector<Change> changes;
    while (!reader.done()) ARROW_RETURN_NOT_OK(ReadSome(reader, changes));
    apply_(changes);
    applied_ = ends.at(place_);
    follower_ = std::jthread([this](const std::stop_token& stop) { Follow(stop); });
    return arrow::Status::OK();
  }

  arrow::Status CatchUp() override {
    ARROW_ASSIGN_OR_RAISE(const Offsets ends, cluster_->OffsetsAt({place_}, kLatestTime));
    std::unique_lock lock(mutex_);
    const auto is_over = [&] { return applied_ >= ends.at(place_) || !refusal_.ok(); };
    if (advanced_.wait_for(lock, kPatience, is_over)) return refusal_;
    return Retryable("topic " + Quoted(place_.topic) + " could not be read to its end");
  }

  arrow::Status Append(const std::vector<Change>& changes) override {
    RecordsBuilder records;
    for (const Change& change : changes) {
      const std::string key =
          fmt::format("{}/{}", kKinds[std::to_underlying(change.kind)], change.name);
      const std::string value = ValueOf(change);
      records.Append({key, change.erases ? std::nullopt : std::optional<std::string_view>(value)});
    }
    const std::scoped_lock lock(producer_mutex_);
    arrow::Status status = producer_->Send(records.Finish(place_));
    if (status.ok()) status = producer_->Flush();
    return status.ok() ? CatchUp() : status & producer_->Abort();
  }

  const std::string& id() const override { return id_; }

 private:
  /// Returns the offset after what it read, or -1.
  arrow::Result<int64_t> ReadSome(TopicReader& reader, std::vector<Change>& changes) const {
    ARROW_ASSIGN_OR_RAISE(const std::vector<Records> batches, reader.Next());
    int64_t next = -1;
    for (const Records& batch : batches) {
      for (int64_t index = 0; index < batch.size(); ++index) {
        next = batch[index].offset + 1;
        if (auto change = Catching([&] { return ChangeIn(batch[index]); }); change.ok()) {
          changes.push_back(*std::move(change));
        } else if (change.status().IsNotImplemented()) {
          return At(fmt::format("{} offset {}", place_.ToString(), next - 1), change.status());
        } else {
          Log(LogLevel::kWarning, fmt::format("{} offset {} is passed over: {}", place_.ToString(),
                                              next - 1, change.status().message()));
        }
      }
    }
    return next;
  }

  arrow::Status FollowUntilFailure(const std::stop_token& stop, Waiter& waiter) {
    ARROW_ASSIGN_OR_RAISE(TopicReader reader,
                          TopicReader::Open(worker_.own, *cluster_, worker_.group,
                                            {{place_, applied_}}, {{place_, TopicReader::kNoEnd}}));
    while (!stop.stop_requested()) {
      std::vector<Change> changes;
      ARROW_ASSIGN_OR_RAISE(const int64_t next, ReadSome(reader, changes));
      if (next < 0) continue;
      waiter.Clear();
      apply_(changes);
      const std::scoped_lock lock(mutex_);
      applied_ = next;
      advanced_.notify_all();
    }
    return arrow::Status::OK();
  }

  /// Whatever goes wrong, the connectors that run must be left to run.
  void Follow(const std::stop_token& stop) {
    Waiter waiter(stop);
    const arrow::Status ended = waiter.Retry([&] {
      const arrow::Status status = Catching([&] { return FollowUntilFailure(stop, waiter); });
      return status.ok() || status.IsNotImplemented() ? status : Retryable(status.message());
    });
    if (!ended.IsNotImplemented()) return;
    Log(LogLevel::kError, "this worker's connectors stay as they are: " + ended.message());
    const std::scoped_lock lock(mutex_);
    refusal_ = ended;
    advanced_.notify_all();
  }

  const WorkerSettings& worker_;
  const TopicPartition place_;
  const Apply apply_;
  std::string id_;
  std::unique_ptr<Cluster> cluster_;
  std::mutex producer_mutex_;
  std::unique_ptr<Producer> producer_;

  std::mutex mutex_;
  std::condition_variable advanced_;
  /// Only the follower changes it.
  int64_t applied_ = 0;
  /// Of a later release's record, past which nothing is applied.
  arrow::Status refusal_;
  std::jthread follower_;
};

}  // namespace

arrow::Result<std::unique_ptr<ConfigLog>> ConfigLog::Open(const WorkerSettings& worker,
                                                          Apply apply) {
  auto log = std::make_unique<KafkaConfigLog>(worker, std::move(apply));
  ARROW_RETURN_NOT_OK(log->Start());
  return log;
}

std::string_view WishName(Wish wish) { return kWishes[std::to_underlying(wish)]; }

std::optional<Wish> WishNamed(std::string_view name) {
  const auto* found = std::ranges::find(kWishes, Lower(name), Lower);
  return found == std::end(kWishes) ? std::nullopt
                                    : std::optional(static_cast<Wish>(found - kWishes));
}

}  // namespace tailrace::connect
