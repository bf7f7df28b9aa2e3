#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "codec/connect/cell.h"
#include "codec/spelling_index.h"
#include "tailrace/record/records.h"
#include "tailrace/record/rejects.h"

namespace tailrace::connect {

/// Few enough that a sheet stays in the processor's cache from the converter to the table.
inline constexpr int kSheetRows = 160;

/// A router with a predicate on the record doubles the paths that a topic's records can take.
inline constexpr int kMaxPaths = 8;

template <typename T>
using PerRow = std::array<T, kSheetRows>;
using Rows = std::span<const int32_t>;

/// Some of a sheet's rows.
class RowList {
 public:
  void Add(int row) { rows_[size_++] = row; }
  const int32_t* begin() const { return rows_.data(); }
  const int32_t* end() const { return rows_.data() + size_; }

 private:
  PerRow<int32_t> rows_;
  int size_ = 0;
};

/// The values that one top-level field has.
struct Column {
  std::string name;
  /// The first column whose name is the same but for letter case; perhaps this one.
  Column* namesake = nullptr;
  /// For whoever writes the table. -1 until it has looked.
  int target = -1;
  PerRow<Cell> cells;
};

/// The keys or the values of a sheet's rows.
class Side {
 public:
  /// Only a record with about so many fields reaches it.
  static constexpr size_t kMaxColumns = 20'000;

  Column* Find(std::string_view name);
  /// Adds it if need be.
  Column& Get(std::string_view name);
  bool full() const { return columns.size() >= kMaxColumns; }

  /// Makes a row's fields absent.
  void ClearFields(int row);
  void Clear(int rows);

  PerRow<Cell> whole;
  /// Whether the row came with a schema.
  PerRow<bool> declared{};
  /// Only the rows that are spread have cells there.
  std::deque<Column> columns;
  /// By a name as JSON text spells it.
  SpellingIndex<Column> by_spelling;

 private:
  std::unordered_map<std::string_view, Column*> by_name_;
  std::unordered_map<std::string, Column*> by_lower_name_;
};

/// A run of records, or of one record's rows, between the converters and the table.
class Sheet {
 public:
  explicit Sheet(const Records& records) : records(records) { live_.reserve(kSheetRows); }

  /// Forgets the rows, and starts `count` new ones. The caller then sets `record`.
  void Start(int count);
  int size() const { return size_; }

  /// The rows that are neither bad nor dropped.
  Rows live();
  bool is_live(int row) const { return !gone_[row]; }
  void Drop(int row) { gone_[row] = lost_rows_ = true; }
  /// Makes the row's record a bad one. Returns false.
  bool Fail(int row, Reason reason, std::string_view detail);

  /// Puts an object's fields in the columns. Fails the row if it is anything else.
  bool Spread(Side& side, int row);
  /// The row as one cell, which leaves the columns.
  Cell Gather(Side& side, int row);
  /// Sets a field of a spread row. Fails the row if it has that field already.
  bool Add(Side& side, int row, std::string_view name, const Cell& cell);
  bool Add(Column& column, int row, const Cell& cell) {
    if (column.cells[row].present()) [[unlikely]] {
      return FailTwice(row, column);
    }
    column.cells[row] = cell;
    return true;
  }
  bool FailTwice(int row, const Column& column);
  bool FailFull(int row);

  const Records& records;
  PerRow<int32_t> record{};
  /// Which of the routers that depend on the record have been applied, one bit each.
  PerRow<uint8_t> path{};
  Side key;
  Side value;
  /// The headers that transforms have added, as fields.
  Side headers;
  Arena arena;

  /// The topic that the rows of each path have at present.
  std::array<std::string_view, kMaxPaths> topics;
  /// Begins the detail of each fault, to say where it arose.
  std::string_view step;
  /// The paths whose rows and faults are this decoder's, one bit each.
  uint32_t own_paths = ~0U;
  /// By record, in no order.
  Faults faults;
  /// Fields that a record's own schema does not list.
  std::map<std::string, int64_t> ignored_fields;

 private:
  int size_ = 0;
  PerRow<bool> gone_{};
  bool lost_rows_ = false;
  std::vector<int32_t> live_;
};

}  // namespace tailrace::connect
