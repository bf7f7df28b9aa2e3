#include "topology/flow.h"

#include <algorithm>
#include <numeric>

#include <arrow/record_batch.h>
#include <fmt/format.h>

#include "base/blame.h"
#include "base/byte_buffer.h"
#include "base/text.h"
#include "ops/take.h"
#include "record/types.h"
#include "state/blob.h"
#include "tailrace/base/status.h"
#include "tailrace/record/metadata.h"
#include "topology/event_time.h"
#include "topology/graph.h"
#include "topology/placement.h"
#include "topology/reject_names.h"
#include "topology/result_writer.h"
#include "topology/run_nodes.h"
#include "topology/table_feed.h"

namespace tailrace {
namespace {

using BatchPtr = std::shared_ptr<arrow::RecordBatch>;

/// Beyond this a combiner gains little, and takes memory that state could use.
constexpr int64_t kMaxCombinerBytes = 32 << 20;

arrow::Result<BatchPtr> WithRowNumbers(const arrow::RecordBatch& rows) {
  ByteBuffer numbers;
  numbers.Resize(rows.num_rows() * 8);
  std::iota(numbers.as<int64_t>(), numbers.as<int64_t>() + rows.num_rows(), 0);
  return rows.AddColumn(rows.num_columns(), HiddenFields()[2],
                        std::make_shared<arrow::Int64Array>(rows.num_rows(), numbers.Finish()));
}

bool IsRootOf(const Exchange& exchange, const std::string& topic) {
  return std::ranges::any_of(
      exchange.roots, [&](const Source& root) { return TopicMatcher::Make(root)->Matches(topic); });
}

}  // namespace

/// One call's emitter.
class Flow::Results final : public Emitter {
 public:
  Results(Flow& flow, int node, const Place& place)
      : flow_(flow), node_(node), place_(place), onward_(Untraced(place.origin)) {}

  /// `given` is what the processor gets of `whole`.
  void Trace(BatchPtr given, BatchPtr whole) {
    given_ = std::move(given);
    whole_ = std::move(whole);
  }
  /// Keeps everything back until `Release`.
  void Hold() { held_.emplace(); }
  arrow::Status Release() {
    for (const auto& step : *std::exchange(held_, std::nullopt)) ARROW_RETURN_NOT_OK(step());
    return arrow::Status::OK();
  }
  /// The first failure downstream.
  const arrow::Status& failure() const { return failure_; }

  arrow::Status Emit(const BatchPtr& rows) override {
    const StatefulPlan& plan = *flow_.nodes_[node_].plan;
    if (!rows || rows->num_columns() != plan.output->num_fields() || !rows->Validate().ok()) {
      return ConfigFault("it emitted a batch that is not valid, or not of its plan's output");
    }
    if (rows->num_rows() == 0) return arrow::Status::OK();
    return Run([this, rows, changing = plan.changing] {
      return changing ? flow_.EmitChanges(node_, rows, onward_)
                      : flow_.Forward(node_, rows, onward_);
    });
  }

  arrow::Status Delete(const BatchPtr& keys) override {
    const StatefulPlan& plan = *flow_.nodes_[node_].plan;
    if (!keys || !plan.changing || keys->num_columns() != std::ssize(plan.key)) {
      return ConfigFault("it deleted something other than keys of a changing plan");
    }
    return Run([this, keys] {
      for (const int sink : flow_.nodes_[node_].sinks) {
        ARROW_RETURN_NOT_OK(flow_.Delete(sink, keys, onward_));
      }
      return arrow::Status::OK();
    });
  }

  arrow::Status Reject(const BatchPtr& rows, const Faults& faults) override {
    return Run([this, rows, faults] {
      BadRows bad(rows == given_ ? place_.records : onward_.records);
      for (const auto& fault : faults) {
        bad.AddRow(rows == given_ ? *whole_ : *rows, fault.index, fault.reason,
                   faults.detail(fault));
      }
      return flow_.Reject(node_, bad);
    });
  }

 private:
  arrow::Status Run(std::function<arrow::Status()> step) {
    if (held_) {
      held_->push_back(std::move(step));
    } else if (failure_.ok()) {
      failure_ = step();
    }
    return failure_;
  }

  Flow& flow_;
  int node_;
  const Place& place_;
  Place onward_;
  BatchPtr given_;
  BatchPtr whole_;
  std::optional<std::vector<std::function<arrow::Status()>>> held_;
  arrow::Status failure_;
};

Flow::Place Flow::Untraced(TopicPartition origin) {
  static const Records::Columns none = RecordsBuilder().Finish({}).columns();
  Records records(origin, none);
  return {std::move(origin), std::move(records)};
}

arrow::Status Flow::Deliver(const Job& job) {
  const Place place{job.input.origin(), job.input};
  for (const Job::Handoff& handoff : job.handoffs) {
    ARROW_RETURN_NOT_OK(Push({handoff.node, handoff.input}, handoff.rows, place));
  }
  for (const Message& message : job.messages) {
    ARROW_RETURN_NOT_OK(Receive(job.feeds[0].source, message, Untraced(place.origin)));
  }
  return arrow::Status::OK();
}

arrow::Status Flow::Receive(int source, const Message& message, const Place& place) {
  const Exchange& exchange = *RoleOf<Source>(entry(source))->exchange;
  if (!exchange.plan) return Forward(source, message.rows, place);
  const int node = nodes_[source].children[0].node;
  if (message.rows) {
    nodes_[source].rows += message.rows->num_rows();
    // By position, since an edit that renames a column leaves the state as it is.
    const auto& schema = exchange.schemas[message.input];
    const auto alike = [](const auto& left, const auto& right) {
      return left->type()->Equals(*right->type());
    };
    if (!std::ranges::equal(schema->fields(), message.rows->schema()->fields(), alike)) {
      return arrow::Status::Invalid(place.origin.ToString(), " has rows of other columns than ",
                                    Describe(entry(node)), " takes. Stop every copy of ",
                                    "the pipeline that runs another query");
    }
    return Admit(
        {node, message.input},
        arrow::RecordBatch::Make(schema, message.rows->num_rows(), message.rows->column_data()),
        place);
  }
  ARROW_ASSIGN_OR_RAISE(Instance * instance, InstanceFor(node, place));
  OriginsProgress& heard = instance->saved.heard[message.input];
  for (const auto& [topic, partitions] : message.origins) {
    std::vector<Progress>& known = heard[topic];
    known.resize(std::max(known.size(), partitions.size()));
    std::ranges::transform(partitions, known, known.begin(), Greatest);
    if (partitions.empty()) heard.erase(topic);
  }
  // The sender may only not know of a topic yet; but one that an edit has taken away is gone.
  std::erase_if(heard, [&](const auto& known) {
    return !message.origins.contains(known.first) && !IsRootOf(exchange, known.first);
  });
  // At once, or a batch of many windows' rows would be held whole.
  return Advance(place.origin.partition);
}

arrow::Status Flow::Forward(int node, const BatchPtr& rows, const Place& place) {
  nodes_[node].rows += rows->num_rows();
  for (const Edge edge : nodes_[node].children) ARROW_RETURN_NOT_OK(Push(edge, rows, place));
  return arrow::Status::OK();
}

arrow::Status Flow::Push(Edge edge, const BatchPtr& rows, const Place& place) {
  const int node = edge.node;
  if (rows->num_rows() == 0) return arrow::Status::OK();
  if (IsSink(entry(node))) nodes_[node].rows += rows->num_rows();
  if (nodes_[node].plan) return Admit(edge, rows, place);
  if (IsSink(entry(node))) return Write(node, rows, /*deletes=*/false, place);
  if (RoleOf<Merge>(entry(node))) return Forward(node, rows, place);
  ARROW_ASSIGN_OR_RAISE(const auto* processors, parts_.processors(place.origin.partition));
  arrow::RecordBatchVector results;
  BadRows bad(place.records);
  const int64_t half = rows->num_rows() / 2;
  const arrow::Status status =
      Bisect(*(*processors)[node], rows, results, bad, /*may_split=*/half > 0);
  if (status.IsCapacityError() && half > 0) {
    ARROW_RETURN_NOT_OK(Push(edge, rows->Slice(0, half), place));
    return Push(edge, rows->Slice(half), place);
  }
  if (!status.ok()) return At(Describe(entry(node)), status);
  ARROW_RETURN_NOT_OK(Reject(node, bad));
  for (const BatchPtr& result : results) ARROW_RETURN_NOT_OK(Forward(node, result, place));
  return arrow::Status::OK();
}

arrow::Result<BatchPtr> Flow::Prune(Edge edge, const arrow::RecordBatch& rows) const {
  const auto& schema = nodes_[edge.node].inputs[edge.input];
  arrow::ArrayDataVector columns;
  for (const auto& field : schema->fields()) {
    const int index = rows.schema()->GetFieldIndex(field->name());
    if (index < 0 || !rows.schema()->field(index)->type()->Equals(*field->type())) {
      return ConfigFault(fmt::format(
          "{}: its state needs column {} to be {}, and now it is {}. Declare the source's columns",
          Describe(nodes_[edge.node].shown), Quoted(field->name()), SqlTypeName(*field->type()),
          index < 0 ? "missing" : SqlTypeName(*rows.schema()->field(index)->type())));
    }
    columns.push_back(rows.column_data(index));
  }
  return arrow::RecordBatch::Make(schema, rows.num_rows(), std::move(columns));
}

/// Lets the rows that are on time into a stateful node, a combiner or a repartition.
arrow::Status Flow::Admit(Edge edge, const BatchPtr& rows, const Place& place) {
  NodeState& node = nodes_[edge.node];
  const bool writes = IsSink(entry(edge.node));
  BadRows bad(place.records);
  BatchPtr whole = rows;
  BatchPtr taken = rows;
  if (!node.inputs.empty()) {
    ARROW_ASSIGN_OR_RAISE(taken, Prune(edge, *rows));
  }
  if (node.plan->timed && !node.inputs.empty()) {
    const auto before = ProgressAt(entry(edge.node).parents[edge.input], place.origin);
    int64_t watermark_us = WatermarkFor(*node.plan, before.value_or(Progress()));
    if (!writes) {
      ARROW_ASSIGN_OR_RAISE(const Instance* instance, InstanceFor(edge.node, place));
      watermark_us = std::max(watermark_us, instance->saved.watermark_us);
    }
    auto kept = RowsOnTime(*node.plan, *rows, watermark_us, bad);
    ARROW_RETURN_NOT_OK(At(Describe(node.shown), kept.status()));
    if (*kept) {
      whole = KeepRows(rows, **kept);
      taken = KeepRows(taken, **std::move(kept));
    }
  }
  if (writes) {
    for (NodeState& input : nodes_) {
      if (input.plan == node.plan) input.unannounced_rows += rows->num_rows();
    }
    ARROW_ASSIGN_OR_RAISE(ExchangeWriter * writer, WriterOf(edge.node));
    BadRows unsent(Untraced(place.origin).records);
    ARROW_RETURN_NOT_OK(writer->Add(taken, unsent));
    ARROW_RETURN_NOT_OK(Reject(edge.node, unsent));
  }
  ARROW_RETURN_NOT_OK(Reject(edge.node, bad));
  if (writes || taken->num_rows() == 0) return arrow::Status::OK();
  return careful_ && node.plan->blames_rows ? Halve(edge, taken, whole, place)
                                            : Process(edge, taken, whole, place);
}

arrow::Status Flow::Call(int node, Instance& instance, Results& results,
                         const std::function<arrow::Status()>& call) {
  instance.changed = true;
  const arrow::Status status = Catching(call);
  ARROW_RETURN_NOT_OK(results.failure());
  if (!status.ok()) return At(Describe(nodes_[node].shown), status);
  return Weigh(instance);
}

arrow::Status Flow::Process(Edge edge, const BatchPtr& rows, const BatchPtr& whole,
                            const Place& place) {
  ARROW_ASSIGN_OR_RAISE(Instance * instance, InstanceFor(edge.node, place));
  StatefulProcessor& processor = *instance->processor;
  Results results(*this, edge.node, place);
  results.Trace(rows, whole);
  return Call(edge.node, *instance, results, [&] {
    arrow::Status status = Catching([&] { return processor.Process(edge.input, rows, results); });
    if (status.ok() && combines(edge.node) && processor.state_bytes() > CombinerLimit()) {
      return processor.Flush(results);
    }
    if (status.ok() || !results.failure().ok() || !nodes_[edge.node].plan->blames_rows ||
        !IsRowsFault(status)) {
      return status;
    }
    suspect_ = true;
    return Stale("it failed on a batch, whose rows will be tried apart: " + status.message());
  });
}

int64_t Flow::CombinerLimit() const {
  return std::min(kMaxCombinerBytes, parts_.budget ? parts_.budget->limit_bytes() / 8 : INT64_MAX);
}

arrow::Status Flow::Halve(Edge edge, const BatchPtr& rows, const BatchPtr& whole,
                          const Place& place) {
  ARROW_ASSIGN_OR_RAISE(Instance * instance, InstanceFor(edge.node, place));
  Results results(*this, edge.node, place);
  results.Trace(rows, whole);
  results.Hold();
  arrow::Status tried;
  ARROW_RETURN_NOT_OK(Call(edge.node, *instance, results, [&] {
    BlobWriter copy;
    instance->needs_full = true;
    ARROW_RETURN_NOT_OK(instance->processor->Checkpoint(
        /*full=*/true, std::bind_front(&BlobWriter::AddBatch, &copy)));
    copy.AddEnd(instance->saved.watermark_us);
    tried = Catching([&] { return instance->processor->Process(edge.input, rows, results); });
    if (tried.ok() || !IsRowsFault(tried)) return tried;
    ARROW_ASSIGN_OR_RAISE(instance->processor,
                          nodes_[edge.node].plan->instantiate(place.origin.partition));
    return ReadBlob(copy.Finish(""), RestoreInto(*instance->processor));
  }));
  if (tried.ok()) return results.Release();
  const int64_t half = rows->num_rows() / 2;
  if (half == 0) {
    BadRows bad(place.records);
    bad.AddRow(*whole, 0, Reason::kOperatorFailed, tried.message());
    return Reject(edge.node, bad);
  }
  ARROW_RETURN_NOT_OK(Halve(edge, rows->Slice(0, half), whole->Slice(0, half), place));
  return Halve(edge, rows->Slice(half), whole->Slice(half), place);
}

BlobVisitor RestoreInto(StatefulProcessor& processor) {
  return {std::bind_front(&StatefulProcessor::Restore, &processor),
          std::bind_front(&StatefulProcessor::Restored, &processor)};
}

/// A row that does not reach a sink takes its key's last result away.
arrow::Status Flow::EmitChanges(int node, const BatchPtr& rows, const Place& place) {
  for (const int sink : nodes_[node].sinks) nodes_[sink].reached.assign(rows->num_rows(), false);
  ARROW_ASSIGN_OR_RAISE(const BatchPtr numbered, WithRowNumbers(*rows));
  ARROW_RETURN_NOT_OK(Forward(node, numbered, place));
  for (const int sink : nodes_[node].sinks) {
    std::vector<int32_t> dropped;
    for (int32_t row = 0; row < rows->num_rows(); ++row) {
      if (!nodes_[sink].reached[row]) dropped.push_back(row);
    }
    if (dropped.empty()) continue;
    std::vector<int> key;
    for (const std::string& name : nodes_[node].plan->key) {
      key.push_back(rows->schema()->GetFieldIndex(name));
    }
    ARROW_ASSIGN_OR_RAISE(const BatchPtr keys, rows->SelectColumns(key));
    ARROW_RETURN_NOT_OK(Delete(sink, KeepRows(keys, std::move(dropped)), place));
  }
  return arrow::Status::OK();
}

arrow::Status Flow::Delete(int sink, const BatchPtr& keys, const Place& place) {
  if (keys->num_rows() == 0) return arrow::Status::OK();
  arrow::FieldVector fields = keys->schema()->fields();
  for (size_t index = 0; index < fields.size(); ++index) {
    fields[index] = fields[index]->WithName(nodes_[sink].facts.key[index]);
  }
  return Write(sink,
               arrow::RecordBatch::Make(arrow::schema(std::move(fields)), keys->num_rows(),
                                        keys->column_data()),
               /*deletes=*/true, place);
}

arrow::Status Flow::Write(int sink, const BatchPtr& rows, bool deletes, const Place& place) {
  NodeState& node = nodes_[sink];
  if (!deletes && !node.reached.empty()) {
    const auto numbers = std::dynamic_pointer_cast<arrow::Int64Array>(
        rows->GetColumnByName(std::string(kChangeColumn)));
    if (!numbers) node.reached.assign(node.reached.size(), true);
    for (int64_t row = 0; numbers && row < numbers->length(); ++row) {
      node.reached.at(numbers->Value(row)) = true;
    }
  }
  BadRows bad(place.records);
  const auto write = [&] {
    if (const auto* topic = RoleOf<TopicSink>(entry(sink))) {
      return WriteResults(*topic, node.facts, rows, deletes, parts_.outputs, bad, tally_);
    }
    ARROW_ASSIGN_OR_RAISE(const BatchPtr marked,
                          deletes ? AsDeletes(*rows) : arrow::Result(WithoutHidden(rows)));
    if (const auto* table = RoleOf<TableSink>(entry(sink))) {
      return WriteResults(*table, marked, parts_.outputs, bad, tally_);
    }
    ARROW_ASSIGN_OR_RAISE(ExchangeWriter * writer, WriterOf(sink));
    return writer->Forward(marked, place.origin.partition, bad);
  };
  if (auto status = write(); !status.ok()) return At(Describe(node.shown), status);
  return Reject(sink, bad);
}

arrow::Status Flow::Reject(int node, BadRows& bad) {
  const NodeState& at = nodes_[node];
  for (Rejects& rejects : bad.Finish("")) {
    rejects.node = NameInRejects(parts_.topology, at.shown);
    ARROW_RETURN_NOT_OK(parts_.policy.Apply(*at.source, at.shown, rejects, parts_.outputs, tally_));
  }
  return arrow::Status::OK();
}

arrow::Status Flow::AdvanceInstance(int node, int32_t partition, Instance& instance,
                                    const Progress& input) {
  const StatefulPlan& plan = *nodes_[node].plan;
  const int64_t watermark_us = WatermarkFor(plan, input);
  if (plan.timed && watermark_us > instance.saved.watermark_us) {
    const Place place = PlaceOf(node, partition);
    Results results(*this, node, place);
    ARROW_RETURN_NOT_OK(Call(node, instance, results,
                             [&] { return instance.processor->Advance(watermark_us, results); }));
  }
  // Only now, since what it has just emitted is not late.
  instance.saved.watermark_us = std::max(instance.saved.watermark_us, watermark_us);
  if (instance.saved.watermark_us != kNoWatermark) {
    instance.output.watermark_us = instance.saved.watermark_us - plan.output_delay_us;
  }
  if (input.drained_us != kNoWatermark) {
    instance.output.drained_us = ClosedBy(plan, input.drained_us) - 1;
  }
  return arrow::Status::OK();
}

arrow::Status Flow::Flush() {
  for (int node = 0; node < std::ssize(nodes_); ++node) {
    for (auto& [partition, instance] : nodes_[node].instances) {
      if (!instance.changed) continue;
      const Place place = PlaceOf(node, partition);
      Results results(*this, node, place);
      ARROW_RETURN_NOT_OK(
          Call(node, instance, results, [&] { return instance.processor->Flush(results); }));
    }
    if (nodes_[node].plan && IsSink(entry(node))) {
      ARROW_RETURN_NOT_OK(Announce(node, /*flushed=*/true));
    }
  }
  return arrow::Status::OK();
}

}  // namespace tailrace
