#include <algorithm>
#include <ranges>

#include "base/substitute.h"
#include "base/text.h"
#include "sim/clients.h"
#include "tailrace/base/status.h"

namespace tailrace::sim {
namespace {

class SimulatedCluster final : public Cluster {
  Broker& broker_;

  template <typename Serve>
  auto Ask(const char* what, Serve serve, Risk risk = Risk::kRead) {
    return broker_.world().Request(Service::kKafka, risk, what, serve);
  }

 public:
  explicit SimulatedCluster(Broker& broker) : broker_(broker) {}

  arrow::Result<std::vector<std::string>> ListTopics() override {
    return Ask("list topics", [&]() -> arrow::Result<std::vector<std::string>> {
      return std::ranges::to<std::vector>(std::views::keys(broker_.topics()));
    });
  }

  arrow::Result<std::map<std::string, TopicInfo>> DescribeTopics(
      const std::vector<std::string>& names) override {
    return Ask("describe topics", [&]() -> arrow::Result<std::map<std::string, TopicInfo>> {
      std::map<std::string, TopicInfo> found;
      for (const std::string& name : names) {
        const auto topic = broker_.topics().find(name);
        if (topic == broker_.topics().end()) continue;
        found[name] = {topic->second.id, static_cast<int32_t>(topic->second.logs.size())};
      }
      return found;
    });
  }

  arrow::Result<Offsets> OffsetsAt(const std::vector<TopicPartition>& partitions,
                                   int64_t time_ms) override {
    return Ask("list offsets", [&]() -> arrow::Result<Offsets> {
      Offsets offsets;
      for (const TopicPartition& partition : partitions) {
        const PartitionLog* log = broker_.Find(partition);
        if (!log) return Retryable(partition.ToString() + " does not exist");
        offsets[partition] = time_ms == kEarliestTime ? log->start : log->end;
        if (time_ms < 0) continue;
        const auto first = std::ranges::find_if(
            log->records, [&](const auto& record) { return record.timestamp_ms >= time_ms; });
        if (first != log->records.end()) offsets[partition] = first->offset;
      }
      return offsets;
    });
  }

  arrow::Result<GroupOffsets> ReadGroup(const std::string& name,
                                        const std::vector<TopicPartition>& partitions) override {
    return Ask("read group", [&]() -> arrow::Result<GroupOffsets> {
      Group& group = broker_.GroupOf(name);
      if (group.IsUnstable(partitions)) return Retryable("a transaction holds the group's offsets");
      GroupOffsets offsets = group.offsets();
      std::erase_if(offsets, [&](const auto& offset) {
        return !partitions.empty() && !std::ranges::contains(partitions, offset.first);
      });
      return offsets;
    });
  }

  arrow::Status WriteGroup(const std::string& name, const GroupOffsets& offsets) override {
    return Ask("write group", [&] {
      Group& group = broker_.GroupOf(name);
      if (group.size() > 0) return arrow::Status::Invalid("the group has members");
      for (const auto& [partition, offset] : offsets) group.offsets()[partition] = offset;
      return arrow::Status::OK();
    });
  }

  arrow::Result<std::vector<std::string>> MembersOf(const std::string& name) override {
    return Ask("describe group", [&]() -> arrow::Result<std::vector<std::string>> {
      return std::vector<std::string>(broker_.GroupOf(name).size(), "tailrace");
    });
  }

  arrow::Status CreateTopic(const std::string& name, int32_t partitions,
                            const std::map<std::string, std::string>& settings,
                            int32_t /*replicas*/) override {
    return Ask("create topic", [&] {
      const auto policy = settings.find("cleanup.policy");
      const bool compacted = policy != settings.end() && policy->second == "compact";
      broker_.topics().try_emplace(name, NewUuid(), compacted,
                                   std::vector<PartitionLog>(std::max(1, partitions)));
      return arrow::Status::OK();
    });
  }

  arrow::Status DeleteRecords(const Offsets& before) override {
    const auto trim = [&] {
      for (const auto& [partition, offset] : before) {
        PartitionLog& log = *broker_.Find(partition);
        log.start = std::max(log.start, offset);
        std::erase_if(log.records, [&](const auto& record) { return record.offset < log.start; });
      }
      return arrow::Status::OK();
    };
    return Ask("delete records", trim, Risk::kWrite);
  }

  arrow::Result<TopicRules> RulesOf(const std::string& name) override {
    return Ask("describe configs", [&]() -> arrow::Result<TopicRules> {
      return TopicRules{.needs_keys = broker_.topics().at(name).compacted};
    });
  }
};

}  // namespace

Clients::Clients(Broker& broker) : broker_(broker) { substitute<kafka::ClientMaker> = this; }

Clients::~Clients() { substitute<kafka::ClientMaker> = nullptr; }

std::unique_ptr<Cluster> Clients::MakeCluster() {
  return std::make_unique<SimulatedCluster>(broker_);
}

}  // namespace tailrace::sim
