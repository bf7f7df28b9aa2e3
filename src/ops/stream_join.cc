#include "ops/stream_join.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include <arrow/record_batch.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/blame.h"
#include "ops/deadlines.h"
#include "ops/join_layout.h"
#include "ops/row_store.h"
#include "ops/timed_columns.h"
#include "ops/window_bound.h"
#include "record/key_table.h"
#include "record/types.h"
#include "tailrace/base/status.h"
#include "tailrace/ops/columns.h"
#include "tailrace/record/metadata.h"

namespace tailrace {
namespace {

using Batch = std::shared_ptr<arrow::RecordBatch>;
using SchemaPtr = std::shared_ptr<arrow::Schema>;
using Id = RowStore::Id;

// A checkpoint has each side's new rows, as the part of the side's number, and then the tickets of
// left rows that were saved before they found a match.
constexpr int32_t kTicketsPart = 2;
// Instead of a ticket, for a row that has a match or needs none.
constexpr int64_t kSettled = -1;

struct SidePlan {
  /// The event time is last.
  SchemaPtr columns;
  std::vector<int> keys;
  /// Whether the join has a time bound, and not a window.
  bool bounded = false;
  /// When a row can find no more partners.
  DueTime due;
  /// How long after a row the other side's may be.
  int64_t least_us = 0;
  int64_t most_us = 0;
};

struct JoinPlan {
  std::array<SidePlan, 2> sides;
  JoinLayout layout;
  SchemaPtr output;
  bool pads = false;
};

/// Rows of the two sides, by side.
struct Pairs {
  std::array<std::vector<Id>, 2> ids;
  int64_t bytes = 0;
};

/// One input's rows, chained by key.
///
/// With a time bound, the key ends in a slice of time as long as the bound. So a row's partners lie
/// in two chains, which hold little else however hot the key is, and a chain expires as a whole.
class Side {
 public:
  struct Row {
    int64_t time_us;
    Id next;
  };

  explicit Side(const SidePlan& plan) : plan_(plan), store_(plan.columns) {}

  RowStore& store() { return store_; }
  const Row& row(Id id) const { return rows_[id]; }

  /// The keys of the chains that hold the times `shift_us` after those of `batch`.
  arrow::Result<EncodedKeys> KeysOf(const arrow::RecordBatch& batch, int64_t shift_us) const {
    arrow::ArrayVector columns;
    for (const int key : plan_.keys) columns.push_back(batch.column(key));
    if (plan_.bounded) {
      const int64_t* times = Int64Values(batch, TimeColumn());
      std::vector<int64_t> slices(batch.num_rows());
      int64_t slice = 0;
      for (size_t row = 0; row < slices.size(); ++row) {
        const int64_t time_us = times[row] + shift_us;
        // Neighbours tend to share a slice, so most skip the division.
        if (time_us < slice * SliceUs() || time_us >= (slice + 1) * SliceUs()) {
          slice = SliceOf(time_us);
        }
        slices[row] = slice;
      }
      columns.push_back(Int64Column(std::move(slices)));
    }
    return EncodedKeys::Encode(columns, batch.num_rows());
  }

  std::vector<Id> Find(const EncodedKeys& keys) const { return FindChains(keys_, chains_, keys); }

  arrow::Result<std::vector<Id>> Add(const arrow::RecordBatch& batch) {
    ARROW_ASSIGN_OR_RAISE(const EncodedKeys keys, KeysOf(batch, 0));
    std::vector<uint32_t> key_ids(keys.size());
    keys_.Insert(keys, key_ids);
    std::vector<Id> ids = store_.Add(batch);
    chains_.resize(keys_.id_limit(), RowStore::kNone);
    rows_.resize(store_.id_limit());
    const int64_t* times = Int64Values(batch, TimeColumn());
    const int64_t* due = Int64Values(batch, plan_.due.column);
    for (size_t row = 0; row < ids.size(); ++row) {
      Id& chain = chains_[key_ids[row]];
      if (chain == RowStore::kNone) {
        const int64_t last_us = plan_.bounded ? (SliceOf(due[row]) + 1) * SliceUs() - 1 : due[row];
        expiries_.Add(last_us + plan_.due.after_us, key_ids[row]);
      }
      rows_[ids[row]] = {times[row], std::exchange(chain, ids[row])};
    }
    return ids;
  }

  /// The rows to save: all or the new ones, without those that only wait for their chain to go.
  std::vector<Id> TakeUnsaved(bool all, int64_t watermark_us) {
    std::vector<Id> ids = store_.TakeNew(all);
    if (!plan_.bounded) return ids;
    std::erase_if(ids, [&](Id id) { return rows_[id].time_us + plan_.most_us < watermark_us; });
    return ids;
  }

  arrow::Status Evict(int64_t watermark_us) {
    for (const uint32_t key : expiries_.TakeDue(watermark_us)) {
      Id id = std::exchange(chains_[key], RowStore::kNone);
      for (; id != RowStore::kNone; id = rows_[id].next) store_.Remove(id);
      keys_.Erase(key);
    }
    return store_.Tidy();
  }

  int64_t memory_bytes() const {
    return store_.memory_bytes() + keys_.memory_bytes() + expiries_.memory_bytes() +
           static_cast<int64_t>(rows_.capacity() * sizeof(Row) + chains_.capacity() * sizeof(Id));
  }

 private:
  int TimeColumn() const { return plan_.columns->num_fields() - 1; }
  int64_t SliceUs() const { return plan_.most_us - plan_.least_us + 1; }
  int64_t SliceOf(int64_t time_us) const { return time_us / SliceUs() - (time_us % SliceUs() < 0); }

  const SidePlan& plan_;
  RowStore store_;
  std::vector<Row> rows_;  // By id.
  KeyTable keys_;
  std::vector<Id> chains_;  // By key: its newest row.
  Deadlines expiries_;      // Of keys.
};

class JoinProcessor final : public StatefulProcessor {
 public:
  explicit JoinProcessor(std::shared_ptr<const JoinPlan> plan)
      : plan_(std::move(plan)), sides_{Side(plan_->sides[0]), Side(plan_->sides[1])} {}

  arrow::Status Process(int input, const Batch& rows, Emitter& out) override {
    if (!restored_tickets_.empty()) restored_tickets_ = Tickets();
    ARROW_ASSIGN_OR_RAISE(const std::vector<Id> ids, sides_[input].Add(*rows));
    if (Waits(input)) {
      tickets_.resize(sides_[input].store().id_limit());
      for (const Id id : ids) tickets_[id] = next_ticket_++;
    }
    ARROW_RETURN_NOT_OK(Match(input, *rows, ids, out));
    if (Waits(input)) Await(*rows, ids);
    // Where partners must be earlier, a row may be due as it arrives.
    return Advance(watermark_us_, out);
  }

  arrow::Status Advance(int64_t watermark_us, Emitter& out) override {
    std::vector<Id> lonely = waiting_.TakeDue(watermark_us);
    std::erase_if(lonely, [&](Id id) { return tickets_[id] == kSettled; });
    ARROW_RETURN_NOT_OK(sides_[kLeftSide].store().InBatches(lonely, [&](RowStore::Ids ids) {
      const Pairs padded{{{{ids.begin(), ids.end()}, std::vector(ids.size(), RowStore::kNone)}}};
      ARROW_ASSIGN_OR_RAISE(const Batch batch, Assemble(padded));
      return out.Emit(batch);
    }));
    return Evict(watermark_us);
  }

  arrow::Status Checkpoint(bool full, const Save& save) override {
    for (const int side : {kLeftSide, kRightSide}) {
      const std::vector<Id> unsaved = sides_[side].TakeUnsaved(full, watermark_us_);
      ARROW_RETURN_NOT_OK(sides_[side].store().InBatches(unsaved, [&](RowStore::Ids ids) {
        ARROW_ASSIGN_OR_RAISE(const Batch batch, RowsToSave(side, ids));
        return save(side, *batch);
      }));
    }
    first_unsaved_ticket_ = next_ticket_;
    std::vector<int64_t> settled = std::exchange(settled_tickets_, {});
    if (full || settled.empty()) return arrow::Status::OK();
    return save(kTicketsPart, *UnnamedBatch({Int64Column(std::move(settled))}));
  }

  arrow::Status Restore(int32_t part, const Batch& batch) override {
    const int last = batch->num_columns() - 1;
    if (part == kTicketsPart) {
      for (const int64_t ticket : std::span(Int64Values(*batch, last), batch->num_rows())) {
        if (const auto found = restored_tickets_.extract(ticket))
          tickets_[found.mapped()] = kSettled;
      }
      return arrow::Status::OK();
    }
    if (!Waits(part)) return sides_[part].Add(*batch).status();
    ARROW_ASSIGN_OR_RAISE(const Batch rows, batch->RemoveColumn(last));
    ARROW_ASSIGN_OR_RAISE(const std::vector<Id> ids, sides_[part].Add(*rows));
    tickets_.resize(sides_[part].store().id_limit());
    const int64_t* tickets = Int64Values(*batch, last);
    for (size_t row = 0; row < ids.size(); ++row) {
      tickets_[ids[row]] = tickets[row];
      if (tickets[row] != kSettled) restored_tickets_[tickets[row]] = ids[row];
      first_unsaved_ticket_ = next_ticket_ = std::max(next_ticket_, tickets[row] + 1);
    }
    Await(*rows, ids);
    return arrow::Status::OK();
  }

  arrow::Status Restored(int64_t watermark_us) override {
    for (const Id id : waiting_.TakeDue(watermark_us)) restored_tickets_.erase(tickets_[id]);
    for (Side& side : sides_) side.store().TakeNew(/*all=*/false);
    return Evict(watermark_us);
  }

  int64_t state_bytes() const override {
    return sides_[0].memory_bytes() + sides_[1].memory_bytes() + waiting_.memory_bytes() +
           static_cast<int64_t>(tickets_.capacity() * sizeof(int64_t));
  }

 private:
  using Tickets = std::unordered_map<int64_t, Id>;

  /// Whether the side's rows are emitted if they find no match.
  bool Waits(int side) const { return plan_->pads && side == kLeftSide; }

  void Await(const arrow::RecordBatch& rows, RowStore::Ids ids) {
    const auto [column, after_us] = plan_->sides[kLeftSide].due;
    const int64_t* times = Int64Values(rows, column);
    for (size_t row = 0; row < ids.size(); ++row) {
      if (tickets_[ids[row]] != kSettled) waiting_.Add(times[row] + after_us, ids[row]);
    }
  }

  arrow::Status Evict(int64_t watermark_us) {
    watermark_us_ = watermark_us;
    return sides_[0].Evict(watermark_us) & sides_[1].Evict(watermark_us);
  }

  /// Pairs the new rows of `input` with all that the other side holds.
  arrow::Status Match(int input, const arrow::RecordBatch& rows, RowStore::Ids ids, Emitter& out) {
    const SidePlan& plan = plan_->sides[input];
    Side& own = sides_[input];
    Side& other = sides_[1 - input];
    ARROW_ASSIGN_OR_RAISE(const EncodedKeys first_keys, own.KeysOf(rows, plan.least_us));
    const std::vector<Id> first = other.Find(first_keys);
    std::vector<Id> second = first;
    if (plan.most_us > plan.least_us) {
      ARROW_ASSIGN_OR_RAISE(const EncodedKeys second_keys, own.KeysOf(rows, plan.most_us));
      second = other.Find(second_keys);
    }
    Pairs pairs;
    for (size_t row = 0; row < ids.size(); ++row) {
      const int64_t time_us = own.row(ids[row]).time_us;
      for (Id partner : {first[row], second[row] == first[row] ? RowStore::kNone : second[row]}) {
        for (; partner != RowStore::kNone; partner = other.row(partner).next) {
          const int64_t after_us = other.row(partner).time_us - time_us;
          if (plan.bounded && (after_us < plan.least_us || after_us > plan.most_us)) continue;
          pairs.ids[input].push_back(ids[row]);
          pairs.ids[1 - input].push_back(partner);
          pairs.bytes += own.store().bytes(ids[row]) + other.store().bytes(partner);
          if (RowStore::IsFull(pairs.ids[0].size(), pairs.bytes)) [[unlikely]] {
            ARROW_RETURN_NOT_OK(EmitMatches(std::exchange(pairs, {}), out));
          }
        }
      }
    }
    return EmitMatches(std::move(pairs), out);
  }

  /// Emits those of `pairs` that meet the condition. One on which it fails is set aside.
  arrow::Status EmitMatches(Pairs pairs, Emitter& out) {
    if (plan_->layout.has_condition() && !pairs.ids[0].empty()) {
      const auto meeting =
          plan_->layout.Meeting(static_cast<int32_t>(pairs.ids[0].size()), GatherOf(pairs));
      if (!meeting.ok()) return Bisect(std::move(pairs), meeting.status(), out);
      for (std::vector<Id>& ids : pairs.ids) KeepAt(*meeting, ids);
    }
    if (pairs.ids[0].empty()) return arrow::Status::OK();
    if (plan_->pads) {
      for (const Id id : pairs.ids[kLeftSide]) {
        const int64_t ticket = std::exchange(tickets_[id], kSettled);
        if (ticket != kSettled && ticket < first_unsaved_ticket_)
          settled_tickets_.push_back(ticket);
      }
    }
    ARROW_ASSIGN_OR_RAISE(const Batch batch, Assemble(pairs));
    return out.Emit(batch);
  }

  arrow::Status Bisect(Pairs pairs, const arrow::Status& failure, Emitter& out) {
    if (!IsRowsFault(failure)) return failure;
    const size_t half = pairs.ids[0].size() / 2;
    if (half == 0) {
      Faults faults;
      faults.Add(0, Reason::kOperatorFailed, failure.message());
      ARROW_ASSIGN_OR_RAISE(const Batch pair, Assemble(pairs));
      return out.Reject(pair, faults);
    }
    Pairs rest;
    for (const int side : {kLeftSide, kRightSide}) {
      rest.ids[side].assign_range(std::span(pairs.ids[side]).subspan(half));
      pairs.ids[side].resize(half);
    }
    ARROW_RETURN_NOT_OK(EmitMatches(std::move(pairs), out));
    return EmitMatches(std::move(rest), out);
  }

  JoinLayout::Gather GatherOf(const Pairs& pairs) {
    return
        [&](int side, int column) { return sides_[side].store().Gather(column, pairs.ids[side]); };
  }

  arrow::Result<Batch> Assemble(const Pairs& pairs) {
    ARROW_ASSIGN_OR_RAISE(auto columns, plan_->layout.Columns(GatherOf(pairs)));
    std::vector<int64_t> times(pairs.ids[0].size(), kNoWatermark);
    for (const int side : {kLeftSide, kRightSide}) {
      for (size_t pair = 0; pair < times.size(); ++pair) {
        const Id id = pairs.ids[side][pair];
        if (id != RowStore::kNone)
          times[pair] = std::max(times[pair], sides_[side].row(id).time_us);
      }
    }
    columns.push_back(Int64Column(std::move(times))->data());
    return arrow::RecordBatch::Make(plan_->output, std::ssize(pairs.ids[0]), std::move(columns));
  }

  arrow::Result<Batch> RowsToSave(int side, RowStore::Ids ids) {
    arrow::FieldVector fields = plan_->sides[side].columns->fields();
    ARROW_ASSIGN_OR_RAISE(auto columns, sides_[side].store().GatherRows(std::ssize(fields), ids));
    if (Waits(side)) {
      std::vector<int64_t> tickets(ids.size());
      std::ranges::transform(ids, tickets.begin(), [&](Id id) { return tickets_[id]; });
      fields.push_back(arrow::field("", arrow::int64()));
      columns.push_back(Int64Column(std::move(tickets))->data());
    }
    return arrow::RecordBatch::Make(arrow::schema(fields), std::ssize(ids), std::move(columns));
  }

  const std::shared_ptr<const JoinPlan> plan_;
  std::array<Side, 2> sides_;
  int64_t watermark_us_ = kNoWatermark;

  // For a left join. A ticket names a left row across restarts, for as long as it has no match.
  Deadlines waiting_;
  std::vector<int64_t> tickets_;  // By id.
  int64_t next_ticket_ = 0;
  int64_t first_unsaved_ticket_ = 0;
  std::vector<int64_t> settled_tickets_;  // Saved ones, since the last checkpoint.
  Tickets restored_tickets_;              // Only while restoring.
};

struct KeyedOptions : StreamJoinOptions {
  /// By side: the columns that hold the keys, in equal types.
  std::array<std::vector<std::string>, 2> keys;
  /// Those that were computed, and are not in the output.
  std::vector<std::string> computed;
};

arrow::Result<SidePlan> PlanSide(const KeyedOptions& options, int side, const arrow::Schema& input,
                                 StatefulPlan::Input& read) {
  // Only the left row's metadata goes on, unless the right's is a key.
  arrow::FieldVector fields = input.fields();
  std::erase_if(fields, [&](const auto& field) {
    const std::string& name = field->name();
    return IsHiddenColumn(name) || (side == kRightSide && IsMetadataColumn(name) &&
                                    !std::ranges::contains(options.keys[side], name));
  });
  read.columns = arrow::Schema(fields).field_names();
  fields.push_back(EventTimeField());
  SidePlan plan{arrow::schema(std::move(fields))};
  std::vector<std::string> keys = options.keys[side];
  if (options.window) {
    const WindowColumn& column = options.window_columns[side];
    ARROW_ASSIGN_OR_RAISE(plan.due, DueTime::Make(*plan.columns, *options.window, column));
    keys.push_back(column.name);
  } else {
    plan.least_us = side == kLeftSide ? options.bound.least.count() : -options.bound.most.count();
    plan.most_us = side == kLeftSide ? options.bound.most.count() : -options.bound.least.count();
    plan.bounded = true;
    plan.due = {plan.columns->num_fields() - 1, plan.most_us + 1};
  }
  read.partition_by = options.keys[side].empty() ? keys : options.keys[side];
  ARROW_ASSIGN_OR_RAISE(plan.keys, IndexesOf(*plan.columns, keys));
  return plan;
}

arrow::Status CheckBound(const TimeBound& bound) {
  constexpr int64_t kLongestUs = kLatestTimeUs - kEarliestTimeUs;
  if (bound.least > bound.most) {
    return ConfigFault("no two times meet this join's time bound. Put its lower end first");
  }
  if (bound.least.count() < -kLongestUs || bound.most.count() > kLongestUs) {
    return ConfigFault("the join's time bound is longer than 10,000 years. Shorten it");
  }
  return arrow::Status::OK();
}

arrow::Result<StatefulPlan> PlanJoin(const KeyedOptions& options,
                                     const std::vector<SchemaPtr>& inputs) {
  ARROW_RETURN_NOT_OK(CheckBound(options.bound));
  const auto join = std::make_shared<JoinPlan>();
  StatefulPlan plan{.inputs = std::vector<StatefulPlan::Input>(2)};
  for (const int side : {kLeftSide, kRightSide}) {
    ARROW_ASSIGN_OR_RAISE(join->sides[side],
                          PlanSide(options, side, *inputs[side], plan.inputs[side]));
  }
  const arrow::Schema& left = *join->sides[kLeftSide].columns;
  std::vector<std::string> left_out = options.computed;
  left_out.emplace_back(kEventTimeColumn);
  ARROW_ASSIGN_OR_RAISE(join->layout, JoinLayout::Make(options.join, left,
                                                       *join->sides[kRightSide].columns, left_out));
  arrow::FieldVector fields = join->layout.output()->fields();
  // A pair's time is not its rows'.
  for (auto& field : fields) field = WithTag(*WithWindowBound(*field, std::nullopt), kLagTag, "");
  fields.push_back(EventTimeField());
  join->output = arrow::schema(std::move(fields));
  join->pads = options.join.kind == JoinKind::kLeft;

  plan.output = join->output;
  plan.instantiate = [join](int32_t /*partition*/) {
    return std::make_unique<JoinProcessor>(join);
  };
  plan.timed = true;
  for (const std::string& key : *plan.inputs[kLeftSide].partition_by) {
    plan.partition_columns.push_back(join->layout.OutputName(left.GetFieldIndex(key)));
  }
  if (options.window) {
    CloseByWindow(*options.window, plan);
    plan.output_delay_us = options.window->size_us;
  } else if (join->pads) {
    const int64_t wait_us = plan.output_delay_us = std::max<int64_t>(options.bound.most.count(), 0);
    plan.closed_by = [wait_us](int64_t time_us) { return time_us + wait_us + 1; };
  }
  // A left join's checkpoints also say which rows have met the condition.
  const auto& condition = options.join.condition;
  const auto* sql = condition ? std::get_if<std::string>(&condition->definition()) : nullptr;
  const Window window = options.window.value_or(Window());
  std::vector<std::string> names;
  for (const JoinKey& key : options.join.on) names.insert(names.end(), {key.left, key.right});
  // Stored rows come back by position.
  for (const StatefulPlan::Input& input : plan.inputs) names.append_range(*input.columns);
  plan.fingerprint =
      fmt::format("{}{}; {} {} {} {} {} {}", kJoinFingerprint, fmt::join(names, ", "),
                  options.bound.least.count(), options.bound.most.count(), window.size_us,
                  window.slide_us, join->pads, sql && join->pads ? *sql : "");
  return plan;
}

}  // namespace

arrow::Result<JoinNodes> PlanStreamJoin(const StreamJoinOptions& options, const SchemaPtr& left,
                                        const SchemaPtr& right) {
  ARROW_ASSIGN_OR_RAISE(const auto keys, ComparableKeys(options.join.on, left, right));
  KeyedOptions keyed{options};
  JoinNodes nodes;
  for (const int side : {kLeftSide, kRightSide}) {
    std::vector<Column> computed;
    for (const KeyValue& key : keys[side]) {
      std::string& column = keyed.keys[side].emplace_back(key.column);
      if (!column.empty()) continue;
      column = fmt::format("__join_key_{}", keyed.computed.size() + 1);
      computed.emplace_back(column, key.sql);
      keyed.computed.push_back(column);
    }
    if (!computed.empty()) nodes.before[side] = WithColumns(std::move(computed));
  }
  nodes.join = std::bind_front(PlanJoin, std::move(keyed));
  return nodes;
}

}  // namespace tailrace
