#include "cli/grid.h"

#include <algorithm>

#include <fmt/format.h>

#include "base/text.h"

namespace tailrace::cli {
namespace {

constexpr size_t kPageLines = 1000;
/// Past this many, the next page starts with no columns.
constexpr size_t kManyColumns = 250;
/// A longer cell pushes its own row along, instead of widening every row.
constexpr size_t kMaxWidth = 60;

bool IsPlain(const std::string& text) {
  return std::ranges::all_of(text, [](char byte) { return byte >= ' ' && byte <= '~'; });
}

size_t WidthOf(const std::string& text) {
  if (IsPlain(text)) return std::min(text.size(), kMaxWidth);
  // fmt knows which characters are wide, and shows it by how little it pads.
  return kMaxWidth - (fmt::formatted_size("{:{}}", text, kMaxWidth) - text.size());
}

}  // namespace

size_t Grid::ColumnFor(const std::string& name, size_t occurrence) {
  const auto [column, is_new] = columns_.try_emplace({name, occurrence}, names_.size());
  if (is_new) {
    names_.push_back(Printable(name));
    widths_.push_back(WidthOf(names_.back()));
  }
  return column->second;
}

void Grid::AddRow(const Cells& cells) {
  Line& line = lines_.emplace_back();
  std::map<std::string_view, size_t> occurrences;  // JSON may repeat a name.
  for (const auto& [name, value] : cells) {
    const size_t column = ColumnFor(name, occurrences[name]++);
    line.cells.resize(std::max(line.cells.size(), column + 1));
    line.cells[column] = IsPlain(value) ? value : Printable(value);
    widths_[column] = std::max(widths_[column], WidthOf(line.cells[column]));
  }
}

void Grid::AddNote(const std::string& note) { lines_.push_back({.note = Printable(note)}); }

bool Grid::page_is_full() const {
  return lines_.size() >= kPageLines || names_.size() > kManyColumns;
}

void Grid::AppendLine(const std::vector<std::string>& cells, std::string& out) const {
  for (size_t column = 0; column < cells.size(); ++column) {
    out += cells[column];
    if (column + 1 < cells.size()) out.append(widths_[column] - WidthOf(cells[column]) + 2, ' ');
  }
  out += '\n';
}

std::string Grid::TakePage() {
  std::string page;
  if (widths_ != headed_widths_) {
    if (!headed_widths_.empty()) page += '\n';
    std::vector<std::string> rules;
    rules.reserve(widths_.size());
    for (const size_t width : widths_) rules.emplace_back(width, '-');
    AppendLine(names_, page);
    AppendLine(rules, page);
    headed_widths_ = widths_;
  }
  for (const Line& line : lines_) {
    page += line.note;
    AppendLine(line.cells, page);
  }
  lines_.clear();
  if (names_.size() > kManyColumns) *this = Grid();
  return page;
}

}  // namespace tailrace::cli
