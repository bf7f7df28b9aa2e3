#include "codec/connect/sheet.h"

#include <algorithm>
#include <numeric>

#include <fmt/format.h>

#include "base/text.h"
#include "codec/connect/json_cells.h"

namespace tailrace::connect {

Column* Side::Find(std::string_view name) {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

Column& Side::Get(std::string_view name) {
  if (Column* known = Find(name)) return *known;
  Column& column = columns.emplace_back();
  column.name = name;
  column.namesake = by_lower_name_.try_emplace(Lower(name), &column).first->second;
  return *(by_name_[column.name] = &column);
}

void Side::ClearFields(int row) {
  for (Column& column : columns) column.cells[row] = {};
}

void Side::Clear(int rows) {
  constexpr size_t kMaxKeptColumns = 2000;
  if (columns.size() > kMaxKeptColumns) *this = {};
  for (Column& column : columns) std::fill_n(column.cells.begin(), rows, Cell());
  std::fill_n(whole.begin(), rows, Cell::Null());
  declared = {};
}

void Sheet::Start(int count) {
  for (Side* side : {&key, &value, &headers}) side->Clear(count);
  arena.Clear();
  size_ = count;
  path = {};
  gone_ = {};
  lost_rows_ = false;
  live_.resize(count);
  std::ranges::iota(live_, 0);
}

Rows Sheet::live() {
  if (std::exchange(lost_rows_, false)) std::erase_if(live_, [&](int row) { return gone_[row]; });
  return live_;
}

bool Sheet::Fail(int row, Reason reason, std::string_view detail) {
  if (is_live(row) && (own_paths >> path[row] & 1) != 0) {
    faults.Add(record[row], reason, std::string(step).append(detail));
  }
  Drop(row);
  return false;
}

bool Sheet::FailTwice(int row, const Column& column) {
  return Fail(row, Reason::kDuplicateField,
              fmt::format("field {} appears twice, so a value would be lost", Quoted(column.name)));
}

bool Sheet::FailFull(int row) {
  return Fail(row, Reason::kTooManyColumns, "it has over 10,000 fields");
}

bool Sheet::Add(Side& side, int row, std::string_view name, const Cell& cell) {
  return side.full() ? FailFull(row) : Add(side.Get(name), row, cell);
}

bool Sheet::Spread(Side& side, int row) {
  const Cell whole = side.whole[row];
  if (whole.kind == Cell::Kind::kSpread) return true;
  if (!whole.has_fields()) {
    return Fail(row, Reason::kNotAnObject,
                fmt::format("the {} is {}, which has no fields. {}",
                            &side == &key ? "key" : "value", KindName(whole),
                            whole.has_value() ? "HoistField can make it a field"
                                              : "A predicate can keep such records away"));
  }
  side.whole[row].kind = Cell::Kind::kSpread;
  return std::ranges::all_of(MembersOf(whole, arena), [&](const Member& member) {
    return Add(side, row, member.name, member.cell);
  });
}

Cell Sheet::Gather(Side& side, int row) {
  if (side.whole[row].kind != Cell::Kind::kSpread) return side.whole[row];
  const auto has_row = [&](const Column& column) { return column.cells[row].present(); };
  const auto members = arena.NewMembers(std::ranges::count_if(side.columns, has_row));
  auto next = members.begin();
  for (Column& column : side.columns) {
    if (has_row(column)) *next++ = {column.name, std::exchange(column.cells[row], {})};
  }
  return side.whole[row] = Cell::Struct(members);
}

}  // namespace tailrace::connect
