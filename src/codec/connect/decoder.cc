#include "codec/connect/decoder.h"

#include <algorithm>

#include <arrow/type.h>
#include <fmt/format.h>

#include "base/text.h"
#include "codec/connect/json_cells.h"
#include "codec/connect/table_columns.h"
#include "codec/frame_groups.h"
#include "tailrace/base/status.h"

namespace tailrace::connect {
namespace {

using Kind = Cell::Kind;
using SchemaPtr = std::shared_ptr<arrow::Schema>;

/// Debezium's word for a value that an update left as it was.
constexpr std::string_view kUnavailable = "__debezium_unavailable_value";

/// Spreads each value that is an object or holds one as JSON text, and passes over tombstones.
void OpenValues(Sheet& sheet) {
  Side& side = sheet.value;
  RowList from_text;
  for (const int row : sheet.live()) {
    const Cell whole = side.whole[row];
    if ((sheet.own_paths >> sheet.path[row] & 1) == 0 || !whole.has_value()) {
      sheet.Drop(row);
      continue;
    }
    if (whole.kind == Kind::kSpread) continue;
    if ((whole.kind == Kind::kText || whole.kind == Kind::kBytes) && whole.text().contains('{')) {
      JsonRows(sheet, side).Read(row, whole.text());
      from_text.Add(row);
    }
    if (sheet.is_live(row)) sheet.Spread(side, row);
  }
  // The connector's own parser gives an integer 32 bits when they suffice.
  for (Column& column : side.columns) {
    for (const int row : from_text) {
      Cell& cell = column.cells[row];
      if (cell.kind == Kind::kInteger && InRange(cell.integer, Cell::Type::kInt32)) {
        cell.type = Cell::Type::kInt32;
      }
    }
  }
}

void ForgetUnavailable(Sheet& sheet) {
  for (Column& column : sheet.value.columns) {
    for (const int row : sheet.live()) {
      Cell& cell = column.cells[row];
      if ((cell.kind == Kind::kText || cell.kind == Kind::kBytes) && cell.text() == kUnavailable) {
        cell = {};
      }
    }
  }
}

void RequireField(Sheet& sheet, const std::string& name) {
  PerRow<bool> found{};
  const std::string folded = Lower(name);
  for (const Column& column : sheet.value.columns) {
    if (column.name.size() != name.size() || Lower(column.name) != folded) continue;
    for (const int row : sheet.live()) found[row] |= column.cells[row].has_value();
  }
  for (const int row : sheet.live()) {
    if (found[row]) continue;
    sheet.Fail(
        row, Reason::kMissingValue,
        fmt::format("field {} has no value, but is among the table's id-columns", Quoted(name)));
  }
}

class ConnectDecoder final : public Decoder {
 public:
  ConnectDecoder(DecoderOptions options, std::unique_ptr<Converter> keys,
                 std::unique_ptr<Converter> values)
      : options_(std::move(options)), keys_(std::move(keys)), values_(std::move(values)) {}

  SchemaPtr columns() const override { return arrow::schema({}); }
  bool grows() const override { return true; }

  arrow::Result<Decoded> Decode(const Records& records, const SchemaPtr& schema,
                                Growth growth) const override {
    TableColumns table(schema);
    const auto sheet = std::make_unique<Sheet>(records);
    bool fits = true;
    ARROW_RETURN_NOT_OK(EachSheet(*sheet, [&] {
      fits = table.Write(*sheet, growth);
      // The first sheet of several records tells how much room the batch needs.
      if (sheet->record[0] == 0 && sheet->record[sheet->size() - 1] > 0) {
        table.Extrapolate(1.05 * static_cast<double>(records.size()) / sheet->size());
      }
      return fits && table.bytes() <= kMaxDecodedBytes;
    }));
    if (!fits) return Decoded{.wants_columns = true};
    if (table.bytes() > kMaxDecodedBytes) {
      if (records.size() > 1)
        return arrow::Status::CapacityError("the rows are too large for one batch");
      sheet->faults.Add(0, Reason::kTooLarge, "its rows would take more than 256 MiB");
    }
    ARROW_ASSIGN_OR_RAISE(Decoded decoded, table.Finish(InOrder(sheet->faults)));
    decoded.ignored_fields = std::move(sheet->ignored_fields);
    return decoded;
  }

  arrow::Result<SchemaPtr> Propose(std::span<const Records> sample,
                                   const SchemaPtr& schema) const override {
    TableColumns table(schema);
    for (const Records& records : sample) {
      const auto sheet = std::make_unique<Sheet>(records);
      const arrow::Status surveyed = EachSheet(*sheet, [&] {
        table.Survey(*sheet);
        return true;
      });
      // Records that wait for a schema, or are too many at once, will ask again in their turn.
      if (FailureOf(surveyed) != Failure::kRetryable && !surveyed.IsCapacityError()) {
        ARROW_RETURN_NOT_OK(surveyed);
      }
    }
    SchemaPtr proposal = table.Proposal();
    if (schema->num_fields() == 0 && proposal->num_fields() > 0 && options_.check_new_table) {
      ARROW_RETURN_NOT_OK(options_.check_new_table(sample[0].origin().topic, *proposal));
    }
    return proposal;
  }

 private:
  /// Calls `take` whenever the sheet has rows for the table, until it returns false.
  arrow::Status EachSheet(Sheet& sheet, const std::function<bool()>& take) const {
    if (sheet.records.empty()) return arrow::Status::OK();
    const Conversion& conversion = *options_.conversion;
    const std::string& topic = sheet.records.origin().topic;
    std::vector<Conversion::Route> routes(conversion.paths());
    for (int path = 0; path < conversion.paths(); ++path)
      routes[path] = conversion.Follow(topic, path);
    if (options_.own_paths) sheet.own_paths = options_.own_paths(topic);
    ARROW_ASSIGN_OR_RAISE(const auto keys, keys_->Open(sheet.records));
    ARROW_ASSIGN_OR_RAISE(const auto values, values_->Open(sheet.records));
    while (values->Advance(sheet)) {
      sheet.step = conversion.stage(Part::kKey).label;
      keys->Fill(sheet, sheet.key);
      sheet.step = conversion.stage(Part::kValue).label;
      values->Fill(sheet, sheet.value);
      conversion.Transform(sheet, routes);
      sheet.step = "";
      OpenValues(sheet);
      if (!options_.key.empty() && conversion.unwraps_changes()) ForgetUnavailable(sheet);
      for (const std::string& name : options_.key) RequireField(sheet, name);
      if (!take()) break;
    }
    return arrow::Status::OK();
  }

  DecoderOptions options_;
  std::unique_ptr<Converter> keys_;
  std::unique_ptr<Converter> values_;
};

}  // namespace

arrow::Result<std::shared_ptr<Decoder>> MakeDecoder(DecoderOptions options) {
  const auto converter = [&](Part part) {
    return MakeConverter(options.conversion->converter(part), part, options.registry);
  };
  ARROW_ASSIGN_OR_RAISE(auto keys, converter(Part::kKey));
  ARROW_ASSIGN_OR_RAISE(auto values, converter(Part::kValue));
  return std::make_shared<ConnectDecoder>(std::move(options), std::move(keys), std::move(values));
}

}  // namespace tailrace::connect
