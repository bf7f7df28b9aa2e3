#include "codec/connect/table_columns.h"

#include <algorithm>

#include <arrow/array/array_primitive.h>
#include <arrow/array/util.h>
#include <arrow/compute/api_vector.h>
#include <arrow/record_batch.h>
#include <arrow/type_traits.h>
#include <fmt/format.h>

#include "base/text.h"
#include "codec/json_growth.h"
#include "codec/json_scalars.h"
#include "codec/json_tokens.h"
#include "record/types.h"
#include "tailrace/base/clock.h"
#include "tailrace/record/metadata.h"
#include "tailrace/record/sink.h"

namespace tailrace::connect {
namespace {

using Id = arrow::Type;
using Kind = Cell::Kind;
using Type = Cell::Type;
using FieldPtr = std::shared_ptr<arrow::Field>;
using TypePtr = std::shared_ptr<arrow::DataType>;

constexpr size_t kMaxColumns = 1000;
constexpr int kIgnored = -2;

/// Whether the name's last word is `id` or `key`, as in `order_id` and `orderId` but not `paid`.
bool NamesIdentifier(std::string_view name) {
  const auto is_lower = [](char letter) { return letter >= 'a' && letter <= 'z'; };
  const auto is_upper = [](char letter) { return letter >= 'A' && letter <= 'Z'; };
  const std::string folded = Lower(name);
  const size_t length = folded.ends_with("id") ? 2 : folded.ends_with("key") ? 3 : 0;
  if (length == 0 || length == name.size()) return length > 0;
  const char first = name[name.size() - length];
  const char before = name[name.size() - length - 1];
  return !is_upper(before) && (!is_lower(before) || is_upper(first));
}

bool LooksLikeTimestamp(const Cell& cell) {
  return cell.type == Type::kString && cell.size > 10 && cell.data[10] == 'T' &&
         ParseTimestamp(cell.text());
}

/// The column for a field's first value.
TypePtr TypeFor(std::string_view name, const Cell& cell) {
  const bool is_time = cell.has_value() && LooksLikeTimestamp(cell) && !NamesIdentifier(name);
  return ColumnType(is_time ? Cell::Timestamp(0) : cell);
}

/// A null asks for a column only if a schema gave it a type. Text may yet turn out to be a time.
bool NeedsColumn(const Cell& cell) {
  return cell.has_value() || (cell.type != Type::kNone && cell.type != Type::kString);
}

/// Fails the rows that have two fields whose names differ only in case.
void CheckNamesakes(Sheet& sheet) {
  std::map<const Column*, PerRow<bool>> seen;
  for (const Column& column : sheet.value.columns) {
    if (column.namesake == &column) continue;
    PerRow<bool>& taken = seen[column.namesake];
    for (const int row : sheet.live()) {
      if (column.cells[row].present() &&
          (std::exchange(taken[row], true) || column.namesake->cells[row].present())) {
        sheet.FailTwice(row, column);
      }
    }
  }
}

void MergeNamesakes(Sheet& sheet) {
  for (Column& column : sheet.value.columns) {
    if (column.namesake == &column) continue;
    for (const int row : sheet.live()) {
      if (column.cells[row].present())
        column.namesake->cells[row] = std::exchange(column.cells[row], {});
    }
  }
}

}  // namespace

/// One column of the table.
class TableColumns::Target {
 public:
  /// A `guess` is a column that this survey added, which later rows may still correct.
  Target(FieldPtr column, bool guess)
      : field(std::move(column)),
        writer(field->type()),
        store_(*field->type(), writer, {}),
        id_(field->type()->id()),
        is_json_(IsJson(*field->type())),
        guess_(guess),
        may_widen_(TagOf(*field, kFixedTypeTag).empty()),
        is_narrow_(may_widen_ &&
                   (id_ == Id::INT8 || id_ == Id::INT16 || id_ == Id::INT32 || id_ == Id::FLOAT)) {
    if (id_ != Id::TIMESTAMP) return;
    const auto unit = static_cast<const arrow::TimestampType&>(*field->type()).unit();
    tick_nanos_ = static_cast<int64_t>(PowerOfTen(9 - 3 * unit));
  }

  bool is_guess() const { return guess_; }

  /// Stores a cell that has a value, unless that would change it.
  [[gnu::always_inline]] bool Store(int64_t row, const Cell& cell) {
    if (id_ == Id::STRING && cell.kind == Kind::kText) {
      writer.SetPaddedBytes(row, cell.text());
    } else if ((id_ == Id::INT64 && cell.kind == Kind::kInteger) ||
               (id_ == Id::DOUBLE && cell.kind == Kind::kReal) ||
               (tick_nanos_ == 1000 && cell.kind == Kind::kTimestamp)) {
      writer.Set(row, cell.integer);
    } else if (id_ == Id::BOOL && cell.kind == Kind::kBoolean) {
      writer.SetBoolean(row, cell.integer != 0);
    } else {
      return Convert(row, cell);
    }
    return true;
  }

  /// As in the connector, a column follows a wider type even while its values would fit.
  bool IsOutgrownBy(const Cell& cell) const {
    if (!is_narrow_) return false;
    if (id_ == Id::FLOAT) return cell.type == Type::kFloat64;
    const Type own = id_ == Id::INT8 ? Type::kInt8 : id_ == Id::INT16 ? Type::kInt16 : Type::kInt32;
    return cell.type > own && cell.type <= Type::kInt64;
  }

  /// What the column should become for a cell that it did not take; null if nothing would do.
  TypePtr WiderFor(const Cell& cell) const {
    if (IsOutgrownBy(cell)) return ColumnType(cell);
    if (!may_widen_) return nullptr;
    if (arrow::is_integer(id_) && cell.is_number()) {
      if (cell.type == Type::kDecimal) {
        return cell.scale == 0 ? arrow::decimal128(kMaxDecimalDigits, 0) : nullptr;
      }
      if (cell.kind != Kind::kInteger) return arrow::float64();
      return id_ == Id::UINT64 ? arrow::decimal128(kMaxDecimalDigits, 0) : arrow::int64();
    }
    const bool is_scalar = cell.kind < Kind::kJson && cell.kind != Kind::kBytes;
    return guess_ && id_ == Id::TIMESTAMP && is_scalar ? arrow::utf8() : nullptr;
  }

  std::string Explain(const Cell& cell) const {
    std::string remedy = TagOf(*field, kFixedTypeTag);
    if (remedy.empty()) {
      remedy = id_ == Id::TIMESTAMP && cell.is_number()
                   ? "TimestampConverter can make it a time"
                   : "Cast or rename the field, or change the column's type";
    }
    return fmt::format("field {} holds {} that its column, of type {}, cannot hold. {}",
                       Quoted(PayloadName(field->name())), KindName(cell),
                       SqlTypeName(*field->type()), remedy);
  }

  const FieldPtr field;
  ColumnWriter writer;
  /// Marks the rows that lack the field, where the table wants to know.
  std::unique_ptr<ColumnWriter> absent;
  /// In the sheet that is being written.
  const Column* source = nullptr;

 private:
  bool Time(int64_t row, Int128 nanos) {
    const Int128 ticks = nanos / tick_nanos_ - (nanos % tick_nanos_ < 0 ? 1 : 0);
    if (ticks <= -INT64_MAX || ticks >= INT64_MAX) return false;  // DuckDB's infinities.
    writer.Set(row, static_cast<int64_t>(ticks));
    return true;
  }

  /// A time without a zone is in UTC, and one with a zone is moved there.
  bool ToTimestamp(int64_t row, const Cell& cell) {
    if (cell.kind == Kind::kTimestamp) return Time(row, Int128{cell.integer} * 1000);
    if (cell.kind == Kind::kDate) return Time(row, Int128{cell.integer} * kMicrosPerDay * 1000);
    if (cell.kind != Kind::kText || (guess_ && !LooksLikeTimestamp(cell))) return false;
    const auto time = ParseTimestamp(cell.text(), last_date_);
    if (time && tick_nanos_ == 1000) {
      writer.Set(row, time->seconds * kMicrosPerSecond + time->nanos / 1000);
      return true;
    }
    return time && Time(row, Int128{time->seconds} * 1'000'000'000 + time->nanos);
  }

  bool Number(int64_t row, std::string_view text) {
    JsonNumber number;
    return ScanNumber(text, number) && store_.Number(row, number) == Misfit::kNone;
  }

  bool Convert(int64_t row, const Cell& cell) {
    if (id_ == Id::TIMESTAMP) return ToTimestamp(row, cell);
    if (id_ == Id::INT32 && cell.kind == Kind::kInteger && InRange(cell.integer, Type::kInt32)) {
      writer.Set(row, static_cast<int32_t>(cell.integer));
      return true;
    }
    if (!is_json_ && cell.kind == Kind::kNumber) return Number(row, cell.text());
    if (is_json_ ? cell.kind == Kind::kObject || cell.kind == Kind::kJson
                 : id_ == Id::BINARY && cell.kind == Kind::kBytes) {
      writer.SetBytes(row, cell.text());
      return true;
    }
    if (!is_json_ && (id_ == Id::BINARY || cell.kind == Kind::kBytes || cell.kind >= Kind::kJson)) {
      return false;
    }
    if (!is_json_ && cell.kind == Kind::kText)
      return store_.Text(row, cell.text()) == Misfit::kNone;
    json_.Resize(0);
    WriteJson(cell, json_);
    const std::string_view json(json_.as<char>(), json_.size());
    if (is_json_) {
      writer.SetBytes(row, json);
      return true;
    }
    if (json[0] == '"') return store_.Text(row, JsonTokens::Inside(json)) == Misfit::kNone;
    if (cell.kind != Kind::kBoolean) return Number(row, json);
    return store_.Boolean(row, cell.integer != 0) == Misfit::kNone;
  }

  ScalarStore store_;
  Id::type id_;
  bool is_json_;
  bool guess_;
  bool may_widen_;
  bool is_narrow_;
  int64_t tick_nanos_ = 0;
  LastDate last_date_;
  ByteBuffer json_;
};

TableColumns::TableColumns(std::shared_ptr<arrow::Schema> schema)
    : schema_(std::move(schema)), now_us_(SystemClock().WallUs()) {
  for (const FieldPtr& field : schema_->fields()) {
    by_lower_name_[Lower(field->name())] = static_cast<int>(targets_.size());
    Target& target = *targets_.emplace_back(std::make_unique<Target>(field, /*guess=*/false));
    if (!TagOf(*field, kHasDefaultTag).empty() && Lower(field->name()) != kInsertedAt) {
      target.absent = std::make_unique<ColumnWriter>(arrow::boolean());
    }
  }
}

TableColumns::~TableColumns() = default;

TableColumns::Target* TableColumns::TargetOf(Column& column) {
  if (column.target == -1) {
    const std::string name = Lower(PayloadColumn(column.name));
    const auto found = by_lower_name_.find(name);
    column.target = name == kInsertedAt             ? kIgnored
                    : found == by_lower_name_.end() ? -1
                                                    : found->second;
  }
  return column.target < 0 ? nullptr : targets_[column.target].get();
}

bool TableColumns::CanAdd(const Column& column, size_t others) const {
  return targets_.size() + others < kMaxColumns && CanNameColumn(column.name);
}

void TableColumns::FailForNoColumn(Sheet& sheet, int row, const Column& column) const {
  const bool has_name = CanNameColumn(column.name);
  sheet.Fail(
      row, has_name && !CanAdd(column, 0) ? Reason::kTooManyColumns : Reason::kMismatch,
      fmt::format("field {} cannot have a column: {}. ReplaceField can drop or rename it",
                  Quoted(column.name),
                  has_name ? "a table grows to 1,000 at most"
                           : "a name has 1 to 255 bytes, no NUL, and is not DuckLake's own"));
}

bool TableColumns::WriteColumn(Sheet& sheet, Rows rows, const Column& column, Target& target,
                               Growth growth) {
  const bool asks = growth == Growth::kAsk;
  int64_t at = std::ssize(record_of_row_) - std::ssize(rows);
  int64_t bytes = 0;
  for (const int row : rows) {
    const Cell& cell = column.cells[row];
    bytes += cell.size;
    if (cell.has_value() && ((asks && target.IsOutgrownBy(cell)) || !target.Store(at, cell)))
        [[unlikely]] {
      if (asks && target.WiderFor(cell)) return false;
      sheet.Fail(row, Reason::kMismatch, target.Explain(cell));
    }
    ++at;
  }
  bytes_ += bytes;
  return true;
}

bool TableColumns::Write(Sheet& sheet, Growth growth) {
  CheckNamesakes(sheet);
  MergeNamesakes(sheet);
  const Rows rows = sheet.live();
  if (rows.empty()) return true;
  const auto own = by_lower_name_.find(std::string(kInsertedAt));
  if (own == by_lower_name_.end() && growth == Growth::kAsk) return false;
  const int64_t first = std::ssize(record_of_row_);
  for (const int row : rows) record_of_row_.push_back(sheet.record[row]);
  for (const auto& target : targets_) {
    target->source = nullptr;
    target->writer.Reserve(static_cast<int64_t>(record_of_row_.capacity()));
    bytes_ += target->writer.row_bytes() * std::ssize(rows);
  }
  for (Column& column : sheet.value.columns) {
    Target* target = column.namesake == &column ? TargetOf(column) : nullptr;
    if (!target) continue;
    target->source = &column;
    if (!WriteColumn(sheet, rows, column, *target, growth)) return false;
  }
  for (const Column& column : sheet.value.columns) {
    if (column.namesake != &column || column.target != -1) continue;
    for (const int row : rows) {
      if (!NeedsColumn(column.cells[row]) || !sheet.is_live(row)) continue;
      if (growth == Growth::kAsk && CanAdd(column, 0)) return false;
      if (column.cells[row].has_value()) FailForNoColumn(sheet, row, column);
    }
  }
  for (int64_t index = 0; own != by_lower_name_.end() && index < std::ssize(rows); ++index) {
    targets_[own->second]->Store(first + index, Cell::Timestamp(now_us_));
  }
  for (const auto& target : targets_) {
    if (!target->absent) continue;
    target->absent->Reserve(std::ssize(record_of_row_));
    for (int64_t at = first; const int row : rows) {
      target->absent->SetBoolean(at++, !target->source || !target->source->cells[row].present());
    }
  }
  return true;
}

void TableColumns::Extrapolate(double factor) {
  record_of_row_.reserve(static_cast<size_t>(static_cast<double>(record_of_row_.size()) * factor));
  for (const auto& target : targets_) target->writer.Extrapolate(factor);
}

arrow::Result<Decoded> TableColumns::Finish(Faults bad) {
  const int64_t rows = std::ssize(record_of_row_);
  arrow::FieldVector fields = schema_->fields();
  arrow::ArrayDataVector columns;
  columns.reserve(2 * targets_.size());
  for (const auto& target : targets_) columns.push_back(target->writer.Finish(rows));
  for (const auto& target : targets_) {
    if (!target->absent) continue;
    fields.push_back(
        arrow::field(std::string(kAbsentPrefix) + target->field->name(), arrow::boolean()));
    columns.push_back(target->absent->Finish(rows));
  }
  const auto schema =
      columns.size() == targets_.size() ? schema_ : arrow::schema(fields, schema_->metadata());
  Decoded decoded;
  std::vector<int32_t> good;
  auto next_bad = bad.begin();
  for (int32_t row = 0; row < rows && !bad.empty(); ++row) {
    while (next_bad != bad.end() && next_bad->index < record_of_row_[row]) ++next_bad;
    if (next_bad != bad.end() && next_bad->index == record_of_row_[row]) continue;
    record_of_row_[good.size()] = record_of_row_[row];
    good.push_back(row);
  }
  if (!bad.empty() && std::ssize(good) < rows) {
    EnsureKernels();
    record_of_row_.resize(good.size());
    const arrow::Int32Array picks(std::ssize(good), arrow::Buffer::Wrap(good));
    for (auto& column : columns) {
      ARROW_ASSIGN_OR_RAISE(const auto taken,
                            arrow::compute::Take(*arrow::MakeArray(column), picks));
      column = taken->data();
    }
  }
  decoded.rows = arrow::RecordBatch::Make(schema, std::ssize(record_of_row_), std::move(columns));
  decoded.record_of_row = std::move(record_of_row_);
  decoded.faults = std::move(bad);
  return decoded;
}

void TableColumns::Add(FieldPtr field) {
  by_lower_name_[Lower(field->name())] = static_cast<int>(targets_.size());
  targets_.push_back(std::make_unique<Target>(std::move(field), /*guess=*/true));
}

void TableColumns::SurveyRow(Sheet& sheet, int row) {
  const auto takes = [](Target& target, const Cell& cell) {
    target.writer.Reserve(1);
    const bool stored = !target.IsOutgrownBy(cell) && target.Store(0, cell);
    target.writer.Clear(0, 1);
    return stored;
  };
  std::vector<FieldPtr> added;
  std::vector<std::pair<int, std::unique_ptr<Target>>> widened;
  for (Column& column : sheet.value.columns) {
    const Cell& cell = column.cells[row];
    if (!NeedsColumn(cell)) continue;
    Target* target = TargetOf(column);
    if (target && cell.has_value() && !takes(*target, cell)) {
      const TypePtr wider = target->WiderFor(cell);
      if (!wider) return;
      widened.emplace_back(column.target, std::make_unique<Target>(target->field->WithType(wider),
                                                                   target->is_guess()));
      if (!takes(*widened.back().second, cell)) return;
    } else if (column.target == -1 && CanAdd(column, added.size())) {
      added.push_back(EscapeField(arrow::field(column.name, TypeFor(column.name, cell))));
    } else if (column.target == -1 && cell.has_value()) {
      return;
    }
  }
  for (auto& [index, target] : widened) targets_[index] = std::move(target);
  for (FieldPtr& field : added) Add(std::move(field));
  surveyed_a_row_ = true;
}

void TableColumns::Survey(Sheet& sheet) {
  CheckNamesakes(sheet);
  for (const int row : sheet.live()) SurveyRow(sheet, row);
}

std::shared_ptr<arrow::Schema> TableColumns::Proposal() const {
  arrow::FieldVector fields;
  for (const auto& target : targets_) fields.push_back(target->field);
  if (surveyed_a_row_ && !by_lower_name_.contains(std::string(kInsertedAt))) {
    fields.push_back(arrow::field(std::string(kInsertedAt), ColumnType(Cell::Timestamp(0))));
  }
  return arrow::schema(std::move(fields), schema_->metadata());
}

}  // namespace tailrace::connect
