#pragma once

#include <memory>
#include <string>

#include <arrow/result.h>

#include "tailrace/kafka/cluster.h"
#include "tailrace/kafka/consumer.h"
#include "tailrace/kafka/producer.h"
#include "tailrace/runtime/committer.h"

namespace tailrace {

struct KafkaCommitterOptions {
  /// Is in each dead letter, and names the topics below.
  std::string pipeline;
  /// Default: `<pipeline>-rejects`.
  std::string rejects_topic;
  /// For the consumer that reads positions back.
  ClientOptions client;
  /// Compacted. Default: `<pipeline>-positions`.
  std::string positions_topic;
};

/// Commits records, rejects and positions to Kafka: in one transaction if `producer` is
/// transactional, else at least once, positions after every acknowledgement. `consumer` is the
/// runner's. The clients must outlive the committer, which writes nothing until it is used.
arrow::Result<std::unique_ptr<Committer>> MakeKafkaCommitter(Cluster& cluster, Consumer& consumer,
                                                             Producer& producer,
                                                             KafkaCommitterOptions options);

}  // namespace tailrace
