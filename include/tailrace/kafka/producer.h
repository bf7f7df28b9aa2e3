#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include <arrow/result.h>

#include "tailrace/kafka/client_options.h"
#include "tailrace/kafka/consumer.h"
#include "tailrace/record/records.h"

namespace tailrace {

/// Writes records, choosing partitions as Java's producer does. One thread at a time may call it.
///
/// A retryable failure asks for the same call again. After any other, call `Abort`.
class Producer {
 public:
  virtual ~Producer() = default;

  virtual bool transactional() const = 0;

  /// Prepares for a topic with this `max.message.bytes`, and returns the most that the key, value
  /// and encoded headers of one record may take. Stale if what is queued was batched too large.
  virtual arrow::Result<int64_t> FitTopic(int64_t max_message_bytes) = 0;

  /// Queues `records` for the topic and partition that their origin names, and waits only while
  /// the queue is full. A transactional producer opens a transaction if none is open.
  virtual arrow::Status Send(const Records& records) = 0;

  /// Waits until the broker has acknowledged everything sent. Fails if it refused any.
  virtual arrow::Status Flush() = 0;

  /// Commits the transaction together with a group's offsets. Transactional producers only.
  virtual arrow::Status Commit(const GroupOffsets& offsets, const Membership& membership) = 0;

  /// Drops what is queued, aborts the transaction if any, and makes the producer usable again.
  virtual arrow::Status Abort() = 0;
};

struct ProducerOptions {
  /// Empty for a producer without transactions. No two running producers may share one.
  std::string transactional_id;
  /// How long a dead producer's transaction holds up committed readers.
  int64_t transaction_timeout_ms = 10'000;
};

/// A failure is a configuration fault.
arrow::Result<std::unique_ptr<Producer>> MakeProducer(const ClientOptions& client,
                                                      const ProducerOptions& options = {});

}  // namespace tailrace
