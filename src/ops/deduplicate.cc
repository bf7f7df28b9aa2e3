#include "tailrace/ops/deduplicate.h"

#include <algorithm>
#include <deque>
#include <map>
#include <tuple>

#include <arrow/array.h>
#include <arrow/util/byte_size.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "ops/resolve_column.h"
#include "ops/state_batches.h"
#include "ops/take.h"
#include "record/key_table.h"
#include "tailrace/record/metadata.h"

namespace tailrace {
namespace {

using Batch = std::shared_ptr<arrow::RecordBatch>;

class Deduplicator final : public StatefulProcessor {
 public:
  Deduplicator(std::shared_ptr<arrow::Schema> schema, std::vector<int> keys, int64_t within_us)
      : schema_(std::move(schema)), key_columns_(std::move(keys)), within_us_(within_us) {}

  arrow::Status Process(int /*input*/, const Batch& rows, Emitter& /*out*/) override {
    return Hold(rows, /*saved=*/false);
  }

  arrow::Status Advance(int64_t watermark_us, Emitter& out) override {
    std::vector<Queue::node_type> ripe = TakeRipe(watermark_us);
    std::vector<Due> due;
    for (const auto& node : ripe) {
      Waiting& waiting = node.mapped();
      for (; waiting.first_time_us() < watermark_us; waiting.order.pop_back()) {
        const int32_t row = waiting.order.back();
        due.push_back({waiting.PlaceOf(row), &waiting, row});
      }
    }
    std::ranges::stable_sort(due, {}, &Due::place);
    for (const auto& [place, waiting, row] : due) {
      if (Admit(waiting->keys[row], std::get<0>(place))) waiting->kept.push_back(row);
    }
    for (const auto& node : ripe) {
      Waiting& waiting = node.mapped();
      if (waiting.kept.empty()) continue;
      std::ranges::sort(waiting.kept);
      ARROW_RETURN_NOT_OK(out.Emit(KeepRows(waiting.rows, std::exchange(waiting.kept, {}))));
    }
    PutBack(ripe);
    Evict(watermark_us);
    return arrow::Status::OK();
  }

  arrow::Status Checkpoint(bool full, const Save& save) override {
    for (auto& [first_time_us, waiting] : waiting_) {
      if (std::exchange(waiting.saved, true) && !full) continue;
      std::vector<int32_t> rows = waiting.order;
      std::ranges::sort(rows);
      ARROW_RETURN_NOT_OK(save(kWaiting, *KeepRows(waiting.rows, std::move(rows))));
    }
    const size_t count = full ? kept_.size() : std::min(unsaved_, kept_.size());
    unsaved_ = 0;
    std::vector<uint32_t> saved;
    for (auto entry = kept_.end() - static_cast<int64_t>(count); entry != kept_.end(); ++entry) {
      if (kept_at_us_[entry->key] == entry->time_us) saved.push_back(entry->key);
    }
    const auto bytes_of = [this](uint32_t key) { return keys_.key(key).size(); };
    return InBatches(saved, bytes_of, [&](std::span<const uint32_t> keys) {
      std::vector<int64_t> times_us(keys.size());
      for (size_t i = 0; i < keys.size(); ++i) times_us[i] = kept_at_us_[keys[i]];
      return save(kKept, *UnnamedBatch({keys_.ToArray(keys), Int64Column(std::move(times_us))}));
    });
  }

  arrow::Status Restore(int32_t part, const Batch& batch) override {
    if (part == kWaiting) return Hold(batch, /*saved=*/true);
    const arrow::BinaryArray keys(batch->column_data(0));
    const int64_t* times_us = Int64Values(*batch, 1);
    for (int64_t row = 0; row < keys.length(); ++row) Admit(keys.GetView(row), times_us[row]);
    unsaved_ = 0;
    return arrow::Status::OK();
  }

  arrow::Status Restored(int64_t watermark_us) override {
    std::vector<Queue::node_type> ripe = TakeRipe(watermark_us);
    for (const auto& node : ripe) {
      while (node.mapped().first_time_us() < watermark_us) node.mapped().order.pop_back();
    }
    PutBack(ripe);
    Evict(watermark_us);
    return arrow::Status::OK();
  }

  int64_t state_bytes() const override {
    return waiting_bytes_ + keys_.memory_bytes() +
           static_cast<int64_t>(kept_.size() * sizeof(Kept) +
                                kept_at_us_.capacity() * sizeof(int64_t));
  }

 private:
  enum Part : int32_t { kWaiting, kKept };

  /// A row's time, partition and offset.
  using Place = std::tuple<int64_t, int32_t, int64_t>;

  /// A batch with rows that the watermark has not passed.
  struct Waiting {
    int64_t first_time_us() const { return order.empty() ? INT64_MAX : times_us[order.back()]; }
    Place PlaceOf(int32_t row) const {
      return {times_us[row], partitions ? partitions[row] : 0, offsets ? offsets[row] : 0};
    }

    Batch rows;
    EncodedKeys keys;
    const int64_t* times_us = nullptr;
    const int32_t* partitions = nullptr;
    const int64_t* offsets = nullptr;
    std::vector<int32_t> order;  ///< Those rows, latest first.
    std::vector<int32_t> kept;
    int64_t bytes = 0;
    bool saved = false;
  };

  /// By first time.
  using Queue = std::multimap<int64_t, Waiting>;

  struct Due {
    Place place;
    Waiting* waiting;
    int32_t row;
  };

  struct Kept {
    int64_t time_us;
    uint32_t key;
  };

  template <typename T>
  static const T* ValuesOf(const arrow::RecordBatch& rows, std::string_view name) {
    const int column = rows.schema()->GetFieldIndex(name);
    return column < 0 ? nullptr : rows.column_data(column)->GetValues<T>(1);
  }

  arrow::Status Hold(const Batch& rows, bool saved) {
    Waiting waiting;
    waiting.rows = arrow::RecordBatch::Make(schema_, rows->num_rows(), rows->columns());
    waiting.saved = saved;
    arrow::ArrayVector key_columns;
    key_columns.reserve(key_columns_.size());
    for (const int column : key_columns_) key_columns.push_back(rows->column(column));
    ARROW_ASSIGN_OR_RAISE(waiting.keys, EncodedKeys::Encode(key_columns, rows->num_rows()));
    waiting.times_us = ValuesOf<int64_t>(*waiting.rows, kEventTimeColumn);
    waiting.partitions = ValuesOf<int32_t>(*waiting.rows, kPartitionColumn);
    waiting.offsets = ValuesOf<int64_t>(*waiting.rows, kOffsetColumn);
    waiting.order = FirstNumbers<int32_t>(rows->num_rows());
    std::ranges::stable_sort(waiting.order, {}, [&](int32_t row) { return waiting.times_us[row]; });
    std::ranges::reverse(waiting.order);
    waiting.bytes = arrow::util::TotalBufferSize(*waiting.rows) + rows->num_rows() * 32;
    waiting_bytes_ += waiting.bytes;
    const int64_t first_time_us = waiting.first_time_us();
    waiting_.emplace(first_time_us, std::move(waiting));
    return arrow::Status::OK();
  }

  /// Takes out the batches with a row before the watermark.
  std::vector<Queue::node_type> TakeRipe(int64_t watermark_us) {
    std::vector<Queue::node_type> ripe;
    while (!waiting_.empty() && waiting_.begin()->first < watermark_us) {
      ripe.push_back(waiting_.extract(waiting_.begin()));
    }
    return ripe;
  }

  void PutBack(std::vector<Queue::node_type>& ripe) {
    for (auto& node : ripe) {
      node.key() = node.mapped().first_time_us();
      if (node.mapped().order.empty()) {
        waiting_bytes_ -= node.mapped().bytes;
      } else {
        waiting_.insert(std::move(node));
      }
    }
  }

  /// Whether to keep a row. Times come in order.
  bool Admit(std::string_view bytes, int64_t time_us) {
    const uint32_t key = keys_.Insert(bytes);
    kept_at_us_.resize(keys_.id_limit(), kNoWatermark);
    if (kept_at_us_[key] > time_us - within_us_) return false;
    kept_at_us_[key] = time_us;
    kept_.push_back({time_us, key});
    ++unsaved_;
    return true;
  }

  void Evict(int64_t watermark_us) {
    for (; !kept_.empty() && kept_.front().time_us + within_us_ <= watermark_us;
         kept_.pop_front()) {
      const auto [time_us, key] = kept_.front();
      if (kept_at_us_[key] != time_us) continue;
      kept_at_us_[key] = kNoWatermark;
      keys_.Erase(key);
    }
  }

  std::shared_ptr<arrow::Schema> schema_;
  std::vector<int> key_columns_;
  int64_t within_us_;
  Queue waiting_;
  int64_t waiting_bytes_ = 0;
  KeyTable keys_;
  std::vector<int64_t> kept_at_us_;  // By key.
  std::deque<Kept> kept_;            // In order of time.
  size_t unsaved_ = 0;               // At the end of `kept_`.
};

arrow::Result<StatefulPlan> Plan(const std::vector<std::string>& keys, int64_t within_us,
                                 const std::vector<std::shared_ptr<arrow::Schema>>& inputs) {
  if (inputs.size() != 1) return ConfigFault("deduplication takes one parent. Merge them first");
  if (keys.empty()) return ConfigFault("deduplication needs a key");
  if (within_us <= 0 || within_us > kLatestTimeUs) {
    return ConfigFault("the time bound must be more than zero, and at most 8,000 years");
  }
  arrow::FieldVector fields = inputs[0]->fields();
  std::erase_if(fields, [](const auto& field) { return IsHiddenColumn(field->name()); });
  const arrow::Schema read(fields);
  std::vector<int> key_columns;
  std::vector<std::string> key_names;
  for (const std::string& key : keys) {
    ARROW_ASSIGN_OR_RAISE(key_columns.emplace_back(), ResolveColumn(read, key));
    key_names.push_back(fields[key_columns.back()]->name());
  }
  fields.push_back(EventTimeField());
  const auto output = arrow::schema(std::move(fields));
  return StatefulPlan{
      .inputs = {{read.field_names(), key_names}},
      .output = output,
      .instantiate =
          [=](int32_t) { return std::make_unique<Deduplicator>(output, key_columns, within_us); },
      .fingerprint = fmt::format("deduplicate within {}; keys {}; columns {}", within_us,
                                 fmt::join(key_names, ", "), fmt::join(read.field_names(), ", ")),
      .timed = true,
      .partition_columns = key_names};
}

}  // namespace

StatefulOperator Deduplicate(std::vector<std::string> keys, std::chrono::microseconds within) {
  return std::bind_front(Plan, std::move(keys), within.count());
}

}  // namespace tailrace
