#include "lake/table_index.h"

#include <algorithm>

#include <arrow/array/array_primitive.h>
#include <arrow/record_batch.h>
#include <fmt/format.h>

#include "base/text.h"
#include "state/process_budget.h"

namespace tailrace::lake {
namespace {

/// Weighing goes through every segment, so it is not done for each of many small ones.
constexpr int64_t kRowsPerWeighing = 8192;

/// Calls `visit(i, ask(i))` for each `i` below `count`. The asking, which fetches memory, goes in
/// bursts: between the mispredicted branches of visits, each fetch would wait alone for its page.
void InBursts(size_t count, const auto& ask, const auto& visit) {
  std::array<KeyIndex::Query, 32> queries;
  for (size_t start = 0; start < count; start += queries.size()) {
    const size_t length = std::min(queries.size(), count - start);
    for (size_t index = 0; index < length; ++index) queries[index] = ask(start + index);
    for (size_t index = 0; index < length; ++index) visit(start + index, queries[index]);
  }
}

/// Whether both have the same rows, going by their ids and by when they were written.
bool AreSame(const InlinedRows& left, const InlinedRows& right) {
  return left.table == right.table &&
         std::ranges::equal(left.rows, right.rows, [](const SqlRow& one, const SqlRow& other) {
           return one[0].integer() == other[0].integer() && one[1].integer() == other[1].integer();
         });
}

}  // namespace

TableIndex::TableIndex(Storage storage, Layout layout)
    : storage_(std::move(storage)),
      layout_(std::move(layout)),
      budget_(ProcessBudget()),
      keys_([this](RowNumber row) { return IsLive(row); }) {}

TableIndex::~TableIndex() { budget_->Add(-weighed_bytes_); }

arrow::Status TableIndex::Weigh() {
  const int64_t bytes = memory_bytes();
  const int64_t more = bytes - std::exchange(weighed_bytes_, bytes);
  if (budget_->Add(more) || more <= 0) return arrow::Status::OK();
  return arrow::Status::OutOfMemory(
      fmt::format("its index has grown to {} MiB at {} keys, and the memory limit leaves {} MiB "
                  "for all indexes "
                  "and state. Nothing since the last commit is kept. Raise --memory-limit",
                  bytes >> 20, keys_.size(), budget_->limit_bytes() >> 20));
}

arrow::Result<TableIndex::Listing> TableIndex::List(Transaction& transaction,
                                                    const Table& table) const {
  // Not the snapshot that this transaction may have claimed, which has no changes yet.
  const std::string snapshots =
      "SELECT snapshot_id, snapshot_time, changes_made FROM ducklake_snapshot_changes JOIN "
      "ducklake_snapshot USING (snapshot_id) WHERE snapshot_id >= ";
  const auto moment_of = [](const SqlRow& row) {
    return Moment{row[0].integer(), ParseTime(row[1])};
  };
  if (snapshot_) {
    ARROW_ASSIGN_OR_RAISE(const SqlRows since,
                          transaction.Query(snapshots + "? ORDER BY snapshot_id", snapshot_->id));
    const std::string token_end = fmt::format(":{},", table.id);
    const auto names_table = [&](const SqlRow& row) {
      return (row[2].text() + ",").contains(token_end);
    };
    // A gap is a snapshot that has expired, and may have done anything.
    if (!since.empty() && moment_of(since[0]) == snapshot_ &&
        since.back()[0].integer() == snapshot_->id + std::ssize(since) - 1 &&
        std::none_of(since.begin() + 1, since.end(), names_table)) {
      return Listing{moment_of(since.back())};
    }
  }
  ARROW_ASSIGN_OR_RAISE(
      const SqlRows last,
      transaction.Query(snapshots + "(SELECT max(snapshot_id) FROM ducklake_snapshot_changes)"));
  Listing listing{last.empty() ? Moment() : moment_of(last[0])};
  ARROW_ASSIGN_OR_RAISE(listing.live, ListLiveRows(transaction, table));
  return listing;
}

arrow::Status TableIndex::CatchUp(Listing listing) {
  if (listing.live) {
    LiveRows& live = *listing.live;
    std::map<int64_t, DataFile> unknown;
    for (DataFile& file : live.files) unknown[file.id] = std::move(file);
    Drop([&](const Segment& segment) {
      if (segment.inlined) {
        return !segment.deletions.empty() ||
               std::erase_if(live.inlined, [&](const InlinedRows& rows) {
                 return AreSame(rows, *segment.inlined);
               }) == 0;
      }
      const auto now = unknown.find(segment.file.id);
      return now == unknown.end() || now->second.path != segment.file.path;
    });
    for (Segment& segment : segments_) {
      if (segment.inlined) continue;
      DataFile& now = unknown.at(segment.file.id);
      if (now.delete_file != segment.file.delete_file ||
          now.inlined_deletions != segment.file.inlined_deletions) {
        ++version_;
        keys_.set_may_hold_dead(true);
        ARROW_ASSIGN_OR_RAISE(Deletions deletions, ReadDeletions(storage_, now));
        // Rows come back only if the catalog has lost commits. Their keys must be read again.
        if (!std::ranges::includes(deletions, segment.deletions, {}, &Deletion::position,
                                   &Deletion::position)) {
          continue;
        }
        ARROW_RETURN_NOT_OK(SetDeletions(segment, std::move(deletions)));
        segment.file = std::move(now);
      }
      unknown.erase(segment.file.id);
    }
    Drop([&](const Segment& segment) {
      return !segment.inlined && unknown.contains(segment.file.id);
    });
    for (auto& [id, file] : unknown) ARROW_RETURN_NOT_OK(Load(std::move(file), std::nullopt));
    for (InlinedRows& inlined : live.inlined) {
      const int64_t rows = std::ssize(inlined.rows);
      ARROW_RETURN_NOT_OK(Load({.rows = rows}, std::move(inlined)));
    }
    for (auto next = duplicates_.begin(); next != duplicates_.end();) {
      std::erase_if(next->second, [&](RowNumber row) { return !IsLive(row); });
      next = next->second.empty() ? duplicates_.erase(next) : std::next(next);
    }
  }
  Reach(listing.snapshot);
  return Weigh();
}

void TableIndex::Drop(const std::function<bool(const Segment&)>& is_gone) {
  if (std::erase_if(segments_, is_gone) == 0) return;
  ++version_;
  keys_.set_may_hold_dead(true);
  starts_.clear();
  for (const Segment& segment : segments_) starts_.push_back(segment.first);
}

arrow::Status TableIndex::SetDeletions(Segment& segment, Deletions deletions) {
  if (!deletions.empty() && deletions.back().position >= segment.file.rows) {
    return arrow::Status::Invalid("the catalog deletes a row that \"", Printable(segment.file.path),
                                  "\" does not have");
  }
  segment.is_deleted.assign(segment.file.rows, false);
  for (const Deletion& deletion : deletions) segment.is_deleted[deletion.position] = true;
  segment.deletions = std::move(deletions);
  return arrow::Status::OK();
}

Segment& TableIndex::AddFile(DataFile file) {
  const RowNumber first = std::exchange(next_row_, next_row_ + file.rows);
  starts_.push_back(first);
  ++version_;
  Segment& segment = segments_.emplace_back(first, std::move(file));
  segment.is_deleted.resize(segment.file.rows);
  return segment;
}

arrow::Status TableIndex::Load(DataFile file, std::optional<InlinedRows> inlined) {
  ARROW_RETURN_NOT_OK(Deletion::Make(file.rows, 0));
  Segment& segment = AddFile(std::move(file));
  segment.inlined = std::move(inlined);
  arrow::Status status = LoadKeys(segment);
  if (!status.ok()) {
    Drop([first = segment.first](const Segment& one) { return one.first == first; });
  }
  return status;
}

arrow::Status TableIndex::LoadKeys(Segment& segment) {
  ARROW_ASSIGN_OR_RAISE(Deletions deletions, ReadDeletions(storage_, segment.file));
  ARROW_RETURN_NOT_OK(SetDeletions(segment, std::move(deletions)));
  Columns columns = layout_.key;
  if (layout_.order_by) columns.push_back(*layout_.order_by);
  const auto miscounted = [&] {
    return arrow::Status::Invalid("\"", Printable(segment.file.path), "\" does not have the ",
                                  segment.file.rows, " rows that the catalog says");
  };
  int64_t position = 0;
  const auto add = [&](const BatchPtr& batch) -> arrow::Result<bool> {
    const int64_t rows = batch->num_rows();
    if (position + rows > segment.file.rows) return miscounted();
    arrow::ArrayVector key = batch->columns();
    if (layout_.order_by) segment.ranks.Append(*key.back());
    key.resize(layout_.key.size());
    ARROW_ASSIGN_OR_RAISE(const EncodedKeys keys, EncodedKeys::Encode(key, rows));
    std::vector<int32_t> items;
    std::vector<RowNumber> numbers;
    for (int32_t row = 0; row < rows; ++row, ++position) {
      if (segment.is_deleted[position]) continue;
      items.push_back(row);
      numbers.push_back(segment.first + position);
    }
    Exchange(keys, items, numbers);
    for (size_t index = 0; index < items.size(); ++index) {
      if (!IsLive(numbers[index])) continue;
      duplicates_[std::string(keys[items[index]])].push_back(numbers[index]);
    }
    const int64_t next_row = static_cast<int64_t>(segment.first) + position;
    if (next_row / kRowsPerWeighing != (next_row - rows) / kRowsPerWeighing) {
      ARROW_RETURN_NOT_OK(Weigh());
    }
    return true;
  };
  ARROW_RETURN_NOT_OK(ReadWhole(segment, std::move(columns), add));
  return position == segment.file.rows ? arrow::Status::OK() : miscounted();
}

arrow::Status TableIndex::ReadWhole(const Segment& segment, Columns columns,
                                    const RowReader::Visitor& visit) const {
  RowReader reader(storage_, std::move(columns));
  return segment.inlined ? reader.Read(*segment.inlined, visit)
                         : reader.Read(segment.file, {}, visit);
}

std::vector<RowNumber> TableIndex::Find(const EncodedKeys& keys) const {
  std::vector<RowNumber> rows(keys.size());
  InBursts(
      rows.size(), [&](int64_t item) { return keys_.Ask(keys[item], keys.hash(item)); },
      [&](size_t item, const KeyIndex::Query& query) { rows[item] = keys_.Find(query); });
  if (!keys_.may_hold_dead()) return rows;
  for (RowNumber& row : rows) row = IsLive(row) ? row : kNoRow;
  return rows;
}

void TableIndex::Exchange(const EncodedKeys& keys, std::span<const int32_t> items,
                          std::span<RowNumber> rows) {
  InBursts(
      items.size(), [&](size_t i) { return keys_.Ask(keys[items[i]], keys.hash(items[i])); },
      [&](size_t i, const KeyIndex::Query& query) { rows[i] = keys_.Set(query, rows[i]); });
}

std::vector<RowNumber> TableIndex::DuplicatesOf(std::string_view key) const {
  const auto found = duplicates_.find(key);
  if (found == duplicates_.end()) return {};
  std::vector<RowNumber> rows = found->second;
  std::erase_if(rows, [&](RowNumber row) { return !IsLive(row); });
  return rows;
}

arrow::Status TableIndex::Read(std::span<const RowNumber> rows, const Columns& columns,
                               const RowReader::Visitor& visit) const {
  RowReader reader(storage_, columns);
  for (auto next = rows.begin(); next != rows.end();) {
    const Segment& segment = SegmentOf(*next);
    std::vector<uint32_t> positions;
    for (; next != rows.end() && *next < segment.first + segment.file.rows; ++next) {
      positions.push_back(static_cast<uint32_t>(*next - segment.first));
    }
    if (!segment.inlined) {
      ARROW_RETURN_NOT_OK(reader.ReadAt(segment.file, positions, visit));
      continue;
    }
    InlinedRows some{segment.inlined->table, segment.inlined->columns};
    for (const uint32_t position : positions) some.rows.push_back(segment.inlined->rows[position]);
    ARROW_RETURN_NOT_OK(reader.Read(some, visit));
  }
  return arrow::Status::OK();
}

arrow::Result<std::vector<RowNumber>> TableIndex::RowsUpTo(const Column* column,
                                                           int64_t limit) const {
  std::vector<RowNumber> rows;
  for (const Segment& segment : segments_) {
    int64_t position = 0;
    const auto add = [&](const BatchPtr& batch) -> arrow::Result<bool> {
      const auto* values =
          column ? static_cast<const arrow::Int64Array*>(batch->column(0).get()) : nullptr;
      for (int64_t row = 0; row < batch->num_rows(); ++row, ++position) {
        if (!segment.is_deleted[position] && (!values || (*values)[row] <= limit)) {
          rows.push_back(segment.first + position);
        }
      }
      return true;
    };
    ARROW_RETURN_NOT_OK(ReadWhole(segment, column ? Columns{*column} : Columns(), add));
  }
  return rows;
}

void TableIndex::MarkDeleted(std::span<const RowNumber> rows) {
  for (auto next = rows.begin(); next != rows.end();) {
    Segment& segment = segments_[PlaceOf(*next)];
    for (; next != rows.end() && *next < segment.first + segment.file.rows; ++next) {
      segment.is_deleted[*next - segment.first] = true;
    }
  }
}

void TableIndex::Replace(RowNumber first, DataFile file, std::optional<Deletions> deletions) {
  if (!deletions) return Drop([&](const Segment& segment) { return segment.first == first; });
  Segment& segment = segments_[PlaceOf(first)];
  segment.file = std::move(file);
  segment.deletions = *std::move(deletions);
}

void TableIndex::Committed(Moment snapshot) {
  Reach(snapshot);
  ++version_;
}

void TableIndex::Reach(Moment snapshot) {
  snapshot_ = snapshot;
  // Without duplicates each live row has an entry of its own, so only further ones can be dead.
  keys_.set_may_hold_dead(has_duplicates() || keys_.size() != live_rows());
}

int64_t TableIndex::live_rows() const {
  int64_t rows = 0;
  for (const Segment& segment : segments_) {
    rows += segment.file.rows - std::ssize(segment.deletions);
  }
  return rows;
}

int64_t TableIndex::memory_bytes() const {
  int64_t bytes = keys_.memory_bytes();
  for (const Segment& segment : segments_) {
    bytes += static_cast<int64_t>(sizeof(Segment) + segment.is_deleted.capacity() / 8 +
                                  segment.deletions.capacity() * sizeof(Deletion)) +
             segment.ranks.memory_bytes();
  }
  return bytes;
}

}  // namespace tailrace::lake
