// The filter job through the C++ API. It stops at the end of the input.

#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <span>
#include <string>

#include <arrow/compute/expression.h>
#include <arrow/result.h>
#include <arrow/type.h>

#include "tailrace/base/thread_pool.h"
#include "tailrace/codec/json_decoder.h"
#include "tailrace/codec/json_encoder.h"
#include "tailrace/kafka/cluster.h"
#include "tailrace/kafka/consumer.h"
#include "tailrace/kafka/producer.h"
#include "tailrace/ops/columns.h"
#include "tailrace/ops/filter.h"
#include "tailrace/runtime/kafka_committer.h"
#include "tailrace/runtime/runner.h"
#include "tailrace/topology/topology.h"

namespace tailrace {
namespace {

arrow::Result<Topology> MakeTopology(const std::string& input, const std::string& output) {
  namespace cp = arrow::compute;
  const arrow::FieldVector columns = {
      arrow::field("event_id", arrow::utf8()), arrow::field("ts", arrow::utf8()),
      arrow::field("user_id", arrow::int64()), arrow::field("type", arrow::utf8()),
      arrow::field("country", arrow::utf8()),  arrow::field("amount", arrow::float64())};
  ARROW_ASSIGN_OR_RAISE(const auto decoder, MakeJsonDecoder({.columns = columns}));
  const auto condition = cp::and_(cp::not_equal(cp::field_ref("type"), cp::literal("page_view")),
                                  cp::greater_equal(cp::field_ref("amount"), cp::literal(375.0)));

  Topology topology;
  Node node = topology.AddSource("clicks", {.topics = {input}, .decoder = decoder});
  node = topology.AddOperator("filter", Filter(condition), node);
  node = topology.AddOperator("kept", Select({"event_id", "ts", "user_id", "country", "amount"}),
                              node);
  topology.AddSink("output", TopicSink{.topic = output, .encoder = MakeJsonEncoder()}, node);
  return topology;
}

arrow::Status Run(std::span<char*> args) {
  if (args.size() < 4) {
    return arrow::Status::Invalid("expected BROKERS INPUT OUTPUT COMMIT_MS PROPERTY=VALUE...");
  }
  const ClientOptions client{.brokers = args[0]};
  const std::string name = args[2];
  const int64_t commit_every_ms = std::stoll(args[3]);
  ClientOptions producer_client = client;
  for (const std::string property : args.subspan(4)) {
    const size_t equals = property.find('=');
    producer_client.properties[property.substr(0, equals)] = property.substr(equals + 1);
  }

  ARROW_ASSIGN_OR_RAISE(const Topology topology, MakeTopology(args[1], name));
  ARROW_ASSIGN_OR_RAISE(const auto cluster, MakeCluster(client));
  ARROW_ASSIGN_OR_RAISE(const auto consumer, MakeConsumer(client, {.group = name}));
  // A transaction stays open from one commit to the next.
  ARROW_ASSIGN_OR_RAISE(
      const auto producer,
      MakeProducer(producer_client, {.transactional_id = name, .transaction_timeout_ms = 60'000}));
  ARROW_ASSIGN_OR_RAISE(
      const auto committer,
      MakeKafkaCommitter(*cluster, *consumer, *producer, {.pipeline = name, .client = client}));
  ThreadPool pool(ThreadPool::DefaultThreads());
  ARROW_ASSIGN_OR_RAISE(
      const auto runner,
      Runner::Make(topology, *cluster, *consumer, *committer,
                   {.commit_every_ms = commit_every_ms, .until_end = true, .pool = &pool}));
  return runner->Run({});
}

}  // namespace
}  // namespace tailrace

int main(int argc, char** argv) {
  setenv("ARROW_DEFAULT_MEMORY_POOL", "system", /*replace=*/0);  // As the binary does.
  const arrow::Status status = tailrace::Run(std::span(argv, argc).subspan(1));
  if (!status.ok()) {
    std::cerr << status.message() << '\n';
    return 1;
  }
}
