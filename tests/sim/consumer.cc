#include <algorithm>

#include "sim/clients.h"
#include "tailrace/base/status.h"

namespace tailrace::sim {
namespace {

int64_t Setting(const ClientOptions& client, const std::string& name, int64_t otherwise) {
  return client.properties.contains(name) ? std::stoll(client.properties.at(name)) : otherwise;
}

class SimulatedConsumer final : public Consumer {
 public:
  SimulatedConsumer(Broker& broker, const ClientOptions& client, const ConsumerOptions& options)
      : broker_(broker),
        world_(broker.world()),
        name_(options.group),
        group_(broker.GroupOf(name_)),
        member_(std::make_shared<Member>(&world_.current(), options.pair_partitions,
                                         Setting(client, "session.timeout.ms", 10'000),
                                         Setting(client, "heartbeat.interval.ms", 1000))) {}

  ~SimulatedConsumer() override {
    member_->closed = true;
    group_.Step(*member_);
  }

  const std::string& group() const override { return name_; }

  arrow::Status Subscribe(const std::vector<std::string>& topics) override {
    member_->topics = topics_ = topics;
    member_->wants_to_join = true;
    if (!std::exchange(subscribed_, true)) group_.Add(member_);
    return arrow::Status::OK();
  }

  arrow::Status Rejoin() override {
    member_->topics.clear();
    rejoining_ = true;
    group_.Step(*member_);
    return arrow::Status::OK();
  }

  arrow::Result<Polled> Poll(int64_t timeout_ms) override {
    Polled polled;
    for (const int64_t wait_ms : {int64_t{0}, timeout_ms}) {
      if (wait_ms > 0) world_.SleepMs(wait_ms);
      ARROW_ASSIGN_OR_RAISE(polled.rebalance, PollGroup());
      if (polled.rebalance) break;
      if (rejoining_ || !world_.CanReach(world_.current(), Service::kKafka)) continue;
      for (auto& [partition, reader] : readers_) {
        if (reader.paused || reader.deferred || world_.OneIn(4)) continue;
        ARROW_RETURN_NOT_OK(Fetch(partition, reader, polled.batches));
      }
      if (!polled.batches.empty()) break;
    }
    return polled;
  }

  arrow::Result<std::optional<Rebalance>> PollGroup() override {
    ARROW_RETURN_NOT_OK(world_.Travel(Risk::kRead));
    if (rejoining_ && readers_.empty() && member_->unanswered.empty()) {
      rejoining_ = false;
      ARROW_RETURN_NOT_OK(Subscribe(std::vector(topics_)));
    }
    if (member_->unanswered.empty()) return std::nullopt;
    return member_->unanswered.front();
  }

  arrow::Status Assign(const Offsets& starts) override {
    for (const auto& [partition, offset] : starts) readers_[partition] = {offset};
    if (subscribed_) member_->owned.insert_range(std::views::keys(starts));
    return Answer();
  }

  arrow::Status Unassign(const std::vector<TopicPartition>& partitions) override {
    for (const TopicPartition& partition : partitions) {
      readers_.erase(partition);
      member_->owned.erase(partition);
    }
    return Answer();
  }

  arrow::Status Seek(const Offsets& offsets) override {
    for (const auto& [partition, offset] : offsets) {
      Reader& reader = readers_.at(partition);
      if (!std::exchange(reader.paused, false) && reader.next_offset == offset) continue;
      reader.next_offset = offset;
      reader.told_end = -1;
    }
    return arrow::Status::OK();
  }

  arrow::Status Pause(const TopicPartition& partition) override {
    readers_.at(partition).paused = true;
    return arrow::Status::OK();
  }

  void Defer(const TopicPartition& partition, bool deferred) override {
    readers_.at(partition).deferred = deferred;
  }

  arrow::Status Commit(const GroupOffsets& offsets, int64_t /*timeout_ms*/) override {
    return world_.Request(Service::kKafka, Risk::kRead, "store offsets", [&] {
      if (!group_.Vouches(member_->id, member_->generation)) return Stale("not a member");
      for (const auto& [partition, offset] : offsets) group_.offsets()[partition] = offset;
      return arrow::Status::OK();
    });
  }

  arrow::Result<std::shared_ptr<const Membership>> membership() override {
    if (member_->has_lost || (subscribed_ && member_->generation < 0)) {
      return Stale("this process has lost its place in the group");
    }
    const auto proof = std::make_shared<Proof>(&group_, member_->id, member_->generation);
    return std::reinterpret_pointer_cast<const Membership>(proof);
  }

  std::optional<int64_t> EndOffset(const TopicPartition& partition) override {
    return readers_.contains(partition) ? readers_.at(partition).end : std::nullopt;
  }

 private:
  struct Reader {
    int64_t next_offset = 0;
    /// Where `at_end` was last reported, which is once for each end.
    int64_t told_end = -1;
    std::optional<int64_t> end;
    bool paused = false;
    bool deferred = false;
  };

  arrow::Status Answer() {
    if (member_->unanswered.empty()) return arrow::Status::OK();
    member_->unanswered.pop_front();
    group_.Step(*member_);
    return arrow::Status::OK();
  }

  arrow::Status Fetch(const TopicPartition& partition, Reader& reader,
                      std::vector<Fetched>& batches) {
    const PartitionLog* log = broker_.Find(partition);
    if (!log) return arrow::Status::OK();
    if (reader.next_offset < log->start || reader.next_offset > log->end) {
      return arrow::Status::IndexError(partition.ToString(), " has no offset ", reader.next_offset);
    }
    reader.end = log->end;
    const int64_t stable_end = log->StableEnd();
    if (reader.told_end >= stable_end) return arrow::Status::OK();
    RecordsBuilder records;
    const int64_t wanted = world_.Between(1, world_.OneIn(4) ? 3 : 100);
    auto next =
        std::ranges::lower_bound(log->records, reader.next_offset, {}, &StoredRecord::offset);
    for (; next != log->records.end() && next->offset < stable_end && records.size() < wanted;
         ++next) {
      if (next->transaction && next->transaction->state == Transaction::State::kAborted) continue;
      records.Append(next->view());
      reader.next_offset = next->offset + 1;
    }
    // librdkafka learns of the end only from the fetch after the last record's.
    const bool at_end = records.size() == 0 || (records.size() < wanted && !world_.OneIn(4));
    if (at_end) reader.told_end = reader.next_offset = std::max(reader.next_offset, stable_end);
    batches.push_back({records.Finish(partition), reader.next_offset, at_end});
    return arrow::Status::OK();
  }

  Broker& broker_;
  World& world_;
  const std::string name_;
  Group& group_;
  const std::shared_ptr<Member> member_;
  std::vector<std::string> topics_;
  std::map<TopicPartition, Reader> readers_;
  bool subscribed_ = false;
  bool rejoining_ = false;
};

}  // namespace

std::unique_ptr<Consumer> Clients::MakeConsumer(const ClientOptions& client,
                                                const ConsumerOptions& options) {
  return std::make_unique<SimulatedConsumer>(broker_, client, options);
}

}  // namespace tailrace::sim
