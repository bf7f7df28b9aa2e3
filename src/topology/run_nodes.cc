#include "topology/run_nodes.h"

#include <algorithm>
#include <numeric>

#include <arrow/record_batch.h>

#include "base/blame.h"
#include "tailrace/base/status.h"
#include "tailrace/record/metadata.h"
#include "topology/event_time.h"
#include "topology/graph.h"
#include "topology/reject_names.h"
#include "topology/row_counts.h"
#include "topology/table_feed.h"

namespace tailrace {
namespace {

using BatchPtr = std::shared_ptr<arrow::RecordBatch>;

arrow::Result<arrow::RecordBatchVector> Concatenate(arrow::RecordBatchVector batches) {
  if (batches.size() < 2) return batches;
  std::shared_ptr<arrow::Schema> schema = batches[0]->schema();
  for (const BatchPtr& batch : batches) {
    ARROW_ASSIGN_OR_RAISE(schema, MergedSchema(*schema, *batch->schema()));
  }
  for (BatchPtr& batch : batches) {
    batch = arrow::RecordBatch::Make(schema, batch->num_rows(), batch->column_data());
  }
  ARROW_ASSIGN_OR_RAISE(BatchPtr merged, arrow::ConcatenateRecordBatches(batches));
  return arrow::RecordBatchVector{std::move(merged)};
}

/// `count_rows` gives those that have come to the node, and is called only if some are bad.
void AddCountedRejects(const Topology& topology, const Job::Exit& exit, BadRows& bad, Job& job,
                       const std::function<RowCounts()>& count_rows) {
  for (Rejects& rejects : bad.Finish("")) {
    rejects.node = NameInRejects(topology, topology.entries()[exit.node]);
    MarkPartlyRefused(count_rows(), rejects);
    job.rejects.push_back({exit, std::move(rejects)});
  }
}

class NodeRunner {
 public:
  NodeRunner(const Topology& topology, int64_t now_us, Job& job)
      : topology_(topology), now_us_(now_us), job_(job), flows_(topology.entries().size()) {}

  arrow::Status Run(const std::vector<bool>& ordered) {
    for (const Job::Feed& feed : job_.feeds) {
      flows_[feed.source].feed = &feed;
      if (feed.decoded.faults.empty()) continue;
      job_.rejects.push_back(
          {{feed.source, &feed}, {entry(feed.source).name, job_.input, feed.decoded.faults}});
    }
    for (int node = 0; node < std::ssize(flows_); ++node) {
      const arrow::Status status = ordered[node] ? HandOff(node, ordered) : RunNode(node);
      if (!status.ok()) return At(Describe(entry(node)), status);
    }
    CountRows();
    return arrow::Status::OK();
  }

 private:
  struct Flow {
    const Job::Feed* feed = nullptr;  ///< Null if the job does not reach the node.
    arrow::RecordBatchVector batches;
  };

  const Topology::Entry& entry(int node) const { return topology_.entries()[node]; }

  void CountRows() {
    std::vector<int64_t>& rows = job_.rows_by_node;
    rows.assign(flows_.size(), 0);
    for (size_t node = 0; node < rows.size(); ++node) {
      for (const BatchPtr& batch : flows_[node].batches) rows[node] += batch->num_rows();
    }
    for (const Job::Feed& feed : job_.feeds) {
      if (RoleOf<Source>(entry(feed.source))->exchange) continue;
      rows[feed.source] = feed.decoded.rows ? feed.decoded.rows->num_rows() : job_.input.size();
    }
    for (const Job::TableRows& output : job_.tables) rows[output.node] += output.rows->num_rows();
    for (const Job::TopicOutput& output : job_.topics) rows[output.node] += output.records.size();
  }

  /// A source's batch gets its metadata only when a node asks for it here.
  arrow::Result<arrow::RecordBatchVector> BatchesOf(int node) {
    Flow& flow = flows_[node];
    if (!flow.feed || flow.feed->source != node || !flow.batches.empty()) return flow.batches;
    const Decoded& decoded = flow.feed->decoded;
    if (decoded.rows->num_rows() == 0) return flow.batches;
    std::vector<int> payload(flow.feed->schema->num_fields());  // Without the marks of absence.
    std::ranges::iota(payload, 0);
    ARROW_ASSIGN_OR_RAISE(const BatchPtr rows, decoded.rows->SelectColumns(payload));
    ARROW_ASSIGN_OR_RAISE(flow.batches.emplace_back(),
                          WithMetadata(*rows, job_.input, decoded.record_of_row));
    if (const auto& time = RoleOf<Source>(entry(node))->time) {
      ARROW_ASSIGN_OR_RAISE(Stamped stamped, StampTime(*time, *flow.batches[0], now_us_));
      flow.batches[0] = std::move(stamped.rows);
      job_.latest_us[node] = stamped.latest_us;
    }
    return flow.batches;
  }

  arrow::Status HandOff(int node, const std::vector<bool>& ordered) {
    const std::vector<int>& parents = entry(node).parents;
    for (int input = 0; input < std::ssize(parents); ++input) {
      if (ordered[parents[input]]) continue;
      ARROW_ASSIGN_OR_RAISE(const auto batches, BatchesOf(parents[input]));
      for (const BatchPtr& batch : batches) job_.handoffs.push_back({node, input, batch});
    }
    return arrow::Status::OK();
  }

  arrow::Status RunNode(int node) {
    const std::vector<int>& parents = entry(node).parents;
    const auto reached =
        std::ranges::find_if(parents, [&](int parent) { return flows_[parent].feed != nullptr; });
    if (reached == parents.end()) return arrow::Status::OK();
    const Job::Exit exit{node, flows_[*reached].feed};
    flows_[node].feed = exit.feed;

    if (const auto* sink = RoleOf<PassThroughSink>(entry(node))) {
      job_.topics.push_back({exit, {Records({sink->topic, kAnyPartition}, job_.input.columns())}});
      return arrow::Status::OK();
    }
    const auto* table = RoleOf<TableSink>(entry(node));
    if (table && *reached == exit.feed->source) return StoreDecoded(*table, exit);

    arrow::RecordBatchVector input;
    for (const int parent : parents) {
      ARROW_ASSIGN_OR_RAISE(const auto batches, BatchesOf(parent));
      input.append_range(batches);
    }
    BadRows bad(job_.input);
    if (table) {
      for (const BatchPtr& batch : input) ARROW_RETURN_NOT_OK(Store(*table, exit, batch, bad));
    } else if (const auto* sink = RoleOf<TopicSink>(entry(node))) {
      ARROW_ASSIGN_OR_RAISE(TopicRecords records, EncodeForTopic(*sink, job_.input, input, bad));
      job_.topics.push_back({exit, std::move(records)});
    } else if (RoleOf<Merge>(entry(node))) {
      ARROW_ASSIGN_OR_RAISE(flows_[node].batches, Concatenate(input));
    } else {
      for (const BatchPtr& batch : input) {
        ARROW_RETURN_NOT_OK(Bisect(*(*job_.processors)[node], batch, flows_[node].batches, bad,
                                   /*may_split=*/job_.input.size() > 1));
      }
    }
    AddCountedRejects(topology_, exit, bad, job_, [&] { return RowsIn(input); });
    return arrow::Status::OK();
  }

  arrow::Status StoreDecoded(const TableSink& sink, const Job::Exit& exit) {
    const Decoded& decoded = exit.feed->decoded;
    if (decoded.rows->num_rows() == 0) return arrow::Status::OK();
    if (!sink.metadata) {
      if (const auto rows = RowsForTable(sink, decoded.rows); rows.ok()) {
        job_.tables.push_back({exit, *rows, nullptr});
        return arrow::Status::OK();
      }
    }
    ARROW_ASSIGN_OR_RAISE(const BatchPtr batch,
                          WithMetadata(*decoded.rows, job_.input, decoded.record_of_row));
    BadRows bad(job_.input);
    ARROW_RETURN_NOT_OK(Store(sink, exit, batch, bad));
    AddCountedRejects(topology_, exit, bad, job_, [&] { return RowsIn({batch}); });
    return arrow::Status::OK();
  }

  arrow::Status Store(const TableSink& sink, const Job::Exit& exit, const BatchPtr& batch,
                      BadRows& bad) {
    return ForEachStorable(sink, batch, bad, [&](const BatchPtr& rows, const BatchPtr& whole) {
      job_.tables.push_back({exit, rows, whole});
      return arrow::Status::OK();
    });
  }

  const Topology& topology_;
  int64_t now_us_;
  Job& job_;
  std::vector<Flow> flows_;
};

}  // namespace

arrow::Status Bisect(Processor& processor, const BatchPtr& batch, arrow::RecordBatchVector& forward,
                     BadRows& bad, bool may_split) {
  arrow::RecordBatchVector results;
  arrow::Status status = Catching([&] { return processor.Process(batch, results); });
  if (status.ok()) {
    for (BatchPtr& result : results) {
      if (!result) return ConfigFault("it forwarded a null batch");
      if (const arrow::Status valid = result->Validate(); !valid.ok()) {
        return ConfigFault("it forwarded an invalid batch: " + valid.message());
      }
      forward.push_back(std::move(result));
    }
    return status;
  }
  const int64_t rows = batch->num_rows();
  if (!IsRowsFault(status) || rows == 0 || (may_split && status.IsCapacityError())) return status;
  if (rows == 1) {
    bad.AddRow(*batch, 0, Reason::kOperatorFailed, status.message());
    return arrow::Status::OK();
  }
  ARROW_RETURN_NOT_OK(Bisect(processor, batch->Slice(0, rows / 2), forward, bad));
  return Bisect(processor, batch->Slice(rows / 2), forward, bad);
}

arrow::Status RunNodes(const Topology& topology, const std::vector<bool>& ordered, int64_t now_us,
                       Job& job) {
  return NodeRunner(topology, now_us, job).Run(ordered);
}

void AddRejects(const Topology& topology, const Job::Exit& exit, BadRows& bad, Job& job) {
  AddCountedRejects(topology, exit, bad, job, [&] { return RowsAtSink(job, exit.node); });
}

}  // namespace tailrace
