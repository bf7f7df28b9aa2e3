#include "tailrace/topology/test_driver.h"

#include <deque>
#include <utility>

#include <arrow/record_batch.h>
#include <arrow/table.h>

#include "base/text.h"
#include "codec/conform.h"
#include "tailrace/base/status.h"
#include "topology/execution.h"
#include "topology/memory_table.h"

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
  std::vector<TestReject> rejects;

 private:
  std::vector<Records> sent_;
  std::vector<Rejects> rejected_;
};

}  // namespace

struct TestDriver::State {
  arrow::Status Run(const Records& records, Position& position) {
    Job job{.input = records};
    const arrow::Status decoded = Decode(job);
    if (decoded.IsCapacityError() && records.size() > 1) {
      const int64_t half = records.size() / 2;
      ARROW_RETURN_NOT_OK(Run(records.Slice(0, half), position));
      return Run(records.Slice(half, records.size() - half), position);
    }
    ARROW_RETURN_NOT_OK(decoded);
    ARROW_RETURN_NOT_OK(execution->Process(job));
    return execution->Deliver(job, position);
  }

  arrow::Status Decode(Job& job) {
    ARROW_RETURN_NOT_OK(execution->Bind(job));
    ARROW_RETURN_NOT_OK(execution->Decode(job));
    if (!job.wants_columns()) return arrow::Status::OK();
    Job* const jobs[] = {&job};
    ARROW_RETURN_NOT_OK(execution->Evolve(jobs, arrow::Status::OK));
    ARROW_RETURN_NOT_OK(execution->Bind(job));
    return execution->Decode(job);
  }

  MemoryOutputs outputs;
  Waiter waiter;
  std::unique_ptr<Execution> execution;
  Positions positions;
  arrow::Status next_failure;
};

TestDriver::TestDriver(std::unique_ptr<State> state) : state_(std::move(state)) {}
TestDriver::~TestDriver() = default;

arrow::Result<std::unique_ptr<TestDriver>> TestDriver::Make(const Topology& topology,
                                                            BadRecordPolicy on_bad_record) {
  auto state = std::make_unique<State>();
  ARROW_ASSIGN_OR_RAISE(state->execution,
                        Execution::Make(topology, state->outputs, state->waiter,
                                        {on_bad_record, /*max_bad_in_a_row=*/0, /*logs=*/false}));
  return std::unique_ptr<TestDriver>(new TestDriver(std::move(state)));
}

arrow::Status TestDriver::Pipe(const TopicPartition& origin,
                               const std::vector<TestRecord>& records) {
  RecordsBuilder builder;
  int64_t offset = state_->positions[origin].next_offset;
  for (const TestRecord& record : records) {
    builder.Append({record.key, record.value, record.timestamp_ms, offset++, record.headers});
  }
  return Pipe(builder.Finish(origin));
}

arrow::Status TestDriver::Pipe(const Records& records) {
  Position position = state_->positions[records.origin()];
  arrow::Status status = state_->Run(records, position) & std::exchange(state_->next_failure, {});
  state_->outputs.Settle(status.ok());
  if (!status.ok()) return status;
  if (!records.empty()) position.next_offset = records[records.size() - 1].offset + 1;
  state_->positions[records.origin()] = position;
  return status;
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
