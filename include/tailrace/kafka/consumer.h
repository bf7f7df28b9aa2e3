#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "tailrace/kafka/client_options.h"
#include "tailrace/kafka/cluster.h"
#include "tailrace/record/records.h"

namespace tailrace {

/// Progress in one partition.
struct Fetched {
  /// May be empty: transaction markers and aborted records take offsets too.
  Records records;
  int64_t next_offset = 0;
  /// Nothing further could be read at the time.
  bool at_end = false;
};

/// The group waits until the consumer answers: `Assign` for kAssigned, else `Unassign`.
struct Rebalance {
  enum class Kind : uint8_t {
    kAssigned,
    kRevoked,  ///< Still ours until we answer, so work may be committed.
    kLost,     ///< Someone else may have them already.
  };

  Kind kind;
  std::vector<TopicPartition> partitions;
};

struct Polled {
  std::vector<Fetched> batches;
  /// If set, there are no batches. It is repeated until it is answered.
  std::optional<Rebalance> rebalance;
};

/// Proof that a consumer belongs to its group's present generation. Opaque.
struct Membership;

/// Reads committed records a batch at a time. One thread owns it.
class Consumer {
 public:
  /// Leaves the group.
  virtual ~Consumer() = default;

  virtual const std::string& group() const = 0;

  /// Joins the group, or changes the topics asked for.
  virtual arrow::Status Subscribe(const std::vector<std::string>& topics) = 0;
  /// Gives up every partition, through a rebalance, and joins again.
  virtual arrow::Status Rejoin() = 0;

  /// Waits up to `timeout_ms` for records, then returns all that have been fetched. Fetching stops
  /// while a bounded number of bytes wait. An offset out of range is an IndexError.
  virtual arrow::Result<Polled> Poll(int64_t timeout_ms) = 0;
  /// Keeps our place in the group without taking records.
  virtual arrow::Result<std::optional<Rebalance>> PollGroup() = 0;

  /// Starts reading partitions: in answer to a rebalance, or by hand if never subscribed.
  virtual arrow::Status Assign(const Offsets& starts) = 0;
  virtual arrow::Status Unassign(const std::vector<TopicPartition>& partitions) = 0;
  /// Drops what was fetched from assigned partitions, and reads on from `offsets`.
  virtual arrow::Status Seek(const Offsets& offsets) = 0;

  /// Stops fetching from an assigned partition, until `Seek` names it.
  virtual arrow::Status Pause(const TopicPartition& partition) = 0;

  /// Puts an assigned partition's records off, or takes them again. Unlike `Pause`, it drops
  /// nothing that was fetched, and a few more records may still come.
  virtual void Defer(const TopicPartition& partition, bool deferred) = 0;

  /// Stores the group's offsets, waiting up to `timeout_ms` for the answer. 0 does not wait.
  virtual arrow::Status Commit(const GroupOffsets& offsets, int64_t timeout_ms) = 0;

  /// For a transaction. Stale if the assignment has been lost.
  virtual arrow::Result<std::shared_ptr<const Membership>> membership() = 0;

  /// The partition's high watermark at the last fetch, if there has been one.
  virtual std::optional<int64_t> EndOffset(const TopicPartition& partition) = 0;
};

struct ConsumerOptions {
  std::string group;
  /// Gives equal partition numbers of all topics to one member (`range`), at the price of stopping
  /// every member in a rebalance. Otherwise rebalancing is cooperative.
  bool pair_partitions = false;
  /// A batch ends once it has this many records or bytes.
  int64_t batch_records = 8192;
  int64_t batch_bytes = 1 << 20;
};

/// A failure is a configuration fault.
arrow::Result<std::unique_ptr<Consumer>> MakeConsumer(const ClientOptions& client,
                                                      const ConsumerOptions& options);

}  // namespace tailrace
