#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <arrow/result.h>

#include "lake/table.h"
#include "lake/transaction.h"
#include "tailrace/record/position.h"

namespace tailrace::lake {

/// One owner's hold on a partition, and the position that it believes is stored.
struct Hold {
  int64_t epoch = 0;
  int64_t next_offset = 0;
  /// Tells two commits at one offset apart.
  std::string state;
};

/// What the side tables keep for one stage: its positions, their owners, and its tables. Immutable.
class StageStore {
 public:
  StageStore(std::string pipeline, std::string stage)
      : pipeline_(std::move(pipeline)), stage_(std::move(stage)) {}

  const std::string& pipeline() const { return pipeline_; }

  /// Nothing if the stage has not begun.
  arrow::Result<std::optional<Positions>> Read(Transaction& transaction) const;

  /// Replaces the positions, leaving them with no owner, and forgets the tables.
  arrow::Status Reset(Transaction& transaction, const Positions& positions) const;

  /// Gives partitions to an epoch that the stage has never used, and returns it. Those without a
  /// position get theirs from `beginnings`.
  arrow::Result<int64_t> Claim(Transaction& transaction, const Positions& beginnings) const;

  /// Fenced if the partition has another owner, and stale if it is at another offset.
  arrow::Status Move(Transaction& transaction, const TopicPartition& partition, const Hold& from,
                     const Position& to) const;

  /// Notes that the stage's positions count rows in `table`.
  arrow::Status Remember(Transaction& transaction, const Table& table) const;

  /// Fails if the stage wrote to another table of this name than the one `found` now.
  arrow::Status CheckSameTable(Transaction& transaction, const std::string& name,
                               const std::optional<Table>& found) const;

 private:
  arrow::Result<int64_t> NextEpoch(Transaction& transaction) const;

  std::string pipeline_;
  std::string stage_;
};

}  // namespace tailrace::lake
