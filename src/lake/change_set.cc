#include "lake/change_set.h"

#include <algorithm>
#include <set>

#include <arrow/array/array_primitive.h>
#include <arrow/array/concatenate.h>
#include <arrow/array/util.h>
#include <arrow/record_batch.h>

#include "codec/conform.h"
#include "ops/take.h"
#include "record/key_table.h"
#include "record/upsert_marks.h"

namespace tailrace::lake {
namespace {

constexpr int32_t kPrefetchRows = 16;

/// Sorts by digits, which takes a fraction of the time of comparing.
void SortNumbers(std::vector<RowNumber>& rows) {
  constexpr int kDigitBits = 12;
  constexpr size_t kFewRows = 2048;
  if (rows.size() < kFewRows) {
    std::ranges::sort(rows);
    return;
  }
  const auto [least, most] = std::ranges::minmax(rows);
  std::vector<RowNumber> sorted(rows.size());
  for (int shift = 0; (most - least) >> shift != 0; shift += kDigitBits) {
    const auto digit = [&](RowNumber row) {
      return (row - least) >> shift & ((1 << kDigitBits) - 1);
    };
    std::vector<size_t> starts(1 << kDigitBits);
    for (const RowNumber row : rows) ++starts[digit(row)];
    for (size_t total = 0; size_t& start : starts) total += std::exchange(start, total);
    for (const RowNumber row : rows) sorted[starts[digit(row)]++] = row;
    rows.swap(sorted);
  }
}

}  // namespace

/// Plays the changes one by one, so that the outcome does not depend on where commits fall.
class Resolution::Resolver {
 public:
  Resolver(const TableIndex& index, Resolution& out)
      : index_(index), changes_(*out.changes_), out_(out), ordered_(index.layout().order_by) {}

  arrow::Status Run(const Table& table, int64_t truncated_at) {
    out_.firsts_ = {0};
    for (const ChangeBatch& batch : changes_.batches) {
      out_.firsts_.push_back(out_.firsts_.back() + batch.rows->num_rows());
      if (!ordered_) continue;
      const auto values = batch.rows->GetColumnByName(index_.layout().order_by->name);
      Ranks& ranks = out_.ranks_.emplace_back();
      if (values) ranks.Append(*values);
    }
    const auto keeps = [](const ChangeBatch& batch) {
      return batch.keeps_unknown || !batch.keeps.empty();
    };
    if (std::ranges::any_of(changes_.batches, keeps)) out_.bases_.resize(out_.firsts_.back());
    stands_.resize(out_.firsts_.back());
    ARROW_RETURN_NOT_OK(TruncateStored(table));
    for (size_t batch = 0; batch < changes_.batches.size(); ++batch) Play(batch, truncated_at);

    for (int32_t batch = 0; batch < std::ssize(changes_.batches); ++batch) {
      const int64_t first = out_.firsts_[batch];
      for (int32_t row = 0; first + row < out_.firsts_[batch + 1]; ++row) {
        if (stands_[first + row] != 0) out_.winners_.emplace_back(batch, row);
      }
    }
    out_.dead_.append_range(truncated_);
    SortNumbers(out_.dead_);
    return arrow::Status::OK();
  }

 private:
  arrow::Status TruncateStored(const Table& table) {
    if (changes_.truncations.empty()) return arrow::Status::OK();
    int64_t limit = INT64_MIN;
    for (const Truncation& one : changes_.truncations) {
      limit = std::max(limit, one.sequence.value_or(INT64_MAX));
    }
    out_.keys_have_died_ = true;
    const Column* column =
        limit == INT64_MAX ? nullptr : FindColumn(table.columns, kSequenceColumn);
    return index_.RowsUpTo(column, limit).Value(&truncated_);
  }

  /// Which of a batch's changes the truncates leave out.
  struct Horizon {
    /// Changes before this have been overtaken.
    int64_t past;
    /// Upserts up to this are going to be deleted.
    std::optional<int64_t> coming;
  };

  Horizon HorizonOf(size_t batch, int64_t truncated_at) const {
    Horizon horizon{truncated_at};
    for (const auto& [after_batches, sequence] : changes_.truncations) {
      if (after_batches <= batch) {
        horizon.past = std::max(horizon.past, sequence.value_or(INT64_MIN));
      } else {
        horizon.coming = std::max(horizon.coming.value_or(INT64_MIN), sequence.value_or(INT64_MAX));
      }
    }
    return horizon;
  }

  void Play(size_t number, int64_t truncated_at) {
    const ChangeBatch& batch = changes_.batches[number];
    const auto count = static_cast<int32_t>(batch.keys.size());
    const int64_t upserts = batch.rows->num_rows();
    ids_.resize(count);
    seen_.Insert(batch.keys, ids_);
    for (int32_t item = 0; item < count; ++item) {
      if (item + kPrefetchRows < count) index_.Prefetch(batch.keys.hash(item + kPrefetchRows));
      if (ids_[item] == versions_.size()) LookUp(batch.keys[item], batch.keys.hash(item));
    }
    const Horizon horizon = HorizonOf(number, truncated_at);
    for (int32_t step = 0; step < count; ++step) {
      const int32_t item = batch.order.empty() ? step : batch.order[step];
      const auto sequence = batch.sequences ? (*batch.sequences)[item] : std::nullopt;
      if (sequence && *sequence < horizon.past) {
        ++out_.outdated_;
      } else if (item >= upserts) {
        out_.keys_have_died_ = true;
        Replace(ids_[item], 0);
      } else if (!horizon.coming || sequence > horizon.coming) {
        Upsert(ids_[item], number, item);
      }
    }
  }

  void LookUp(std::string_view key, uint64_t hash) {
    RowNumber stored = index_.Find(key, hash);
    if (index_.has_duplicates() || !truncated_.empty()) [[unlikely]] {
      std::vector<RowNumber> rows;
      index_.AddDuplicates(key, rows);
      if (stored != kNoRow) rows.push_back(stored);
      std::erase_if(rows,
                    [&](RowNumber row) { return std::ranges::binary_search(truncated_, row); });
      // The greatest stands for all, and of equals the last.
      stored = kNoRow;
      for (const RowNumber row : rows) {
        if (stored == kNoRow || !ordered_ || !IsLess(RankOf(row), RankOf(stored))) stored = row;
      }
      std::erase(rows, stored);
      if (!rows.empty()) duplicates_[versions_.size()] = std::move(rows);
    }
    versions_.push_back(static_cast<Version>(stored));
  }

  using Rank = std::pair<const Ranks*, size_t>;

  static bool IsLess(Rank left, Rank right) {
    return left.first->Less(left.second, *right.first, right.second);
  }

  Rank RankOf(RowNumber stored) const {
    const Segment& segment = index_.SegmentOf(stored);
    return {&segment.ranks, stored - segment.first};
  }

  Rank RankOfVersion(Version version) const {
    if (version > 0) return RankOf(version);
    const int64_t upsert = -version - 1;
    const auto next = std::ranges::upper_bound(out_.firsts_, upsert);
    return {&out_.ranks_[next - out_.firsts_.begin() - 1], upsert - next[-1]};
  }

  void Upsert(uint32_t id, size_t batch, int32_t row) {
    const Version old = versions_[id];
    if (ordered_ && old != 0 && IsLess({&out_.ranks_[batch], row}, RankOfVersion(old))) return;
    const int64_t upsert = out_.firsts_[batch] + row;
    if (!out_.bases_.empty()) out_.bases_[upsert] = old;
    stands_[upsert] = 1;
    Replace(id, -upsert - 1);
  }

  void Replace(uint32_t id, Version next) {
    const Version old = std::exchange(versions_[id], next);
    if (old < 0) stands_[-old - 1] = 0;
    if (old <= 0) return;
    out_.dead_.push_back(old);
    if (const auto others = duplicates_.find(id); others != duplicates_.end()) {
      out_.dead_.append_range(others->second);
    }
  }

  const TableIndex& index_;
  const ChangeSet& changes_;
  Resolution& out_;
  const bool ordered_;
  std::vector<RowNumber> truncated_;
  KeyTable seen_;
  std::vector<uint32_t> ids_;
  /// By a key's id in `seen_`.
  std::vector<Version> versions_;
  std::map<size_t, std::vector<RowNumber>> duplicates_;
  /// By upsert.
  std::vector<uint8_t> stands_;
};

/// Finds the values that the winners keep from the rows before them.
class Resolution::Keeper {
 public:
  Keeper(const Resolution& resolution, const TableIndex& index)
      : resolution_(resolution), batches_(resolution.changes_->batches), index_(index) {}

  /// Each winner's value, by the name of each column in which some winner keeps one.
  arrow::Result<std::map<std::string, ArrayPtr>> Run(const Columns& columns) {
    std::vector<Origins> kept;
    Columns to_read;
    std::vector<RowNumber> stored;
    for (const Column& column : columns) {
      Origins origins = OriginsOf(column);
      if (origins.of_winner.empty()) continue;
      const size_t before = stored.size();
      std::ranges::copy_if(origins.of_winner, std::back_inserter(stored),
                           [](Version origin) { return origin > 0; });
      if (stored.size() > before) to_read.push_back(column);
      SortNumbers(stored);
      stored.erase(std::ranges::unique(stored).begin(), stored.end());
      kept.push_back(std::move(origins));
    }
    arrow::RecordBatchVector read;
    ARROW_RETURN_NOT_OK(index_.Read(stored, to_read, [&](const BatchPtr& rows) {
      read.push_back(rows);
      return true;
    }));
    std::map<std::string, ArrayPtr> values;
    for (const Origins& origins : kept) {
      ARROW_ASSIGN_OR_RAISE(values[origins.column->name], Gather(origins, stored, read));
    }
    return values;
  }

 private:
  struct Origins {
    const Column* column;
    /// The row whose value each has. Empty if that is its own for all.
    std::vector<Version> of_winner;
  };

  Origins OriginsOf(const Column& column) const {
    std::vector<Version> origins;
    for (size_t number = 0; number < batches_.size(); ++number) {
      const ChangeBatch& batch = batches_[number];
      const auto marks = batch.keeps.find(column.id);
      const bool is_unknown =
          !std::ranges::contains(batch.destination->table.columns, column.id, &Column::id);
      if (marks == batch.keeps.end() && !(is_unknown && batch.keeps_unknown)) continue;
      const arrow::Array* some = marks == batch.keeps.end() ? nullptr : marks->second.get();
      if (origins.empty()) {
        origins.resize(resolution_.firsts_.back());
        for (Version own = -1; Version& origin : origins) origin = own--;
      }
      for (int64_t row = 0; row < batch.rows->num_rows(); ++row) {
        const int64_t upsert = resolution_.firsts_[number] + row;
        const Version base = resolution_.bases_[upsert];
        if (base == 0 || (some && !IsMarked(some, row))) continue;
        origins[upsert] = base > 0 ? base : origins[-base - 1];
      }
    }
    if (origins.empty()) return {};
    Origins found{&column};
    bool keeps_some = false;
    for (const auto& [batch, row] : resolution_.winners_) {
      const int64_t upsert = resolution_.firsts_[batch] + row;
      keeps_some |= found.of_winner.emplace_back(origins[upsert]) != -upsert - 1;
    }
    return keeps_some ? found : Origins();
  }

  arrow::Result<ArrayPtr> Gather(const Origins& origins, const std::vector<RowNumber>& stored,
                                 const arrow::RecordBatchVector& read) const {
    const TypePtr type = ArrowType(*origins.column);
    arrow::ArrayVector parts;
    for (const ChangeBatch& batch : batches_) {
      ArrayPtr& part = parts.emplace_back(batch.rows->GetColumnByName(origins.column->name));
      if (part && part->type()->Equals(type)) continue;
      ARROW_ASSIGN_OR_RAISE(
          part, part ? Conform(part, type) : arrow::MakeArrayOfNull(type, batch.rows->num_rows()));
    }
    for (const BatchPtr& rows : read) {
      if (auto part = rows->GetColumnByName(origins.column->name)) parts.push_back(std::move(part));
    }
    std::vector<int32_t> picks;
    picks.reserve(origins.of_winner.size());
    for (const Version origin : origins.of_winner) {
      picks.push_back(static_cast<int32_t>(
          origin < 0 ? -origin - 1
                     : std::ranges::lower_bound(stored, static_cast<RowNumber>(origin)) -
                           stored.begin() + resolution_.firsts_.back()));
    }
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr all, arrow::Concatenate(parts));
    return TakeRows(all->data(), picks).Map(arrow::MakeArray);
  }

  const Resolution& resolution_;
  const std::vector<ChangeBatch>& batches_;
  const TableIndex& index_;
};

arrow::Result<Resolution> Resolution::Make(const ChangeSet& changes, const TableIndex& index,
                                           const Table& table, int64_t truncated_at) {
  Resolution resolution;
  resolution.changes_ = &changes;
  ARROW_RETURN_NOT_OK(Resolver(index, resolution).Run(table, truncated_at));
  return resolution;
}

arrow::Status Resolution::Write(const TableIndex& index,
                                const std::shared_ptr<const Destination>& destination,
                                PendingRows& out, std::vector<RowPlace>& places) const {
  ARROW_ASSIGN_OR_RAISE(const auto kept, Keeper(*this, index).Run(destination->table.columns));
  std::vector<int32_t> rows;
  for (auto next = winners_.begin(); next != winners_.end();) {
    const int64_t first = next - winners_.begin();
    const int32_t number = next->batch;
    for (rows.clear(); next != winners_.end() && next->batch == number; ++next) {
      rows.push_back(next->row);
    }
    const arrow::RecordBatch& batch = *changes_->batches[number].rows;
    arrow::FieldVector fields;
    arrow::ArrayDataVector columns;
    for (int column = 0; column < batch.num_columns(); ++column) {
      if (kept.contains(batch.column_name(column))) continue;
      fields.push_back(batch.schema()->field(column));
      auto& values = columns.emplace_back(batch.column_data(column));
      if (std::ssize(rows) == batch.num_rows()) continue;
      ARROW_ASSIGN_OR_RAISE(values, TakeRows(values, rows));
    }
    for (const auto& [name, values] : kept) {
      fields.push_back(arrow::field(name, values->type()));
      columns.push_back(values->data()->Slice(first, std::ssize(rows)));
    }
    const auto schema = kept.empty() ? batch.schema() : arrow::schema(std::move(fields));
    ARROW_RETURN_NOT_OK(
        out.Add(destination, arrow::RecordBatch::Make(schema, std::ssize(rows), std::move(columns)),
                &places));
  }
  return arrow::Status::OK();
}

}  // namespace tailrace::lake
