// Runs a topology from one topic to another, exactly once, up to the input's present end.

#include <iostream>
#include <string>

#include "orders.h"
#include "tailrace/runtime/kafka_committer.h"
#include "tailrace/runtime/runner.h"

using namespace tailrace;

namespace {

arrow::Status Run(const std::string& brokers, const std::string& input, const std::string& output) {
  ARROW_ASSIGN_OR_RAISE(const Topology topology, LargeOrders(input, output));

  const std::string name = output + "-writer";
  const ClientOptions client{.brokers = brokers};
  ARROW_ASSIGN_OR_RAISE(const auto cluster, MakeCluster(client));
  ARROW_ASSIGN_OR_RAISE(const auto consumer, MakeConsumer(client, {.group = name}));
  ARROW_ASSIGN_OR_RAISE(const auto producer, MakeProducer(client, {.transactional_id = name}));
  ARROW_ASSIGN_OR_RAISE(
      const auto committer,
      MakeKafkaCommitter(*cluster, *consumer, *producer, {.pipeline = name, .client = client}));
  ARROW_ASSIGN_OR_RAISE(const auto runner, Runner::Make(topology, *cluster, *consumer, *committer,
                                                        {.until_end = true}));
  while (!runner->done()) ARROW_RETURN_NOT_OK(runner->RunOnce());

  const Tally tally = runner->metrics().committed;
  std::cout << tally.records_in << " in, " << tally.rows_out << " out, " << tally.rejected
            << " rejected\n";
  return arrow::Status::OK();
}

}  // namespace

int main(int argc, char** argv) {
  const arrow::Status status = argc == 4
                                   ? Run(argv[1], argv[2], argv[3])
                                   : arrow::Status::Invalid("usage: large_orders BROKERS IN OUT");
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
