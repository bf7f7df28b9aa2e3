#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <arrow/table.h>

#include "tailrace/codec/json_decoder.h"
#include "tailrace/topology/test_driver.h"
#include "unit/codec/codecs.h"

namespace tailrace::drivers {

using namespace codecs;

inline Source JsonSource(Strings topics = {"in"}, const Strings& columns = {"n bigint"}) {
  return {.topics = std::move(topics), .decoder = Ok(MakeJsonDecoder({Columns(columns)}))};
}

inline TopicSink JsonSink(std::string topic = "out") {
  return {.topic = std::move(topic), .encoder = MakeJsonEncoder()};
}

/// A source, then `op` as the node "op" unless it is null, then a sink.
template <typename Sink = TopicSink>
Topology Chain(std::shared_ptr<Operator> op, Source source = JsonSource(), Sink sink = JsonSink()) {
  Topology topology;
  Node node = topology.AddSource("source", std::move(source));
  if (op) node = topology.AddOperator("op", std::move(op), node);
  topology.AddSink("sink", std::move(sink), node);
  return topology;
}

inline std::unique_ptr<TestDriver> Drive(const Topology& topology,
                                         BadRecordPolicy policy = BadRecordPolicy::kDeadLetter) {
  return Ok(TestDriver::Make(topology, policy));
}

using Step = std::function<arrow::Status(const Batch& batch, arrow::RecordBatchVector& forward)>;

inline std::shared_ptr<Operator> OperatorOf(const Step& step) {
  struct StepProcessor : Processor {
    arrow::Status Process(const Batch& batch, arrow::RecordBatchVector& forward) override {
      return step(batch, forward);
    }
    Step step;
  };
  return MakeOperator([=](int32_t) {
    auto processor = std::make_unique<StepProcessor>();
    processor->step = step;
    return processor;
  });
}

/// Passes batches on, and keeps them in `seen`.
inline std::shared_ptr<Operator> Spy(arrow::RecordBatchVector& seen) {
  return OperatorOf([&seen](const Batch& batch, arrow::RecordBatchVector& forward) {
    seen.push_back(forward.emplace_back(batch));
    return arrow::Status::OK();
  });
}

/// A record `{"n":...}` for each number.
inline std::vector<TestRecord> Numbers(const std::vector<int>& numbers) {
  std::vector<TestRecord> records;
  records.reserve(numbers.size());
  for (const int n : numbers) records.push_back({.value = "{\"n\":" + std::to_string(n) + "}"});
  return records;
}

inline Strings TableRows(const TestDriver& driver, const std::string& table) {
  return RowsOf(Ok(Ok(driver.Table(table))->CombineChunksToBatch()));
}

/// Drains the dead letters, as "node@offset reason".
inline Strings DrainReasons(TestDriver& driver) {
  Strings reasons;
  for (const TestReject& reject : driver.DrainRejects()) {
    reasons.push_back(reject.node + "@" + std::to_string(reject.offset) + " " +
                      std::string(ReasonName(reject.reason)));
  }
  return reasons;
}

}  // namespace tailrace::drivers

namespace tailrace {

inline void PrintTo(const TestRecord& record, std::ostream* out) {
  *out << testing::PrintToString(
      std::tie(record.key, record.value, record.timestamp_ms, record.headers));
}

}  // namespace tailrace
