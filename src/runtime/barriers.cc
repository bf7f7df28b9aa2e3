#include "tailrace/runtime/barriers.h"

#include <algorithm>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/stored_version.h"
#include "base/text.h"
#include "runtime/barrier_gate.h"
#include "tailrace/base/status.h"
#include "tailrace/base/waiter.h"
#include "tailrace/kafka/producer.h"
#include "topology/placement.h"

namespace tailrace {
namespace {

constexpr int16_t kCutVersion = 0;
constexpr int16_t kAnnouncementKind = 1;
constexpr int16_t kCutKind = 2;
constexpr int8_t kComplete = 0;
constexpr int8_t kPartial = 1;
/// Reading gives up for now once it has got nowhere for this long.
constexpr int64_t kStalledBarrierMs = 10'000;

/// Reads big-endian fields. After a fault they are all zero.
class Fields {
 public:
  explicit Fields(std::string_view bytes) : bytes_(bytes) {}

  template <typename T>
  T Integer() {
    uint64_t value = 0;
    for (const char byte : Bytes(sizeof(T))) value = value << 8 | static_cast<uint8_t>(byte);
    return static_cast<T>(value);
  }

  template <typename T>
  T Length() {
    const T length = Integer<T>();
    Require(length >= 0, "a length is negative");
    return std::max<T>(0, length);
  }

  arrow::Status CheckVersion() {
    const auto version = Integer<int16_t>();
    if (version == kCutVersion) return arrow::Status::OK();
    return UnknownVersion(std::to_string(version), kCutVersion);
  }

  std::string Text() { return std::string(Bytes(Length<int16_t>())); }

  void Require(bool holds, std::string_view fault) {
    if (!holds && ok()) fault_ = fault;
  }
  bool ok() const { return fault_.empty(); }

  arrow::Status End() {
    Require(bytes_.empty(), "it has trailing bytes");
    return ok() ? arrow::Status::OK() : arrow::Status::Invalid(fault_);
  }

 private:
  std::string_view Bytes(size_t size) {
    Require(size <= bytes_.size(), "it is cut short");
    return ok() ? std::exchange(bytes_, bytes_.substr(size)).substr(0, size) : "";
  }

  std::string_view bytes_;
  std::string_view fault_;
};

template <typename T>
void Put(T value, std::string& out) {
  for (int shift = 8 * (sizeof(T) - 1); shift >= 0; shift -= 8) {
    out += static_cast<char>(static_cast<uint64_t>(value) >> shift);
  }
}

void PutText(const std::string& text, std::string& out) {
  Put(static_cast<int16_t>(text.size()), out);
  out += text;
}

std::string KeyOf(int16_t kind, const Cut& cut) {
  std::string key;
  Put(kCutVersion, key);
  Put(kind, key);
  PutText(cut.group, key);
  Put(cut.epoch, key);
  return key;
}

std::string ValueOf(const Cut& cut) {
  std::map<std::string, std::map<int32_t, int64_t>> topics;
  for (const auto& [partition, offset] : cut.markers) {
    topics[partition.topic][partition.partition] = offset;
  }
  std::string value;
  Put(kCutVersion, value);
  Put(cut.triggered_at_ms, value);
  Put(cut.completed_at_ms, value);
  Put(kComplete, value);
  Put(static_cast<int32_t>(topics.size()), value);
  for (const auto& [topic, partitions] : topics) {
    PutText(topic, value);
    Put(static_cast<int32_t>(partitions.size()), value);
    for (const auto& [partition, offset] : partitions) {
      Put(partition, value);
      Put(offset, value);
    }
  }
  Put<int32_t>(0, value);
  return value;
}

/// Returns whether the cut is complete.
arrow::Result<bool> ReadValue(std::string_view bytes, Cut& cut) {
  Fields value(bytes);
  ARROW_RETURN_NOT_OK(value.CheckVersion());
  cut.triggered_at_ms = value.Integer<int64_t>();
  cut.completed_at_ms = value.Integer<int64_t>();
  const auto status = value.Integer<int8_t>();
  value.Require(status == kComplete || status == kPartial, "its status is unknown");
  for (auto topics = value.Length<int32_t>(); topics > 0 && value.ok(); --topics) {
    const std::string topic = value.Text();
    for (auto partitions = value.Length<int32_t>(); partitions > 0 && value.ok(); --partitions) {
      const auto partition = value.Integer<int32_t>();
      cut.markers[{topic, partition}] = value.Integer<int64_t>();
    }
  }
  for (auto missing = value.Length<int32_t>(); missing > 0 && value.ok(); --missing) {
    value.Text();
    value.Integer<int32_t>();
  }
  ARROW_RETURN_NOT_OK(value.End());
  return status == kComplete;
}

arrow::Result<std::map<TopicPartition, KeptCuts>> ReadAllKept(const Positions& stored,
                                                              CheckpointStore& store) {
  ARROW_ASSIGN_OR_RAISE(const SavedStates states, DecodeStates(stored));
  std::map<TopicPartition, KeptCuts> kept;
  for (const auto& [partition, saved] : states) {
    ARROW_ASSIGN_OR_RAISE(kept[partition], ReadKeptCuts(store, saved));
  }
  return kept;
}

std::vector<int64_t> CommonEpochs(const std::map<TopicPartition, KeptCuts>& kept) {
  std::vector<int64_t> epochs;
  if (kept.empty()) return epochs;
  for (const auto& [epoch, position] : kept.begin()->second) {
    const auto keeps = [&](const auto& cuts) { return cuts.second.contains(epoch); };
    if (std::ranges::all_of(kept, keeps)) epochs.push_back(epoch);
  }
  return epochs;
}

}  // namespace

CutReader::CutReader(Cluster& cluster, ClientOptions client, std::string group)
    : cluster_(cluster), client_(std::move(client)), group_(std::move(group)) {
  client_.properties.erase("group.instance.id");
}

arrow::Status CutReader::Apply(const RecordView& record) {
  if (!record.key) return arrow::Status::OK();
  Fields key(*record.key);
  ARROW_RETURN_NOT_OK(key.CheckVersion());
  const auto kind = key.Integer<int16_t>();
  if (key.ok() && kind != kAnnouncementKind && kind != kCutKind) return arrow::Status::OK();
  Cut cut{.group = key.Text(), .epoch = key.Integer<int64_t>()};
  ARROW_RETURN_NOT_OK(key.End());
  if (cut.group != group_) return arrow::Status::OK();
  const int64_t epoch = cut.epoch;
  last_epoch_ = std::max(last_epoch_, epoch);
  announced_.erase(epoch);
  if (kind == kAnnouncementKind) {
    // The two may be in different partitions, and so come in either order.
    if (record.value && !published_.contains(epoch)) announced_[epoch] = record.timestamp_ms;
    return arrow::Status::OK();
  }
  if (!record.value) {
    cuts_.erase(epoch);
    published_.erase(epoch);
    return arrow::Status::OK();
  }
  ARROW_ASSIGN_OR_RAISE(const bool complete, ReadValue(*record.value, cut));
  published_.insert(epoch);
  if (complete) cuts_.try_emplace(epoch, std::move(cut));
  return arrow::Status::OK();
}

arrow::Result<bool> CutReader::CatchUp() {
  const std::string topic(kBarrierTopic);
  if (next_.empty()) {
    ARROW_ASSIGN_OR_RAISE(const auto topics, cluster_.DescribeTopics({topic}));
    if (topics.empty()) return false;
    ARROW_ASSIGN_OR_RAISE(next_, cluster_.OffsetsAt(PartitionsOf(topics), kEarliestTime));
  }
  std::vector<TopicPartition> partitions;
  partitions.reserve(next_.size());
  for (const auto& [partition, offset] : next_) partitions.push_back(partition);
  ARROW_ASSIGN_OR_RAISE(const Offsets ends, cluster_.OffsetsAt(partitions, kLatestTime));
  int64_t moved_at_ms = SystemClock().SteadyMs();
  while (
      std::ranges::any_of(ends, [&](const auto& end) { return next_[end.first] < end.second; })) {
    if (!consumer_) {
      ARROW_ASSIGN_OR_RAISE(auto consumer, MakeConsumer(client_, {.group = group_ + "-cuts"}));
      ARROW_RETURN_NOT_OK(consumer->Assign(next_));
      consumer_ = std::move(consumer);
    }
    if (SystemClock().SteadyMs() - moved_at_ms > kStalledBarrierMs) {
      return Retryable("topic " + Quoted(topic) + " cannot be read yet");
    }
    // A failure must not leave the consumer past what has been applied.
    auto consumer = std::move(consumer_);
    ARROW_ASSIGN_OR_RAISE(const Polled polled, consumer->Poll(5));
    for (const Fetched& fetched : polled.batches) {
      const TopicPartition& partition = fetched.records.origin();
      for (int64_t index = 0; index < fetched.records.size(); ++index) {
        const arrow::Status status = Apply(fetched.records[index]);
        if (status.ok()) continue;
        return arrow::Status::Invalid(
            partition.ToString(), " offset ", fetched.records[index].offset,
            status.IsNotImplemented() ? ": " : " is not a cut: ", status.message(),
            ". Nothing past it was read");
      }
      next_[partition] = fetched.next_offset;
      moved_at_ms = SystemClock().SteadyMs();
    }
    consumer_ = std::move(consumer);
  }
  return true;
}

arrow::Result<Cut> MakeCut(Cluster& cluster, const ClientOptions& client, const std::string& group,
                           const std::vector<TopicPartition>& partitions) {
  const std::string topic(kBarrierTopic);
  ARROW_RETURN_NOT_OK(cluster.CreateTopic(topic, 1, {{"cleanup.policy", "compact"}}));
  CutReader reader(cluster, client, group);
  ARROW_ASSIGN_OR_RAISE(const bool exists, reader.CatchUp());
  if (!exists) return Retryable("topic " + Quoted(topic) + " is being created");
  Clock& clock = SystemClock();
  Cut cut{group, reader.last_epoch() + 1, clock.WallUs() / 1000};
  ARROW_ASSIGN_OR_RAISE(const auto producer, MakeProducer(client));
  const auto publish = [&](int16_t kind) {
    RecordsBuilder record;
    record.Append({KeyOf(kind, cut), ValueOf(cut)});
    ARROW_RETURN_NOT_OK(producer->Send(record.Finish({topic, 0})));
    return producer->Flush();
  };
  ARROW_RETURN_NOT_OK(publish(kAnnouncementKind));
  clock.SleepMs(kCutNoticeMs);
  ARROW_ASSIGN_OR_RAISE(cut.markers, cluster.OffsetsAt(partitions, kLatestTime));
  cut.completed_at_ms = clock.WallUs() / 1000;
  ARROW_RETURN_NOT_OK(publish(kCutKind));
  // If two were made at once, the first stands.
  ARROW_RETURN_NOT_OK(reader.CatchUp());
  return reader.cuts().contains(cut.epoch) ? reader.cuts().at(cut.epoch) : cut;
}

arrow::Result<std::vector<int64_t>> KeptEpochs(const Positions& stored, CheckpointStore& store) {
  ARROW_ASSIGN_OR_RAISE(const auto kept, ReadAllKept(stored, store));
  return CommonEpochs(kept);
}

arrow::Status CheckRestorable(const Topology& stage) {
  const auto exchanges = ExchangesOf(Placed(stage));
  if (exchanges.empty()) return arrow::Status::OK();
  return ConfigFault(fmt::format(
      "the rows for {} cross a repartition or another internal topic, which a cut does not cover, "
      "so nothing was "
      "changed. Where sources are keyed by the group or the join, say so with partitioned_by",
      Quoted(exchanges[0]->node)));
}

arrow::Result<Positions> PositionsAtCut(const Cut& cut, const Topology& stage,
                                        const Positions& stored, CheckpointStore* store) {
  ARROW_RETURN_NOT_OK(CheckRestorable(stage));
  const Topology placed = Placed(stage);
  ARROW_RETURN_NOT_OK(CheckSamePlan(placed, stored));
  Positions positions = stored;
  if (!KeepsState(placed)) {
    for (auto& [partition, position] : positions) {
      const auto marker = cut.markers.find(partition);
      if (marker == cut.markers.end()) continue;
      if (std::exchange(position.next_offset, marker->second) >= marker->second) continue;
      return arrow::Status::Invalid(partition.ToString(), " has not been read up to cut ",
                                    cut.epoch,
                                    ", so restoring would skip records. Nothing was changed");
    }
    return positions;
  }
  if (!store) return ConfigFault("a stage with state needs its store to be restored");
  ARROW_ASSIGN_OR_RAISE(const auto kept, ReadAllKept(stored, *store));
  for (auto& [partition, position] : positions) {
    const auto found = kept.at(partition).find(cut.epoch);
    if (found == kept.at(partition).end()) {
      const std::vector<int64_t> epochs = CommonEpochs(kept);
      return arrow::Status::Invalid(fmt::format(
          "the state at cut {} is not kept, so nothing was changed: the pipeline has not run past "
          "it, or later cuts have pushed it out. {}",
          cut.epoch,
          epochs.empty() ? "No epoch is kept"
                         : fmt::format("The epochs kept are {}", fmt::join(epochs, ", "))));
    }
    ARROW_ASSIGN_OR_RAISE(const SavedState now, SavedState::Decode(position.state));
    ARROW_ASSIGN_OR_RAISE(SavedState then, SavedState::Decode(found->second.state));
    then.cuts = now.cuts;
    then.moved_at_ms = 0;
    then.idle = false;
    position.next_offset = found->second.next_offset;
    position.state = then.Encode();
  }
  return positions;
}

}  // namespace tailrace
