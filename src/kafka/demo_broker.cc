#include "tailrace/kafka/demo_broker.h"

#include <librdkafka/rdkafka.h>
#include <librdkafka/rdkafka_mock.h>

#include "base/text.h"
#include "kafka/client.h"

namespace tailrace {

struct DemoBroker::State {
  kafka::Owned<rd_kafka_t, rd_kafka_destroy> host;
  kafka::Owned<rd_kafka_mock_cluster_t, rd_kafka_mock_cluster_destroy> cluster;
};

DemoBroker::DemoBroker(std::unique_ptr<State> state) : state_(std::move(state)) {}
DemoBroker::~DemoBroker() = default;

arrow::Result<std::unique_ptr<DemoBroker>> DemoBroker::Start() {
  auto state = std::make_unique<State>();
  char error[512] = "no loopback port is free";
  rd_kafka_conf_t* conf = rd_kafka_conf_new();
  rd_kafka_conf_set_log_cb(conf, nullptr);
  state->host.reset(rd_kafka_new(RD_KAFKA_PRODUCER, conf, error, sizeof(error)));
  if (state->host) state->cluster.reset(rd_kafka_mock_cluster_new(state->host.get(), 1));
  if (!state->cluster) return arrow::Status::IOError("cannot start the demo's broker: ", error);
  rd_kafka_mock_group_initial_rebalance_delay_ms(state->cluster.get(), 0);
  return std::unique_ptr<DemoBroker>(new DemoBroker(std::move(state)));
}

std::string DemoBroker::address() const {
  return rd_kafka_mock_cluster_bootstraps(state_->cluster.get());
}

arrow::Status DemoBroker::CreateTopic(const std::string& topic, int32_t partitions) {
  const auto code = rd_kafka_mock_topic_create(state_->cluster.get(), topic.c_str(), partitions, 1);
  if (code == RD_KAFKA_RESP_ERR_NO_ERROR) return arrow::Status::OK();
  return arrow::Status::IOError("cannot create topic ", Quoted(topic), ": ",
                                rd_kafka_err2str(code));
}

}  // namespace tailrace
