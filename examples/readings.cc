// Reads a format of one's own, "SENSOR CELSIUS", through a SQL view into the table `readings`.

#include <iostream>
#include <memory>
#include <sstream>
#include <string>

#include "tailrace/codec/json_bridge.h"
#include "tailrace/runtime/lake_committer.h"
#include "tailrace/runtime/runner.h"
#include "tailrace/sql/view.h"

using namespace tailrace;

namespace {

struct Reading {
  std::string sensor;
  double celsius = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Reading, sensor, celsius)

class ReadingSerde : public Serde<Reading> {
 public:
  arrow::Result<Reading> Deserialize(const SerdeContext& /*context*/,
                                     std::string_view value) const override {
    Reading reading;
    std::istringstream words{std::string(value)};
    if (words >> reading.sensor >> reading.celsius && words.eof()) return reading;
    return arrow::Status::Invalid("expected SENSOR CELSIUS");
  }

  arrow::Result<std::optional<std::string>> Serialize(const SerdeContext& /*context*/,
                                                      const Reading& reading) const override {
    return reading.sensor + " " + std::to_string(reading.celsius);
  }
};

arrow::Result<Topology> Readings(const std::string& topic) {
  ARROW_ASSIGN_OR_RAISE(const auto bridge,
                        JsonBridge<Reading>::Make({arrow::field("sensor", arrow::utf8()),
                                                   arrow::field("celsius", arrow::float64())}));
  const RowCodec codec = MakeRowCodec<Reading>(std::make_shared<ReadingSerde>(), bridge);

  Topology topology;
  const Node raw = topology.AddSource("raw", {.topics = {topic}, .decoder = codec.decoder});
  const std::string sql = "SELECT sensor, celsius * 9 / 5 + 32 AS fahrenheit FROM raw";
  ARROW_ASSIGN_OR_RAISE(const Node view, AddView(topology, "converted", sql, {{"raw", raw}}));
  topology.AddSink("readings", TableSink{.table = "readings"}, view);
  return topology;
}

arrow::Status Run(const ClientOptions& client, const std::string& topic, const LakeOptions& where) {
  ARROW_ASSIGN_OR_RAISE(const Topology topology, Readings(topic));
  const std::string name = topic + "-to-lake";
  ARROW_ASSIGN_OR_RAISE(const auto cluster, MakeCluster(client));
  ARROW_ASSIGN_OR_RAISE(const auto consumer, MakeConsumer(client, {.group = name}));

  ThreadPool pool(ThreadPool::DefaultThreads());
  ARROW_ASSIGN_OR_RAISE(const auto lake, Lake::OpenOrCreate(where));
  ARROW_ASSIGN_OR_RAISE(const auto committer,
                        MakeLakeCommitter(lake, {.pipeline = name, .pool = &pool}));
  const RunnerOptions options{.until_end = true, .lake_id = lake->id(), .pool = &pool};
  ARROW_ASSIGN_OR_RAISE(const auto runner,
                        Runner::Make(topology, *cluster, *consumer, *committer, options));
  return runner->Run(std::stop_token());
}

}  // namespace

int main(int argc, char** argv) {
  const arrow::Status status =
      argc == 5 ? Run({.brokers = argv[1]}, argv[2], {.catalog = argv[3], .data = argv[4]})
                : arrow::Status::Invalid("usage: readings BROKERS TOPIC sqlite:CATALOG DATA");
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
