#include "codec/json_reader.h"

#include <algorithm>
#include <cstring>
#include <unordered_set>

#include <arrow/record_batch.h>
#include <fmt/format.h>
#include <simdjson.h>

#include "base/text.h"
#include "codec/json_column.h"
#include "record/types.h"
#include "tailrace/record/metadata.h"
#include "tailrace/record/sink.h"

namespace tailrace {
namespace {

namespace ondemand = simdjson::ondemand;
using Kind = JsonValue::Kind;
using Shape = JsonColumn::Shape;

/// Fields without a column that one object's counts tell apart.
constexpr size_t kMaxStrangers = 1000;
/// Objects and arrays below this depth are inferred as JSON text.
constexpr size_t kMaxInferredDepth = 16;

[[gnu::always_inline]] inline std::string_view WithoutTrailingSpace(std::string_view token) {
  const auto is_space = [](char letter) {
    return letter <= ' ' && (letter == ' ' || letter == '\n' || letter == '\r' || letter == '\t');
  };
  while (!token.empty() && is_space(token.back())) token.remove_suffix(1);
  return token;
}

/// Its buffers are costly to make.
ondemand::parser& ThreadParser() {
  thread_local ondemand::parser parser;
  return parser;
}

}  // namespace

// simdjson checks UTF-8 and finds the tokens. It validates only what it is asked to convert, so the
// walk visits every value, stored or not. Each step returns false if the record cannot be read on.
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

  Verdict Read(std::string_view record, const uint8_t* readable_end) {
    ++records_read_;
    severity_ = Severity::kNone;
    rescuing_ = false;
    changes_.clear();
    counted_.clear();
    rescued_.clear();
    added_columns_ = 0;
    item_bytes_before_ = item_bytes_;
    if (std::ssize(record) > kJsonMaxBytes) [[unlikely]] {
      Stop(Reason::kTooLarge, "it is larger than 32 MiB, the limit for JSON");
    } else if (!Record(Padded(record, readable_end))) [[unlikely]] {
      Diagnose(record);
    }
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

  std::string_view Padded(std::string_view record, const uint8_t* readable_end) {
    const auto* end = reinterpret_cast<const uint8_t*>(record.data() + record.size());
    if (readable_end - end >= static_cast<int64_t>(simdjson::SIMDJSON_PADDING)) return record;
    copy_.assign(record).append(simdjson::SIMDJSON_PADDING, ' ');
    return std::string_view(copy_).substr(0, record.size());
  }

  bool Start(std::string_view json) {
    has_escapes_ = json.contains('\\');
    return parser_.iterate(json.data(), json.size(), json.size() + simdjson::SIMDJSON_PADDING)
               .get(document_) == simdjson::SUCCESS;
  }

  bool Record(std::string_view json) {
    ondemand::object object;
    return Start(json) && document_.get_object().get(object) == simdjson::SUCCESS &&
           Object(root_, rows_, object, 1) && document_.at_end();
  }

  /// Says why a record could not be walked as an object.
  void Diagnose(std::string_view record) {
    if (severity_ == Severity::kUnreadable) return;
    if (record.starts_with("\xef\xbb\xbf")) record.remove_prefix(3);
    const size_t first = record.find_first_not_of(" \t\r\n");
    if (first == std::string_view::npos) {
      Stop(Reason::kMalformed, "it is empty, which is not JSON. A tombstone is a null value");
      return;
    }
    if (record[first] != '{' && IsOneValue(record)) {
      Stop(Reason::kNotAnObject, "it is JSON, but not an object, so it has no fields");
    }
    Stop(Reason::kMalformed, IsUtf8(record) ? "it is not valid JSON" : "it is not UTF-8 text");
  }

  bool IsOneValue(std::string_view text) {
    copy_ = fmt::format("[{}]{:{}}", text, "", simdjson::SIMDJSON_PADDING);
    ondemand::array array;
    if (!Start(std::string_view(copy_).substr(0, text.size() + 2)) ||
        document_.get_array().get(array)) {
      return false;
    }
    int values = 0;
    for (auto item : array) {
      if (++values > 1 || item.error() || !Skip(item.value_unsafe(), 0)) return false;
    }
    return document_.at_end();
  }

  void Fault(Reason reason, std::string_view detail, Severity severity = Severity::kContent) {
    if (severity <= severity_) return;
    severity_ = severity;
    reason_ = reason;
    detail_ = detail;
  }

  bool Stop(Reason reason, std::string_view detail) {
    Fault(reason, detail, Severity::kUnreadable);
    return false;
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

  /// The text of a value that has been walked.
  std::string_view Extent(std::string_view token) {
    if (token[0] != '{' && token[0] != '[') return token;
    const char* next = nullptr;
    if (document_.current_location().get(next)) return token;  // Cut short, so malformed anyway.
    return WithoutTrailingSpace({token.data(), next});
  }

  [[gnu::always_inline]] bool String(ondemand::value& value, std::string_view token,
                                     std::string_view& text) {
    text = {token.data() + 1, token.size() - 2};
    if (has_escapes_ && text.contains('\\')) return !value.get_string().get(text);
    return !value.get_raw_json_string().error();
  }

  [[gnu::always_inline]] bool Key(ondemand::field& field, std::string_view& name) {
    name = field.escaped_key();
    return !has_escapes_ || !name.contains('\\') || !field.unescaped_key(false).get(name);
  }

  /// Validates a value and, with a column, stores it. Returns its kind and text in `seen`.
  [[gnu::always_inline]] bool Value(JsonColumn* column, int64_t row, ondemand::value& value,
                                    std::string_view token, int depth, JsonValue& seen) {
    Misfit misfit = Misfit::kNone;
    if (token[0] == '"') {
      seen.kind = Kind::kText;
      if (!String(value, token, seen.text)) return false;
      if (column) misfit = column->store.Text(row, seen.text);
    } else if (token[0] <= '9') {
      seen = {Kind::kNumber, token};
      JsonNumber number;
      if (!ScanNumber(token, number)) return false;
      if (column) misfit = column->store.Number(row, number);
    } else if (token == "true" || token == "false") {
      seen.kind = Kind::kBoolean;
      if (column) misfit = column->store.Boolean(row, token.size() == 4);
    } else if (token[0] == '{' || token[0] == '[') {
      seen.kind = token[0] == '{' ? Kind::kObject : Kind::kArray;
      const bool fits = column && (seen.kind == Kind::kArray ? column->shape == Shape::kList
                                                             : column->shape == Shape::kStruct ||
                                                                   column->shape == Shape::kMap);
      if (!Nested(fits ? column : nullptr, row, value, seen.kind, depth + 1)) return false;
      if (column && !fits) misfit = Misfit::kKind;
    } else {
      return token == "null";
    }
    if (misfit != Misfit::kNone) [[unlikely]] {
      Mismatch(*column, row, misfit, seen, token);
    } else if (mode_ == Mode::kSurvey && column) [[unlikely]] {
      GuardAgainstDouble(*column, seen);
    }
    return true;
  }

  [[gnu::always_inline]] static bool TokenOf(ondemand::value& value, std::string_view& token) {
    token = WithoutTrailingSpace(value.raw_json_token());
    return !token.empty();
  }

  [[gnu::noinline]] bool Item(JsonColumn* column, int64_t row, ondemand::value& value, int depth) {
    std::string_view token;
    JsonValue seen{};
    return TokenOf(value, token) && Value(column, row, value, token, depth, seen);
  }

  bool Skip(ondemand::value& value, int depth) { return Item(nullptr, 0, value, depth); }

  bool Nested(JsonColumn* column, int64_t row, ondemand::value& value, Kind kind, int depth) {
    if (depth > kJsonMaxDepth) {
      return Stop(Reason::kTooDeep, "it nests more than 128 deep, the limit for JSON");
    }
    if (kind == Kind::kObject) {
      ondemand::object object;
      if (value.get_object().get(object)) return false;
      return column && column->shape == Shape::kStruct ? Object(*column, row, object, depth)
                                                       : Map(column, row, object, depth);
    }
    ondemand::array array;
    if (value.get_array().get(array)) return false;
    JsonColumn* items = column ? column->children[0].get() : nullptr;
    if (column) column->writer().OpenList(row);
    const int64_t bytes_each = items ? items->writer().row_bytes() : 0;
    for (auto item : array) {
      if (item.error() || !Spend(bytes_each)) return false;
      const int64_t at = column ? column->writer().AddItem() : 0;
      if (!Item(items, at, item.value_unsafe(), depth)) return false;
      if (items && !items->field->nullable()) Require(*items, at);
    }
    return true;
  }

  bool Spend(int64_t bytes) {
    item_bytes_ += bytes;
    return item_bytes_ - item_bytes_before_ <= kMaxDecodedBytes ||
           Stop(Reason::kTooLarge, "its lists would take more than 256 MiB as columns");
  }

  /// Without a column, only validates.
  bool Map(JsonColumn* column, int64_t row, ondemand::object& object, int depth) {
    std::unordered_set<std::string> keys_seen;
    if (column) column->writer().OpenList(row);
    for (auto result : object) {
      std::string_view key;
      if (result.error() || !Key(result.value_unsafe(), key)) return false;
      ondemand::value& value = result.value_unsafe().value();
      if (!column) {
        if (!Skip(value, depth)) return false;
        continue;
      }
      JsonColumn& entries = *column->children[0];
      JsonColumn& keys = *entries.children[0];
      if (!Spend(entries.writer().row_bytes())) return false;
      const int64_t at = column->writer().AddItem();
      entries.writer().SetValid(at);
      if (const Misfit misfit = keys.store.Text(at, key); misfit != Misfit::kNone) {
        Fault(Reason::kMismatch, keys.Explain(misfit));  // A key cannot be null instead.
      } else if (!keys_seen.emplace(keys.writer().LastValue(at)).second) {
        Fault(Reason::kDuplicateField, "map " + Quoted(column->name) + " has one key twice");
      }
      if (!Item(entries.children[1].get(), at, value, depth)) return false;
    }
    return true;
  }

  bool Object(JsonColumn& parent, int64_t row, ondemand::object& object, int depth) {
    const int64_t serial = ++objects_;
    JsonColumn::Members& members = *parent.members;
    parent.writer().SetValid(row);
    for (auto result : object) {
      if (result.error()) return false;
      ondemand::field& field = result.value_unsafe();
      const std::string_view spelling = field.escaped_key();
      JsonMember* member = members.by_spelling.Find(spelling);
      if (!member) member = Learn(parent, field, spelling);
      if (!member) return false;

      JsonColumn* column = member->column;
      if (std::exchange(member->seen_in, serial) == serial && column) [[unlikely]] {
        Duplicate(*column);
        column = nullptr;
      }
      std::string_view token;
      JsonValue seen{};
      if (!TokenOf(field.value(), token) ||
          !Value(column, row, field.value(), token, depth, seen)) {
        return false;
      }
      if (!member->column) Stranger(parent, *member, token == "null" ? nullptr : &seen);
      if (rescuing_ && depth == 1) [[unlikely]] {
        Rescue(spelling, token);
      }
    }
    for (const JsonMember* member : members.watched) {
      JsonColumn& column = *member->column;
      const bool defaulted = column.absent && member->seen_in != serial;
      if (column.absent) column.absent->SetBoolean(row, defaulted);
      if (!defaulted && !column.field->nullable()) Require(column, row);
    }
    return true;
  }

  /// Finds the member for a spelling that is new to this batch. Null if it is not a valid string.
  [[gnu::noinline]] JsonMember* Learn(JsonColumn& parent, ondemand::field& field,
                                      std::string_view spelling) {
    std::string_view name;
    if (!Key(field, name)) return nullptr;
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

  [[gnu::noinline]] void Duplicate(const JsonColumn& column) {
    Fault(Reason::kDuplicateField,
          "field " + Quoted(column.name) + " appears twice, counting names that differ in case");
  }

  void Require(const JsonColumn& column, int64_t row) {
    if (column.writer().IsValid(row)) return;
    Fault(Reason::kMissingValue,
          "field " + Quoted(column.name) + " has no value, but its column is not null");
  }

  [[gnu::noinline]] void Rescue(std::string_view spelling, std::string_view token) {
    rescuing_ = false;
    rescued_.append(rescued_.empty() ? "{\"" : ",\"").append(spelling).append("\":");
    rescued_.append(Extent(token));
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

  [[gnu::noinline]] void GuardAgainstDouble(const JsonColumn& column, JsonValue seen) {
    JsonNumber number;
    if (!MayChange(column) || seen.kind > Kind::kNumber || !ScanNumber(seen.text, number)) return;
    if (auto guarded = GuardExactness(*column.field, number)) Want(column, std::move(guarded));
  }

  [[gnu::noinline]] void Mismatch(JsonColumn& column, int64_t row, Misfit misfit, JsonValue seen,
                                  std::string_view token) {
    if (column.shape == Shape::kJson) return column.writer().SetBytes(row, Extent(token));
    if (MayChange(column) && TagOf(*column.field, kFixedTypeTag).empty()) {
      auto wider = WidenFor(*column.field, seen, column.is_item, InfersNested(column));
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

  /// A field without a column. `seen` is null for a null.
  void Stranger(JsonColumn& parent, JsonMember& member, const JsonValue* seen) {
    if (!parent.pinned) {
      if (seen) NeedColumn(parent, member, *seen);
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

  [[gnu::noinline]] void NeedColumn(JsonColumn& parent, JsonMember& member, JsonValue seen) {
    // Other objects of the same array may have asked already.
    if (member.wanted_in == records_read_ && &member != &crowd_) return;
    const bool has_room = added_columns_ < spare_columns_;
    const bool has_name = CanNameColumn(member.name);
    if (MayChange(parent) && has_room && has_name) {
      auto field = Guess(member.name, seen, InfersNested(parent));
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
  ondemand::parser& parser_ = ThreadParser();

  // About the record being read.
  ondemand::document document_;
  std::string copy_;
  bool has_escapes_ = false;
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
