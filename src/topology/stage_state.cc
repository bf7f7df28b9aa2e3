#include "topology/stage_state.h"

#include <algorithm>
#include <cmath>

#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/record_batch.h>
#include <fmt/format.h>

#include "base/text.h"
#include "state/blob.h"
#include "tailrace/base/status.h"
#include "topology/graph.h"
#include "topology/placement.h"

namespace tailrace {
namespace {

constexpr std::string_view kDropState =
    "stop every copy and run `tailrace offsets FILE --drop-state`";

constexpr int64_t kBlobBytes = 8 << 20;
/// More than this is written at once rather than kept for the commit.
constexpr int64_t kMaxPendingBytes = 32 << 20;
/// Fetching a blob costs about as much as this many of its bytes.
constexpr int64_t kBlobWeight = 128 << 10;
constexpr int64_t kShortChainWeight = 2 << 20;
constexpr size_t kMaxRuns = 8;
/// A full checkpoint of less is quick enough to be part of a commit.
constexpr int64_t kSmallStateBytes = 16 << 20;

std::string NewWriterName() { return NewUuid().substr(24) + NewUuid().substr(0, 4); }

arrow::Status CheckBlob(const CheckpointStore& store, const std::string& name,
                        const arrow::Buffer* blob) {
  const std::string fault = FaultOfBlob(name, blob);
  if (fault.empty()) return arrow::Status::OK();
  return arrow::Status::IOError(fmt::format(
      "its checkpoint {} in {} {}, so nothing was read. Check that every copy has the same [state] "
      "store, and put it back; or, to go on with empty state, {}",
      Quoted(name), store.place(), fault, kDropState));
}

arrow::Status ReadBlobs(CheckpointStore& store, const std::vector<std::string>& names,
                        const BlobVisitor& visit) {
  size_t next = 0;
  return Catching([&] {
    ARROW_RETURN_NOT_OK(store.Read(names, [&](const std::shared_ptr<arrow::Buffer>& blob) {
      const std::string& name = names.at(next++);
      ARROW_RETURN_NOT_OK(CheckBlob(store, name, blob.get()));
      arrow::Status read = ReadBlob(blob, visit);
      if (!read.IsNotImplemented()) return read;
      return At(fmt::format("its checkpoint {} in {}", Quoted(name), store.place()), read);
    }));
    return next < names.size() ? CheckBlob(store, names[next], nullptr) : arrow::Status::OK();
  });
}

arrow::Result<std::shared_ptr<arrow::RecordBatch>> AsBatch(const KeptCuts& cuts) {
  arrow::Int64Builder epochs;
  arrow::Int64Builder offsets;
  arrow::StringBuilder states;
  for (const auto& [epoch, position] : cuts) {
    ARROW_RETURN_NOT_OK(epochs.Append(epoch) & offsets.Append(position.next_offset) &
                        states.Append(position.state));
  }
  arrow::ArrayVector columns(3);
  ARROW_RETURN_NOT_OK(epochs.Finish(&columns[0]) & offsets.Finish(&columns[1]) &
                      states.Finish(&columns[2]));
  return arrow::RecordBatch::Make(
      arrow::schema(
          {{"epoch", arrow::int64()}, {"offset", arrow::int64()}, {"state", arrow::utf8()}}),
      std::ssize(cuts), std::move(columns));
}

arrow::Status ComparePlans(const PlanPrint& was, const PlanPrint& now) {
  const auto refuse = [](const std::string& node, std::string_view what) {
    return ConfigFault(fmt::format(
        "node {}: {}. Nothing was read. Undo the edit or, to go on from the same offsets with "
        "empty state, {}",
        Quoted(node), what, kDropState));
  };
  for (const auto& [node, print] : now) {
    if (was.contains(node) && was.at(node) != print) {
      return refuse(node,
                    "its stored state was made by another query, or with other column "
                    "types, time or partitioning");
    }
  }
  for (const auto& [node, print] : was) {
    if (!now.contains(node)) return refuse(node, "it has stored state, and is gone or has moved");
  }
  for (const auto& [node, print] : now) {
    if (!was.contains(node)) return refuse(node, "it is new, so has no state for what was read");
  }
  return arrow::Status::OK();
}

}  // namespace

arrow::Result<SavedStates> DecodeStates(const Positions& positions) {
  SavedStates states;
  for (const auto& [partition, position] : positions) {
    auto saved = SavedState::Decode(position.state);
    if (!saved.ok()) return At(partition.ToString(), saved.status());
    states[partition] = *std::move(saved);
  }
  return states;
}

std::string FreshState() { return SavedState().Encode(); }

arrow::Status CheckSamePlan(const Topology& topology, const Positions& stored) {
  const PlanPrint now = PrintOf(topology);
  ARROW_ASSIGN_OR_RAISE(const SavedStates states, DecodeStates(stored));
  for (const auto& [partition, saved] : states) {
    if (saved.plan) ARROW_RETURN_NOT_OK(ComparePlans(*saved.plan, now));
  }
  return arrow::Status::OK();
}

std::string BlobFolderOf(const TopicPartition& partition) {
  return fmt::format("{}-{}", partition.topic, partition.partition);
}

arrow::Result<KeptCuts> ReadKeptCuts(CheckpointStore& store, const SavedState& saved) {
  KeptCuts cuts;
  if (saved.cuts.empty()) return cuts;
  const auto read = [&](int32_t /*part*/, const std::shared_ptr<arrow::RecordBatch>& batch) {
    const arrow::Int64Array epochs(batch->column_data(0));
    const arrow::Int64Array offsets(batch->column_data(1));
    const arrow::StringArray states(batch->column_data(2));
    for (int64_t row = 0; row < batch->num_rows(); ++row) {
      cuts[epochs.Value(row)] = {.next_offset = offsets.Value(row), .state = states.GetString(row)};
    }
    return arrow::Status::OK();
  };
  ARROW_RETURN_NOT_OK(ReadBlobs(store, {saved.cuts}, {read}));
  return cuts;
}

int64_t DecodedRows(const Job& job) {
  int64_t rows = job.input.size();
  for (const Job::Feed& feed : job.feeds) {
    if (feed.decoded.rows) rows = std::max(rows, feed.decoded.rows->num_rows());
  }
  return rows;
}

StageState::StageState(const Topology& topology, Waiter& waiter, OriginClocks clocks,
                       StateOptions options)
    : topology_(topology),
      waiter_(waiter),
      clocks_(std::move(clocks)),
      options_(std::move(options)),
      plan_(PrintOf(topology)) {}

arrow::Result<std::unique_ptr<StageState>> StageState::Make(
    const Topology& topology, Outputs& outputs, RejectPolicy& policy, Waiter& waiter,
    decltype(Flow::Parts::processors) processors, StateOptions options) {
  if (!std::ranges::contains(OrderedNodes(topology), true)) return nullptr;
  if (KeepsState(topology) && !options.store) {
    return ConfigFault(
        "the topology keeps state, so the runner needs a store for checkpoints. "
        "Set RunnerOptions::checkpoints");
  }
  ARROW_ASSIGN_OR_RAISE(OriginClocks clocks, OriginClocks::Make(topology, options.pipeline));
  std::unique_ptr<StageState> state(
      new StageState(topology, waiter, std::move(clocks), std::move(options)));
  ARROW_ASSIGN_OR_RAISE(
      state->flow_, Flow::Make({topology, outputs, policy, state->clocks_, std::move(processors),
                                state->options_.pipeline, state->options_.budget}));
  state->flow_->set_careful(state->options_.for_tests);
  return state;
}

arrow::Status StageState::SetTopics(const TopicSizes& topics, const Positions& stored) {
  for (int node = 0; node < std::ssize(topology_.entries()); ++node) {
    for (const std::string& topic : flow_->TopicsOf(node)) {
      const std::string& first = flow_->TopicsOf(node)[0];
      const std::string place = Describe(topology_.entries()[node]);
      if (!topics.contains(topic)) {
        return Retryable(fmt::format("{} needs topic {} to exist", place, Quoted(topic)));
      }
      if (topics.at(topic) == topics.at(first)) continue;
      return ConfigFault(fmt::format(
          "{}: it pairs the partitions of topics {} and {}, which have {} and {}. Remove "
          "partitioned_by, so that they are repartitioned",
          place, Quoted(first), Quoted(topic), topics.at(first), topics.at(topic)));
    }
  }
  ARROW_RETURN_NOT_OK(CheckSizes(stored, topics));
  ARROW_ASSIGN_OR_RAISE(const SavedStates known, DecodeStates(stored));
  clocks_.SetTopics(topics, known);
  // Those that are gone stay, so that a repartition is told to stop waiting for them.
  TopicSizes all = topics;
  for (const auto& [topic, partitions] : topics_) all.try_emplace(topic, 0);
  for (const auto& [partition, position] : stored) all.try_emplace(partition.topic, 0);
  dirty_ |= !held_.empty() && all != topics_;
  flow_->SetTopics(topics_ = std::move(all));
  return arrow::Status::OK();
}

arrow::Status StageState::CheckSizes(const Positions& positions, const TopicSizes& topics) {
  std::string last_topic;
  for (const auto& [partition, position] : positions) {
    if (!topics.contains(partition.topic) || partition.topic == last_topic) continue;
    ARROW_ASSIGN_OR_RAISE(const SavedState saved, SavedState::Decode(position.state));
    if (saved.plan) last_topic = partition.topic;
    for (const auto& [name, node] : saved.nodes) {
      if (node.partitions == 0 || node.partitions == topics.at(partition.topic)) continue;
      return arrow::Status::Invalid(fmt::format(
          "node {}: its state is shared among {} partitions, and topic {} now has {}, so a key's "
          "rows may no longer meet. Nothing since the last commit is kept. To go on with empty "
          "state, {}",
          Quoted(name), node.partitions, Quoted(partition.topic), topics.at(partition.topic),
          kDropState));
    }
  }
  return arrow::Status::OK();
}

std::vector<int> StageState::NodesIn(const std::string& topic) const {
  std::vector<int> nodes;
  for (int node = 0; node < std::ssize(topology_.entries()); ++node) {
    const std::vector<std::string>& topics = flow_->TopicsOf(node);
    if (!topics.empty() && topics[0] == topic) nodes.push_back(node);
  }
  return nodes;
}

int64_t StageState::WatermarkOf(const TopicPartition& partition) const {
  std::optional<int64_t> least_us;
  const auto count = [&](int64_t us) { least_us = std::min(least_us.value_or(us), us); };
  for (int node = 0; node < std::ssize(topology_.entries()); ++node) {
    if (const auto progress = clocks_.ProgressOf(node, partition)) count(progress->watermark_us);
  }
  if (least_us) return *least_us;
  for (const int node : NodesIn(partition.topic)) {
    const auto& instances = flow_->InstancesOf(node);
    const auto instance = instances.find(partition.partition);
    if (instance != instances.end()) count(instance->second.saved.watermark_us);
  }
  return least_us.value_or(kNoWatermark);
}

arrow::Status StageState::CheckPaired(int node, int32_t partition) const {
  const auto is_held = [&](const std::string& topic) { return held_.contains({topic, partition}); };
  const std::vector<std::string>& topics = flow_->TopicsOf(node);
  if (std::ranges::all_of(topics, is_held) || std::ranges::none_of(topics, is_held)) {
    return arrow::Status::OK();
  }
  return ConfigFault(fmt::format(
      "{}: it needs partition {} of all its topics in one process. The consumer must use the "
      "range assignor: set pair_partitions, and leave partition.assignment.strategy unset",
      Describe(topology_.entries()[node]), partition));
}

void StageState::Forget(const TopicPartition& partition) {
  for (const int node : NodesIn(partition.topic)) {
    flow_->Drop(node, partition.partition);
    writers_.erase({node, partition.partition});
  }
  clocks_.Drop(partition);
  held_.erase(partition);
}

void StageState::Release(const std::vector<TopicPartition>& partitions) {
  for (const TopicPartition& partition : partitions) {
    if (held_.contains(partition)) held_.at(partition).released = true;
  }
  std::vector<TopicPartition> kept;
  for (const auto& [partition, held] : held_) {
    if (!held.released) kept.push_back(partition);
  }
  // The range assignor takes everything away, and then gives most of it back.
  if (kept.empty()) return;
  for (const TopicPartition& partition : partitions) Forget(partition);
  flow_->SetHeld(std::move(kept));
  dirty_ = true;  // Repartitions have heard only the least watermark, which may have left.
}

void StageState::Clear() {
  while (!held_.empty()) Forget(TopicPartition(held_.begin()->first));
  flow_->SetHeld({});
  flow_->TakeTally();
  if (flow_->TakeSuspect()) suspects_ = delivered_;
  flow_->set_careful(options_.for_tests || !suspects_.empty());
  delivered_.clear();
  pending_.clear();
  pending_bytes_ = 0;
  cut_.reset();
  dirty_ = wants_compaction_ = false;
}

arrow::Status StageState::Take(const Positions& positions) {
  ARROW_RETURN_NOT_OK(CheckSamePlan(topology_, positions));
  if (!options_.for_tests) ARROW_RETURN_NOT_OK(CheckSizes(positions, topics_));
  ARROW_ASSIGN_OR_RAISE(SavedStates states, DecodeStates(positions));
  std::vector<TopicPartition> gone;
  for (auto& [partition, held] : held_) {
    const auto again = positions.find(partition);
    if (again != positions.end() && held.released && again->second == held.position) {
      held.released = false;
      states.erase(partition);
    } else if (held.released || again != positions.end()) {
      gone.push_back(partition);
    }
  }
  for (const TopicPartition& partition : gone) Forget(partition);

  for (auto& [partition, saved] : states) {
    clocks_.Hold(partition, saved, now_ms());
    held_[partition] = {positions.at(partition), std::move(saved)};
  }
  std::vector<TopicPartition> all;
  for (const auto& [partition, held] : held_) {
    all.push_back(partition);
    for (int node = 0; node < std::ssize(topology_.entries()); ++node) {
      ARROW_RETURN_NOT_OK(CheckPaired(node, partition.partition));
    }
  }
  flow_->SetHeld(std::move(all));
  for (const auto& [partition, moved] : states) {
    Held& held = held_.at(partition);
    const std::vector<int> nodes = NodesIn(partition.topic);
    for (const int node : nodes) ARROW_RETURN_NOT_OK(Restore(node, partition));
    if (!options_.store || (nodes.empty() && held.saved.cuts.empty())) continue;
    ARROW_ASSIGN_OR_RAISE(held.cuts, ReadKeptCuts(*options_.store, held.saved));
    ARROW_ASSIGN_OR_RAISE(const auto blobs,
                          Catching([&] { return options_.store->List(BlobFolderOf(partition)); }));
    held.blobs.insert_range(blobs);
  }
  std::erase_if(suspects_, [&](const auto& suspect) { return !held_.contains(suspect.first); });
  dirty_ |= !positions.empty();
  return arrow::Status::OK();
}

arrow::Status StageState::Restore(int node, const TopicPartition& partition) {
  const Topology::Entry& entry = topology_.entries()[node];
  ARROW_ASSIGN_OR_RAISE(Flow::Instance * instance, flow_->Create(node, partition.partition));
  writers_[{node, partition.partition}] = {NewWriterName()};
  const auto& saved = held_.at(partition).saved.nodes;
  if (!saved.contains(entry.name)) {
    const bool shares_out =
        RoleOf<Stateful>(entry)->plan->inputs[0].partition_by || flow_->TopicsOf(node).size() > 1;
    instance->saved.partitions = shares_out ? topics_.at(partition.topic) : 0;
    return arrow::Status::OK();
  }
  instance->saved = saved.at(entry.name);
  BlobVisitor visit = RestoreInto(*instance->processor);
  visit.batch = [&, restore = visit.batch](int32_t part, const auto& batch) {
    ARROW_RETURN_NOT_OK(restore(part, batch));
    return flow_->Weigh(*instance);
  };
  arrow::Status status =
      ReadBlobs(*options_.store, instance->saved.chain.NamesIn(BlobFolderOf(partition)), visit);
  if (status.ok()) status = Catching([&] { return visit.end(instance->saved.watermark_us); });
  if (status.IsOutOfMemory()) return status;
  ARROW_RETURN_NOT_OK(At(Describe(entry), status));
  return flow_->Weigh(*instance);
}

arrow::Status StageState::Deliver(const Job& job) {
  const TopicPartition& origin = job.input.origin();
  dirty_ = true;
  delivered_[origin] = job.input[job.input.size() - 1].offset;
  ARROW_RETURN_NOT_OK(flow_->Deliver(job));
  clocks_.Observe(origin, job.latest_us, DecodedRows(job), now_ms());
  return flow_->Advance(origin.partition);
}

void StageState::KeepCut(int64_t epoch, int keep_epochs) {
  cut_ = {epoch, keep_epochs};
  dirty_ = true;
}

bool StageState::Keeps(const TopicPartition& partition, int64_t epoch) const {
  const KeptCuts& cuts = held_.at(partition).cuts;
  return !cuts.empty() && cuts.rbegin()->first >= epoch;
}

bool StageState::IsChainLong(const Flow::Instance& instance, const Writer& writer) const {
  const Chain& chain = instance.saved.chain;
  const auto full_bytes = std::llround(writer.ratio * static_cast<double>(instance.bytes));
  return chain.runs.size() > kMaxRuns || chain.weight > 2 * full_bytes + kShortChainWeight;
}

arrow::Status StageState::WritePending() {
  ARROW_RETURN_NOT_OK(
      waiter_.Retry([&] { return Catching([&] { return options_.store->Write(pending_); }); }));
  pending_.clear();
  pending_bytes_ = 0;
  return arrow::Status::OK();
}

arrow::Status StageState::AddBlob(Held& held, std::string name,
                                  std::shared_ptr<arrow::Buffer> blob) {
  held.blobs.insert(name);
  checkpoint_bytes_ += blob->size();
  pending_bytes_ += blob->size();
  pending_[std::move(name)] = std::move(blob);
  const int64_t limit =
      std::min(kMaxPendingBytes, options_.budget ? options_.budget->limit_bytes() / 8 : INT64_MAX);
  return pending_bytes_ > limit ? WritePending() : arrow::Status::OK();
}

arrow::Status StageState::Save(int node, const TopicPartition& partition, bool full) {
  Flow::Instance& instance = flow_->InstancesOf(node).at(partition.partition);
  Writer& writer = writers_.at({node, partition.partition});
  Held& held = held_.at(partition);
  Chain& chain = instance.saved.chain;
  if (full) chain = {};
  held.may_have_garbage |= full;
  BlobWriter blob;
  int64_t bytes = 0;
  const auto end_blob = [&] {
    if (chain.runs.empty() || chain.runs.back().writer != writer.name) {
      chain.runs.push_back({writer.name, writer.next});
    }
    chain.runs.back().last = writer.next;
    chain.weight += std::max(kBlobWeight, blob.size());
    bytes += blob.size();
    const Chain one{{{writer.name, writer.next, writer.next}}};
    ++writer.next;
    const std::string name = one.NamesIn(BlobFolderOf(partition))[0];
    return AddBlob(held, name, blob.Finish(name));
  };
  const auto save = [&](int32_t part, const arrow::RecordBatch& batch) {
    if (blob.size() >= kBlobBytes) ARROW_RETURN_NOT_OK(end_blob());
    return blob.AddBatch(part, batch);
  };
  ARROW_RETURN_NOT_OK(At(Describe(topology_.entries()[node]),
                         Catching([&] { return instance.processor->Checkpoint(full, save); })));
  if (blob.size() > 0) {
    blob.AddEnd(instance.saved.watermark_us);
    ARROW_RETURN_NOT_OK(end_blob());
  }
  instance.changed = instance.needs_full = false;
  ARROW_RETURN_NOT_OK(flow_->Weigh(instance));
  if (full && bytes > kShortChainWeight) {
    writer.ratio =
        static_cast<double>(bytes) / static_cast<double>(std::max<int64_t>(1, instance.bytes));
  }
  return arrow::Status::OK();
}

arrow::Status StageState::SaveCut(const TopicPartition& partition, Held& held, Position position) {
  SavedState saved = held.saved;
  saved.cuts.clear();
  position.state = saved.Encode();
  held.cuts[cut_->first] = std::move(position);
  while (std::ssize(held.cuts) > cut_->second) held.cuts.erase(held.cuts.begin());
  BlobWriter blob;
  ARROW_ASSIGN_OR_RAISE(const auto batch, AsBatch(held.cuts));
  ARROW_RETURN_NOT_OK(blob.AddBatch(0, *batch));
  held.saved.cuts = fmt::format("{}/cuts-{}", BlobFolderOf(partition), NewWriterName());
  held.may_have_garbage = true;
  return AddBlob(held, held.saved.cuts, blob.Finish(held.saved.cuts));
}

arrow::Status StageState::CollectGarbage(const TopicPartition& partition, Held& held,
                                         std::vector<std::string>& garbage) {
  std::set<std::string> needed = {held.saved.cuts};
  const auto need = [&](const SavedState& saved) {
    for (const auto& [name, node] : saved.nodes) {
      needed.insert_range(node.chain.NamesIn(BlobFolderOf(partition)));
    }
  };
  need(held.saved);
  for (const auto& [epoch, position] : held.cuts) {
    ARROW_ASSIGN_OR_RAISE(const SavedState saved, SavedState::Decode(position.state));
    need(saved);
  }
  std::erase_if(held.blobs, [&](const std::string& name) {
    if (!needed.contains(name)) garbage.push_back(name);
    return !needed.contains(name);
  });
  return arrow::Status::OK();
}

arrow::Result<StageState::Checkpoint> StageState::Seal(Positions& positions) {
  Checkpoint checkpoint;
  if (!dirty_ || positions.empty()) {
    for (const auto& [partition, position] : positions) held_.at(partition).position = position;
    return checkpoint;
  }
  ARROW_RETURN_NOT_OK(flow_->Advance(std::nullopt));
  ARROW_RETURN_NOT_OK(flow_->Flush());
  bool moves_any = false;
  for (auto& [partition, position] : positions) {
    Held& held = held_.at(partition);
    for (const int node : NodesIn(partition.topic)) {
      Flow::Instance& instance = flow_->InstancesOf(node).at(partition.partition);
      const Writer& writer = writers_.at({node, partition.partition});
      if (instance.changed) {
        const bool is_long = IsChainLong(instance, writer);
        const bool full = instance.needs_full || (is_long && instance.bytes < kSmallStateBytes);
        ARROW_RETURN_NOT_OK(Save(node, partition, full));
        wants_compaction_ |= is_long && !full;
      }
      held.saved.nodes[topology_.entries()[node].name] = instance.saved;
    }
    held.saved.plan = plan_;
    clocks_.Save(partition, held.saved);
    if (cut_ && options_.store && !Keeps(partition, cut_->first)) {
      ARROW_RETURN_NOT_OK(SaveCut(partition, held, position));
    }
    const size_t garbage_before = checkpoint.garbage.size();
    if (std::exchange(held.may_have_garbage, false)) {
      ARROW_RETURN_NOT_OK(CollectGarbage(partition, held, checkpoint.garbage));
    }
    // Only a commit that moves a position shows that the partition is still ours. And outputs
    // cannot be committed without one.
    position.state = held.saved.Encode();
    const bool is_last = partition == positions.rbegin()->first;
    if (position == held.position &&
        (checkpoint.garbage.size() > garbage_before || (is_last && !moves_any))) {
      ++held.saved.serial;
      position.state = held.saved.Encode();
    }
    moves_any |= std::exchange(held.position, position) != position;
  }
  std::erase_if(suspects_, [&](const auto& suspect) {
    const auto position = positions.find(suspect.first);
    return position == positions.end() || position->second.next_offset > suspect.second;
  });
  flow_->set_careful(options_.for_tests || !suspects_.empty());
  checkpoint.blobs = std::exchange(pending_, {});
  checkpoint.tally = flow_->TakeTally();
  pending_bytes_ = 0;
  cut_.reset();
  dirty_ = false;
  return checkpoint;
}

arrow::Status StageState::Compact() {
  wants_compaction_ = false;
  for (const auto& [key, writer] : writers_) {
    const auto [node, partition] = key;
    if (!IsChainLong(flow_->InstancesOf(node).at(partition), writer)) continue;
    ARROW_RETURN_NOT_OK(Save(node, {flow_->TopicsOf(node)[0], partition}, /*full=*/true));
    dirty_ = true;
  }
  return WritePending();
}

}  // namespace tailrace
