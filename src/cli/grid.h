#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <utility>
#include <vector>

namespace tailrace::cli {

/// Lays out rows as a text table, a page at a time. Cells are made printable and never cut.
class Grid {
 public:
  /// Column names and values.
  using Cells = std::vector<std::pair<std::string, std::string>>;

  /// Columns appear as they are met. One that a row lacks stays blank.
  void AddRow(const Cells& cells);
  /// A line of its own between rows.
  void AddNote(const std::string& note);

  bool page_is_full() const;

  /// The lines added since the last call, under a heading if the layout has changed.
  std::string TakePage();

 private:
  struct Line {
    std::vector<std::string> cells;
    std::string note;
  };

  size_t ColumnFor(const std::string& name, size_t occurrence);
  void AppendLine(const std::vector<std::string>& cells, std::string& out) const;

  std::map<std::pair<std::string, size_t>, size_t> columns_;
  std::vector<std::string> names_;
  std::vector<size_t> widths_;
  std::vector<size_t> headed_widths_;
  std::vector<Line> lines_;
};

}  // namespace tailrace::cli
