#include <deque>

#include "sim/clients.h"
#include "tailrace/base/status.h"

namespace tailrace::sim {
namespace {

using enum Transaction::State;

class SimulatedProducer final : public Producer {
 public:
  SimulatedProducer(Broker& broker, ProducerOptions options)
      : broker_(broker), world_(broker.world()), options_(std::move(options)) {}

  ~SimulatedProducer() override {
    if (open_ && world_.CanReach(world_.current(), Service::kKafka)) broker_.End(open_, kAborted);
  }

  bool transactional() const override { return !options_.transactional_id.empty(); }

  arrow::Result<int64_t> FitTopic(int64_t max_message_bytes) override {
    constexpr int64_t kFramingBytes = 100;
    return max_message_bytes - kFramingBytes;
  }

  arrow::Status Send(const Records& records) override {
    ARROW_RETURN_NOT_OK(failure_);
    for (int64_t index = 0; index < records.size(); ++index) {
      queue_.emplace_back(PartitionFor(records.origin(), records[index]), records[index]);
    }
    if (records.empty() || !world_.OneIn(3)) return arrow::Status::OK();
    const arrow::Status sent = Flush();  // As the background thread might.
    return FailureOf(sent) == Failure::kRetryable ? arrow::Status::OK() : sent;
  }

  arrow::Status Flush() override {
    ARROW_RETURN_NOT_OK(failure_);
    while (!queue_.empty()) {
      ARROW_RETURN_NOT_OK(Write("produce", [&] {
        for (int64_t count = world_.OneIn(4) ? world_.Between(1, std::ssize(queue_)) : INT64_MAX;
             count > 0 && !queue_.empty(); --count, queue_.pop_front()) {
          queue_.front().second.transaction = open_;
          broker_.Append(queue_.front().first, std::move(queue_.front().second));
        }
        return arrow::Status::OK();
      }));
    }
    return arrow::Status::OK();
  }

  arrow::Status Commit(const GroupOffsets& offsets, const Membership& membership) override {
    ARROW_RETURN_NOT_OK(failure_);
    const auto& proof = reinterpret_cast<const Proof&>(membership);
    if (!offsets_added_) {
      ARROW_RETURN_NOT_OK(Write("add offsets", [&] {
        if (!proof.group->Vouches(proof.member_id, proof.generation)) {
          world_.Note("fenced generation");
          return failure_ = Stale("the group has moved on");
        }
        offsets_added_ = true;
        (open_->group = proof.group)->Hold(open_->offsets = offsets);
        return arrow::Status::OK();
      }));
    }
    ARROW_RETURN_NOT_OK(Flush());
    ARROW_RETURN_NOT_OK(Write("commit transaction", [&] {
      broker_.End(open_, kCommitted);
      return arrow::Status::OK();
    }));
    world_.Note("Kafka commit");
    last_ = std::exchange(open_, nullptr);
    offsets_added_ = false;
    return arrow::Status::OK();
  }

  arrow::Status Abort() override {
    queue_.clear();
    if (open_) {
      ARROW_RETURN_NOT_OK(world_.Request(Service::kKafka, Risk::kWrite, "abort transaction", [&] {
        broker_.End(open_, kAborted);
        return arrow::Status::OK();
      }));
      last_ = std::exchange(open_, nullptr);
    }
    offsets_added_ = false;
    failure_ = arrow::Status::OK();
    return arrow::Status::OK();
  }

 private:
  /// Keys keep to one partition, though not to the one that Java's producer would choose.
  TopicPartition PartitionFor(const TopicPartition& wanted, const RecordView& record) {
    if (wanted.partition != kAnyPartition) return wanted;
    const size_t choice =
        record.key ? std::hash<std::string_view>()(*record.key) : world_.Between(0, 1000);
    return {wanted.topic,
            static_cast<int32_t>(choice % broker_.topics().at(wanted.topic).logs.size())};
  }

  /// One request, within the transaction if there is one. The client retries it for a while, and
  /// may then give up without knowing its outcome.
  arrow::Status Write(const char* what, const std::function<arrow::Status()>& serve) {
    while (last_ && !last_->settled()) world_.SleepMs(10);
    const arrow::Status status = world_.Request(Service::kKafka, Risk::kWrite, what, [&] {
      if (transactional() && !open_) open_ = broker_.Begin(options_.transaction_timeout_ms);
      if (open_ && open_->state == kAborted) return failure_ = Stale("the transaction timed out");
      return serve();
    });
    if (FailureOf(status) == Failure::kRetryable && world_.OneIn(4)) {
      world_.Note("unknown outcome");
      return failure_ = Stale("the producer gave up");
    }
    return failure_ & status;
  }

  Broker& broker_;
  World& world_;
  const ProducerOptions options_;
  std::deque<std::pair<TopicPartition, StoredRecord>> queue_;
  std::shared_ptr<Transaction> open_;
  std::shared_ptr<Transaction> last_;
  bool offsets_added_ = false;
  /// Stands until `Abort`.
  arrow::Status failure_;
};

}  // namespace

std::unique_ptr<Producer> Clients::MakeProducer(const ProducerOptions& options) {
  return std::make_unique<SimulatedProducer>(
      broker_, ProducerOptions{options.transactional_id,
                               transaction_timeout_ms_.value_or(options.transaction_timeout_ms)});
}

}  // namespace tailrace::sim
