#pragma once

#include <memory>

#include "tailrace/kafka/cluster.h"
#include "tailrace/kafka/consumer.h"
#include "tailrace/kafka/producer.h"

namespace tailrace::kafka {

/// A `substitute` for librdkafka.
class ClientMaker {
 public:
  virtual ~ClientMaker() = default;

  virtual std::unique_ptr<Cluster> MakeCluster() = 0;
  virtual std::unique_ptr<Consumer> MakeConsumer(const ClientOptions& client,
                                                 const ConsumerOptions& options) = 0;
  virtual std::unique_ptr<Producer> MakeProducer(const ProducerOptions& options) = 0;
};

}  // namespace tailrace::kafka
