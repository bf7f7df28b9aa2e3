#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <arrow/type_fwd.h>

#include "tailrace/codec/codec.h"
#include "tailrace/ops/operator.h"
#include "tailrace/record/records.h"
#include "tailrace/record/rejects.h"
#include "tailrace/topology/tally.h"
#include "topology/exchange.h"
#include "topology/topic_writer.h"

namespace tailrace {

class SourceColumns;

/// One batch of records on its way through a topology. One thread at a time works on it.
struct Job {
  /// A source that reads the batch's topic.
  struct Feed {
    int source;
    SourceColumns* columns;                 ///< Null if nothing needs the records decoded.
    std::shared_ptr<arrow::Schema> schema;  ///< As it was when the job was bound.
    Decoded decoded;
  };

  /// Where something came out: the node, and the feed that reached it.
  struct Exit {
    int node;
    const Feed* feed;
  };

  struct TableRows : Exit {
    std::shared_ptr<arrow::RecordBatch> rows;
    /// The same rows with their metadata. Null if they are the feed's, untouched.
    std::shared_ptr<arrow::RecordBatch> traced;
  };

  struct TopicOutput : Exit, TopicRecords {};

  struct NodeRejects : Exit {
    Rejects rejects;
  };

  /// Rows for one input of a node that runs in order.
  struct Handoff {
    int node;
    int input;
    std::shared_ptr<arrow::RecordBatch> rows;
  };

  Records input;
  Growth growth = Growth::kAsk;
  std::vector<Feed> feeds;
  /// By node; null for all but operators.
  const std::vector<std::unique_ptr<Processor>>* processors = nullptr;

  std::vector<TableRows> tables;
  std::vector<TopicOutput> topics;
  std::vector<NodeRejects> rejects;
  std::vector<Handoff> handoffs;
  /// What the records of an internal topic hold.
  std::vector<Message> messages;
  /// By source: the latest event time of its rows.
  std::map<int, int64_t> latest_us;
  /// By node: the rows that it gave out, or for a sink took in. Not for the ordered nodes.
  std::vector<int64_t> rows_by_node;
  /// The records that have deleted from a table.
  std::vector<int32_t> deleting_records;
  Tally tally;

  bool wants_columns() const {
    for (const Feed& feed : feeds) {
      if (feed.decoded.wants_columns) return true;
    }
    return false;
  }
};

}  // namespace tailrace
