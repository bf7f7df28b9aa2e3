#include "runtime/position_log.h"

#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/stored_json.h"
#include "base/stored_version.h"
#include "base/text.h"
#include "tailrace/base/clock.h"
#include "tailrace/base/status.h"
#include "tailrace/kafka/consumer.h"
#include "tailrace/kafka/producer.h"

namespace tailrace {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kVersion = 1;
/// Reading gives up for now once it has got nowhere for this long.
constexpr int64_t kStalledReadMs = 1000;

std::string Encode(std::string_view kind, const Positions& positions) {
  Json list = Json::array();
  for (const auto& [partition, position] : positions) {
    list.push_back(Json::array({partition.topic, partition.partition, position.next_offset,
                                position.topic_id, position.rekeyed}));
    if (!position.state.empty()) list.back().push_back(position.state);
  }
  return Json{{"version", kVersion}, {"kind", kind}, {"positions", std::move(list)}}.dump();
}

}  // namespace

arrow::Status PositionLog::Apply(const RecordView& record) {
  arrow::Status status = Catching([&] {
    const Json entry = ParseStoredJson(record.value.value_or(""));
    if (entry.at("version") != kVersion) return UnknownVersion(entry["version"].dump(), kVersion);
    const std::string kind = entry.at("kind");
    if (kind == "start" && positions_) return arrow::Status::OK();
    if (kind == "reset" || !positions_) positions_.emplace();
    for (const Json& item : entry.at("positions")) {
      (*positions_)[{item.at(0), item.at(1)}] = {item.at(2), item.at(3), item.at(4),
                                                 item.size() > 5 ? item[5] : Json("")};
    }
    return arrow::Status::OK();
  });
  if (status.ok()) return status;
  return arrow::Status::Invalid(fmt::format(
      "topic {} should hold this pipeline's positions, but offset {} cannot be read, so nothing "
      "was changed: {}",
      Quoted(topic_), record.offset,
      status.IsNotImplemented() ? status.message()
                                : "something else wrote it. Give the pipeline another name"));
}

arrow::Result<std::optional<Positions>> PositionLog::Read() {
  ARROW_ASSIGN_OR_RAISE(const auto topics, cluster_.DescribeTopics({topic_}));
  if (topics.empty()) return std::nullopt;
  const TopicPartition partition{topic_, 0};
  if (std::exchange(topic_id_, topics.at(topic_).id) != topic_id_) {
    positions_.reset();
    follower_.reset();
    next_offset_ = 0;
  }
  ARROW_ASSIGN_OR_RAISE(const Offsets ends, cluster_.OffsetsAt({partition}, kLatestTime));
  if (next_offset_ >= ends.at(partition)) return positions_;

  const bool follows = follower_ != nullptr;
  std::unique_ptr<Consumer> consumer = std::move(follower_);
  if (!follows) {
    ARROW_ASSIGN_OR_RAISE(consumer, Follow(/*fetch_wait_ms=*/5));
  }
  int64_t moved_at_ms = SystemClock().SteadyMs();
  bool held_back = false;
  while (next_offset_ < ends.at(partition)) {
    // Connecting can take far longer than a transaction should.
    if (SystemClock().SteadyMs() - moved_at_ms > (held_back ? 1 : 10) * kStalledReadMs) {
      return Retryable(fmt::format("topic {} {}", Quoted(topic_),
                                   held_back ? "has another copy's open transaction, which must "
                                               "end or time out"
                                             : "cannot be read yet"));
    }
    const int64_t before = next_offset_;
    ARROW_ASSIGN_OR_RAISE(const auto at_end, Poll(*consumer, 5));
    held_back = at_end.value_or(held_back);
    if (next_offset_ != before) moved_at_ms = SystemClock().SteadyMs();
  }
  if (follows) follower_ = std::move(consumer);
  return positions_;
}

arrow::Result<std::optional<Positions>> PositionLog::Peek() {
  constexpr int kFollowerWaitMs = 50;
  std::unique_ptr<Consumer> consumer = std::move(follower_);
  if (!consumer) {
    ARROW_ASSIGN_OR_RAISE(consumer, Follow(kFollowerWaitMs));
  }
  ARROW_RETURN_NOT_OK(Poll(*consumer, 0));
  follower_ = std::move(consumer);
  return positions_;
}

arrow::Result<std::unique_ptr<Consumer>> PositionLog::Follow(int fetch_wait_ms) const {
  ClientOptions client = client_;
  client.properties["fetch.wait.max.ms"] = std::to_string(fetch_wait_ms);
  client.properties.erase("group.instance.id");
  ARROW_ASSIGN_OR_RAISE(auto consumer, MakeConsumer(client, {.group = topic_}));
  ARROW_RETURN_NOT_OK(consumer->Assign({{{topic_, 0}, next_offset_}}));
  return consumer;
}

arrow::Result<std::optional<bool>> PositionLog::Poll(Consumer& consumer, int64_t timeout_ms) {
  const auto polled = consumer.Poll(timeout_ms);
  if (polled.status().IsIndexError()) {
    return arrow::Status::Invalid("topic ", Quoted(topic_),
                                  " has lost some of this pipeline's positions, so nothing was ",
                                  "read. It must have cleanup.policy=compact. Delete it, and set "
                                  "start = \"group:NAME\" to ",
                                  "go on from the group's offsets");
  }
  ARROW_RETURN_NOT_OK(polled.status());
  std::optional<bool> at_end;
  for (const Fetched& fetched : polled->batches) {
    for (int64_t index = 0; index < fetched.records.size(); ++index) {
      ARROW_RETURN_NOT_OK(Apply(fetched.records[index]));
    }
    at_end = fetched.at_end;
    next_offset_ = fetched.next_offset;
  }
  return at_end;
}

arrow::Status PositionLog::WriteStart(const Positions& positions, bool replaces) {
  // Short segments let compaction keep the topic small, and reading it quick.
  ARROW_RETURN_NOT_OK(
      cluster_.CreateTopic(topic_, 1, {{"cleanup.policy", "compact"}, {"segment.ms", "600000"}}));
  // A producer asks only once a second about a topic that it found missing.
  ARROW_RETURN_NOT_OK(cluster_.OffsetsAt({{topic_, 0}}, kLatestTime));
  const std::string_view kind = replaces ? "reset" : "start";
  // A key of its own, so that compaction never lets a later start outlive it.
  const std::string key = fmt::format("{}/{}", kind, NewUuid());
  const std::string value = Encode(kind, positions);
  RecordsBuilder records;
  records.Append({key, value});
  ARROW_ASSIGN_OR_RAISE(const auto producer, MakeProducer(client_));
  ARROW_RETURN_NOT_OK(producer->Send(records.Finish({topic_, 0})));
  return producer->Flush();
}

Records PositionLog::Moves(const Positions& positions) const {
  RecordsBuilder records;
  for (const auto& [partition, position] : positions) {
    const std::string key = fmt::format("move/{}/{}", partition.topic, partition.partition);
    const std::string value = Encode("move", {{partition, position}});
    records.Append({key, value});
  }
  return records.Finish({topic_, 0});
}

}  // namespace tailrace
