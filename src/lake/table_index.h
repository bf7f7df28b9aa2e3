#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "lake/key_index.h"
#include "lake/live_rows.h"
#include "lake/ranks.h"
#include "record/keys.h"
#include "tailrace/state/budget.h"

namespace tailrace::lake {

/// A data file, or the live rows of one of the catalog's inlined tables.
struct Segment {
  RowNumber first = kNoRow;
  /// Only `rows` is set if they are inlined.
  DataFile file;
  std::optional<InlinedRows> inlined;
  Deletions deletions;
  /// By position.
  std::vector<bool> is_deleted;
  Ranks ranks;
};

/// Knows where each key of one table is. It is only a cache: it is built from the table, and finds
/// what others have done by comparing the table's files with its own. One thread at a time may
/// call.
class TableIndex {
 public:
  /// The columns that it is built on.
  struct Layout {
    std::string table_uuid;
    Columns key;
    std::optional<Column> order_by;

    bool operator==(const Layout&) const = default;
  };

  /// A snapshot. A catalog that has lost commits gives their ids out again, but not their times.
  struct Moment {
    int64_t id = 0;
    std::optional<int64_t> time_us;

    bool operator==(const Moment&) const = default;
  };

  struct Listing {
    /// The lake's last.
    Moment snapshot;
    /// Unset if the table's rows have stayed where they were.
    std::optional<LiveRows> live;
  };

  TableIndex(Storage storage, Layout layout);
  TableIndex(const TableIndex&) = delete;
  ~TableIndex();

  const Layout& layout() const { return layout_; }
  /// Changes whenever rows do.
  int64_t version() const { return version_; }
  bool is_built() const { return snapshot_.has_value(); }

  /// The two steps of catching up, of which only the first needs the catalog. The second fails
  /// once the index has outgrown the process's budget.
  arrow::Result<Listing> List(Transaction& transaction, const Table& table) const;
  arrow::Status CatchUp(Listing listing);

  /// Each key's newest live row, or `kNoRow`.
  std::vector<RowNumber> Find(const EncodedKeys& keys) const;
  /// Other writers may have left a key more rows than that.
  bool has_duplicates() const { return !duplicates_.empty(); }
  std::vector<RowNumber> DuplicatesOf(std::string_view key) const;

  /// By ascending row number.
  const std::vector<Segment>& segments() const { return segments_; }
  /// `row` must be live.
  const Segment& SegmentOf(RowNumber row) const { return segments_[PlaceOf(row)]; }

  /// Reads `columns` of live `rows`, which ascend.
  arrow::Status Read(std::span<const RowNumber> rows, const Columns& columns,
                     const RowReader::Visitor& visit) const;
  /// The live rows whose int64 `column` is null or at most `limit`, ascending. All, without one.
  arrow::Result<std::vector<RowNumber>> RowsUpTo(const Column* column, int64_t limit) const;

  // These follow a commit of our own, which `Committed` ends.

  /// `file` replaces the segment's entry. Without `deletions`, the segment is gone.
  void Replace(RowNumber first, DataFile file, std::optional<Deletions> deletions);
  /// Call this before `Replace`, with the live `rows` that its deletions add. They ascend.
  void MarkDeleted(std::span<const RowNumber> rows);
  Segment& AddFile(DataFile file);
  Segment& segment(size_t place) { return segments_[place]; }
  /// Gives key `items[i]` the row `rows[i]`, and leaves there the one that it had, live or not.
  void Exchange(const EncodedKeys& keys, std::span<const int32_t> items, std::span<RowNumber> rows);
  void Committed(Moment snapshot);

  int64_t live_rows() const;
  int64_t memory_bytes() const;

 private:
  /// Of the last segment that starts at or before `row`, or else 0.
  size_t PlaceOf(RowNumber row) const {
    size_t place = 0;
    for (size_t count = starts_.size(); count > 1; count -= count / 2) {
      place += starts_[place + count / 2] <= row ? count / 2 : 0;
    }
    return place;
  }

  /// False for `kNoRow`, which wraps around to a position that no segment has.
  bool IsLive(RowNumber row) const {
    if (segments_.empty()) return false;
    const Segment& segment = SegmentOf(row);
    const RowNumber position = row - segment.first;
    return position < segment.is_deleted.size() && !segment.is_deleted[position];
  }

  /// The index now has the table as it was at `snapshot`.
  void Reach(Moment snapshot);
  /// Tells the budget what the index takes now, and fails if that is too much.
  arrow::Status Weigh();
  arrow::Status Load(DataFile file, std::optional<InlinedRows> inlined);
  arrow::Status LoadKeys(Segment& segment);
  /// Reads deleted rows too.
  arrow::Status ReadWhole(const Segment& segment, Columns columns,
                          const RowReader::Visitor& visit) const;
  static arrow::Status SetDeletions(Segment& segment, Deletions deletions);
  void Drop(const std::function<bool(const Segment&)>& is_gone);

  const Storage storage_;
  const Layout layout_;
  const std::shared_ptr<StateBudget> budget_;
  int64_t weighed_bytes_ = 0;
  KeyIndex keys_;
  std::map<std::string, std::vector<RowNumber>, std::less<>> duplicates_;
  std::vector<Segment> segments_;
  /// Each segment's `first`, where a search touches less memory.
  std::vector<RowNumber> starts_;
  RowNumber next_row_ = 1;
  std::optional<Moment> snapshot_;
  int64_t version_ = 0;
};

}  // namespace tailrace::lake
