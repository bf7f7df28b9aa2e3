#include "lake/change_set.h"

#include <algorithm>
#include <bit>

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

/// Tells most of the keys that come once in a change set from those that come again, in so little
/// memory that it stays in the cache.
class RepeatFilter {
 public:
  explicit RepeatFilter(const ChangeSet& changes) {
    size_t keys = 0;
    for (const ChangeBatch& batch : changes.batches) keys += batch.keys.size();
    words_.resize(std::bit_ceil(keys / kMaxKeysPerWord + 1));
    for (const ChangeBatch& batch : changes.batches) {
      for (int64_t item = 0; item < batch.keys.size(); ++item) {
        const auto [place, bits] = MarkOf(batch.keys.hash(item));
        Word& word = words_[place];
        word.again |= (word.once & bits) == bits ? bits : 0;
        word.once |= bits;
      }
    }
  }

  /// The items whose keys may be those of others, ascending.
  std::vector<int32_t> Suspects(const EncodedKeys& keys) const {
    std::vector<int32_t> items(keys.size());
    size_t count = 0;
    for (int32_t item = 0; item < keys.size(); ++item) {
      const auto [place, bits] = MarkOf(keys.hash(item));
      items[count] = item;
      count += (words_[place].again & bits) == bits ? 1 : 0;
    }
    items.resize(count);
    return items;
  }

 private:
  static constexpr size_t kMaxKeysPerWord = 4;

  struct Word {
    uint32_t once = 0;
    uint32_t again = 0;
  };

  /// A word, and two bits of it.
  std::pair<size_t, uint32_t> MarkOf(uint64_t hash) const {
    return {hash >> 10 & (words_.size() - 1), 1U << (hash & 31) | 1U << (hash >> 5 & 31)};
  }

  std::vector<Word> words_;
};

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

ChangeName NameOf(const ChangeBatch& batch, int32_t item) {
  return {std::string(batch.keys[item]), batch.sequences ? (*batch.sequences)[item] : std::nullopt};
}

/// Plays the changes one by one, so that the outcome does not depend on where commits fall.
class Resolution::Resolver {
 public:
  Resolver(const TableIndex& index, Resolution& out)
      : index_(index),
        changes_(*out.changes_),
        out_(out),
        ordered_(index.layout().order_by),
        repeats_(changes_) {}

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
    out_.is_final_ =
        !ordered_ && out_.bases_.empty() &&
        std::ranges::all_of(changes_.batches, std::logical_not(), &ChangeBatch::sequences);
    stands_.resize(out_.firsts_.back());
    ARROW_RETURN_NOT_OK(TruncateStored(table));
    for (size_t batch = 0; batch < changes_.batches.size(); ++batch) Play(batch, truncated_at);

    out_.winners_.reserve(std::ranges::count(stands_, 1));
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
    FindVersions(batch.keys);
    const Horizon horizon = HorizonOf(number, truncated_at);
    const auto steps = batch.order.empty() ? count : static_cast<int32_t>(batch.order.size());
    for (int32_t step = 0; step < steps; ++step) {
      const int32_t item = batch.order.empty() ? step : batch.order[step];
      const auto sequence = batch.sequences ? (*batch.sequences)[item] : std::nullopt;
      if (sequence && *sequence < horizon.past) {
        ++out_.outdated_;
        continue;
      }
      Version& version = *version_of_item_[item];
      if (item < upserts && Loses(version, number, item)) continue;
      if (item < upserts && (!horizon.coming || sequence > horizon.coming)) {
        Upsert(version, number, item);
      } else {
        Replace(version, 0);
      }
    }
  }

  void FindVersions(const EncodedKeys& keys) {
    const std::vector<RowNumber> stored = index_.Find(keys);
    const bool is_plain = truncated_.empty() && !index_.has_duplicates();
    const auto version_of = [&](int32_t item) {
      return static_cast<Version>(is_plain ? stored[item] : StandingRow(keys[item], stored[item]));
    };
    const std::vector<int32_t> suspects = repeats_.Suspects(keys);
    std::vector<uint32_t> ids(suspects.size());
    repeated_.Insert(keys, suspects, ids);
    for (size_t index = 0; index < ids.size(); ++index) {
      if (ids[index] == of_repeated_.size()) of_repeated_.push_back(version_of(suspects[index]));
    }
    of_single_.resize(keys.size());
    version_of_item_.assign(keys.size(), nullptr);
    for (size_t index = 0; index < ids.size(); ++index) {
      version_of_item_[suspects[index]] = &of_repeated_[ids[index]];
    }
    for (int32_t item = 0; item < keys.size(); ++item) {
      if (version_of_item_[item] != nullptr) continue;
      of_single_[item] = version_of(item);
      version_of_item_[item] = &of_single_[item];
    }
  }

  /// The row that stands for a key, whose newest is `stored`, once the truncates are done.
  RowNumber StandingRow(std::string_view key, RowNumber stored) {
    const auto is_truncated = [&](RowNumber row) {
      return std::ranges::binary_search(truncated_, row);
    };
    if (is_truncated(stored)) stored = kNoRow;
    std::vector<RowNumber> rows;
    if (index_.has_duplicates()) rows = index_.DuplicatesOf(key);
    if (!rows.empty()) [[unlikely]] {
      std::erase_if(rows, is_truncated);
      if (stored != kNoRow) rows.push_back(std::exchange(stored, kNoRow));
      // The greatest stands for all, and of equals the last.
      for (const RowNumber row : rows) {
        if (stored == kNoRow || !ordered_ || !IsLess(RankOf(row), RankOf(stored))) stored = row;
      }
      std::erase(rows, stored);
      duplicates_[stored] = std::move(rows);
    }
    return stored;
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

  bool Loses(Version old, size_t batch, int32_t row) const {
    return ordered_ && old != 0 && IsLess({&out_.ranks_[batch], row}, RankOfVersion(old));
  }

  void Upsert(Version& version, size_t batch, int32_t row) {
    const arrow::Array* placeholders = changes_.batches[batch].has_placeholder.get();
    if (placeholders && version == 0 && IsMarked(placeholders, row)) {
      out_.baseless_.insert(NameOf(changes_.batches[batch], row));
      return;
    }
    const int64_t upsert = out_.firsts_[batch] + row;
    if (!out_.bases_.empty()) out_.bases_[upsert] = version;
    stands_[upsert] = 1;
    Replace(version, -upsert - 1);
  }

  void Replace(Version& version, Version next) {
    const Version old = std::exchange(version, next);
    if (old < 0) stands_[-old - 1] = 0;
    if (old <= 0) return;
    out_.dead_.push_back(old);
    if (const auto others = duplicates_.find(old); others != duplicates_.end()) {
      out_.dead_.append_range(others->second);
    }
  }

  const TableIndex& index_;
  const ChangeSet& changes_;
  Resolution& out_;
  const bool ordered_;
  std::vector<RowNumber> truncated_;
  const RepeatFilter repeats_;
  /// The keys that may come more than once, and their versions by id.
  KeyTable repeated_;
  std::vector<Version> of_repeated_;
  // By item of the batch in hand.
  std::vector<Version> of_single_;
  std::vector<Version*> version_of_item_;
  /// By the row that stands for them.
  std::map<RowNumber, std::vector<RowNumber>> duplicates_;
  /// By upsert.
  std::vector<uint8_t> stands_;
};

/// Writes winners that keep values of the rows before them. Stored rows are read in their own
/// order, a batch at a time, and the winners follow that order, so that few are in memory at once.
class Resolution::Keeper {
 public:
  Keeper(const Resolution& resolution, const std::shared_ptr<const Destination>& destination)
      : resolution_(resolution), batches_(resolution.changes_->batches), destination_(destination) {
    if (resolution.bases_.empty()) return;
    for (const Column& column : destination->table.columns) {
      if (Origins origins = OriginsOf(column); !origins.empty())
        kept_[column.id] = std::move(origins);
    }
  }

  bool keeps_some() const { return !kept_.empty(); }

  arrow::Status Write(const TableIndex& index, PendingRows& out, std::vector<RowPlace>& places) {
    ARROW_RETURN_NOT_OK(JoinBatches());
    // All the values that a winner keeps from the table come from one row.
    std::vector<std::pair<RowNumber, int32_t>> order(resolution_.winners_.size());
    for (int32_t winner = 0; winner < std::ssize(order); ++winner) order[winner].second = winner;
    Columns to_read;
    for (const Column& column : destination_->table.columns) {
      const auto origins = kept_.find(column.id);
      if (origins == kept_.end() || std::ranges::max(origins->second) < 0) continue;
      to_read.push_back(column);
      for (auto& [row, winner] : order) {
        if (origins->second[winner] > 0) row = origins->second[winner];
      }
    }
    std::ranges::sort(order);
    std::vector<RowNumber> stored;
    for (const auto& [row, winner] : order) {
      if (row != kNoRow) stored.push_back(row);
    }

    places.resize(order.size());
    auto next = order.begin();
    const auto write = [&](int64_t count, const arrow::RecordBatch* old) {
      std::vector<int32_t> winners(count);
      for (int32_t& winner : winners) winner = next++->second;
      ARROW_ASSIGN_OR_RAISE(const BatchPtr rows, RowsOf(winners, old));
      std::vector<RowPlace> added;
      ARROW_RETURN_NOT_OK(out.Add(destination_, rows, &added));
      for (int64_t row = 0; row < count; ++row) places[winners[row]] = added[row];
      return arrow::Status::OK();
    };
    if (stored.size() < order.size()) {
      ARROW_RETURN_NOT_OK(write(std::ssize(order) - std::ssize(stored), nullptr));
    }
    return index.Read(stored, to_read, [&](const BatchPtr& old) -> arrow::Result<bool> {
      ARROW_RETURN_NOT_OK(write(old->num_rows(), old.get()));
      return true;
    });
  }

 private:
  /// By winner: the row whose value it has. Empty if that is its own for all.
  using Origins = std::vector<Version>;

  Version OwnRow(int32_t winner) const {
    const auto& [batch, row] = resolution_.winners_[winner];
    return -(resolution_.firsts_[batch] + row) - 1;
  }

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
    Origins found;
    bool keeps_some = false;
    for (int32_t winner = 0; winner < std::ssize(resolution_.winners_); ++winner) {
      keeps_some |= found.emplace_back(origins[-OwnRow(winner) - 1]) != OwnRow(winner);
    }
    return keeps_some ? found : Origins();
  }

  arrow::Status JoinBatches() {
    for (const Column& column : destination_->table.columns) {
      const TypePtr type = ArrowType(column);
      arrow::ArrayVector parts;
      for (const ChangeBatch& batch : batches_) {
        ArrayPtr& part = parts.emplace_back(batch.rows->GetColumnByName(column.name));
        if (part && part->type()->Equals(type)) continue;
        ARROW_ASSIGN_OR_RAISE(part, part ? Conform(part, type)
                                         : arrow::MakeArrayOfNull(type, batch.rows->num_rows()));
      }
      ARROW_ASSIGN_OR_RAISE(joined_.emplace_back(), arrow::Concatenate(parts));
    }
    return arrow::Status::OK();
  }

  /// `old` has a stored row for each of the winners, if they keep anything of one.
  arrow::Result<BatchPtr> RowsOf(const std::vector<int32_t>& winners,
                                 const arrow::RecordBatch* old) const {
    const Columns& columns = destination_->table.columns;
    const auto count = static_cast<int32_t>(winners.size());
    arrow::ArrayDataVector arrays;
    std::vector<int32_t> new_picks;
    std::vector<int32_t> picks(count);
    for (size_t index = 0; index < columns.size(); ++index) {
      const auto origins = kept_.find(columns[index].id);
      new_picks.clear();
      for (int32_t row = 0; row < count; ++row) {
        const Version origin =
            origins == kept_.end() ? OwnRow(winners[row]) : origins->second[winners[row]];
        picks[row] = origin > 0 ? row : count + static_cast<int32_t>(new_picks.size());
        if (origin < 0) new_picks.push_back(static_cast<int32_t>(-origin - 1));
      }
      ARROW_ASSIGN_OR_RAISE(arrays.emplace_back(), TakeRows(joined_[index]->data(), new_picks));
      if (std::ssize(new_picks) == count) continue;
      ARROW_ASSIGN_OR_RAISE(const ArrayPtr both,
                            arrow::Concatenate({old->GetColumnByName(columns[index].name),
                                                arrow::MakeArray(arrays.back())}));
      ARROW_ASSIGN_OR_RAISE(arrays.back(), TakeRows(both->data(), picks));
    }
    return arrow::RecordBatch::Make(ArrowSchema(columns), count, std::move(arrays));
  }

  const Resolution& resolution_;
  const std::vector<ChangeBatch>& batches_;
  const std::shared_ptr<const Destination>& destination_;
  /// By column id.
  std::map<int64_t, Origins> kept_;
  /// For each of the table's columns, the values of all upserts.
  arrow::ArrayVector joined_;
};

arrow::Result<Resolution> Resolution::Make(ChangeSet& changes, const TableIndex& index,
                                           const Table& table, int64_t truncated_at) {
  Resolution resolution;
  resolution.changes_ = &changes;
  ARROW_RETURN_NOT_OK(Resolver(index, resolution).Run(table, truncated_at));
  return resolution;
}

arrow::Status Resolution::Write(const TableIndex& index,
                                const std::shared_ptr<const Destination>& destination,
                                PendingRows& out, std::vector<RowPlace>& places) const {
  if (Keeper keeper(*this, destination); keeper.keeps_some())
    return keeper.Write(index, out, places);
  places.reserve(winners_.size());
  std::vector<int32_t> rows;
  for (auto next = winners_.begin(); next != winners_.end();) {
    const int32_t number = next->batch;
    for (rows.clear(); next != winners_.end() && next->batch == number; ++next) {
      rows.push_back(next->row);
    }
    const arrow::RecordBatch& batch = *changes_->batches[number].rows;
    arrow::ArrayDataVector columns = batch.column_data();
    for (auto& values : columns) {
      if (std::ssize(rows) == batch.num_rows()) break;
      ARROW_ASSIGN_OR_RAISE(values, TakeRows(values, rows));
    }
    ARROW_RETURN_NOT_OK(out.Add(
        destination, arrow::RecordBatch::Make(batch.schema(), std::ssize(rows), std::move(columns)),
        &places));
    if (is_final_) {
      ARROW_ASSIGN_OR_RAISE(changes_->batches[number].rows, batch.SelectColumns({}));
    }
  }
  return arrow::Status::OK();
}

}  // namespace tailrace::lake
