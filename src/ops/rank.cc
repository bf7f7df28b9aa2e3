#include "tailrace/ops/rank.h"

#include <algorithm>
#include <utility>

#include <absl/container/inlined_vector.h>
#include <arrow/array/array_binary.h>
#include <arrow/record_batch.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "duck/evaluate.h"
#include "duck/scalar.h"
#include "ops/deadlines.h"
#include "ops/row_store.h"
#include "ops/timed_columns.h"
#include "record/key_table.h"
#include "tailrace/base/status.h"
#include "tailrace/record/metadata.h"

namespace tailrace {
namespace {

using Batch = std::shared_ptr<arrow::RecordBatch>;
using SchemaPtr = std::shared_ptr<arrow::Schema>;
using Id = RowStore::Id;

// A checkpoint has the rows that have come to lead. Offered again in any order, the same ones win.
constexpr int32_t kRowsPart = 0;
constexpr int32_t kFinishedKeysPart = 1;

enum class Mode : uint8_t { kPerWindow, kEarliest, kChanging };

struct RankPlan {
  Mode mode = Mode::kChanging;
  size_t limit = 1;
  SchemaPtr input;
  /// The input, and then bytes that sort as the rows do.
  SchemaPtr stored;
  SchemaPtr output;
  duck::Scalar sort_key;
  std::vector<int> keys;
  DueTime due;
  /// Among the output's columns, or -1.
  int rank = -1;
  /// It runs before a repartition, and passes on, as they came, the rows that lead so far.
  bool combines = false;
};

class RankProcessor final : public StatefulProcessor {
 public:
  explicit RankProcessor(std::shared_ptr<const RankPlan> plan)
      : plan_(std::move(plan)), columns_(plan_->input->num_fields()), store_(plan_->stored) {}

  arrow::Status Process(int /*input*/, const Batch& rows, Emitter& /*out*/) override {
    return Offer(*rows);
  }

  arrow::Status Advance(int64_t watermark_us, Emitter& out) override {
    return Close(watermark_us, &out);
  }

  arrow::Status Flush(Emitter& out) override {
    if (plan_->combines) {
      ARROW_RETURN_NOT_OK(
          Emit(plan_->mode == Mode::kChanging ? changed_ : deadlines_.TakeDue(INT64_MAX), out));
      *this = RankProcessor(plan_);
    }
    return plan_->mode == Mode::kChanging ? Emit(TakeChanged(), out) : arrow::Status::OK();
  }

  arrow::Status Checkpoint(bool full, const Save& save) override {
    ARROW_RETURN_NOT_OK(store_.InBatches(store_.TakeNew(full), [&](RowStore::Ids ids) {
      ARROW_ASSIGN_OR_RAISE(auto columns, store_.GatherRows(columns_, ids));
      return save(kRowsPart, *arrow::RecordBatch::Make(plan_->input, std::ssize(ids), columns));
    }));
    if (plan_->mode != Mode::kEarliest) return arrow::Status::OK();
    std::vector<uint32_t> finished = TakeChanged();
    if (full) finished.clear();
    for (uint32_t key = 0; full && key < groups_.size(); ++key) {
      if (groups_[key].finished) finished.push_back(key);
    }
    const auto bytes_of = [&](uint32_t key) { return keys_.key(key).size(); };
    return InBatches(finished, bytes_of, [&](std::span<const uint32_t> some) {
      return save(kFinishedKeysPart, *UnnamedBatch({keys_.ToArray(some)}));
    });
  }

  arrow::Status Restore(int32_t part, const Batch& batch) override {
    if (part == kRowsPart) return Offer(*batch);
    const arrow::BinaryArray keys(batch->column_data(0));
    for (const uint32_t key : Insert(EncodedKeys::FromArray(keys))) Finish(key);
    return store_.Tidy();
  }

  arrow::Status Restored(int64_t watermark_us) override {
    ARROW_RETURN_NOT_OK(Close(watermark_us, nullptr));
    TakeChanged();
    store_.TakeNew(/*all=*/false);
    return arrow::Status::OK();
  }

  int64_t state_bytes() const override {
    return store_.memory_bytes() + keys_.memory_bytes() + deadlines_.memory_bytes() +
           static_cast<int64_t>(groups_.capacity() * sizeof(Group) +
                                hashes_.capacity() * (sizeof(uint64_t) + sizeof(Id)));
  }

 private:
  struct Group {
    /// A heap, with the last in order on top.
    absl::InlinedVector<Id, 2> rows;
    /// Its earliest row has been emitted.
    bool finished = false;
    bool changed = false;  ///< In `changed_`.
  };

  auto Precedes() const {
    return [this](Id first, Id second) {
      const int order = store_.Bytes(columns_, first).compare(store_.Bytes(columns_, second));
      return order != 0 ? order < 0 : hashes_[first] < hashes_[second];
    };
  }

  std::vector<uint32_t> Insert(const EncodedKeys& keys) {
    std::vector<uint32_t> ids(keys.size());
    keys_.Insert(keys, ids);
    groups_.resize(keys_.id_limit());
    return ids;
  }

  arrow::Status Offer(const arrow::RecordBatch& rows) {
    arrow::ArrayVector key_columns;
    for (const int key : plan_->keys) key_columns.push_back(rows.column(key));
    ARROW_ASSIGN_OR_RAISE(const auto encoded, EncodedKeys::Encode(key_columns, rows.num_rows()));
    const std::vector<uint32_t> keys = Insert(encoded);

    arrow::ArrayVector columns = rows.columns();
    ARROW_ASSIGN_OR_RAISE(const auto whole, EncodedKeys::Encode(columns, rows.num_rows()));
    ARROW_ASSIGN_OR_RAISE(columns.emplace_back(), plan_->sort_key.Evaluate(rows));
    const std::vector<Id> ids =
        store_.Add(*arrow::RecordBatch::Make(plan_->stored, rows.num_rows(), columns));
    hashes_.resize(store_.id_limit());

    const int64_t* times = plan_->due.column < 0 ? nullptr : Int64Values(rows, plan_->due.column);
    for (int64_t row = 0; row < rows.num_rows(); ++row) {
      hashes_[ids[row]] = whole.hash(row);
      Group& group = groups_[keys[row]];
      const bool is_new = group.rows.empty();
      if (!Admit(group, ids[row])) continue;
      if (plan_->mode == Mode::kChanging) {
        MarkChanged(keys[row]);
      } else if (is_new || plan_->mode == Mode::kEarliest) {
        deadlines_.Add(times[row] + plan_->due.after_us, keys[row]);
      }
    }
    return store_.Tidy();
  }

  /// Returns whether the row is among the group's first, and removes the row that is not.
  bool Admit(Group& group, Id id) {
    const bool full = group.rows.size() == plan_->limit;
    if (group.finished || (full && !Precedes()(id, group.rows.front()))) {
      store_.Remove(id);
      return false;
    }
    if (full) {
      std::ranges::pop_heap(group.rows, Precedes());
      store_.Remove(std::exchange(group.rows.back(), id));
    } else {
      group.rows.push_back(id);
    }
    std::ranges::push_heap(group.rows, Precedes());
    return true;
  }

  void MarkChanged(uint32_t key) {
    if (!std::exchange(groups_[key].changed, true)) changed_.push_back(key);
  }

  std::vector<uint32_t> TakeChanged() {
    for (const uint32_t key : changed_) groups_[key].changed = false;
    return std::exchange(changed_, {});
  }

  void Finish(uint32_t key) {
    for (const Id id : groups_[key].rows) store_.Remove(id);
    groups_[key].rows.clear();
    if (plan_->mode == Mode::kPerWindow) return keys_.Erase(key);
    groups_[key].finished = true;
    MarkChanged(key);
  }

  /// Without `out`, the results have been emitted before.
  arrow::Status Close(int64_t watermark_us, Emitter* out) {
    std::vector<uint32_t> due = deadlines_.TakeDue(watermark_us);
    if (due.empty()) return arrow::Status::OK();
    if (plan_->mode == Mode::kEarliest) {
      // A key has a deadline for each row that ever led.
      std::erase_if(due, [&](uint32_t key) { return std::exchange(groups_[key].finished, true); });
    }
    if (out) ARROW_RETURN_NOT_OK(Emit(due, *out));
    for (const uint32_t key : due) Finish(key);
    return store_.Tidy();
  }

  arrow::Status Emit(const std::vector<uint32_t>& keys, Emitter& out) {
    std::vector<Id> rows;
    std::vector<int64_t> ranks;
    for (const uint32_t key : keys) {
      const auto& leaders = groups_[key].rows;
      rows.append_range(leaders);
      std::ranges::sort_heap(std::span(rows).last(leaders.size()), Precedes());
      for (int64_t rank = 1; rank <= std::ssize(leaders); ++rank) ranks.push_back(rank);
    }
    return store_.InBatches(rows, [&](RowStore::Ids ids) {
      ARROW_ASSIGN_OR_RAISE(auto columns, store_.GatherRows(columns_, ids));
      if (plan_->mode == Mode::kPerWindow && !plan_->combines) {
        const int64_t* ends = columns[plan_->due.column]->GetValues<int64_t>(1);
        std::vector<int64_t> times(ends, ends + ids.size());
        for (int64_t& time_us : times) time_us += plan_->due.after_us - 1;
        columns.back() = Int64Column(std::move(times))->data();
      }
      if (plan_->rank >= 0) {
        const auto first = ranks.begin() + (ids.data() - rows.data());
        columns.insert(columns.begin() + plan_->rank,
                       Int64Column({first, first + std::ssize(ids)})->data());
      }
      return out.Emit(arrow::RecordBatch::Make(plan_->output, std::ssize(ids), std::move(columns)));
    });
  }

  std::shared_ptr<const RankPlan> plan_;
  int columns_;  // Of the input, and so the index of the sort key.
  RowStore store_;
  std::vector<uint64_t> hashes_;  // By id: of the whole row, to break ties.
  KeyTable keys_;
  std::vector<Group> groups_;  // By key.
  Deadlines deadlines_;
  std::vector<uint32_t> changed_;  // Keys to emit, or finished ones to save.
};

std::string SortKeySql(std::vector<SortKey> order, const arrow::Schema& input) {
  for (const std::string_view column : {kOffsetColumn, kPartitionColumn}) {
    if (input.GetFieldIndex(column) >= 0)
      order.push_back({std::string(column), order[0].descending});
  }
  std::vector<std::string> arguments;
  arguments.reserve(order.size());
  for (const SortKey& key : order) {
    arguments.push_back(fmt::format("{}, '{} NULLS {}'", duck::QuoteName(key.column),
                                    key.descending ? "DESC" : "ASC",
                                    key.nulls_first ? "FIRST" : "LAST"));
  }
  return fmt::format("create_sort_key({})", fmt::join(arguments, ", "));
}

arrow::Result<Mode> ModeOf(const RankOptions& options) {
  if (options.order.empty()) return ConfigFault("a ranking needs an order. Give one");
  if (options.limit < 1) return ConfigFault("a ranking that keeps no row is of no use");
  if (options.window) return Mode::kPerWindow;
  if (options.limit > 1) {
    return ConfigFault("a ranking with no window keeps one row of each key. Add a window");
  }
  const SortKey& first = options.order[0];
  return first.column == kEventTimeColumn && !first.descending ? Mode::kEarliest : Mode::kChanging;
}

arrow::Result<StatefulPlan> PlanRank(const RankOptions& options,
                                     const std::vector<SchemaPtr>& inputs) {
  if (inputs.size() != 1) return ConfigFault("a ranking has one input");
  const auto rank = std::make_shared<RankPlan>();
  ARROW_ASSIGN_OR_RAISE(rank->mode, ModeOf(options));
  rank->limit = options.limit;

  StatefulPlan plan;
  plan.changing = rank->mode == Mode::kChanging;
  plan.timed = !plan.changing;
  const bool by_time = std::ranges::contains(options.order, kEventTimeColumn, &SortKey::column);
  arrow::FieldVector fields = inputs[0]->fields();
  std::erase_if(fields, [&](const auto& field) {
    return IsHiddenColumn(field->name()) &&
           !(plan.changing && by_time && field->name() == kEventTimeColumn);
  });
  std::vector<std::string> keys = options.keys;
  if (options.window) keys.push_back(options.window_column.name);
  plan.partition_columns = options.keys.empty() ? keys : options.keys;
  plan.inputs = {{arrow::Schema(fields).field_names(), plan.partition_columns}};
  if (plan.timed) fields.push_back(EventTimeField());
  rank->input = arrow::schema(fields);

  ARROW_ASSIGN_OR_RAISE(rank->keys, IndexesOf(*rank->input, keys));
  for (const SortKey& key : options.order)
    ARROW_RETURN_NOT_OK(IndexesOf(*rank->input, {key.column}));
  const std::string sort_key = SortKeySql(options.order, *rank->input);
  ARROW_ASSIGN_OR_RAISE(rank->sort_key, duck::Scalar::Make(sort_key, rank->input));
  ARROW_ASSIGN_OR_RAISE(
      rank->stored, rank->input->AddField(std::ssize(fields), arrow::field("", arrow::binary())));
  if (options.window) {
    ARROW_ASSIGN_OR_RAISE(rank->due,
                          DueTime::Make(*rank->input, *options.window, options.window_column));
    CloseByWindow(*options.window, plan);
  } else if (plan.timed) {
    rank->due = {rank->input->num_fields() - 1, 1};
  }

  if (!options.rank_column.empty()) {
    if (rank->input->GetFieldIndex(options.rank_column) >= 0) {
      return ConfigFault(fmt::format("the input has a column {} already. Call the rank otherwise",
                                     Quoted(options.rank_column)));
    }
    rank->rank = WithoutMetadata(*rank->input)->num_fields();
    fields.insert(fields.begin() + rank->rank, arrow::field(options.rank_column, arrow::int64()));
  }
  plan.output = rank->output = arrow::schema(std::move(fields));
  plan.instantiate = [rank](int32_t /*partition*/) {
    return std::make_unique<RankProcessor>(rank);
  };
  if (plan.changing) plan.key = keys;
  const Window window = options.window.value_or(Window());
  plan.fingerprint =
      fmt::format("rank {}; {}; {} {} {} {}", fmt::join(rank->input->field_names(), ", "),
                  fmt::join(keys, ", "), sort_key, options.limit, window.size_us, window.slide_us);
  // With a higher limit, too few rows are dropped to pay for ranking twice.
  if (rank->mode == Mode::kEarliest || options.limit > 1) return plan;

  const auto early = std::make_shared<RankPlan>(*rank);
  early->combines = true;
  early->rank = -1;
  early->output = early->input;
  plan.merger = std::make_shared<StatefulPlan>(plan);
  plan.combiner = std::make_shared<StatefulPlan>(
      StatefulPlan{.output = early->output, .instantiate = [early](int32_t /*partition*/) {
                     return std::make_unique<RankProcessor>(early);
                   }});
  return plan;
}

}  // namespace

StatefulOperator Rank(RankOptions options) { return std::bind_front(PlanRank, std::move(options)); }

}  // namespace tailrace
