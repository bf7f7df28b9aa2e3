#include "pipeline/lookup_file.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>
#include <set>
#include <string_view>
#include <utility>

#include <arrow/csv/reader.h>
#include <arrow/io/file.h>
#include <arrow/io/memory.h>
#include <arrow/table.h>
#include <arrow/util/string.h>
#include <arrow/util/utf8.h>
#include <fmt/format.h>
#include <parquet/arrow/reader.h>

#include "base/text.h"
#include "record/types.h"
#include "tailrace/base/status.h"
#include "topology/graph.h"

namespace tailrace {
namespace {

using arrow::Status;

constexpr std::string_view kBlank = " \t\r\n";

std::string_view Trimmed(std::string_view text, std::string_view edges = kBlank) {
  text.remove_prefix(std::min(text.find_first_not_of(edges), text.size()));
  return text.substr(0, text.find_last_not_of(edges) + 1);
}

arrow::Result<std::shared_ptr<arrow::Buffer>> ReadBytes(const std::string& path) {
  ARROW_ASSIGN_OR_RAISE(const auto file, arrow::io::ReadableFile::Open(path));
  ARROW_ASSIGN_OR_RAISE(const int64_t size, file->GetSize());
  if (size <= kLookupFileMaxBytes) return file->Read(size);
  return Status::Invalid("it is larger than ", kLookupFileMaxBytes >> 30,
                         " GiB, the limit for a look-up file. Keep only what the join needs");
}

/// In UTF-8, without a byte order mark.
arrow::Result<std::string> ReadText(const std::string& path) {
  ARROW_ASSIGN_OR_RAISE(const auto bytes, ReadBytes(path));
  std::string text = bytes->ToString();
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    std::u16string units(text.size() / 2, 0);
    std::memcpy(units.data(), text.data(), units.size() * 2);
    if (units[0] != u'\uFEFF')
      std::ranges::transform(units, units.begin(), std::byteswap<char16_t>);
    ARROW_ASSIGN_OR_RAISE(text, arrow::util::UTF16StringToUTF8(units));
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (Trimmed(text).empty()) return Status::Invalid("it is empty. Save the rows again");
  if (IsUtf8(text)) return text;
  const auto lines = arrow::internal::SplitString(text, '\n');
  return Status::Invalid("line ", std::ranges::find_if_not(lines, IsUtf8) - lines.begin() + 1,
                         " is not UTF-8. Save the file as UTF-8; in Excel, as \"CSV UTF-8\"");
}

class RowCollector {
 public:
  void Add(std::string_view object, int64_t place) {
    builder_.Append({.value = object, .offset = place});
    if (builder_.size() >= 65'536 || builder_.bytes() >= 16 << 20) Cut();
  }

  std::vector<Records> Finish() {
    if (builder_.size() > 0) Cut();
    return std::move(records_);
  }

 private:
  void Cut() { records_.push_back(builder_.Finish({})); }

  RecordsBuilder builder_;
  std::vector<Records> records_;
};

/// A CSV file's cells as text, from its header on.
struct Cells {
  std::vector<std::shared_ptr<arrow::StringArray>> columns;
  char delimiter = ',';
  int64_t lines_skipped = 0;
};

arrow::Result<Cells> ParseCells(std::string_view text, char delimiter, int64_t lines_skipped) {
  auto reading = arrow::csv::ReadOptions::Defaults();
  reading.use_threads = false;
  reading.autogenerate_column_names = true;
  reading.block_size = static_cast<int32_t>(text.size()) + 1;
  auto parsing = arrow::csv::ParseOptions::Defaults();
  parsing.delimiter = delimiter;
  parsing.newlines_in_values = true;
  std::optional<Status> ragged;
  parsing.invalid_row_handler = [&](const arrow::csv::InvalidRow& row) {
    if (Trimmed(row.text, std::string(kBlank) + delimiter).empty()) {
      return arrow::csv::InvalidRowResult::Skip;
    }
    ragged =
        Status::Invalid("row ", row.number + lines_skipped, " has ", row.actual_columns,
                        " cells, but the header has ", row.expected_columns, ": ", Quoted(row.text),
                        ". Put a cell that holds ", Quoted({&delimiter, 1}), " in double quotes");
    return arrow::csv::InvalidRowResult::Error;
  };
  auto converting = arrow::csv::ConvertOptions::Defaults();
  converting.default_column_type = arrow::utf8();
  const auto input =
      std::make_shared<arrow::io::BufferReader>(std::make_shared<arrow::Buffer>(text));
  ARROW_ASSIGN_OR_RAISE(const auto reader,
                        arrow::csv::TableReader::Make(arrow::io::default_io_context(), input,
                                                      reading, parsing, converting));
  const auto table = reader->Read();
  ARROW_RETURN_NOT_OK(ragged.value_or(table.status()));
  ARROW_ASSIGN_OR_RAISE(const auto whole, (*table)->CombineChunksToBatch());
  Cells cells{{}, delimiter, lines_skipped};
  for (const auto& column : whole->column_data()) {
    cells.columns.push_back(std::make_shared<arrow::StringArray>(column));
  }
  return cells;
}

/// Finds the delimiter, and the header: above it there may be lines with a single cell, such as a
/// title. A wrong choice cannot pass unseen, since the columns would have the wrong names.
arrow::Result<Cells> FindCells(std::string_view text) {
  constexpr int kMostTitleLines = 8;
  std::string delimiters = ",;\t|";  // Those for which every line so far has one cell at most.
  std::optional<Status> first_failure;
  std::string_view rest = text;
  for (int skipped = 0; skipped <= kMostTitleLines && !rest.empty(); ++skipped) {
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    std::ranges::stable_sort(delimiters, std::greater(),
                             [&](char each) { return std::ranges::count(line, each); });
    for (const char delimiter : std::string(delimiters)) {
      if (!Trimmed(line, std::string(" \"") + delimiter).contains(delimiter)) continue;
      auto cells = ParseCells(rest, delimiter, skipped);
      if (cells.ok() && cells->columns.size() > 1) return cells;
      if (cells.ok()) continue;
      first_failure = first_failure.value_or(cells.status());
      std::erase(delimiters, delimiter);
    }
    rest.remove_prefix(line.size());
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : std::min<size_t>(rest.size(), 1));
  }
  return first_failure ? *first_failure : ParseCells(text, ',', 0);
}

/// The cell as a JSON number or boolean, if it is one.
std::optional<std::string> AsLiteral(std::string_view cell, bool decimal_comma) {
  std::string text = Lower(Trimmed(cell));
  if (text == "true" || text == "false") return text;
  if (decimal_comma) std::ranges::replace(text, ',', '.');
  std::string_view rest = text;
  const auto skip = [&](std::string_view any) {
    const bool found = !rest.empty() && any.contains(rest[0]);
    rest.remove_prefix(found ? 1 : 0);
    return found;
  };
  const auto digits = [&] {
    const size_t count = std::min(rest.find_first_not_of("0123456789"), rest.size());
    rest.remove_prefix(count);
    return count > 0;
  };
  skip("-");
  // A leading zero makes it a code.
  if (!skip("0") && !digits()) return std::nullopt;
  if (skip(".") && !digits()) return std::nullopt;
  if (skip("e") && !(skip("+-") && digits())) return std::nullopt;
  return rest.empty() ? std::optional(text) : std::nullopt;
}

struct CsvColumn {
  const arrow::StringArray* cells;
  std::string member;  ///< Its name in JSON, with a colon.
  bool is_text = false;
  bool holds_json = false;
};

// Only if all are numbers, or all booleans, does a column have another type than text.
bool LooksLikeText(const arrow::StringArray& cells, bool decimal_comma) {
  std::set<bool> kinds;
  for (int64_t row = 1; row < cells.length(); ++row) {
    if (Trimmed(cells.GetView(row)).empty()) continue;
    const auto literal = AsLiteral(cells.GetView(row), decimal_comma);
    if (!literal) return true;
    kinds.insert(literal->back() == 'e');
  }
  return kinds.size() > 1;
}

// Where numbers may have decimal commas, 1.200 may be twelve hundred, unless its column shows how
// points are used.
Status CheckPoints(const arrow::StringArray& cells, int64_t lines_skipped) {
  int64_t doubtful = 0;
  for (int64_t row = cells.length() - 1; row > 0; --row) {
    const std::string_view cell = Trimmed(cells.GetView(row), " \t-");
    const size_t point = cell.find('.');
    if (point == std::string_view::npos || !AsLiteral(cell, false)) continue;
    if (point > 3 || cell.size() != point + 4 || cell[0] == '0') return Status::OK();
    doubtful = row;
  }
  if (doubtful == 0) return Status::OK();
  return Status::Invalid("row ", lines_skipped + doubtful + 1, ": the point in ",
                         Quoted(cells.GetView(doubtful)),
                         " may mark a fraction or thousands. Save "
                         "the numbers without thousands marks, and with decimal commas");
}

}  // namespace

arrow::Result<TextRows> ReadCsvFile(const std::string& path, const arrow::Schema* columns) {
  ARROW_ASSIGN_OR_RAISE(std::string text, ReadText(path));
  text += '\n';  // Arrow wants one after a lone header.
  ARROW_ASSIGN_OR_RAISE(const Cells cells, FindCells(text));
  // Spreadsheets use semicolons where numbers have commas.
  const bool decimal_comma = cells.delimiter == ';';
  bool padded = false;
  TextRows rows{.unit = "row"};
  std::vector<CsvColumn> read;
  for (const auto& values : cells.columns) {
    const std::string name(Trimmed(values->GetView(0)));
    if (name.empty()) continue;  // No query could read it.
    if (std::ranges::contains(rows.header, Lower(name), Lower)) {
      return Status::Invalid("two columns are called ", Quoted(name), ". Rename one");
    }
    padded |= name != values->GetView(0);
    rows.header.push_back(name);
    const int index = columns ? FindColumn(*columns, name) : -1;
    if (columns && index < 0) continue;
    CsvColumn& column = read.emplace_back(values.get());
    AppendJsonString(name, column.member);
    column.member += ':';
    column.is_text = columns ? arrow::is_binary_like(columns->field(index)->type()->id())
                             : LooksLikeText(*values, decimal_comma);
    if (decimal_comma && !column.is_text)
      ARROW_RETURN_NOT_OK(CheckPoints(*values, cells.lines_skipped));
    column.holds_json = columns && (arrow::is_nested(columns->field(index)->type()->id()) ||
                                    IsJson(*columns->field(index)->type()));
  }

  RowCollector collector;
  std::string object;
  for (int64_t row = 1; row < cells.columns[0]->length(); ++row) {
    object.clear();
    for (const CsvColumn& column : read) {
      std::string_view cell = column.cells->GetView(row);
      if (padded || !column.is_text) cell = Trimmed(cell);
      if (cell.empty()) continue;
      object += object.empty() ? '{' : ',';
      object += column.member;
      if (column.holds_json) {
        object += cell;
      } else if (const auto literal =
                     column.is_text ? std::nullopt : AsLiteral(cell, decimal_comma)) {
        object += *literal;
      } else {
        AppendJsonString(cell, object);
      }
    }
    if (!object.empty()) collector.Add(object += '}', cells.lines_skipped + row + 1);
  }
  rows.records = collector.Finish();
  return rows;
}

arrow::Result<TextRows> ReadJsonFile(const std::string& path) {
  ARROW_ASSIGN_OR_RAISE(const std::string text, ReadText(path));
  RowCollector collector;
  size_t at = text.find_first_not_of(kBlank);
  const bool in_array = text[at] == '[';
  const size_t end = text.find_last_not_of(kBlank) + (in_array ? 0 : 1);
  if (in_array && text[end] != ']')
    return Status::Invalid("its array is not closed. Save it again");
  int64_t line = 1 + std::ranges::count(text.substr(0, at), '\n');
  // Only finds where each object ends. The decoder checks them.
  for (at += in_array ? 1 : 0; at < end; ++at) {
    line += text[at] == '\n' ? 1 : 0;
    if (kBlank.contains(text[at]) || text[at] == ',') continue;
    if (text[at] != '{') {
      return Status::Invalid("line ", line,
                             ": a row must be a JSON object. Give an array of "
                             "objects, or one object on each line");
    }
    const size_t start = at;
    bool in_string = false;
    for (int64_t depth = 1; depth > 0 && ++at < end;) {
      if (in_string && text[at] == '\\') {
        ++at;
      } else if (text[at] == '"') {
        in_string = !in_string;
      } else if (!in_string) {
        depth += (text[at] == '{' ? 1 : 0) - (text[at] == '}' ? 1 : 0);
      }
    }
    if (at >= end) return Status::Invalid("line ", line, ": this object is not closed. Mend it");
    const std::string_view object = std::string_view(text).substr(start, at + 1 - start);
    collector.Add(object, line);
    line += std::ranges::count(object, '\n');
  }
  return TextRows{collector.Finish(), "line"};
}

arrow::Result<std::shared_ptr<arrow::Table>> ReadParquetFile(const std::string& path) {
  ARROW_ASSIGN_OR_RAISE(const auto bytes, ReadBytes(path));
  return Catching([&]() -> arrow::Result<std::shared_ptr<arrow::Table>> {
    ARROW_ASSIGN_OR_RAISE(const auto reader,
                          parquet::arrow::OpenFile(std::make_shared<arrow::io::BufferReader>(bytes),
                                                   arrow::default_memory_pool()));
    return reader->ReadTable();
  });
}

}  // namespace tailrace
