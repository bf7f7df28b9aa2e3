#include <algorithm>
#include <charconv>
#include <set>

#include <arrow/buffer.h>
#include <fmt/format.h>

#include "base/byte_buffer.h"
#include "base/text.h"
#include "tailrace/base/clock.h"
#include "tailrace/base/status.h"
#include "tailrace/kafka/consumer.h"
#include "tailrace/kafka/producer.h"
#include "tailrace/state/checkpoint_store.h"

namespace tailrace {
namespace {

constexpr int64_t kChunkBytes = 512 << 10;
/// More than any key takes.
constexpr int64_t kKeyBytes = 512;
/// Reading gives up for now once it has got nowhere for this long.
constexpr int64_t kStalledMs = 10'000;

size_t NumberIn(std::string_view digits) {
  size_t number = 0;
  std::from_chars(digits.begin(), digits.end(), number);
  return number;
}

/// A record's key is `NAME INDEX/COUNT`.
struct ChunkKey {
  explicit ChunkKey(std::string_view key)
      : name(key.substr(0, key.find(' '))),
        index(NumberIn(key.substr(key.find(' ') + 1))),
        count(NumberIn(key.substr(key.rfind('/') + 1))) {}

  std::string name;
  size_t index;
  size_t count;
};

/// Puts together the blobs that are asked for, and hands them over in that order.
class Assembly {
 public:
  Assembly(const std::vector<std::string>& names, const CheckpointStore::Visit& visit)
      : names_(names), visit_(visit) {
    for (const std::string& name : names) wanted_[name];
  }

  bool done() const { return next_ == names_.size(); }

  arrow::Status Add(const ChunkKey& key, std::string_view bytes) {
    const auto found = wanted_.find(key.name);
    if (found == wanted_.end() || key.index >= key.count) return arrow::Status::OK();
    found->second.count = key.count;
    found->second.chunks[key.index] = bytes;
    for (; !done(); ++next_) {
      const Pieces& pieces = wanted_.at(names_[next_]);
      if (pieces.count == 0 || pieces.chunks.size() < pieces.count) break;
      ByteBuffer blob;
      blob.Room(std::ssize(pieces.chunks) * std::ssize(pieces.chunks.begin()->second));
      for (const auto& [index, chunk] : pieces.chunks) blob.Append(chunk);
      wanted_.erase(names_[next_]);
      ARROW_RETURN_NOT_OK(visit_(blob.Finish()));
    }
    return arrow::Status::OK();
  }

 private:
  struct Pieces {
    size_t count = 0;
    std::map<size_t, std::string> chunks;
  };

  const std::vector<std::string>& names_;
  const CheckpointStore::Visit& visit_;
  std::map<std::string, Pieces> wanted_;
  size_t next_ = 0;
};

/// It writes outside any transaction, so no dead process's can hide a checkpoint from a reader.
class TopicStore final : public CheckpointStore {
 public:
  TopicStore(ClientOptions client, std::string topic, int32_t partitions,
             std::unique_ptr<Cluster> cluster)
      : client_(std::move(client)),
        topic_(std::move(topic)),
        partitions_wanted_(partitions),
        cluster_(std::move(cluster)) {
    client_.properties.erase("group.instance.id");
  }

  std::string place() const override { return "topic " + Quoted(topic_); }

  arrow::Status Write(const Blobs& blobs) override {
    ARROW_RETURN_NOT_OK(OpenProducer());
    for (const auto& [name, blob] : blobs) {
      // After a flush that was only slow, they are still on their way.
      if (!unflushed_.insert(name).second) continue;
      const std::string_view bytes(*blob);
      const int64_t count = (blob->size() + chunk_bytes_ - 1) / chunk_bytes_;
      for (int64_t index = 0; index < count; ++index) {
        const std::string key = fmt::format("{} {}/{}", name, index, count);
        ARROW_RETURN_NOT_OK(Send(key, bytes.substr(index * chunk_bytes_, chunk_bytes_)));
        Index& known = indexes_[PartitionOf(name)];
        known.keys.try_emplace(key, known.next_offset);
      }
    }
    return Flush();
  }

  arrow::Status Read(const std::vector<std::string>& names, const Visit& visit) override {
    if (names.empty()) return arrow::Status::OK();
    Assembly assembly(names, visit);
    ARROW_RETURN_NOT_OK(Describe());
    if (partitions_ > 0) {
      const Index& known = indexes_[PartitionOf(names[0])];
      int64_t start = known.next_offset;
      for (const std::string& name : names) {
        for (const auto& [key, offset] : KeysOf(known, name + " ")) start = std::min(start, offset);
      }
      ARROW_RETURN_NOT_OK(Scan(PartitionOf(names[0]), start, &assembly));
    }
    return assembly.done() ? arrow::Status::OK() : visit(nullptr);
  }

  arrow::Result<std::vector<std::string>> List(const std::string& folder) override {
    std::set<std::string> names;
    ARROW_RETURN_NOT_OK(Describe());
    if (partitions_ == 0) return std::vector<std::string>();
    const int32_t partition = PartitionOf(folder + "/");
    ARROW_RETURN_NOT_OK(Scan(partition, indexes_[partition].next_offset, nullptr));
    for (const auto& [key, offset] : KeysOf(indexes_[partition], folder + "/")) {
      names.insert(ChunkKey(key).name);
    }
    return std::vector(names.begin(), names.end());
  }

  arrow::Status Remove(const std::vector<std::string>& names) override {
    if (names.empty()) return arrow::Status::OK();
    ARROW_RETURN_NOT_OK(OpenProducer());
    for (const std::string& name : names) {
      Index& known = indexes_[PartitionOf(name)];
      const auto keys = KeysOf(known, name + " ");
      for (const auto& [key, offset] : keys) ARROW_RETURN_NOT_OK(Send(key, std::nullopt));
      known.keys.erase(keys.begin(), keys.end());
    }
    return Flush();
  }

 private:
  /// What is known of one partition of the topic.
  struct Index {
    int64_t next_offset = 0;
    /// Each live key, and an offset that is not past it.
    std::map<std::string, int64_t> keys;
  };

  static std::ranges::subrange<std::map<std::string, int64_t>::const_iterator> KeysOf(
      const Index& index, const std::string& prefix) {
    return {index.keys.lower_bound(prefix), index.keys.lower_bound(prefix + "\x7f")};
  }

  /// By the number that ends the folder's name, so that a restore reads little of others'.
  int32_t PartitionOf(std::string_view name) const {
    const std::string_view folder = name.substr(0, name.find('/'));
    return static_cast<int32_t>(NumberIn(folder.substr(folder.rfind('-') + 1)) % partitions_);
  }

  arrow::Status Describe() {
    ARROW_ASSIGN_OR_RAISE(const auto topics, cluster_->DescribeTopics({topic_}));
    const TopicInfo info = topics.empty() ? TopicInfo() : topics.at(topic_);
    if (std::exchange(topic_id_, info.id) != info.id) indexes_.clear();
    partitions_ = info.partitions;
    return arrow::Status::OK();
  }

  arrow::Status OpenProducer() {
    if (producer_ && partitions_ > 0) return arrow::Status::OK();
    // Small segments let compaction keep the topic near the size of the state.
    ARROW_RETURN_NOT_OK(cluster_->CreateTopic(topic_, partitions_wanted_,
                                              {{"cleanup.policy", "compact"},
                                               {"delete.retention.ms", "600000"},
                                               {"min.cleanable.dirty.ratio", "0.2"},
                                               {"segment.bytes", "67108864"},
                                               {"segment.ms", "600000"}}));
    ARROW_RETURN_NOT_OK(Describe());
    if (partitions_ == 0) return Retryable(place() + " is being created");
    // A producer asks only once a second about a topic that it found missing.
    ARROW_RETURN_NOT_OK(
        cluster_->OffsetsAt(PartitionsOf({{topic_, {"", partitions_}}}), kLatestTime));
    ARROW_ASSIGN_OR_RAISE(const TopicRules rules, cluster_->RulesOf(topic_));
    ARROW_ASSIGN_OR_RAISE(auto producer, MakeProducer(client_));
    ARROW_ASSIGN_OR_RAISE(const int64_t room, producer->FitTopic(rules.max_message_bytes));
    chunk_bytes_ = std::clamp<int64_t>(room - kKeyBytes, 1, kChunkBytes);
    producer_ = std::move(producer);
    return arrow::Status::OK();
  }

  arrow::Status Send(const std::string& key, std::optional<std::string_view> value) {
    RecordsBuilder record;
    record.Append({key, value});
    return Check(producer_->Send(record.Finish({topic_, PartitionOf(key)})));
  }

  arrow::Status Flush() {
    ARROW_RETURN_NOT_OK(Check(producer_->Flush()));
    unflushed_.clear();
    return arrow::Status::OK();
  }

  /// Blobs never change, so what may be lost can simply be sent again.
  arrow::Status Check(const arrow::Status& status) {
    if (status.ok() || FailureOf(status) == Failure::kRetryable) return status;
    producer_.reset();
    unflushed_.clear();
    return FailureOf(status) == Failure::kStale ? Retryable(status.message()) : status;
  }

  /// Reads from `offset` to the end, or until `assembly` is done.
  arrow::Status Scan(int32_t number, int64_t offset, Assembly* assembly) {
    const TopicPartition partition{topic_, number};
    ARROW_ASSIGN_OR_RAISE(const Offsets ends, cluster_->OffsetsAt({partition}, kLatestTime));
    if (offset >= ends.at(partition)) return arrow::Status::OK();
    ARROW_ASSIGN_OR_RAISE(const Offsets starts, cluster_->OffsetsAt({partition}, kEarliestTime));
    offset = std::max(offset, starts.at(partition));
    if (!consumer_) {
      ClientOptions client = client_;
      client.properties["fetch.wait.max.ms"] = "5";
      client.properties["max.partition.fetch.bytes"] = "4194304";
      ARROW_ASSIGN_OR_RAISE(consumer_, MakeConsumer(client, {.group = topic_}));
    }
    ARROW_RETURN_NOT_OK(consumer_->Assign({{partition, offset}}));
    arrow::Status status = Follow(indexes_[number], offset, ends.at(partition), assembly);
    if (!status.ok() || !consumer_->Unassign({partition}).ok()) consumer_.reset();
    return status;
  }

  arrow::Status Follow(Index& index, int64_t offset, int64_t end, Assembly* assembly) {
    int64_t moved_at_ms = SystemClock().SteadyMs();
    while (offset < end && !(assembly && assembly->done())) {
      if (SystemClock().SteadyMs() - moved_at_ms > kStalledMs) {
        return Retryable(place() + " cannot be read yet");
      }
      ARROW_ASSIGN_OR_RAISE(const Polled polled, consumer_->Poll(2));
      for (const Fetched& fetched : polled.batches) {
        for (int64_t at = 0; at < fetched.records.size(); ++at) {
          const RecordView record = fetched.records[at];
          const std::string key(record.key.value_or(""));
          if (!record.value) {
            index.keys.erase(key);
            continue;
          }
          if (record.offset >= index.next_offset) index.keys.try_emplace(key, record.offset);
          if (assembly) ARROW_RETURN_NOT_OK(assembly->Add(ChunkKey(key), *record.value));
        }
        if (std::exchange(offset, fetched.next_offset) != offset) {
          moved_at_ms = SystemClock().SteadyMs();
        }
        index.next_offset = std::max(index.next_offset, offset);
      }
    }
    return arrow::Status::OK();
  }

  ClientOptions client_;
  std::string topic_;
  int32_t partitions_wanted_;
  std::unique_ptr<Cluster> cluster_;
  std::unique_ptr<Producer> producer_;
  std::unique_ptr<Consumer> consumer_;
  std::string topic_id_;
  int32_t partitions_ = 0;  ///< 0 while the topic does not exist.
  int64_t chunk_bytes_ = kChunkBytes;
  std::map<int32_t, Index> indexes_;
  std::set<std::string> unflushed_;
};

}  // namespace

arrow::Result<std::unique_ptr<CheckpointStore>> MakeTopicStore(const ClientOptions& client,
                                                               std::string topic,
                                                               int32_t partitions) {
  ARROW_RETURN_NOT_OK(CheckTopicName(topic));
  ARROW_ASSIGN_OR_RAISE(auto cluster, MakeCluster(client));
  return std::make_unique<TopicStore>(client, std::move(topic), partitions, std::move(cluster));
}

}  // namespace tailrace
