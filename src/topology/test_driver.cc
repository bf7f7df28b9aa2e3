#include "tailrace/topology/test_driver.h"

#include <deque>
#include <set>
#include <span>
#include <utility>

#include <arrow/record_batch.h>
#include <arrow/table.h>

#include "base/text.h"
#include "codec/conform.h"
#include "tailrace/base/status.h"
#include "topology/execution.h"
#include "topology/graph.h"
#include "topology/memory_table.h"
#include "topology/placement.h"
#include "topology/test_records.h"

namespace tailrace {
namespace {

TestRecord Own(const RecordView& record) {
  const auto copy = [](std::string_view bytes) { return std::string(bytes); };
  return {record.key.transform(copy), record.value.transform(copy), record.timestamp_ms,
          std::string(record.headers)};
}

class MemoryOutputs : public Outputs {
 public:
  arrow::Result<Sink*> Table(const std::string& name) override { return &tables[name]; }

  arrow::Result<Faults> Send(const Records& records) override {
    sent_.push_back(records);
    return Faults();
  }

  arrow::Status Reject(const Rejects& found) override {
    rejected_.push_back(found);
    return arrow::Status::OK();
  }

  /// Commits or drops what was added since the last call.
  void Settle(bool commit) {
    for (auto& [name, table] : tables) table.Settle(commit);
    const auto sent = std::exchange(sent_, {});
    const auto rejected = std::exchange(rejected_, {});
    if (!commit) return;
    for (const Records& records : sent) {
      if (records.origin().partition != kAnyPartition) {
        for (int64_t index = 0; index < records.size(); ++index) {
          internal[records.origin()].push_back(Own(records[index]));
        }
        continue;
      }
      for (int64_t index = 0; index < records.size(); ++index) {
        topics[records.origin().topic].push_back(Own(records[index]));
      }
    }
    for (const Rejects& found : rejected) {
      for (const auto& fault : found.faults) {
        const RecordView record = found.input[fault.index];
        rejects.emplace_back(found.node, found.input.origin(), record.offset, Own(record),
                             fault.reason, found.faults.detail(fault));
      }
    }
  }

  std::map<std::string, MemoryTable> tables;
  std::map<std::string, std::deque<TestRecord>> topics;
  std::map<TopicPartition, std::vector<TestRecord>> internal;
  std::vector<TestReject> rejects;

 private:
  std::vector<Records> sent_;
  std::vector<Rejects> rejected_;
};

class ManualClock final : public Clock {
 public:
  int64_t SteadyMs() override { return now_us_ / 1000; }
  int64_t WallUs() override { return now_us_; }
  void SleepMs(int64_t duration_ms) override { now_us_ += duration_ms * 1000; }

 private:
  int64_t now_us_ = SystemClock().WallUs();
};

}  // namespace

struct TestDriver::State {
  StageState* stage() const { return execution->state(); }

  arrow::Status Open() {
    if (!stage()) return arrow::Status::OK();
    sizes = options.partitions;
    for (const Topology::Entry& entry : execution->topology().entries()) {
      const auto* source = RoleOf<Source>(entry);
      if (!source) continue;
      const int32_t count = !source->exchange           ? std::max(1, source->partitions)
                            : source->exchange->gathers ? 1
                                                        : options.repartitions;
      for (const std::string& topic : source->topics) sizes.try_emplace(topic, count);
    }
    return TakeNewPartitions();
  }

  arrow::Status TakeNewPartitions() {
    // Topics that share a node's state are as large as the largest, though some be left empty.
    const Topology& topology = execution->topology();
    for (int node = 0; node < std::ssize(topology.entries()); ++node) {
      const auto* stateful = RoleOf<Stateful>(topology.entries()[node]);
      if (!stateful || stateful->combines) continue;
      const std::vector<std::string> topics = TopicsBehind(topology, node);
      int32_t most = 0;
      for (const std::string& topic : topics) most = std::max(most, sizes[topic]);
      for (const std::string& topic : topics) sizes[topic] = most;
    }
    Positions added;
    for (const auto& [topic, count] : sizes) {
      for (int32_t partition = 0; partition < count; ++partition) {
        if (!positions.contains({topic, partition})) added[{topic, partition}].state = FreshState();
      }
    }
    positions.insert_range(added);
    committed.insert_range(added);
    ARROW_RETURN_NOT_OK(stage()->SetTopics(sizes));
    return stage()->Take(added);
  }

  arrow::Status Grow(const TopicPartition& origin) {
    if (!stage() || positions.contains(origin)) return arrow::Status::OK();
    ARROW_RETURN_NOT_OK(Commit());
    sizes[origin.topic] = origin.partition + 1;
    return TakeNewPartitions();
  }

  arrow::Status Feed(const Records& records) {
    Position& position = positions[records.origin()];
    const auto deliver = [&](Job& job) { return execution->Deliver(job, position); };
    ARROW_RETURN_NOT_OK(execution->RunHere(records, Execution::OnOutage::kFail, deliver));
    if (!records.empty()) position.next_offset = records[records.size() - 1].offset + 1;
    return arrow::Status::OK();
  }

  arrow::Status CommitOnce() {
    StageState::Checkpoint checkpoint;
    if (stage()) {
      const auto all_read = [](const std::vector<TopicPartition>& origins) {
        return std::set(origins.begin(), origins.end());
      };
      ARROW_ASSIGN_OR_RAISE(
          const bool changed,
          stage()->clocks().Settle([](const auto&) { return OriginClocks::Reading(); }, all_read,
                                   stage()->now_ms(), /*draining=*/false));
      if (changed) stage()->NoteClocks();
      ARROW_ASSIGN_OR_RAISE(checkpoint, stage()->Seal(positions));
    }
    ARROW_RETURN_NOT_OK(store->Write(checkpoint.blobs));
    outputs.Settle(/*commit=*/true);
    committed = positions;
    ARROW_RETURN_NOT_OK(store->Remove(checkpoint.garbage));
    return stage() && stage()->wants_compaction() ? stage()->Compact() : arrow::Status::OK();
  }

  arrow::Status Commit() {
    do {
      ARROW_RETURN_NOT_OK(CommitOnce());
      for (const auto& [partition, log] : outputs.internal) {
        const int64_t next = positions.at(partition).next_offset;
        ARROW_RETURN_NOT_OK(Feed(RecordsOf(partition, std::span(log).subspan(next), next)));
      }
    } while (stage() && stage()->dirty());
    return arrow::Status::OK();
  }

  arrow::Status Restart() {
    outputs.Settle(/*commit=*/false);
    positions = committed;
    if (!stage()) return arrow::Status::OK();
    stage()->Clear();
    return stage()->Take(positions);
  }

  arrow::Status Guard(const arrow::Status& status) {
    return status.ok() ? status : status & Restart();
  }

  TestOptions options;
  ManualClock clock;
  std::unique_ptr<CheckpointStore> store = MakeMemoryStore();
  MemoryOutputs outputs;
  Waiter waiter;
  std::unique_ptr<Execution> execution;
  TopicSizes sizes;
  Positions positions;
  Positions committed;
  arrow::Status next_failure;
};

TestDriver::TestDriver(std::unique_ptr<State> state) : state_(std::move(state)) {}
TestDriver::~TestDriver() = default;

arrow::Result<std::unique_ptr<TestDriver>> TestDriver::Make(const Topology& topology,
                                                            BadRecordPolicy on_bad_record) {
  return Make(topology, TestOptions{on_bad_record});
}

arrow::Result<std::unique_ptr<TestDriver>> TestDriver::Make(const Topology& topology,
                                                            TestOptions options) {
  auto state = std::make_unique<State>();
  state->options = std::move(options);
  ARROW_ASSIGN_OR_RAISE(
      state->execution,
      Execution::Make(topology, state->outputs, state->waiter,
                      {state->options.on_bad_record, /*max_bad_in_a_row=*/0, /*logs=*/false},
                      {"test", state->store.get(), nullptr, &state->clock, /*for_tests=*/true}));
  ARROW_RETURN_NOT_OK(state->Open());
  return std::unique_ptr<TestDriver>(new TestDriver(std::move(state)));
}

arrow::Status TestDriver::Pipe(const TopicPartition& origin,
                               const std::vector<TestRecord>& records) {
  return Pipe(RecordsOf(origin, records, NextOffset(origin)));
}

arrow::Status TestDriver::Pipe(const Records& records) {
  ARROW_RETURN_NOT_OK(state_->Guard(state_->Grow(records.origin())));
  ARROW_RETURN_NOT_OK(
      state_->Guard(state_->Feed(records) & std::exchange(state_->next_failure, {})));
  return state_->options.commit_each_pipe ? Commit() : arrow::Status::OK();
}

arrow::Status TestDriver::Commit() { return state_->Guard(state_->Commit()); }
arrow::Status TestDriver::Restart() { return state_->Restart(); }

int64_t TestDriver::NextOffset(const TopicPartition& origin) const {
  const auto found = state_->positions.find(origin);
  return found == state_->positions.end() ? 0 : found->second.next_offset;
}

arrow::Status TestDriver::AdvanceClock(int64_t ms) {
  state_->clock.SleepMs(ms);
  return Commit();
}

arrow::Status TestDriver::CloseWindows() {
  ARROW_RETURN_NOT_OK(Commit());
  StageState* stage = state_->stage();
  if (!stage) return arrow::Status::OK();
  stage->clocks().Drain(stage->clocks().LatestTimes());
  stage->NoteClocks();
  return Commit();
}

int64_t TestDriver::state_bytes() const {
  return state_->stage() ? state_->stage()->state_bytes() : 0;
}

int64_t TestDriver::checkpoint_bytes() const {
  return state_->stage() ? state_->stage()->checkpoint_bytes() : 0;
}

void TestDriver::FailNext(arrow::Status failure) { state_->next_failure = std::move(failure); }

int64_t TestDriver::Size(const std::string& topic) const {
  return std::ssize(state_->outputs.topics[topic]);
}

arrow::Result<TestRecord> TestDriver::Read(const std::string& topic) {
  auto& waiting = state_->outputs.topics[topic];
  if (waiting.empty()) return arrow::Status::IndexError("topic ", Quoted(topic), " has no record");
  TestRecord record = std::move(waiting.front());
  waiting.pop_front();
  return record;
}

std::vector<TestRecord> TestDriver::Drain(const std::string& topic) {
  const auto waiting = std::exchange(state_->outputs.topics[topic], {});
  return {waiting.begin(), waiting.end()};
}

arrow::Result<std::shared_ptr<arrow::Table>> TestDriver::Table(const std::string& name) const {
  const auto found = state_->outputs.tables.find(name);
  if (found == state_->outputs.tables.end()) {
    return arrow::Status::KeyError("nothing has reached table ", Quoted(name));
  }
  return found->second.Read();
}

std::vector<std::string> TestDriver::table_names() const {
  std::vector<std::string> names;
  names.reserve(state_->outputs.tables.size());
  for (const auto& [name, table] : state_->outputs.tables) names.push_back(name);
  return names;
}

std::vector<TestReject> TestDriver::DrainRejects() {
  return std::exchange(state_->outputs.rejects, {});
}

void TestDriver::Release(int32_t partition) { state_->execution->Release(partition); }

}  // namespace tailrace
