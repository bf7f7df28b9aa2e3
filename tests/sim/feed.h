#pragma once

#include <memory>
#include <vector>

#include "sim/broker.h"
#include "sim/jobs.h"

namespace tailrace::sim {

/// The application upstream. It sends disordered events, some of them bad, and some in
/// transactions that stay open for a while and may abort.
class Feed {
 public:
  /// Creates the job's topics.
  Feed(Broker& broker, const Job& job);

  void SendSome();
  /// Ends its open transaction, if any.
  void Finish();
  /// Those that were committed, in the order sent.
  const std::vector<Event>& events() const { return events_; }

 private:
  Event NextEvent();

  Broker& broker_;
  World& world_;
  const Job& job_;
  const int64_t keys_;
  int64_t last_id_ = 0;
  std::vector<Event> events_;
  std::shared_ptr<Transaction> transaction_;
  /// How many of `events_` came before it.
  size_t before_transaction_ = 0;
};

}  // namespace tailrace::sim
