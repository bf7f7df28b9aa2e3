#pragma once

#include <memory>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/base/waiter.h"
#include "tailrace/record/sink.h"
#include "tailrace/topology/topology.h"
#include "topology/job.h"

namespace tailrace {

/// Whether the node is a table sink whose rows stand for records, one key each: their tombstones,
/// deletes and truncates apply to it. Other keyed sinks just upsert the rows that they get.
bool FollowsRecords(const Topology& topology, int node);

/// Turns the records of one source, and the rows made of them, into changes to one keyed table.
class KeyedFeed {
 public:
  /// All must outlive it.
  KeyedFeed(const Topology& topology, int source, int node, Sink& table, Waiter& waiter);

  /// Delivers the job's rows for this sink, and its deletes, in the order of their records.
  /// `rekeyed` says whether a row of this partition has had a key other than its record's. Returns
  /// the same, afterwards.
  arrow::Result<bool> Deliver(Job& job, bool rekeyed);

  /// Notes it in both, if they feed one table.
  void Meet(KeyedFeed& other) {
    if (this != &other && &table_ == &other.table_) shares_table_ = other.shares_table_ = true;
  }

 private:
  class Delivery;

  /// The source's column that each of `output` copies, or "".
  arrow::Result<std::vector<std::string>> OriginsOf(const std::shared_ptr<arrow::Schema>& decoded,
                                                    const arrow::Schema& output) const;

  const Topology& topology_;
  const int source_;
  const int node_;
  const TableSink& sink_;
  Sink& table_;
  Waiter& waiter_;
  const std::vector<bool> ancestors_;
  std::shared_ptr<const KeyReader> key_reader_;
  /// A change stream's has no columns until a record's key has named some.
  Keying keying_;
  bool shares_table_ = false;
  /// Of the last rows. Deletes take their keys' types from it.
  std::shared_ptr<arrow::Schema> columns_;
};

}  // namespace tailrace
