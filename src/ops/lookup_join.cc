#include <algorithm>
#include <mutex>
#include <shared_mutex>
#include <utility>

#include <arrow/array/array_base.h>
#include <arrow/record_batch.h>
#include <arrow/util/byte_size.h>

#include "duck/scalar.h"
#include "ops/join_layout.h"
#include "ops/plan_cache.h"
#include "ops/row_store.h"
#include "ops/take.h"
#include "record/key_table.h"
#include "tailrace/base/status.h"
#include "tailrace/ops/join.h"

namespace tailrace {
namespace {

using Batch = std::shared_ptr<arrow::RecordBatch>;
using SchemaPtr = std::shared_ptr<arrow::Schema>;
using Id = RowStore::Id;

constexpr int64_t kMostJoinedBytes = 32 << 20;

/// Computes one side's keys.
class KeyFormulas {
 public:
  static arrow::Result<KeyFormulas> Make(const std::vector<KeyValue>& values,
                                         const SchemaPtr& input) {
    KeyFormulas formulas;
    for (const KeyValue& value : values) {
      formulas.sql_.push_back(value.sql);
      Part& part = formulas.parts_.emplace_back();
      if (value.column.empty()) {
        ARROW_ASSIGN_OR_RAISE(part.scalar, duck::Scalar::Make(value.sql, input));
      } else {
        part.column = input->GetFieldIndex(value.column);
      }
    }
    return formulas;
  }

  arrow::Result<EncodedKeys> KeysOf(const arrow::RecordBatch& rows) const {
    arrow::ArrayVector columns;
    for (const auto& [column, scalar] : parts_) {
      ARROW_ASSIGN_OR_RAISE(columns.emplace_back(),
                            column >= 0 ? rows.column(column) : scalar.Evaluate(rows));
    }
    return EncodedKeys::Encode(columns, rows.num_rows());
  }

  bool operator==(const KeyFormulas& other) const { return sql_ == other.sql_; }

 private:
  struct Part {
    int column = -1;
    duck::Scalar scalar;
  };

  std::vector<std::string> sql_;
  std::vector<Part> parts_;
};

/// A table's rows, chained by one join's keys.
class Index {
 public:
  void Add(const EncodedKeys& keys, RowStore::Ids ids) {
    std::vector<uint32_t> key_ids(ids.size());
    keys_.Insert(keys, key_ids);
    chains_.resize(keys_.id_limit(), RowStore::kNone);
    // Backwards, so that a chain gives one batch's rows in order.
    for (size_t row = ids.size(); row-- > 0;) {
      const Id id = ids[row];
      if (id >= links_.size()) links_.resize(id + 1);
      const Id next = std::exchange(chains_[key_ids[row]], id);
      links_[id] = {key_ids[row], RowStore::kNone, next};
      if (next != RowStore::kNone) links_[next].previous = id;
    }
  }

  void Remove(Id id) {
    const auto [key, previous, next] = links_[id];
    if (next != RowStore::kNone) links_[next].previous = previous;
    (previous == RowStore::kNone ? chains_[key] : links_[previous].next) = next;
    if (chains_[key] == RowStore::kNone) keys_.Erase(key);
  }

  /// The first row for each of `keys`.
  std::vector<Id> Find(const EncodedKeys& keys) const { return FindChains(keys_, chains_, keys); }
  Id next(Id id) const { return links_[id].next; }

 private:
  struct Link {
    uint32_t key;
    Id previous;
    Id next;
  };

  KeyTable keys_;
  std::vector<Id> chains_;   // By key.
  std::vector<Link> links_;  // By id.
};

struct Contents {
  RowStore store;
  std::vector<Index> indexes;
  /// For `Update`.
  KeyTable names;
  std::vector<Id> row_of_name;
};

}  // namespace

struct LookupTable::State {
  /// Returns the number of the index by these keys.
  arrow::Result<size_t> IndexBy(const KeyFormulas& keys) {
    const std::scoped_lock lock(changing, mutex);
    const size_t number = std::ranges::find(formulas, keys) - formulas.begin();
    if (number < formulas.size()) return number;
    Index index;
    RowStore& store = contents.store;
    ARROW_RETURN_NOT_OK(store.InBatches(store.TakeNew(/*all=*/true), [&](RowStore::Ids ids) {
      ARROW_ASSIGN_OR_RAISE(auto columns, store.GatherRows(schema->num_fields(), ids));
      const Batch rows = arrow::RecordBatch::Make(schema, std::ssize(ids), std::move(columns));
      ARROW_ASSIGN_OR_RAISE(const EncodedKeys encoded, keys.KeysOf(*rows));
      index.Add(encoded, ids);
      return arrow::Status::OK();
    }));
    formulas.push_back(keys);
    contents.indexes.push_back(std::move(index));
    return number;
  }

  /// By index. This is all that can fail in adding `rows`.
  arrow::Result<std::vector<EncodedKeys>> KeysOf(const arrow::RecordBatch& rows) const {
    if (!rows.schema()->Equals(*schema)) {
      return arrow::Status::Invalid("these rows do not have the look-up table's columns");
    }
    std::vector<EncodedKeys> keys;
    for (const KeyFormulas& each : formulas) {
      ARROW_ASSIGN_OR_RAISE(keys.emplace_back(), each.KeysOf(rows));
    }
    return keys;
  }

  static std::vector<Id> Add(const arrow::RecordBatch& rows, const std::vector<EncodedKeys>& keys,
                             Contents& to) {
    std::vector<Id> ids = to.store.Add(rows);
    for (size_t index = 0; index < keys.size(); ++index) to.indexes[index].Add(keys[index], ids);
    return ids;
  }

  const SchemaPtr schema;
  Contents contents{RowStore(schema)};
  std::vector<KeyFormulas> formulas;  // By index.
  /// Held through a whole change, of which joins wait only for the last step.
  std::mutex changing;
  std::shared_mutex mutex;  // Guards `contents`.
};

LookupTable::LookupTable(SchemaPtr schema) : state_(std::make_unique<State>(std::move(schema))) {}
LookupTable::~LookupTable() = default;

const SchemaPtr& LookupTable::schema() const { return state_->schema; }

arrow::Status LookupTable::Replace(const arrow::RecordBatchVector& rows) {
  const std::scoped_lock changing(state_->changing);
  Contents contents{RowStore(schema()), std::vector<Index>(state_->formulas.size())};
  for (const Batch& batch : rows) {
    ARROW_ASSIGN_OR_RAISE(const auto keys, state_->KeysOf(*batch));
    State::Add(*batch, keys, contents);
  }
  const std::scoped_lock lock(state_->mutex);
  std::swap(state_->contents, contents);
  return arrow::Status::OK();
}

arrow::Status LookupTable::Update(const Batch& rows, std::span<const Change> changes) {
  const std::scoped_lock changing(state_->changing);
  std::vector<int32_t> named;
  for (const auto& [name, row] : changes) {
    if (row && (row < 0 || row >= rows->num_rows())) {
      return arrow::Status::Invalid("a change names row ", *row, " of ", rows->num_rows());
    }
    if (row) named.push_back(*row);
  }
  arrow::ArrayDataVector columns = rows->column_data();
  for (auto& column : columns) {
    ARROW_ASSIGN_OR_RAISE(column, TakeRows(column, named));
  }
  const Batch added = arrow::RecordBatch::Make(rows->schema(), std::ssize(named), columns);
  ARROW_ASSIGN_OR_RAISE(const auto keys, state_->KeysOf(*added));

  const std::scoped_lock lock(state_->mutex);
  Contents& contents = state_->contents;
  const std::vector<Id> ids = State::Add(*added, keys, contents);
  auto next_id = ids.begin();
  for (const auto& [name, row] : changes) {
    const uint32_t key = contents.names.Insert(name);
    contents.row_of_name.resize(contents.names.id_limit(), RowStore::kNone);
    const Id old = std::exchange(contents.row_of_name[key], row ? *next_id++ : RowStore::kNone);
    if (!row) contents.names.Erase(key);
    if (old == RowStore::kNone) continue;
    for (Index& index : contents.indexes) index.Remove(old);
    contents.store.Remove(old);
  }
  return contents.store.Tidy();
}

namespace {

struct LookupPlan {
  std::shared_ptr<LookupTable> table;
  size_t index;
  KeyFormulas keys;
  JoinLayout layout;
  bool pads;
};

/// Joins one batch, while the table stands still.
class BatchJoiner {
 public:
  BatchJoiner(const LookupPlan& plan, const arrow::RecordBatch& batch,
              arrow::RecordBatchVector& forward)
      : plan_(plan), contents_(plan.table->state().contents), batch_(batch), forward_(forward) {}

  arrow::Status Join(const EncodedKeys& keys) {
    const Index& index = contents_.indexes[plan_.index];
    const std::vector<Id> chains = index.Find(keys);
    int64_t bytes = 0;
    for (int32_t row = 0; row < std::ssize(chains); ++row) {
      for (Id id = chains[row]; id != RowStore::kNone; id = index.next(id)) {
        // Not within the first match of each row, so that the stream's columns need no copy.
        if (id != chains[row] && RowStore::IsFull(rows_.size(), bytes)) [[unlikely]] {
          ARROW_RETURN_NOT_OK(Flush(row));
          bytes = 0;
        }
        rows_.push_back(row);
        ids_.push_back(id);
        bytes += contents_.store.bytes(id);
      }
    }
    return Flush(std::ssize(chains));
  }

 private:
  /// Emits the pairs so far. No row before `complete` has any more.
  arrow::Status Flush(int32_t complete) {
    const JoinLayout::Gather gather = [&](int side, int column) {
      if (side == kRightSide) return contents_.store.Gather(column, ids_);
      const auto values = batch_.column_data(column);
      return IsEveryRow(rows_, batch_.num_rows()) ? values : TakeRows(values, rows_);
    };
    if (plan_.layout.has_condition() && !rows_.empty()) {
      ARROW_ASSIGN_OR_RAISE(const auto meeting, plan_.layout.Meeting(std::ssize(rows_), gather));
      KeepAt(meeting, rows_);
      KeepAt(meeting, ids_);
    }
    if (plan_.pads) Pad(complete);
    ARROW_RETURN_NOT_OK(CheckSize());
    ARROW_ASSIGN_OR_RAISE(auto columns, plan_.layout.Columns(gather));
    forward_.push_back(
        arrow::RecordBatch::Make(plan_.layout.output(), std::ssize(rows_), std::move(columns)));
    rows_.clear();
    ids_.clear();
    return arrow::Status::OK();
  }

  /// All of a batch's results are held at once, so a large batch must come again in halves.
  arrow::Status CheckSize() {
    const int64_t rows = batch_.num_rows();
    for (const Id id : ids_) bytes_ += contents_.store.bytes(id);
    pairs_ += std::ssize(ids_);
    const int64_t repeated =
        pairs_ > rows
            ? (pairs_ - rows) * (arrow::util::ReferencedBufferSize(batch_).ValueOr(0) / rows)
            : 0;
    if (bytes_ + repeated <= kMostJoinedBytes) return arrow::Status::OK();
    return arrow::Status::CapacityError("its matches in the look-up table take more than ",
                                        kMostJoinedBytes >> 20, " MiB, which is the limit");
  }

  /// Puts the rows without a match in their places among the pairs.
  void Pad(int32_t complete) {
    const std::vector<int32_t> rows = std::exchange(rows_, {});
    const std::vector<Id> ids = std::exchange(ids_, {});
    for (size_t pair = 0; pair <= rows.size(); ++pair) {
      for (; next_row_ < (pair < rows.size() ? rows[pair] : complete); ++next_row_) {
        rows_.push_back(next_row_);
        ids_.push_back(RowStore::kNone);
      }
      if (pair == rows.size()) break;
      rows_.push_back(rows[pair]);
      ids_.push_back(ids[pair]);
      next_row_ = rows[pair] + 1;
    }
  }

  const LookupPlan& plan_;
  const Contents& contents_;
  const arrow::RecordBatch& batch_;
  arrow::RecordBatchVector& forward_;
  std::vector<int32_t> rows_;
  std::vector<Id> ids_;
  int64_t pairs_ = 0;
  int64_t bytes_ = 0;
  int32_t next_row_ = 0;  // The first that has not been emitted.
};

using LookupPlans = PlanCache<LookupPlan>;

class LookupProcessor final : public Processor {
 public:
  explicit LookupProcessor(std::shared_ptr<LookupPlans> plans) : plans_(std::move(plans)) {}

  arrow::Status Process(const Batch& batch, arrow::RecordBatchVector& forward) override {
    ARROW_ASSIGN_OR_RAISE(const auto plan, plans_->For(batch->schema()));
    ARROW_ASSIGN_OR_RAISE(const EncodedKeys keys, plan->keys.KeysOf(*batch));
    const std::shared_lock lock(plan->table->state().mutex);
    return BatchJoiner(*plan, *batch, forward).Join(keys);
  }

 private:
  std::shared_ptr<LookupPlans> plans_;
};

class LookupOperator final : public Operator {
 public:
  explicit LookupOperator(LookupPlans::Planner planner)
      : plans_(std::make_shared<LookupPlans>(std::move(planner))) {}

  arrow::Result<std::unique_ptr<Processor>> Instantiate(int32_t /*partition*/) const override {
    return std::make_unique<LookupProcessor>(plans_);
  }

  arrow::Result<SchemaPtr> OutputSchema(const SchemaPtr& input) const override {
    if (!input) return nullptr;
    ARROW_ASSIGN_OR_RAISE(const auto plan, plans_->For(input));
    return plan->layout.output();
  }

  std::string CopiedFrom(const SchemaPtr& input, const std::string& column) const override {
    const auto plan = plans_->For(input);
    const int copied = plan.ok() ? (*plan)->layout.LeftColumn(column) : -1;
    return copied < 0 ? "" : input->field(copied)->name();
  }

  bool concurrent() const override { return true; }

 private:
  std::shared_ptr<LookupPlans> plans_;
};

arrow::Result<LookupPlan> PlanLookup(const std::shared_ptr<LookupTable>& table,
                                     const JoinOptions& options, const SchemaPtr& input) {
  if (options.on.empty()) {
    return ConfigFault("a join needs equal keys. Add some, as in .on = {{\"country\", \"code\"}}");
  }
  ARROW_ASSIGN_OR_RAISE(const auto values, ComparableKeys(options.on, input, table->schema()));
  ARROW_ASSIGN_OR_RAISE(auto layout, JoinLayout::Make(options, *input, *table->schema()));
  ARROW_ASSIGN_OR_RAISE(auto keys, KeyFormulas::Make(values[kLeftSide], input));
  ARROW_ASSIGN_OR_RAISE(const auto theirs, KeyFormulas::Make(values[kRightSide], table->schema()));
  const auto index = table->state().IndexBy(theirs);
  if (!index.ok()) return ConfigFault("a key of the look-up table: " + index.status().message());
  return LookupPlan{table, *index, std::move(keys), std::move(layout),
                    options.kind == JoinKind::kLeft};
}

}  // namespace

std::shared_ptr<Operator> LookupJoin(std::shared_ptr<LookupTable> table, JoinOptions options) {
  return std::make_shared<LookupOperator>(
      std::bind_front(PlanLookup, std::move(table), std::move(options)));
}

}  // namespace tailrace
