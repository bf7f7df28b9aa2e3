#include <algorithm>
#include <map>
#include <utility>

#include <arrow/array.h>

#include "ops/grouping.h"
#include "ops/state_batches.h"
#include "ops/take.h"
#include "record/key_table.h"

namespace tailrace {
namespace {

using Batch = std::shared_ptr<arrow::RecordBatch>;
using Groups = Accumulator::Groups;

constexpr int64_t kForEver = INT64_MAX;
/// Past this, a combiner sends on what it holds without waiting for a commit.
constexpr int64_t kCombinerBytes = 64 << 20;
/// The same, while hardly any two rows are of one group.
constexpr int64_t kIdleCombinerBytes = 256 << 10;

/// Whether groups come again, by one in 256 of about the last million.
class RepeatSample {
 public:
  void Add(const EncodedKeys& keys, Accumulator::Rows rows, int64_t pane_end_us) {
    marks_.resize(4096);
    for (const int32_t row : rows) {
      const uint64_t hash = keys.hash(row);
      if (hash % 256 != 0) continue;
      const uint64_t mark = hash ^ static_cast<uint64_t>(pane_end_us);
      repeats_ += std::exchange(marks_[hash / 256 % marks_.size()], mark) == mark ? 1 : 0;
      if (++sampled_ < 512) continue;
      sampled_ /= 2;
      repeats_ /= 2;
    }
  }

  bool are_rare() const { return repeats_ * 50 < sampled_; }

 private:
  std::vector<uint64_t> marks_;
  int sampled_ = 0;
  int repeats_ = 0;
};

/// The groups of a stretch of time in which no window starts or ends. A row is added to one pane,
/// however many windows it is in. Without a window there is one pane, which never ends.
struct Pane {
  explicit Pane(const Grouping& grouping) : accumulators(grouping) {}

  std::vector<uint32_t> AllGroups() const { return FirstNumbers<uint32_t>(keys.id_limit()); }

  template <typename Visit>
  arrow::Status InBatches(Groups groups, Visit visit) const {
    return tailrace::InBatches(
        groups,
        [this](uint32_t group) { return keys.key(group).size() + accumulators.BytesOf(group); },
        visit);
  }

  arrow::Status Absorb(const Pane& other) {
    return other.InBatches(other.AllGroups(), [&](Groups from) {
      std::vector<uint32_t> to(from.size());
      keys.Insert(EncodedKeys::FromArray(*other.keys.ToArray(from)), to);
      accumulators.Grow(keys.id_limit());
      return accumulators.Merge(other.accumulators, from, to);
    });
  }

  KeyTable keys;
  Accumulators accumulators;
  GroupSet unsaved;
  GroupSet touched;  ///< Since the last flush, where results change.
  /// Where results change: a hash of each group's last, or 0 if it has none.
  std::vector<int64_t> shown;
  int64_t bytes = 0;
};

/// A checkpoint's batches have one pane each: its end, keys, `shown` if results change, and states.
class PaneAggregator final : public StatefulProcessor {
 public:
  PaneAggregator(std::shared_ptr<const Grouping> grouping, AggregatorRole role)
      : owner_(std::move(grouping)),
        grouping_(*owner_),
        role_(role),
        hops_(grouping_.window && grouping_.window->kind == Window::Kind::kHop) {}

  arrow::Status Process(int /*input*/, const Batch& rows, Emitter& out) override {
    const int key_count = static_cast<int>(grouping_.key_types.size());
    arrow::ArrayVector key_columns(key_count);
    for (int key = 0; key < key_count; ++key) key_columns[key] = rows->column(key);
    ARROW_ASSIGN_OR_RAISE(const auto keys, EncodedKeys::Encode(key_columns, rows->num_rows()));
    ARROW_ASSIGN_OR_RAISE(const Contribution contribution,
                          role_ == AggregatorRole::kMerger
                              ? Contribution::OfStates(Contribution::Kind::kPartials, *rows,
                                                       key_count, grouping_.functions.size())
                              : grouping_.Prepare(*rows));
    Faults faults;
    for (const auto& [end_us, members] : SortIntoPanes(*rows, faults)) {
      Pane& pane = PaneAt(end_us);
      const std::vector<uint32_t> groups = Add(keys, contribution, members, pane);
      if (role_ == AggregatorRole::kCombiner) {
        repeats_.Add(keys, members, end_us);
      } else {
        (grouping_.changing ? pane.touched : pane.unsaved).Add(groups, pane.keys.id_limit());
      }
      Measure(pane);
    }
    if (!faults.empty()) ARROW_RETURN_NOT_OK(out.Reject(rows, faults));
    const int64_t limit = repeats_.are_rare() ? kIdleCombinerBytes : kCombinerBytes;
    return role_ == AggregatorRole::kCombiner && bytes_ > limit ? Flush(out) : arrow::Status::OK();
  }

  arrow::Status Advance(int64_t watermark_us, Emitter& out) override {
    if (hops_ && role_ != AggregatorRole::kCombiner) return CloseHops(watermark_us, out);
    while (!panes_.empty() && LateFrom(panes_.begin()->first) <= watermark_us) {
      auto& [end_us, pane] = *panes_.begin();
      ARROW_RETURN_NOT_OK(role_ == AggregatorRole::kCombiner ? EmitPartials(end_us, pane, out)
                          : grouping_.changing               ? EmitChanges(end_us, pane, out)
                                                             : EmitWindow(end_us, pane, out));
      DropFirstPane();
    }
    return arrow::Status::OK();
  }

  arrow::Status Flush(Emitter& out) override {
    if (role_ == AggregatorRole::kCombiner) {
      for (; !panes_.empty(); DropFirstPane()) {
        ARROW_RETURN_NOT_OK(EmitPartials(panes_.begin()->first, panes_.begin()->second, out));
      }
    } else if (grouping_.changing) {
      for (auto& [end_us, pane] : panes_) ARROW_RETURN_NOT_OK(EmitChanges(end_us, pane, out));
    }
    return arrow::Status::OK();
  }

  arrow::Status Checkpoint(bool full, const Save& save) override {
    for (auto& [end_us, pane] : panes_) {
      std::vector<uint32_t> saved = pane.unsaved.Take();
      if (full) saved = pane.AllGroups();
      ARROW_RETURN_NOT_OK(pane.InBatches(saved, [&](Groups groups) {
        arrow::ArrayVector columns = {Repeated(end_us, groups), pane.keys.ToArray(groups)};
        if (grouping_.changing) {
          std::vector<int64_t> shown(groups.size());
          for (size_t i = 0; i < groups.size(); ++i) shown[i] = pane.shown[groups[i]];
          columns.push_back(Int64Column(std::move(shown)));
        }
        ARROW_ASSIGN_OR_RAISE(const Batch batch, pane.accumulators.Save(columns, groups, full));
        return save(0, *batch);
      }));
    }
    return arrow::Status::OK();
  }

  arrow::Status Restore(int32_t /*part*/, const Batch& batch) override {
    const auto keys = EncodedKeys::FromArray(arrow::BinaryArray(batch->column_data(1)));
    const auto saved = Contribution::OfStates(
        Contribution::Kind::kSaved, *batch, grouping_.changing ? 3 : 2, grouping_.functions.size());
    Pane& pane = PaneAt(Int64Values(*batch, 0)[0]);
    const auto groups = Add(keys, saved, FirstNumbers<int32_t>(batch->num_rows()), pane);
    if (grouping_.changing) {
      const int64_t* shown = Int64Values(*batch, 2);
      for (size_t row = 0; row < groups.size(); ++row) pane.shown[groups[row]] = shown[row];
    }
    Measure(pane);
    return arrow::Status::OK();
  }

  arrow::Status Restored(int64_t watermark_us) override {
    DropClosedPanes(watermark_us);
    return arrow::Status::OK();
  }

  int64_t state_bytes() const override { return bytes_; }

 private:
  static std::shared_ptr<arrow::Array> Repeated(int64_t value, Groups groups) {
    return Int64Column(std::vector(groups.size(), value));
  }

  /// The watermark from which a pane takes no more rows.
  int64_t LateFrom(int64_t end_us) const {
    if (hops_) return grouping_.window->FirstEnd(end_us - 1);
    return grouping_.retention_us ? end_us + *grouping_.retention_us + 1 : end_us;
  }

  /// The rows of each pane, by its end.
  std::map<int64_t, std::vector<int32_t>> SortIntoPanes(const arrow::RecordBatch& rows,
                                                        Faults& faults) const {
    const auto count = static_cast<int32_t>(rows.num_rows());
    std::map<int64_t, std::vector<int32_t>> members;
    if (!grouping_.window && grouping_.bound_key < 0) {
      members[kForEver] = FirstNumbers<int32_t>(count);
      return members;
    }
    const int64_t* times_us = Int64Values(rows, rows.num_columns() - 1);
    if (!grouping_.window) {
      const arrow::TimestampArray bounds(rows.column_data(grouping_.bound_key));
      const int64_t to_end_us = grouping_.bound.is_end ? 0 : grouping_.bound.window.size_us;
      for (int32_t row = 0; row < count; ++row) {
        if (bounds.IsValid(row) && times_us[row] < bounds.Value(row) + to_end_us) {
          members[bounds.Value(row) + to_end_us].push_back(row);
        } else {
          faults.Add(row, Reason::kBadTime, "its time is not in the window that it is grouped by");
        }
      }
      return members;
    }
    const Window& window = *grouping_.window;
    for (int32_t row = 0; row < count;) {
      const int64_t next_end_us = window.FirstEnd(times_us[row]);
      const int64_t last_start_us = window.LastEnd(times_us[row]) - window.size_us;
      const int64_t start_us = std::max(next_end_us - window.slide_us, last_start_us);
      const int64_t end_us = std::min(next_end_us, last_start_us + window.slide_us);
      const int32_t first = row;
      while (row < count && times_us[row] >= start_us && times_us[row] < end_us) ++row;
      std::vector<int32_t>& pane = members[end_us];
      pane.resize(pane.size() + (row - first));
      std::iota(pane.end() - (row - first), pane.end(), first);
    }
    return members;
  }

  Pane& PaneAt(int64_t end_us) { return panes_.try_emplace(end_us, grouping_).first->second; }

  std::vector<uint32_t> Add(const EncodedKeys& keys, const Contribution& contribution,
                            Accumulator::Rows rows, Pane& pane) const {
    std::vector<uint32_t> groups(rows.size());
    pane.keys.Insert(keys, rows, groups);
    pane.accumulators.Grow(pane.keys.id_limit());
    pane.accumulators.Add(contribution, rows, groups);
    if (grouping_.changing && role_ != AggregatorRole::kCombiner) {
      pane.shown.resize(pane.keys.id_limit());
    }
    return groups;
  }

  void Measure(Pane& pane) {
    bytes_ -= pane.bytes;
    pane.bytes = pane.keys.memory_bytes() + pane.accumulators.memory_bytes() +
                 pane.unsaved.memory_bytes() + pane.touched.memory_bytes() +
                 static_cast<int64_t>(sizeof(Pane) + pane.shown.capacity() * sizeof(int64_t));
    bytes_ += pane.bytes;
  }

  void DropFirstPane() {
    bytes_ -= panes_.begin()->second.bytes;
    panes_.erase(panes_.begin());
  }

  void DropClosedPanes(int64_t watermark_us) {
    closed_us_ = watermark_us;
    while (!panes_.empty()) {
      const int64_t end_us = panes_.begin()->first;
      if ((hops_ ? grouping_.window->LastEnd(end_us - 1) : LateFrom(end_us)) > watermark_us) break;
      DropFirstPane();
    }
  }

  arrow::Status CloseHops(int64_t watermark_us, Emitter& out) {
    while (!panes_.empty()) {
      const int64_t end_us =
          grouping_.window->FirstEnd(std::max(panes_.begin()->first - 1, closed_us_));
      if (end_us > watermark_us) break;
      Pane whole(grouping_);
      for (const auto& [pane_end_us, pane] : panes_) {
        if (pane_end_us > end_us) break;
        ARROW_RETURN_NOT_OK(whole.Absorb(pane));
      }
      ARROW_RETURN_NOT_OK(EmitWindow(end_us, whole, out));
      DropClosedPanes(end_us);
    }
    return arrow::Status::OK();
  }

  arrow::Result<arrow::ArrayVector> IdentityOf(int64_t end_us, const Pane& pane,
                                               Groups groups) const {
    ARROW_ASSIGN_OR_RAISE(auto identity, pane.keys.Decode(grouping_.key_types, groups));
    if (grouping_.window) {
      for (const int64_t bound_us : {end_us, end_us - grouping_.window->size_us}) {
        identity.insert(identity.begin(),
                        grouping_.BoundColumn(std::vector(groups.size(), bound_us)));
      }
    }
    ARROW_RETURN_NOT_OK(grouping_.RespellKeys(identity, pane.accumulators, groups));
    return identity;
  }

  arrow::Status EmitWindow(int64_t end_us, const Pane& pane, Emitter& out) const {
    return pane.InBatches(pane.AllGroups(), [&](Groups groups) {
      ARROW_ASSIGN_OR_RAISE(const auto identity, IdentityOf(end_us, pane, groups));
      ARROW_ASSIGN_OR_RAISE(const auto rows, grouping_.Finish(identity, pane.accumulators, groups,
                                                              Repeated(end_us - 1, groups)));
      return rows.kept.empty() ? arrow::Status::OK() : out.Emit(rows.batch);
    });
  }

  arrow::Status EmitPartials(int64_t end_us, const Pane& pane, Emitter& out) const {
    return pane.InBatches(pane.AllGroups(), [&](Groups groups) {
      ARROW_ASSIGN_OR_RAISE(auto columns, pane.keys.Decode(grouping_.key_types, groups));
      ARROW_ASSIGN_OR_RAISE(const auto states, pane.accumulators.Partials(groups));
      columns.append_range(states);
      if (end_us != kForEver) columns.push_back(Repeated(end_us - 1, groups));
      ARROW_ASSIGN_OR_RAISE(columns, grouping_.SplitLargeStates(std::move(columns)));
      return out.Emit(arrow::RecordBatch::Make(grouping_.partials, columns[0]->length(), columns));
    });
  }

  arrow::Status EmitChanges(int64_t end_us, Pane& pane, Emitter& out) const {
    const std::vector<uint32_t> touched = pane.touched.Take();
    pane.unsaved.Add(touched, pane.keys.id_limit());
    return pane.InBatches(touched, [&](Groups groups) {
      ARROW_ASSIGN_OR_RAISE(const auto identity, IdentityOf(end_us, pane, groups));
      ARROW_ASSIGN_OR_RAISE(const auto rows,
                            grouping_.Finish(identity, pane.accumulators, groups, nullptr));
      ARROW_ASSIGN_OR_RAISE(const auto values,
                            EncodedKeys::Encode(rows.batch->columns(), rows.batch->num_rows()));
      std::vector<int32_t> changed;  // Among the rows.
      std::vector<int32_t> gone;     // Among the groups.
      for (int32_t i = 0, row = 0; i < std::ssize(groups); ++i) {
        const bool kept = row < std::ssize(rows.kept) && rows.kept[row] == i;
        const int64_t hash = kept ? static_cast<int64_t>(values.hash(row++) | 1) : 0;
        if (std::exchange(pane.shown[groups[i]], hash) == hash) continue;
        kept ? changed.push_back(row - 1) : gone.push_back(i);
      }
      if (!changed.empty()) ARROW_RETURN_NOT_OK(out.Emit(KeepRows(rows.batch, std::move(changed))));
      return gone.empty() ? arrow::Status::OK() : Delete(identity, gone, out);
    });
  }

  arrow::Status Delete(const arrow::ArrayVector& identity, const std::vector<int32_t>& gone,
                       Emitter& out) const {
    arrow::FieldVector fields;
    arrow::ArrayDataVector columns;
    for (const int column : grouping_.output_key) {
      fields.push_back(grouping_.output->field(column));
      ARROW_ASSIGN_OR_RAISE(columns.emplace_back(),
                            TakeRows(identity[grouping_.outputs[column].copy_of]->data(), gone));
    }
    return out.Delete(arrow::RecordBatch::Make(arrow::schema(fields), std::ssize(gone), columns));
  }

  std::shared_ptr<const Grouping> owner_;
  const Grouping& grouping_;
  AggregatorRole role_;
  bool hops_;
  std::map<int64_t, Pane> panes_;     // By end.
  int64_t closed_us_ = kNoWatermark;  // Hopping windows that end by this have been emitted.
  int64_t bytes_ = 0;
  RepeatSample repeats_;
};

}  // namespace

std::unique_ptr<StatefulProcessor> MakePaneAggregator(std::shared_ptr<const Grouping> grouping,
                                                      AggregatorRole role) {
  return std::make_unique<PaneAggregator>(std::move(grouping), role);
}

}  // namespace tailrace
