#include "runtime/stage_inputs.h"

#include <algorithm>
#include <ranges>

#include <fmt/format.h>

#include "base/text.h"
#include "runtime/group_marks.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"
#include "tailrace/runtime/positions.h"
#include "topology/graph.h"
#include "topology/placement.h"

namespace tailrace {
namespace {

constexpr std::string_view kReset =
    "stop every copy and run `tailrace offsets FILE --reset available`";

std::vector<std::string> TopicsOf(const std::vector<TopicPartition>& partitions) {
  const auto names = partitions | std::views::transform(&TopicPartition::topic);
  return std::ranges::to<std::vector>(std::ranges::to<std::set>(names));
}

std::vector<TopicPartition> PartitionsIn(const Positions& positions) {
  return std::ranges::to<std::vector>(std::views::keys(positions));
}

arrow::Status CheckIds(const Positions& positions, const std::map<std::string, TopicInfo>& topics) {
  for (const auto& [partition, position] : positions) {
    const auto topic = topics.find(partition.topic);
    if (topic == topics.end() || topic->second.id.empty() || position.topic_id.empty() ||
        topic->second.id == position.topic_id) {
      continue;
    }
    return arrow::Status::Invalid(fmt::format(
        "topic {} was deleted and made again (its id was {} and is {}), so the stored positions "
        "are not its own. Nothing from the new topic was committed. To read it, {}",
        Quoted(partition.topic), position.topic_id, topic->second.id, kReset));
  }
  return arrow::Status::OK();
}

TopicSizes SizesOf(const std::map<std::string, TopicInfo>& topics) {
  TopicSizes sizes;
  for (const auto& [name, info] : topics) sizes[name] = info.partitions;
  return sizes;
}

}  // namespace

StageInputs::StageInputs(Execution& execution, Cluster& cluster, Committer& committer,
                         const RunnerOptions& options, std::string group)
    : execution_(execution),
      cluster_(cluster),
      committer_(committer),
      options_(options),
      group_(std::move(group)),
      own_topics_(options.own_topics) {
  own_topics_.append_range(committer.own_topics());
  for (const auto& exchange : ExchangesOf(execution.topology())) {
    internal_[own_topics_.emplace_back(exchange->TopicIn(options.pipeline))] = exchange;
  }
}

std::vector<std::string> StageInputs::topic_names() const {
  return std::ranges::to<std::vector>(std::views::keys(topics_));
}

arrow::Status StageInputs::FindAll() {
  ARROW_ASSIGN_OR_RAISE(topics_, FindTopics(cluster_, execution_.topology(), own_topics_));
  return arrow::Status::OK();
}

/// Each gets as many partitions as the largest topic behind it, for good.
arrow::Status StageInputs::CreateInternalTopics() {
  if (internal_.empty()) return arrow::Status::OK();
  const auto names = std::ranges::to<std::vector>(std::views::keys(internal_));
  ARROW_ASSIGN_OR_RAISE(internal_topics_, cluster_.DescribeTopics(names));
  for (const auto& [name, exchange] : internal_) {
    if (internal_topics_.contains(name)) continue;
    ARROW_RETURN_NOT_OK(CheckTopicName(name));
    int32_t partitions = 0;
    for (const Source& root : exchange->roots) {
      ARROW_ASSIGN_OR_RAISE(const Topics topics, FindTopics(cluster_, root, own_topics_));
      for (const auto& [topic, info] : topics) partitions = std::max(partitions, info.partitions);
    }
    if (partitions == 0) {
      if (options_.until_end && topics_.empty()) return arrow::Status::OK();
      return Retryable("no topic that " + Quoted(exchange->node) + " reads exists yet");
    }
    ARROW_RETURN_NOT_OK(cluster_.CreateTopic(name, exchange->gathers ? 1 : partitions,
                                             {{"cleanup.policy", "delete"},
                                              {"max.message.bytes", "8000000"},
                                              {"retention.bytes", "-1"},
                                              {"retention.ms", "-1"},
                                              {"segment.bytes", "67108864"}}));
  }
  if (internal_topics_.size() == names.size()) return arrow::Status::OK();
  ARROW_ASSIGN_OR_RAISE(internal_topics_, cluster_.DescribeTopics(names));
  if (internal_topics_.size() < names.size()) return Retryable("internal topics are being created");
  // A producer asks only once a second about a topic that it found missing.
  ARROW_RETURN_NOT_OK(cluster_.OffsetsAt(PartitionsOf(internal_topics_), kLatestTime));
  return FindAll();
}

arrow::Status StageInputs::TellState(const Positions& stored) {
  if (!execution_.state()) return arrow::Status::OK();
  TopicSizes sizes = SizesOf(topics_);
  sizes.merge(SizesOf(internal_topics_));
  return execution_.state()->SetTopics(sizes, stored);
}

std::string StageInputs::FirstState() const { return execution_.state() ? FreshState() : ""; }

arrow::Status StageInputs::UnlessMovedOn(const Positions& positions, const arrow::Status& failure) {
  if (FailureOf(failure) != Failure::kOther) return failure;
  ARROW_ASSIGN_OR_RAISE(const auto stored, committer_.Stored());
  for (const auto& [partition, position] : stored.value_or(Positions())) {
    if (!positions.contains(partition) || positions.at(partition) == position) continue;
    return Fenced(partition.ToString() + " has been taken over by another process");
  }
  return failure;
}

arrow::Status StageInputs::ReportMissingTopics() {
  for (const Topology::Entry& entry : execution_.topology().entries()) {
    const auto* source = RoleOf<Source>(entry);
    if (!source || source->exchange) continue;
    for (const std::string& topic : source->topics) {
      if (topics_.contains(topic) || reported_missing_.contains(topic)) continue;
      ARROW_ASSIGN_OR_RAISE(const auto existing, cluster_.ListTopics());
      if (std::ranges::contains(existing, topic)) continue;
      const std::string missing = fmt::format("{}: topic {} does not exist.{}", Describe(entry),
                                              Quoted(topic), DidYouMean(topic, existing));
      if (options_.until_end && !first_topics_) {
        return ConfigFault(missing + " Create it, or check its name and the brokers");
      }
      Log(LogLevel::kWarning, missing + " It will be read once it does");
      reported_missing_.insert(topic);
    }
  }
  return arrow::Status::OK();
}

arrow::Status StageInputs::CheckGroup(bool is_new) {
  if (options_.check_group) ARROW_RETURN_NOT_OK(options_.check_group());
  if (!is_new && (options_.lake_id.empty() || committer_.commits_group_offsets())) {
    return arrow::Status::OK();
  }
  ARROW_ASSIGN_OR_RAISE(const GroupOffsets offsets, cluster_.ReadGroup(group_, {}));
  ARROW_RETURN_NOT_OK(CheckMarks(group_, offsets));
  for (const auto& [partition, offset] : offsets) {
    const std::string_view lake = LakeOf(offset);
    if (!lake.empty() && lake != options_.lake_id) {
      return arrow::Status::Invalid(fmt::format(
          "the name of group {} is in use by a pipeline that writes another lake (id {}), and the "
          "two would each get only some partitions. Nothing was read. Give this pipeline another "
          "name or, if that one is gone for good, take the name over with `tailrace offsets FILE "
          "--reset earliest`",
          Quoted(group_), Printable(lake)));
    }
    if (is_new && lake.empty()) {
      return arrow::Status::Invalid(fmt::format(
          "group {0} already has offsets, of another consumer or pipeline. Nothing was read. Give "
          "this pipeline another name or, to go on from where that one stopped, set start = {1}",
          Quoted(group_), Quoted("group:" + group_)));
    }
  }
  return arrow::Status::OK();
}

arrow::Status StageInputs::CheckTablesEmpty(int source, const Topics& topics) {
  for (const std::string& topic : std::views::keys(topics)) {
    for (const std::string& name : execution_.TablesFedBy(source, topic)) {
      ARROW_ASSIGN_OR_RAISE(Sink * table, committer_.Table(name));
      ARROW_ASSIGN_OR_RAISE(const bool has_rows, table->HasRows());
      if (!has_rows) continue;
      return ConfigFault(fmt::format(
          "table {} has rows and this pipeline is new, so it could write them again. Nothing was "
          "changed. Say where to begin with start (--start): \"earliest\", \"latest\", a time or "
          "\"group:NAME\"",
          Quoted(name)));
    }
  }
  return arrow::Status::OK();
}

arrow::Result<Positions> StageInputs::StartPositions() {
  Positions positions;
  const auto& entries = execution_.topology().entries();
  for (int index = 0; index < std::ssize(entries); ++index) {
    const auto* source = RoleOf<Source>(entries[index]);
    if (!source) continue;
    ARROW_ASSIGN_OR_RAISE(Topics topics, FindTopics(cluster_, *source, own_topics_));
    if (!source->start) {
      ARROW_RETURN_NOT_OK(At(Describe(entries[index]), CheckTablesEmpty(index, topics)));
    }
    std::erase_if(topics, [&](const auto& topic) { return !first_topics_->contains(topic.first); });
    const auto start = ResolveStart(cluster_, topics, source->start.value_or(Start()));
    ARROW_RETURN_NOT_OK(At(Describe(entries[index]), start.status()));
    // A stage has one position in a partition, so sources that share one get the earlier.
    for (const auto& [partition, position] : *start) {
      Position& kept = positions.try_emplace(partition, position).first->second;
      kept.next_offset = std::min(kept.next_offset, position.next_offset);
      kept.state = FirstState();
    }
  }
  return positions;
}

arrow::Status StageInputs::PrepareOutputs() {
  for (const std::string& topic : std::views::keys(topics_)) {
    ARROW_RETURN_NOT_OK(execution_.Prepare(topic));
  }
  for (const std::string& topic : SinkTopics(execution_.topology())) {
    ARROW_RETURN_NOT_OK(committer_.Send(RecordsBuilder().Finish({topic, kAnyPartition})));
  }
  return arrow::Status::OK();
}

arrow::Status StageInputs::Begin() {
  const bool takes_group_over =
      std::ranges::any_of(execution_.topology().entries(), [&](const Topology::Entry& entry) {
        const auto* source = RoleOf<Source>(entry);
        return source && source->start == Start{.kind = Start::Kind::kGroup, .group = group_};
      });
  if (!takes_group_over) ARROW_RETURN_NOT_OK(CheckGroup(/*is_new=*/true));
  ARROW_ASSIGN_OR_RAISE(const Positions start, StartPositions());
  const auto names_a_group = [](const Topology::Entry& entry) {
    const auto* source = RoleOf<Source>(entry);
    return source && source->start && source->start->kind == Start::Kind::kGroup;
  };
  // Any other start has just been read from the broker.
  if (std::ranges::any_of(execution_.topology().entries(), names_a_group)) {
    ARROW_RETURN_NOT_OK(CheckRange(start));
  }
  ARROW_RETURN_NOT_OK(PrepareOutputs());
  if (takes_group_over) {
    ARROW_RETURN_NOT_OK(cluster_.WriteGroup(group_, MarkedOffsets(start, options_.lake_id)));
  }
  return committer_.Begin(start);
}

arrow::Result<Positions> StageInputs::Open() {
  ARROW_RETURN_NOT_OK(FindAll());
  ARROW_RETURN_NOT_OK(ReportMissingTopics());
  ARROW_RETURN_NOT_OK(CreateInternalTopics());
  if (!first_topics_) first_topics_ = topics_;
  if (topics_.empty()) {
    if (!options_.until_end) return Retryable("no topic that the pipeline reads exists yet");
    Log(LogLevel::kWarning, "no topic matches, so there is nothing to read");
    return Positions();
  }
  ARROW_ASSIGN_OR_RAISE(auto stored, committer_.Stored());
  if (!stored) {
    // What looks like a stranger's rows or offsets may be those of a copy that began just now.
    const arrow::Status begun = Begin();
    ARROW_ASSIGN_OR_RAISE(stored, committer_.Stored());
    if (!stored) return begun.ok() ? Retryable("the first positions are not stored yet") : begun;
  }
  ARROW_RETURN_NOT_OK(CheckGroup(/*is_new=*/false));
  ARROW_RETURN_NOT_OK(CheckSamePlan(execution_.topology(), *stored));
  ARROW_RETURN_NOT_OK(CheckIds(*stored, topics_));
  ARROW_RETURN_NOT_OK(TellState(*stored));
  std::erase_if(*stored, [&](const auto& entry) { return !topics_.contains(entry.first.topic); });
  ARROW_RETURN_NOT_OK(NoteBacklog(*stored));
  ARROW_RETURN_NOT_OK(PrepareOutputs());
  return *std::move(stored);
}

arrow::Status StageInputs::NoteBacklog(const Positions& stored) {
  ARROW_ASSIGN_OR_RAISE(const auto lags, ReadLag(cluster_, topics_, stored));
  backlog_.clear();
  Positions outside;
  for (const PartitionLag& lag : lags) {
    if (!options_.partitions.empty() &&
        !std::ranges::contains(options_.partitions, lag.partition)) {
      continue;
    }
    if (lag.lag() > 0) backlog_[lag.partition] = lag.end_offset;
    if (lag.next_offset && (lag.lag() < 0 || *lag.next_offset < lag.start_offset)) {
      outside.insert(*stored.find(lag.partition));
    } else if (lag.next_offset) {
      checked_[lag.partition] = *lag.next_offset;
      checked_starts_[lag.partition] = lag.start_offset;
      ends_[lag.partition] = lag.end_offset;
    }
  }
  if (outside.empty()) return arrow::Status::OK();
  // Another copy may have moved on since, with retention close behind.
  ARROW_ASSIGN_OR_RAISE(const auto again, committer_.Stored());
  std::erase_if(outside, [&](const auto& entry) {
    return again && again->contains(entry.first) && again->at(entry.first) != entry.second;
  });
  return CheckRange(outside);
}

arrow::Status StageInputs::Refresh(const Positions& held) {
  checked_.clear();
  ARROW_RETURN_NOT_OK(FindAll());
  ARROW_RETURN_NOT_OK(CheckIds(held, topics_));
  ARROW_RETURN_NOT_OK(ReportMissingTopics());
  ARROW_RETURN_NOT_OK(StageState::CheckSizes(held, SizesOf(topics_)));
  ARROW_RETURN_NOT_OK(TellState());
  return CheckGroup(/*is_new=*/false);
}

arrow::Result<Positions> StageInputs::Claim(const std::vector<TopicPartition>& partitions) {
  ARROW_RETURN_NOT_OK(CheckGroup(/*is_new=*/false));
  ARROW_ASSIGN_OR_RAISE(const Topics topics, cluster_.DescribeTopics(TopicsOf(partitions)));
  std::vector<TopicPartition> existing = partitions;
  std::ranges::sort(existing);
  std::erase_if(existing, [&](const auto& partition) { return !topics.contains(partition.topic); });
  const Offsets checked = std::exchange(checked_, {});
  const bool all_checked = std::ranges::includes(std::views::keys(checked), existing);
  ARROW_ASSIGN_OR_RAISE(const Offsets starts, all_checked
                                                  ? arrow::Result<Offsets>(checked_starts_)
                                                  : cluster_.OffsetsAt(existing, kEarliestTime));
  Positions beginnings;
  for (const TopicPartition& partition : existing) {
    beginnings[partition] = {starts.at(partition), topics.at(partition.topic).id, "", FirstState()};
  }
  for (const auto& [name, info] : topics) topics_[name] = info;
  ARROW_RETURN_NOT_OK(TellState());
  ARROW_ASSIGN_OR_RAISE(Positions claimed, committer_.Claim(beginnings));
  ARROW_RETURN_NOT_OK(CheckIds(claimed, topics));
  const auto is_as_checked = [&](const auto& entry) {
    return entry.second.next_offset == checked.at(entry.first);
  };
  if (!all_checked || !std::ranges::all_of(claimed, is_as_checked)) {
    ARROW_RETURN_NOT_OK(CheckRange(claimed, starts));
  }
  return claimed;
}

arrow::Status StageInputs::CheckTopics(const Positions& positions) const {
  ARROW_ASSIGN_OR_RAISE(const Topics topics,
                        cluster_.DescribeTopics(TopicsOf(PartitionsIn(positions))));
  return CheckIds(positions, topics) & StageState::CheckSizes(positions, SizesOf(topics));
}

arrow::Status StageInputs::CheckRange(const Positions& positions) {
  ARROW_ASSIGN_OR_RAISE(const Offsets starts,
                        cluster_.OffsetsAt(PartitionsIn(positions), kEarliestTime));
  return CheckRange(positions, starts);
}

arrow::Status StageInputs::CheckRange(const Positions& positions, const Offsets& starts) {
  ARROW_ASSIGN_OR_RAISE(const Offsets ends,
                        cluster_.OffsetsAt(PartitionsIn(positions), kLatestTime));
  for (const auto& [partition, position] : positions) {
    const int64_t start = starts.at(partition);
    const int64_t end = ends_[partition] = ends.at(partition);
    if (position.next_offset < start) {
      return arrow::Status::Invalid(fmt::format(
          "{}: offsets {} to {} were removed, by retention or by hand, before they were read. "
          "Nothing past the gap was committed. To accept the loss and go on from offset {}, {}",
          partition.ToString(), position.next_offset, start - 1, start, kReset));
    }
    if (position.next_offset > end) {
      return arrow::Status::Invalid(fmt::format(
          "{} ends at offset {}, but was read up to {}, so the broker has lost records or this is "
          "another cluster. Nothing further was committed. Check the brokers or, to go on from its "
          "end, {}",
          partition.ToString(), end, position.next_offset, kReset));
    }
  }
  return arrow::Status::OK();
}

}  // namespace tailrace
