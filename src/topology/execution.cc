#include "topology/execution.h"

#include <algorithm>
#include <chrono>
#include <limits>

#include <arrow/record_batch.h>

#include "base/text.h"
#include "tailrace/base/status.h"
#include "topology/bad_rows.h"
#include "topology/graph.h"
#include "topology/outcomes.h"
#include "topology/placement.h"
#include "topology/run_nodes.h"
#include "topology/table_feed.h"

namespace tailrace {
namespace {

/// Adds its lifetime to a tally.
class ProcessingTimer {
 public:
  explicit ProcessingTimer(Tally& tally) : tally_(tally) {}
  ~ProcessingTimer() {
    tally_.processing_ns +=
        (std::chrono::steady_clock::now() - start_) / std::chrono::nanoseconds(1);
  }

 private:
  Tally& tally_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// How `Position::rekeyed` lists a table or a topic.
std::string RekeyMark(const std::string& name) {
  std::string mark;
  AppendJsonString(name, mark);
  return mark;
}

}  // namespace

arrow::Result<std::unique_ptr<Execution>> Execution::Make(const Topology& topology,
                                                          Outputs& outputs, Waiter& waiter,
                                                          RejectPolicy policy,
                                                          StateOptions options) {
  ARROW_RETURN_NOT_OK(topology.Validate());
  std::unique_ptr<Execution> execution(
      new Execution(WithExchangeTopics(Placed(topology), options.pipeline), outputs, waiter,
                    std::move(policy), *options.clock));
  const Topology& placed = execution->topology_;
  for (int index = 0; index < std::ssize(placed.entries()); ++index) {
    const Topology::Entry& entry = placed.entries()[index];
    if (const auto* source = RoleOf<Source>(entry)) {
      ARROW_ASSIGN_OR_RAISE(execution->matchers_[index], TopicMatcher::Make(*source));
    } else if (const auto* op = RoleOf<std::shared_ptr<Operator>>(entry)) {
      execution->concurrent_ &= (*op)->concurrent() || execution->ordered_[index];
    }
  }
  ARROW_ASSIGN_OR_RAISE(execution->state_,
                        StageState::Make(placed, outputs, execution->policy_, waiter,
                                         std::bind_front(&Execution::ProcessorsOf, execution.get()),
                                         std::move(options)));
  return execution;
}

Execution::~Execution() {
  while (!processors_.empty()) Release(processors_.begin()->first);
}

std::string Execution::TableName(int sink, int source, const std::string& topic) const {
  return matchers_.at(source).Expand(RoleOf<TableSink>(entry(sink))->table, topic);
}

std::vector<std::string> Execution::TablesFedBy(int source, const std::string& topic) const {
  std::vector<std::string> tables;
  for (int sink = source; sink < std::ssize(topology_.entries()); ++sink) {
    if (RoleOf<TableSink>(entry(sink)) && AncestorsOf(topology_, sink)[source]) {
      tables.push_back(TableName(sink, source, topic));
    }
  }
  return tables;
}

arrow::Result<Sink*> Execution::TableOf(int sink, int source, const std::string& topic) {
  const std::string name = TableName(sink, source, topic);
  ARROW_ASSIGN_OR_RAISE(Sink * table, waiter_.RetryFor([&] { return outputs_.Table(name); }));
  table->PartitionBy(RoleOf<TableSink>(entry(sink))->partition_by);
  return table;
}

arrow::Result<SourceColumns*> Execution::ColumnsOf(int source_index, const std::string& topic) {
  if (source(source_index).exchange) return nullptr;
  bool decoded = false;
  bool table_per_topic = false;
  bool keeps_absent = false;
  std::vector<SourceColumns::Owner> owners;
  for (int child = source_index; child < std::ssize(topology_.entries()); ++child) {
    if (const auto* sink = RoleOf<TableSink>(entry(child))) {
      keeps_absent |=
          sink->on_absent == OnAbsent::kKeep && AncestorsOf(topology_, child)[source_index];
    }
    if (!std::ranges::contains(entry(child).parents, source_index)) continue;
    decoded |= !RoleOf<PassThroughSink>(entry(child));
    if (const auto* sink = RoleOf<TableSink>(entry(child))) {
      table_per_topic |= HighestCapture(sink->table) >= 0;
      ARROW_ASSIGN_OR_RAISE(Sink * table, TableOf(child, source_index, topic));
      owners.emplace_back(sink, table, TableName(child, source_index, topic));
    }
  }
  if (!decoded) return nullptr;
  const std::pair key(source_index, table_per_topic ? topic : "");
  if (!columns_.contains(key)) {
    ARROW_ASSIGN_OR_RAISE(
        SourceColumns columns,
        SourceColumns::Make(source(source_index), std::move(owners), waiter_, keeps_absent));
    columns_.emplace(key, std::move(columns));
  }
  return &columns_.at(key);
}

arrow::Status Execution::Prepare(const std::string& topic) {
  if (feeds_by_topic_.contains(topic)) return arrow::Status::OK();
  const bool is_internal = std::ranges::any_of(matchers_, [&](const auto& reader) {
    return source(reader.first).exchange && reader.second.Matches(topic);
  });
  std::vector<Job::Feed> feeds;
  for (const auto& [index, matcher] : matchers_) {
    if (!matcher.Matches(topic) || (is_internal && !source(index).exchange)) continue;
    const auto columns = ColumnsOf(index, topic);
    ARROW_RETURN_NOT_OK(At(Describe(entry(index)), columns.status()));
    feeds.emplace_back(index, *columns);
    for (int node = index; node < std::ssize(topology_.entries()); ++node) {
      const auto* sink = RoleOf<TableSink>(entry(node));
      if (!sink || !AncestorsOf(topology_, node)[index]) continue;
      ARROW_ASSIGN_OR_RAISE(Sink * table, TableOf(node, index, topic));
      if (FollowsRecords(topology_, node)) {
        const auto added =
            keyed_feeds_[topic].try_emplace(node, topology_, index, node, *table, waiter_);
        for (auto& [other_topic, others] : keyed_feeds_) {
          for (auto& [other_node, other] : others) added.first->second.Meet(other);
        }
      }
      if (entry(node).parents[0] == index && !ordered_[index]) continue;
      ARROW_ASSIGN_OR_RAISE(const auto schema, topology_.SchemaOf(topology_.node(node)));
      if (!schema) continue;
      ARROW_RETURN_NOT_OK(At(Describe(entry(node)), PrepareTable(*sink, *table, schema, waiter_)));
    }
  }
  feeds_by_topic_[topic] = std::move(feeds);
  return arrow::Status::OK();
}

arrow::Status Execution::Bind(Job& job) {
  const TopicPartition& origin = job.input.origin();
  ARROW_RETURN_NOT_OK(Prepare(origin.topic));
  job = {.input = job.input, .growth = job.growth};
  if (job.input.empty()) return arrow::Status::OK();
  job.feeds = feeds_by_topic_.at(job.input.origin().topic);
  for (Job::Feed& feed : job.feeds) {
    if (feed.columns) feed.schema = feed.columns->schema();
  }
  return ProcessorsOf(job.input.origin().partition).Value(&job.processors);
}

arrow::Status Execution::Decode(Job& job) const {
  const ProcessingTimer timer(job.tally);
  for (Job::Feed& feed : job.feeds) {
    if (const auto& exchange = source(feed.source).exchange) {
      return ReadMessages(*exchange, job.input).Value(&job.messages);
    }
    if (!feed.columns) continue;
    auto decoded = Catching(
        [&] { return source(feed.source).decoder->Decode(job.input, feed.schema, job.growth); });
    if (!decoded.ok()) return At(Describe(entry(feed.source)), decoded.status());
    feed.decoded = *std::move(decoded);
    if (feed.decoded.wants_columns && job.growth == Growth::kSettled) {
      return arrow::Status::Invalid(Describe(entry(feed.source)),
                                    ": its decoder asked for columns after they were settled");
    }
  }
  return arrow::Status::OK();
}

arrow::Status Execution::Process(Job& job) const {
  const ProcessingTimer timer(job.tally);
  return RunNodes(topology_, ordered_, clock_.WallUs(), job);
}

arrow::Status Execution::Evolve(std::span<Job* const> jobs,
                                const std::function<arrow::Status()>& commit) {
  for (const Job::Feed& feed : jobs.front()->feeds) {
    if (!feed.columns || !source(feed.source).decoder->grows()) continue;
    std::vector<Records> sample;
    for (const Job* job : jobs) {
      if (std::ranges::contains(job->feeds, feed.columns, &Job::Feed::columns)) {
        sample.push_back(job->input);
      }
    }
    ARROW_ASSIGN_OR_RAISE(
        auto proposed, Catching([&] {
          return source(feed.source).decoder->Propose(sample, feed.columns->schema());
        }));
    if (proposed->Equals(*feed.columns->schema())) continue;
    if (feed.columns->IsWidenedBy(*proposed)) ARROW_RETURN_NOT_OK(commit());
    ARROW_RETURN_NOT_OK(
        At(Describe(entry(feed.source)), feed.columns->Adopt(std::move(proposed), waiter_)));
  }
  // Only the first: a later job may need a change that the first one's made possible.
  jobs.front()->growth = Growth::kSettled;
  return arrow::Status::OK();
}

arrow::Status Execution::RunHere(const Records& records, OnOutage on_outage,
                                 const std::function<arrow::Status(Job&)>& use,
                                 const std::function<arrow::Status()>& commit) {
  Job job{.input = records};
  const auto decode = [&] {
    ARROW_RETURN_NOT_OK(Bind(job));
    return on_outage == OnOutage::kWait ? waiter_.Retry([&] { return Decode(job); }) : Decode(job);
  };
  arrow::Status status = decode();
  if (status.ok() && job.wants_columns()) {
    Job* const jobs[] = {&job};
    status = Evolve(jobs, commit);
    if (status.ok()) status = decode();
  }
  if (status.ok()) status = Process(job);
  if (!status.IsCapacityError() || records.size() < 2) return status.ok() ? use(job) : status;
  const int64_t half = records.size() / 2;
  ARROW_RETURN_NOT_OK(RunHere(records.Slice(0, half), on_outage, use, commit));
  return RunHere(records.Slice(half, records.size() - half), on_outage, use, commit);
}

arrow::Status Execution::DeliverTable(Job& job, const Job::TableRows& output) {
  const std::string name = TableName(output.node, output.feed->source, job.input.origin().topic);
  ARROW_ASSIGN_OR_RAISE(Sink * table, outputs_.Table(name));
  ARROW_ASSIGN_OR_RAISE(const Faults faults,
                        WriteRows(*RoleOf<TableSink>(entry(output.node)), *table, output.rows));
  job.tally.rows_out += output.rows->num_rows() - faults.size();
  BadRows bad(job.input);
  for (const auto& fault : faults) {
    if (output.traced) {
      bad.AddRow(*output.traced, fault.index, fault.reason, faults.detail(fault));
    } else {
      bad.AddRecord(output.feed->decoded.record_of_row[fault.index], fault.reason,
                    faults.detail(fault));
    }
  }
  AddRejects(topology_, output, bad, job);
  return arrow::Status::OK();
}

arrow::Status Execution::DeliverKeyed(Job& job, Position& position) {
  for (auto& [node, feed] : keyed_feeds_[job.input.origin().topic]) {
    const std::string mark = RekeyMark(RoleOf<TableSink>(entry(node))->table);
    const bool was_rekeyed = position.rekeyed.contains(mark);
    const auto is_rekeyed = feed.Deliver(job, was_rekeyed);
    ARROW_RETURN_NOT_OK(At(Describe(entry(node)), is_rekeyed.status()));
    if (*is_rekeyed && !was_rekeyed) position.rekeyed += mark;
  }
  return arrow::Status::OK();
}

arrow::Status Execution::DeliverTopic(Job& job, const Job::TopicOutput& output,
                                      Position& position) {
  BadRows bad(job.input);
  Records records = output.records;
  const auto* sink = RoleOf<TopicSink>(entry(output.node));
  if (sink && !sink->key.empty()) {
    const std::string mark = RekeyMark(sink->topic);
    if (position.rekeyed.contains(mark)) {
      records = RejectTombstones(records, job.input, 0, bad);
    } else if (output.first_rekeyed) {
      records = RejectTombstones(records, job.input, *output.first_rekeyed, bad);
      position.rekeyed += mark;
    }
  }
  ARROW_ASSIGN_OR_RAISE(const Faults faults, outputs_.Send(records));
  job.tally.rows_out += records.size() - faults.size();
  for (const auto& fault : faults) {
    bad.AddOutput(records[fault.index], fault.reason, faults.detail(fault));
  }
  AddRejects(topology_, output, bad, job);
  return arrow::Status::OK();
}

arrow::Status Execution::Deliver(Job& job, Position& position) {
  if (job.feeds.empty()) return arrow::Status::OK();
  if (source(job.feeds[0].source).exchange) return DeliverOrdered(job);
  job.tally.batches = 1;
  job.tally.records_in = job.input.size();
  job.tally.tombstones = job.input.columns().values->null_count();
  job.tally.by_topic[job.input.origin().topic] = {job.tally.records_in, job.tally.tombstones};
  for (const Job::Feed& feed : job.feeds) {
    job.tally += {.ignored_fields = feed.decoded.ignored_fields,
                  .nulled_values = feed.decoded.nulled_values};
    ARROW_RETURN_NOT_OK(policy_.Watch(entry(feed.source), job.input, feed.decoded));
  }
  ARROW_RETURN_NOT_OK(DeliverKeyed(job, position));
  for (const Job::TableRows& output : job.tables) {
    if (keyed_feeds_[job.input.origin().topic].contains(output.node)) continue;
    if (auto status = DeliverTable(job, output); !status.ok()) {
      return At(Describe(entry(output.node)), status);
    }
  }
  for (const Job::TopicOutput& output : job.topics) {
    if (auto status = DeliverTopic(job, output, position); !status.ok()) {
      return At(Describe(entry(output.node)), status);
    }
  }
  for (const Job::NodeRejects& found : job.rejects) {
    ARROW_RETURN_NOT_OK(policy_.Apply(source(found.feed->source), entry(found.node), found.rejects,
                                      outputs_, job.tally));
  }
  ARROW_RETURN_NOT_OK(DeliverOrdered(job));
  CountOutcomes(policy_.TakeOffsets(), job);
  for (size_t node = 0; node < job.rows_by_node.size(); ++node) {
    rows_by_node_[node] += job.rows_by_node[node];
  }
  return arrow::Status::OK();
}

arrow::Status Execution::DeliverOrdered(Job& job) {
  if (!state_) return arrow::Status::OK();
  const ProcessingTimer timer(job.tally);
  return state_->Deliver(job);
}

void Execution::Rewind() {
  feeds_by_topic_.clear();
  keyed_feeds_.clear();
  // Columns that only we know of stay, or a view could lose one that it reads.
  std::erase_if(columns_, [](const auto& known) { return known.second.has_owners(); });
  policy_.Rewind();
  if (state_) state_->Clear();
}

arrow::Result<const std::vector<std::unique_ptr<Processor>>*> Execution::ProcessorsOf(
    int32_t partition) {
  if (!processors_.contains(partition)) {
    std::vector<std::unique_ptr<Processor>> processors;
    for (const Topology::Entry& node : topology_.entries()) {
      auto& processor = processors.emplace_back();
      const auto* op = RoleOf<std::shared_ptr<Operator>>(node);
      if (!op) continue;
      auto made = Catching([&] { return (*op)->Instantiate(partition); });
      if (made.ok() && !*made) made = ConfigFault("its operator made no processor");
      ARROW_RETURN_NOT_OK(At(Describe(node), std::move(made).Value(&processor)));
    }
    processors_[partition] = std::move(processors);
  }
  return &processors_.at(partition);
}

void Execution::Release(int32_t partition) {
  const auto released = processors_.extract(partition);
  if (!released) return;
  for (const auto& processor : released.mapped()) {
    if (processor) processor->Release();
  }
}

}  // namespace tailrace
