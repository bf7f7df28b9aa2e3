#include "tailrace/runtime/kafka_committer.h"

#include <ranges>
#include <utility>

#include <fmt/format.h>

#include "base/text.h"
#include "runtime/dead_letters.h"
#include "runtime/group_marks.h"
#include "runtime/position_log.h"
#include "tailrace/base/clock.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

class KafkaCommit final : public Commit {
 public:
  /// `membership` is null without transactions.
  KafkaCommit(Producer& producer, Records moves, GroupOffsets offsets,
              std::shared_ptr<const Membership> membership)
      : producer_(producer),
        moves_(std::move(moves)),
        offsets_(std::move(offsets)),
        membership_(std::move(membership)) {}

  arrow::Status Publish() override {
    if (!moves_.empty()) {
      if (!membership_) ARROW_RETURN_NOT_OK(producer_.Flush());
      ARROW_RETURN_NOT_OK(producer_.Send(moves_));
      moves_ = {};
    }
    return membership_ ? producer_.Commit(offsets_, *membership_) : producer_.Flush();
  }

 private:
  Producer& producer_;
  Records moves_;
  GroupOffsets offsets_;
  std::shared_ptr<const Membership> membership_;
};

class KafkaCommitter final : public Committer {
 public:
  KafkaCommitter(Cluster& cluster, Consumer& consumer, Producer& producer,
                 KafkaCommitterOptions options)
      : cluster_(cluster),
        consumer_(consumer),
        producer_(producer),
        pipeline_(options.pipeline),
        rejects_topic_(options.rejects_topic.empty() ? options.pipeline + "-rejects"
                                                     : options.rejects_topic),
        log_(cluster, std::move(options.client),
             options.positions_topic.empty() ? pipeline_ + "-positions" : options.positions_topic) {
  }

  arrow::Result<Sink*> Table(const std::string& name) override {
    return ConfigFault("table " + Quoted(name) +
                       " cannot be written by a Kafka committer. Run the topology's TableStage() "
                       "with a lake committer, and its TopicStage() with this one");
  }

  arrow::Result<Faults> Send(const Records& records) override {
    const std::string& topic = records.origin().topic;
    ARROW_ASSIGN_OR_RAISE(const TopicRules rules, Prepare(topic, -1, {}));
    Faults faults;
    int64_t start = 0;
    const int64_t now_ms = SystemClock().WallUs() / 1000;
    for (int64_t index = 0; index < records.size(); ++index) {
      const RecordView record = records[index];
      if (SizeOf(record) > rules.max_message_bytes) {
        faults.Add(index, Reason::kTooLarge,
                   fmt::format("its result is larger than the {} bytes that topic {} takes. Raise "
                               "the topic's max.message.bytes",
                               rules.max_message_bytes, Quoted(topic)));
      } else if (rules.needs_keys && !record.key) {
        faults.Add(index, Reason::kUnencodable,
                   "its result has no key, which the compacted topic " + Quoted(topic) +
                       " needs. Set the sink's key");
      } else if (!rules.TakesTime(record.timestamp_ms, now_ms)) {
        faults.Add(index, Reason::kUnencodable,
                   "its timestamp is further from the present than topic " + Quoted(topic) +
                       " allows. Raise its message.timestamp.after.max.ms or before.max.ms");
      } else {
        continue;
      }
      ARROW_RETURN_NOT_OK(producer_.Send(records.Slice(start, index - start)));
      start = index + 1;
    }
    ARROW_RETURN_NOT_OK(
        producer_.Send(start == 0 ? records : records.Slice(start, records.size() - start)));
    return faults;
  }

  arrow::Status Reject(const Rejects& rejects) override {
    ARROW_ASSIGN_OR_RAISE(
        const TopicRules rules,
        Prepare(rejects_topic_, 1, {{"retention.bytes", "-1"}, {"retention.ms", "-1"}}));
    if (rules.needs_keys) {
      return ConfigFault("topic " + Quoted(rejects_topic_) +
                         " is compacted, so it would lose rejects. Name another with rejects_to");
    }
    const std::string format = std::to_string(kLetterFormat);
    const auto context_of = [&](const LetterFacts& facts) {
      std::vector<Header> context = OwnContext(facts);
      context.emplace_back("tailrace.pipeline", pipeline_);
      context.emplace_back(kLetterFormatHeader, format);
      return context;
    };
    ARROW_ASSIGN_OR_RAISE(const Records letters,
                          DeadLetters(rejects, rejects_topic_, rules, context_of));
    return producer_.Send(letters);
  }

  arrow::Result<std::optional<Positions>> Stored() override { return log_.Read(); }

  arrow::Result<std::optional<Positions>> Peek() override { return log_.Peek(); }

  arrow::Status Begin(const Positions& start) override {
    return log_.WriteStart(start, /*replaces=*/false);
  }

  arrow::Status Reset(const Positions& positions) override {
    return log_.WriteStart(positions, /*replaces=*/true);
  }

  arrow::Result<Positions> Claim(const Positions& beginnings) override {
    if (beginnings.empty()) return beginnings;
    ARROW_RETURN_NOT_OK(producer_.Flush());  // Sets transactions up.
    // The group's new generation fences an earlier owner, unless its offsets are in its transaction
    // already. Then this waits for the outcome.
    ARROW_RETURN_NOT_OK(cluster_.ReadGroup(
        consumer_.group(), std::ranges::to<std::vector>(std::views::keys(beginnings))));
    ARROW_ASSIGN_OR_RAISE(const Positions stored, Committed());
    Positions claimed = beginnings;
    for (auto& [partition, position] : claimed) {
      if (stored.contains(partition)) position = stored.at(partition);
    }
    return claimed;
  }

  arrow::Result<std::unique_ptr<Commit>> Seal(const Positions& next) override {
    // Taken now: a later generation would vouch for partitions that we may no longer hold.
    std::shared_ptr<const Membership> membership;
    if (producer_.transactional()) {
      ARROW_ASSIGN_OR_RAISE(membership, consumer_.membership());
    }
    return std::make_unique<KafkaCommit>(producer_, log_.Moves(next), MarkedOffsets(next, ""),
                                         std::move(membership));
  }

  arrow::Result<Positions> Rewind() override {
    ARROW_RETURN_NOT_OK(producer_.Abort());
    rules_.clear();
    ARROW_ASSIGN_OR_RAISE(const auto stored, log_.Read());
    return stored.value_or(Positions());
  }

  bool wants_commit() const override { return false; }
  bool writes_during_commit() const override { return false; }
  bool commits_group_offsets() const override { return producer_.transactional(); }
  bool fences() const override { return producer_.transactional(); }
  std::vector<std::string> own_topics() const override { return {log_.topic(), rejects_topic_}; }
  int64_t default_commit_every_ms() const override { return 100; }

 private:
  arrow::Result<Positions> Committed() {
    ARROW_ASSIGN_OR_RAISE(auto stored, log_.Read());
    if (stored) return *std::move(stored);
    return arrow::Status::Invalid("topic ", Quoted(log_.topic()), ", which held this pipeline's ",
                                  "positions, is gone or empty, so nothing more was read. Set ",
                                  "start = \"group:NAME\" to go on from the group's offsets");
  }

  /// Creates the topic on first need. The size is what `SizeOf` a record may be.
  arrow::Result<TopicRules> Prepare(const std::string& topic, int32_t partitions,
                                    const std::map<std::string, std::string>& settings) {
    if (const auto known = rules_.find(topic); known != rules_.end()) return known->second;
    ARROW_RETURN_NOT_OK(cluster_.CreateTopic(topic, partitions, settings));
    ARROW_ASSIGN_OR_RAISE(TopicRules rules, cluster_.RulesOf(topic));
    ARROW_ASSIGN_OR_RAISE(rules.max_message_bytes, producer_.FitTopic(rules.max_message_bytes));
    return rules_[topic] = rules;
  }

  Cluster& cluster_;
  Consumer& consumer_;
  Producer& producer_;
  std::string pipeline_;
  std::string rejects_topic_;
  PositionLog log_;
  std::map<std::string, TopicRules> rules_;
};

}  // namespace

arrow::Result<std::unique_ptr<Committer>> MakeKafkaCommitter(Cluster& cluster, Consumer& consumer,
                                                             Producer& producer,
                                                             KafkaCommitterOptions options) {
  auto committer =
      std::make_unique<KafkaCommitter>(cluster, consumer, producer, std::move(options));
  for (const std::string& topic : committer->own_topics()) {
    ARROW_RETURN_NOT_OK(CheckTopicName(topic));
  }
  return committer;
}

}  // namespace tailrace
