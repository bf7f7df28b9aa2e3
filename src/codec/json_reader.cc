#include "codec/json_reader.h"

#include <algorithm>
#include <cstring>
#include <unordered_set>

#include <arrow/record_batch.h>
#include <fmt/format.h>

#include "base/text.h"
#include "codec/json_column.h"
#include "codec/json_tokens.h"
#include "record/types.h"
#include "tailrace/record/metadata.h"
#include "tailrace/record/sink.h"

namespace tailrace {
namespace {

using Cursor = JsonTokens::Cursor;
using ValueKind = JsonValue::Kind;
using Shape = JsonColumn::Shape;

/// Fields without a column that one object's counts tell apart.
constexpr size_t kMaxStrangers = 1000;
/// Objects and arrays below this depth are inferred as JSON text.
constexpr size_t kMaxInferredDepth = 16;

}  // namespace

// The walk checks the grammar of every value, stored or not. Each step takes the cursor of its
// first token and returns the one after its last, or null if the record cannot be read on.
class JsonReader::Walk {
 public:
  Walk(const JsonDecoderOptions& options, const std::shared_ptr<arrow::Schema>& schema,
       int64_t max_rows, Mode mode)
      : options_(options),
        schema_(schema),
        mode_(options.infer ? mode : Mode::kSettled),
        record_type_(arrow::struct_(schema->fields())),
        writer_(record_type_),
        root_(arrow::field("", record_type_), writer_, options),
        spare_columns_(options.max_columns - CountColumns(schema->fields())) {
    writer_.Reserve(max_rows);
    for (const auto& column : root_.children) {
      if (column->absent) column->absent->Reserve(max_rows);
      if (column->field->name() == kRescuedColumn && column->shape == Shape::kJson) {
        rescued_column_ = &column->writer();
        ++spare_columns_;
      }
    }
  }

  void Expect(std::string_view run, const uint8_t* readable_end) {
    in_run_ = tokens_.Find(run, readable_end);
    if (in_run_ && (tokens_.Place(in_run_) < run.data() || tokens_.Place(in_run_) >= run.end())) {
      in_run_ = nullptr;  // It was copied.
    }
  }

  Verdict Read(std::string_view record, const uint8_t* readable_end) {
    if (!in_run_ || !ReadInRun(record)) ReadAlone(record, readable_end);
    if (!rescued_.empty() && rescued_column_) {
      rescued_column_->SetBytes(rows_, rescued_ += '}');
    }
    ++rows_;
    if (severity_ == Severity::kNone && changes_.empty()) [[likely]] {
      return Verdict::kGood;
    }
    DropRow();
    return severity_ == Severity::kNone ? Verdict::kWantsChanges : Verdict::kBad;
  }

  void DropRow() {
    --rows_;
    writer_.Clear(rows_, rows_ + 1);
    for (const JsonMember* member : root_.members->watched) {
      if (member->column->absent) member->column->absent->Clear(rows_, rows_ + 1);
    }
    for (int64_t* count : counted_) --*count;
    item_bytes_ = item_bytes_before_;
  }

  void Finish(Decoded& decoded) {
    arrow::ArrayDataVector columns = writer_.Finish(rows_)->child_data;
    arrow::FieldVector marks;
    for (const JsonMember* member : root_.members->watched) {
      if (!member->column->absent) continue;
      marks.push_back(arrow::field(std::string(kAbsentPrefix) + member->column->field->name(),
                                   arrow::boolean()));
      columns.push_back(member->column->absent->Finish(rows_));
    }
    auto schema = schema_;
    if (!marks.empty()) {
      marks.insert_range(marks.begin(), schema_->fields());
      schema = arrow::schema(std::move(marks), schema_->metadata());
    }
    decoded.rows = arrow::RecordBatch::Make(std::move(schema), rows_, std::move(columns));
    CollectCounts(root_, decoded);
    auto& counts = options_.infer ? decoded.nulled_values : decoded.ignored_fields;
    if (crowd_.ignored > 0) counts[""] += crowd_.ignored;
  }

 private:
  friend JsonReader;

  /// A record's fault is its first of the highest severity.
  enum class Severity : uint8_t {
    kNone,
    kConsequence,  ///< A column is missing, perhaps only because the record is bad otherwise.
    kContent,
    kUnreadable,
  };

  void BeginRecord() {
    ++records_read_;
    severity_ = Severity::kNone;
    rescuing_ = false;
    changes_.clear();
    counted_.clear();
    rescued_.clear();
    added_columns_ = 0;
    item_bytes_before_ = item_bytes_;
  }

  /// Succeeds if the run's next tokens make one object that fills the record. Otherwise a quote in
  /// it may have spoilt the tokens after it too, so the run ends.
  bool ReadInRun(std::string_view record) {
    const Cursor first = std::exchange(in_run_, nullptr);
    if (first == tokens_.end() || tokens_.Place(first) < record.data() ||
        tokens_.Sign(first) != '{') {
      return false;
    }
    BeginRecord();
    const Cursor next = Object(root_, rows_, first, 1);
    if (next && tokens_.Place(next - 1) < record.end() && tokens_.Place(next) >= record.end()) {
      in_run_ = next;
      return true;
    }
    ++rows_;
    DropRow();
    return false;
  }

  void ReadAlone(std::string_view record, const uint8_t* readable_end) {
    BeginRecord();
    if (std::ssize(record) > kJsonMaxBytes) {
      Stop(Reason::kTooLarge, "it is larger than 32 MiB, the limit for JSON");
      return;
    }
    const Cursor first = tokens_.Find(record, readable_end);
    if (!first || tokens_.Sign(first) != '{' || Object(root_, rows_, first, 1) != tokens_.end()) {
      Diagnose(record);
    }
  }

  /// Says why a record could not be walked as an object.
  void Diagnose(std::string_view record) {
    if (tokens_.too_deep())
      Stop(Reason::kTooDeep, "it nests more than 128 deep, the limit for JSON");
    if (severity_ == Severity::kUnreadable) return;
    if (record.find_first_not_of(" \t\r\n") == std::string_view::npos) {
      Stop(Reason::kMalformed, "it is empty, which is not JSON. A tombstone is a null value");
    }
    const Cursor first = tokens_.Find(record, nullptr);
    if (first && tokens_.Sign(first) != '{' &&
        tokens_.Skip(first, kJsonMaxDepth) == tokens_.end()) {
      Stop(Reason::kNotAnObject, "it is JSON, but not an object, so it has no fields");
    }
    Stop(Reason::kMalformed, IsUtf8(record) ? "it is not valid JSON" : "it is not UTF-8 text");
  }

  void Fault(Reason reason, std::string_view detail, Severity severity = Severity::kContent) {
    if (severity <= severity_) return;
    severity_ = severity;
    reason_ = reason;
    detail_ = detail;
  }

  Cursor Stop(Reason reason, std::string_view detail) {
    Fault(reason, detail, Severity::kUnreadable);
    return nullptr;
  }

  void Count(int64_t& count) {
    ++count;
    counted_.push_back(&count);
  }

  static void CollectCounts(const JsonColumn& column, Decoded& decoded) {
    if (column.nulled > 0) decoded.nulled_values[column.name] += column.nulled;
    for (const auto& child : column.children) CollectCounts(*child, decoded);
    if (!column.members) return;
    for (const auto& [lower_name, member] : column.members->by_lower_name) {
      if (member.ignored == 0) continue;
      auto& counts = column.pinned ? decoded.ignored_fields : decoded.nulled_values;
      counts[NameOf(column, member)] += member.ignored;
    }
  }

  static std::string NameOf(const JsonColumn& parent, const JsonMember& stranger) {
    return parent.path.empty() ? stranger.name : parent.name + "." + stranger.name;
  }

  /// Validates a value and, with a column, stores it.
  [[gnu::always_inline]] Cursor Value(JsonColumn* column, int64_t row, Cursor at, int depth) {
    std::string_view token = tokens_.Text(at, at + 1);
    Cursor next = at + 1;
    Misfit misfit = Misfit::kNone;
    if (token[0] == '"') {
      if (!tokens_.Unquote(token)) return nullptr;
      if (column) misfit = column->store.Text(row, token);
    } else if (token[0] <= '9') {
      JsonNumber number;
      if (!ScanNumber(token, number)) return nullptr;
      if (column) misfit = column->store.Number(row, number);
    } else if (token[0] == '{' || token[0] == '[') {
      const bool fits = column && (token[0] == '[' ? column->shape == Shape::kList
                                                   : column->shape == Shape::kStruct ||
                                                         column->shape == Shape::kMap);
      next = fits ? Nested(*column, row, at, depth + 1) : tokens_.Skip(at, kJsonMaxDepth - depth);
      if (!next) return nullptr;
      if (column && !fits) misfit = Misfit::kKind;
    } else if (JsonTokens::IsBoolean(token)) {
      if (column) misfit = column->store.Boolean(row, token.size() == 4);
    } else {
      return token == "null" ? next : nullptr;
    }
    if (misfit != Misfit::kNone) [[unlikely]] {
      Mismatch(*column, row, misfit, at, next);
    } else if (mode_ == Mode::kSurvey && column) [[unlikely]] {
      GuardAgainstDouble(*column, at);
    }
    return next;
  }

  [[gnu::noinline]] Cursor Item(JsonColumn& column, int64_t row, Cursor at, int depth) {
    return at == tokens_.end() ? nullptr : Value(&column, row, at, depth);
  }

  /// A value that has been walked, and is not null.
  JsonValue Seen(Cursor at) {
    std::string_view text = tokens_.Text(at, at + 1);
    if (text[0] == '"' && tokens_.Unquote(text)) return {ValueKind::kText, text};
    return {text[0] <= '9'   ? ValueKind::kNumber
            : text[0] == '{' ? ValueKind::kObject
            : text[0] == '[' ? ValueKind::kArray
                             : ValueKind::kBoolean,
            text};
  }

  [[gnu::noinline]] Cursor Nested(JsonColumn& column, int64_t row, Cursor at, int depth) {
    if (tokens_.Sign(at) == '[') return List(column, row, at, depth);
    return column.shape == Shape::kStruct ? Object(column, row, at, depth)
                                          : Map(column, row, at, depth);
  }

  Cursor List(JsonColumn& column, int64_t row, Cursor at, int depth) {
    JsonColumn& items = *column.children[0];
    column.writer().OpenList(row);
    const int64_t bytes_each = items.writer().row_bytes();
    return tokens_.Each(at, ']', [&](Cursor item) -> Cursor {
      if (!Spend(bytes_each)) return nullptr;
      const int64_t item_row = column.writer().AddItem();
      const Cursor next = Item(items, item_row, item, depth);
      if (!items.field->nullable()) Require(items, item_row);
      return next;
    });
  }

  bool Spend(int64_t bytes) {
    item_bytes_ += bytes;
    return item_bytes_ - item_bytes_before_ <= kMaxDecodedBytes ||
           Stop(Reason::kTooLarge, "its lists would take more than 256 MiB as columns");
  }

  Cursor Map(JsonColumn& column, int64_t row, Cursor at, int depth) {
    std::unordered_set<std::string> keys_seen;
    column.writer().OpenList(row);
    return tokens_.Each(at, '}', [&](Cursor entry) -> Cursor {
      if (!tokens_.IsMember(entry)) return nullptr;
      std::string_view key = tokens_.Text(entry, entry + 1);
      if (!tokens_.Unquote(key)) return nullptr;
      JsonColumn& entries = *column.children[0];
      JsonColumn& keys = *entries.children[0];
      if (!Spend(entries.writer().row_bytes())) return nullptr;
      const int64_t entry_row = column.writer().AddItem();
      entries.writer().SetValid(entry_row);
      if (const Misfit misfit = keys.store.Text(entry_row, key); misfit != Misfit::kNone) {
        Fault(Reason::kMismatch, keys.Explain(misfit));  // A key cannot be null instead.
      } else if (!keys_seen.emplace(keys.writer().LastValue(entry_row)).second) {
        Fault(Reason::kDuplicateField, "map " + Quoted(column.name) + " has one key twice");
      }
      return Item(*entries.children[1], entry_row, entry + 2, depth);
    });
  }

  Cursor Object(JsonColumn& parent, int64_t row, Cursor at, int depth) {
    const int64_t serial = ++objects_;
    JsonColumn::Members& members = *parent.members;
    parent.writer().SetValid(row);
    at = tokens_.Each(at, '}', [&] [[gnu::always_inline]] (Cursor key) -> Cursor {
      if (!tokens_.IsMember(key)) return nullptr;
      const std::string_view spelling = JsonTokens::Inside(tokens_.Text(key, key + 1));
      JsonMember* member = members.by_spelling.Find(spelling);
      if (!member) member = Learn(parent, key);
      if (!member) return nullptr;

      JsonColumn* column = member->column;
      if (std::exchange(member->seen_in, serial) == serial) [[unlikely]] {
        Duplicate(parent, *member);
        column = nullptr;
      }
      const Cursor next = Value(column, row, key + 2, depth);
      if (!next) return nullptr;
      if (!member->column) Stranger(parent, *member, key + 2);
      if (rescuing_ && depth == 1) [[unlikely]] {
        Rescue(key, next);
      }
      return next;
    });
    for (const JsonMember* member : members.watched) {
      JsonColumn& column = *member->column;
      const bool defaulted = column.absent && member->seen_in != serial;
      if (column.absent) column.absent->SetBoolean(row, defaulted);
      if (!defaulted && !column.field->nullable()) Require(column, row);
    }
    return at;
  }

  /// Finds the member for a spelling that is new to this batch. Null if it is not a valid string.
  [[gnu::noinline]] JsonMember* Learn(JsonColumn& parent, Cursor key) {
    std::string_view name = tokens_.Text(key, key + 1);
    const std::string_view spelling = JsonTokens::Inside(name);
    if (!tokens_.Unquote(name)) return nullptr;
    auto& members = parent.members->by_lower_name;
    std::string lower_name = Lower(name);
    if (members.size() >= parent.children.size() + kMaxStrangers && !members.contains(lower_name)) {
      crowd_.name = name;
      return &crowd_;
    }
    const auto [found, added] = members.try_emplace(std::move(lower_name));
    if (added) found->second.name = name;
    parent.members->by_spelling.Add(spelling, &found->second);
    return &found->second;
  }

  [[gnu::noinline]] void Duplicate(const JsonColumn& parent, const JsonMember& member) {
    // Undeclared fields are not stored, and only some of them are told apart.
    if (!member.column && (parent.pinned || &member == &crowd_)) return;
    const std::string name = member.column ? member.column->name : NameOf(parent, member);
    Fault(Reason::kDuplicateField,
          "field " + Quoted(name) + " appears twice, counting names that differ in case");
  }

  void Require(const JsonColumn& column, int64_t row) {
    if (column.writer().IsValid(row)) return;
    Fault(Reason::kMissingValue,
          "field " + Quoted(column.name) + " has no value, but its column is not null");
  }

  [[gnu::noinline]] void Rescue(Cursor key, Cursor next) {
    rescuing_ = false;
    rescued_ += rescued_.empty() ? '{' : ',';
    rescued_.append(tokens_.Text(key, key + 1)).append(":").append(tokens_.Text(key + 2, next));
  }

  bool InfersNested(const JsonColumn& column) const {
    return options_.infer_nested && column.path.size() < kMaxInferredDepth;
  }

  bool MayChange(const JsonColumn& column) const {
    return mode_ != Mode::kSettled && !column.pinned;
  }

  void Want(const JsonColumn& column, std::shared_ptr<arrow::Field> changed) {
    // The items of one long array all want the same.
    if (changes_.empty() || changes_.back().path != column.path) {
      changes_.emplace_back(column.path, std::move(changed));
    }
  }

  [[gnu::noinline]] void GuardAgainstDouble(const JsonColumn& column, Cursor at) {
    const JsonValue seen = Seen(at);
    JsonNumber number;
    if (!MayChange(column) || seen.kind > ValueKind::kNumber || !ScanAnyNumber(seen.text, number))
      return;
    if (auto guarded = GuardExactness(*column.field, number)) Want(column, std::move(guarded));
  }

  [[gnu::noinline]] void Mismatch(JsonColumn& column, int64_t row, Misfit misfit, Cursor at,
                                  Cursor next) {
    if (column.shape == Shape::kJson) return column.writer().SetBytes(row, tokens_.Text(at, next));
    if (MayChange(column) && TagOf(*column.field, kFixedTypeTag).empty()) {
      auto wider = WidenFor(*column.field, Seen(at), column.is_item, InfersNested(column));
      if (wider) return Want(column, std::move(wider));
    }
    if (options_.on_mismatch == OnMismatch::kReject) {
      Fault(Reason::kMismatch, column.Explain(misfit));
    } else if (options_.on_mismatch == OnMismatch::kNull) {
      Count(column.nulled);
    } else {
      rescuing_ = true;
    }
  }

  /// A field without a column.
  void Stranger(JsonColumn& parent, JsonMember& member, Cursor value) {
    if (!parent.pinned) {
      if (tokens_.Sign(value) != 'n') NeedColumn(parent, member, value);
    } else if (options_.on_unknown_field == OnUnknownField::kIgnore) {
      Count(member.ignored);
    } else if (options_.on_unknown_field == OnUnknownField::kRescue) {
      rescuing_ = true;
    } else {
      Unknown(parent, member);
    }
  }

  [[gnu::noinline]] void Unknown(const JsonColumn& parent, const JsonMember& member) {
    Fault(Reason::kUnknownField,
          "field " + Quoted(NameOf(parent, member)) +
              " is not among the declared columns. Declare it, or change on_unknown_field");
  }

  [[gnu::noinline]] void NeedColumn(JsonColumn& parent, JsonMember& member, Cursor value) {
    // Other objects of the same array may have asked already.
    if (member.wanted_in == records_read_ && &member != &crowd_) return;
    const bool has_room = added_columns_ < spare_columns_;
    const bool has_name = CanNameColumn(member.name);
    if (MayChange(parent) && has_room && has_name) {
      auto field = Guess(member.name, Seen(value), InfersNested(parent));
      ColumnChange& change =
          changes_.emplace_back(parent.path, parent.path.empty() ? EscapeField(field) : field);
      change.path.push_back(-1);
      member.wanted_in = records_read_;
      ++added_columns_;
      return;
    }
    if (options_.on_mismatch == OnMismatch::kNull) return Count(member.ignored);
    if (options_.on_mismatch == OnMismatch::kRescue) {
      rescuing_ = true;
      return;
    }
    const std::string why =
        !has_name  ? "a column's name has 1 to 255 bytes, no NUL, and is not one of DuckLake's own"
        : has_room ? "no type that is inferred holds its value. Give it one in column_types"
                   : fmt::format("max_columns is {}. Raise that", options_.max_columns);
    Fault(has_name && !has_room ? Reason::kTooManyColumns : Reason::kMismatch,
          fmt::format("field {} cannot have a column: {}, or set on_mismatch = \"rescue\" to keep "
                      "such values in _rescued",
                      Quoted(NameOf(parent, member)), why),
          has_name && has_room ? Severity::kConsequence : Severity::kContent);
  }

  const JsonDecoderOptions& options_;
  std::shared_ptr<arrow::Schema> schema_;
  Mode mode_;
  std::shared_ptr<arrow::DataType> record_type_;
  ColumnWriter writer_;
  JsonColumn root_;
  ColumnWriter* rescued_column_ = nullptr;
  /// Stands for every field past `kMaxStrangers`.
  JsonMember crowd_;
  int spare_columns_;
  int64_t rows_ = 0;
  int64_t records_read_ = 0;
  int64_t objects_ = 0;
  int64_t item_bytes_ = 0;

  // About the record being read.
  JsonTokens tokens_;
  Cursor in_run_ = nullptr;
  /// Some part of the present top-level value is not stored, so all of it goes to `_rescued`.
  bool rescuing_ = false;
  std::string rescued_;
  Severity severity_ = Severity::kNone;
  Reason reason_{};
  std::string detail_;
  std::vector<ColumnChange> changes_;
  int added_columns_ = 0;
  std::vector<int64_t*> counted_;
  int64_t item_bytes_before_ = 0;
};

JsonReader::JsonReader(const JsonDecoderOptions& options,
                       const std::shared_ptr<arrow::Schema>& schema, int64_t max_rows, Mode mode)
    : walk_(std::make_unique<Walk>(options, schema, max_rows, mode)) {}
JsonReader::~JsonReader() = default;

void JsonReader::Expect(std::string_view run, const uint8_t* readable_end) {
  walk_->Expect(run, readable_end);
}
JsonReader::Verdict JsonReader::Read(std::string_view record, const uint8_t* readable_end) {
  return walk_->Read(record, readable_end);
}
Reason JsonReader::reason() const { return walk_->reason_; }
std::string_view JsonReader::detail() const { return walk_->detail_; }
std::span<const ColumnChange> JsonReader::changes() const { return walk_->changes_; }
void JsonReader::DropRow() { walk_->DropRow(); }
void JsonReader::Extrapolate(double factor) { walk_->writer_.Extrapolate(factor); }
int64_t JsonReader::item_bytes() const { return walk_->item_bytes_; }
void JsonReader::Finish(Decoded& decoded) { walk_->Finish(decoded); }

}  // namespace tailrace
