#pragma once

#include <cstdint>
#include <memory>

#include "kafka/client_maker.h"
#include "sim/broker.h"

namespace tailrace::sim {

/// What a `Membership` points to here.
struct Proof {
  Group* group;
  int64_t member_id;
  int64_t generation;
};

/// While it exists, the library's Kafka clients talk to `broker`.
class Clients final : public kafka::ClientMaker {
 public:
  explicit Clients(Broker& broker);
  ~Clients() override;

  std::unique_ptr<Cluster> MakeCluster() override;
  std::unique_ptr<Consumer> MakeConsumer(const ClientOptions& client,
                                         const ConsumerOptions& options) override;
  std::unique_ptr<Producer> MakeProducer(const ProducerOptions& options) override;

  /// Overrides every producer's own, to keep histories short.
  void set_transaction_timeout_ms(int64_t timeout_ms) { transaction_timeout_ms_ = timeout_ms; }

 private:
  Broker& broker_;
  std::optional<int64_t> transaction_timeout_ms_;
};

}  // namespace tailrace::sim
