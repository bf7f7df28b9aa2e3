#include <array>
#include <charconv>
#include <deque>
#include <functional>
#include <map>
#include <utility>

#include <arrow/type.h>

#include "codec/padded_text.h"
#include "codec/protobuf_normalizer.h"
#include "record/types.h"

// Fields go straight into their columns, in any order. The rare record that changes what it has
// already said is undone, normalised and read again.
namespace tailrace::protobuf {
namespace {

/// After this many bodies, their text tells how much room the batch needs.
constexpr size_t kBodiesToExtrapolate = 64;
/// Tags below this are looked up by position.
constexpr uint32_t kDirectTags = 1 << 14;

/// Reads as the default of any type.
constexpr std::array<char, 2 * ByteBuffer::kSlackBytes> kZeros{};

enum class ReadOp : uint8_t {
  kInt32,
  kUint32,
  kInt64,
  kSint32,
  kSint64,
  kBool,
  kEnum,
  kRaw32,
  kFixed32,
  kRaw64,
  kString,
  kBytes,
  kStruct,
  kGroup,
  kTimestamp,
  kWrapper,
  kJson,
};

enum class Mode : uint8_t { kSingle, kOneof, kItem, kPacked, kEntry, kUnknown };

struct Plan;

/// What to do with the value after one tag.
struct Step {
  ReadOp op = ReadOp::kInt32;
  Mode mode = Mode::kUnknown;
  int32_t column = 0;
  int64_t item_bytes = 0;
  const Field* field = nullptr;
  std::shared_ptr<const Plan> plan;  ///< Of a struct or a wrapper.
};

bool HasFields(const Step& step) { return step.op == ReadOp::kStruct || step.op == ReadOp::kGroup; }

struct Plan {
  const Step& Find(uint64_t tag) const {
    if (tag < by_tag.size()) return *by_tag[tag];
    const auto found = high_tags.find(tag);
    return found != high_tags.end() ? *found->second : steps[0];
  }

  /// Has at least the tags of one byte.
  std::vector<const Step*> by_tag;
  /// Fields whose absence cannot be left to the column: see `Cursor::Complete`.
  std::vector<Step> expected;
  bool has_maps = false;
  std::deque<Step> steps{1};  ///< The first is for unknown fields.
  std::map<uint64_t, const Step*> high_tags;
};

ReadOp OpOf(const Field& field, const arrow::DataType& type) {
  switch (field.kind) {
    case Kind::kInt32:
      return ReadOp::kInt32;
    case Kind::kUint32:
      return ReadOp::kUint32;
    case Kind::kInt64:
    case Kind::kUint64:
      return ReadOp::kInt64;
    case Kind::kSint32:
      return ReadOp::kSint32;
    case Kind::kSint64:
      return ReadOp::kSint64;
    case Kind::kBool:
      return ReadOp::kBool;
    case Kind::kEnum:
      return ReadOp::kEnum;
    case Kind::kFloat:
    case Kind::kSfixed32:
      return ReadOp::kRaw32;
    case Kind::kFixed32:
      return ReadOp::kFixed32;
    case Kind::kDouble:
    case Kind::kFixed64:
    case Kind::kSfixed64:
      return ReadOp::kRaw64;
    case Kind::kString:
      return ReadOp::kString;
    case Kind::kBytes:
      return ReadOp::kBytes;
    default:
      if (IsJson(type)) return ReadOp::kJson;
      if (type.id() == arrow::Type::STRUCT)
        return field.kind == Kind::kGroup ? ReadOp::kGroup : ReadOp::kStruct;
      return field.message->special == Special::kTimestamp ? ReadOp::kTimestamp : ReadOp::kWrapper;
  }
}

std::shared_ptr<const Plan> Compile(const MessageType& message, const arrow::FieldVector& columns) {
  auto plan = std::make_shared<Plan>();
  const Step* unknown = &plan->steps[0];
  plan->by_tag.resize(0x80, unknown);
  const auto add = [&](Wire wire, const Step& step) {
    const uint32_t tag = MakeTag(step.field->number, wire);
    if (tag < kDirectTags && tag >= plan->by_tag.size()) plan->by_tag.resize(tag + 1, unknown);
    (tag < kDirectTags ? plan->by_tag[tag] : plan->high_tags[tag]) =
        &plan->steps.emplace_back(step);
  };
  for (const Field* field : message.by_number) {
    Step step{.mode = field->oneof < 0 ? Mode::kSingle : Mode::kOneof,
              .column = static_cast<int32_t>(field - message.fields.data()),
              .field = field};
    auto column = columns[step.column];
    if (field->repeated) {
      column = column->type()->field(0);
      step.mode = field->is_map ? Mode::kEntry : Mode::kItem;
      step.item_bytes = ColumnWriter(column->type()).row_bytes();
    }
    step.op = OpOf(*field, *column->type());
    if (HasFields(step)) step.plan = Compile(*field->message, column->type()->fields());
    if (step.op == ReadOp::kWrapper) step.plan = Compile(*field->message, {column});
    plan->has_maps |= field->is_map;
    const bool implicit_enum = step.op == ReadOp::kEnum && !field->repeated && !field->has_presence;
    if (field->required || implicit_enum || message.special == Special::kMapEntry) {
      plan->expected.push_back(step);
    }
    add(WireOf(field->kind), step);
    if (field->repeated && CanPack(field->kind)) {
      step.mode = Mode::kPacked;
      add(Wire::kSized, step);
    }
  }
  return plan;
}

/// A row that was never set holds zero or nothing, which is the default of a field without
/// presence.
void ShowDefaults(const Plan& plan, ColumnWriter& columns) {
  for (const Step& step : plan.steps) {
    if (step.mode == Mode::kUnknown) continue;
    ColumnWriter& column = columns.child(step.column);
    if (!step.field->has_presence) column.SetAllValid();
    if (!HasFields(step)) continue;
    ShowDefaults(*step.plan, step.field->repeated ? column.child(0) : column);
  }
}

size_t HashOf(std::string_view key) {
  if (key.size() < 4 || key.size() > 8) return std::hash<std::string_view>()(key);
  const uint64_t ends = uint64_t{Load<uint32_t>(key.data())} << 32 | Load<uint32_t>(key.end() - 4);
  return (ends + key.size()) * 0x9e3779b97f4a7c15;
}

/// The state of one call. A function that returns false or null has set the flaw, or `revise_`.
class WireCursor {
 public:
  explicit WireCursor(const Types& types) : types_(types) {}

  bool Record(const Plan& plan, std::string_view body, ColumnWriter& columns, int64_t row) {
    if (std::ssize(body) > kMaxBytes) [[unlikely]] {
      return flaw_.TooLarge();
    }
    normalised_ = false;
    if (Attempt(plan, body, columns, row)) [[likely]] {
      return true;
    }
    if (!std::exchange(revise_, false)) return false;
    normalised_ = true;
    const auto normal = normalizer_.Run(types_.root(), body, 0, flaw_);
    return normal && Attempt(plan, *normal, columns, row);
  }

  const Flaw& flaw() const { return flaw_; }
  /// What lists and names take as columns, which a body's size does not bound.
  int64_t spent_bytes() const { return spent_bytes_; }

 private:
  bool Attempt(const Plan& plan, std::string_view body, ColumnWriter& columns, int64_t row) {
    const int64_t spent_before = spent_bytes_;
    max_spent_bytes_ = spent_before + kMaxDecodedBytes;
    if (Message(plan, body, columns, row, 0)) [[likely]] {
      return true;
    }
    columns.Clear(row, row + 1);
    key_hashes_.clear();
    spent_bytes_ = spent_before;
    return false;
  }

  bool Message(const Plan& plan, std::string_view body, ColumnWriter& columns, int64_t row,
               int depth) {
    const char* at = body.data();
    const char* const end = at + body.size();
    const size_t first_hash = plan.has_maps ? key_hashes_.size() : 0;
    uint64_t oneofs = 0;
    const Step* const* const by_tag = plan.by_tag.data();
    while (at < end) {
      uint64_t tag = Load<uint8_t>(at);
      const Step* found = nullptr;
      if (tag < 0x80) {
        found = by_tag[tag];
        at += 1;
      } else {
        if (const uint64_t second = Load<uint8_t>(at + 1); second < 0x80) [[likely]] {
          tag += (second - 1) << 7;
          at += 2;
        } else if (at = ReadVarint(at, tag); at == nullptr) {
          return flaw_.Malformed();
        }
        found = &plan.Find(tag);
      }
      const Step& step = *found;
      if (step.mode == Mode::kSingle) [[likely]] {
        at = Store(step, at, end, columns.child(step.column), row, depth);
      } else if (step.mode == Mode::kUnknown) {
        at = Skip(tag, at, end, depth);
      } else if (step.mode == Mode::kOneof) {
        const uint64_t bit = uint64_t{1} << (step.field->oneof % 64);
        if ((oneofs & bit) != 0 && !normalised_) return Revise() != nullptr;
        oneofs |= bit;
        at = StoreApart(step, at, end, columns.child(step.column), row, depth);
      } else {
        at = Items(step, at, end, columns.child(step.column), row, depth);
      }
      if (at == nullptr) [[unlikely]] {
        return false;
      }
    }
    if (at != end) [[unlikely]] {
      return flaw_.Malformed();
    }
    for (const Step& step : plan.expected) {
      ColumnWriter& column = columns.child(step.column);
      if (!column.IsValid(row) && !Complete(step, column, row, depth)) return false;
    }
    return !plan.has_maps || KeysDiffer(first_hash);
  }

  [[gnu::noinline]] const char* Items(const Step& step, const char* at, const char* end,
                                      ColumnWriter& list, int64_t row, int depth) {
    list.OpenList(row);
    ColumnWriter& items = list.child(0);
    if (step.mode == Mode::kPacked) {
      std::string_view run;
      end = ReadSized(at, end, run);
      if (end == nullptr) return Malformed();
      for (at = run.data(); at != nullptr && at < end;) {
        if (!Spend(step.item_bytes)) return nullptr;
        at = Store(step, at, end, items, list.AddItem(), depth);
      }
      return at == nullptr || at == end ? at : Malformed();
    }
    if (!Spend(step.item_bytes)) return nullptr;
    const int64_t item = list.AddItem();
    at = Store(step, at, end, items, item, depth);
    if (step.mode == Mode::kEntry && at != nullptr) {
      const int key = step.plan->expected[0].column;
      key_hashes_.push_back(HashOf(items.child(key).LastValue(item)) + step.column);
    }
    return at;
  }

  /// Pops the hashes of one message's map keys. Equal ones only cost a second look.
  bool KeysDiffer(size_t first) {
    const std::span hashes(key_hashes_.begin() + first, key_hashes_.end());
    bool repeats = false;
    if (hashes.size() <= 16) {
      for (size_t index = 1; index < hashes.size(); ++index) {
        for (const size_t earlier : hashes.first(index)) repeats |= earlier == hashes[index];
      }
    } else {
      std::ranges::sort(hashes);
      repeats = std::ranges::adjacent_find(hashes) != hashes.end();
    }
    key_hashes_.resize(first);
    return !repeats || normalised_ || Revise() != nullptr;
  }

  /// Deals with an absent field that is required, or whose default must be written out.
  [[gnu::noinline]] bool Complete(const Step& step, ColumnWriter& column, int64_t row, int depth) {
    const Field& field = *step.field;
    if (field.required) {
      if (!normalised_) return Revise() != nullptr;
      return flaw_.Set(Reason::kMissingValue, field, "is required, and is missing");
    }
    if (step.op == ReadOp::kEnum)
      return Enum(field, field.enumeration->default_number, column, row);
    return StoreApart(step, kZeros.data(), kZeros.data() + 8, column, row, depth) != nullptr;
  }

  /// Stores one value and returns its end. A number may be stored twice; the last stands.
  [[gnu::always_inline]] const char* Store(const Step& step, const char* at, const char* end,
                                           ColumnWriter& column, int64_t row, int depth) {
    uint64_t bits = 0;
    std::string_view bytes;
    switch (step.op) {
      case ReadOp::kInt32:
        at = ReadVarint(at, bits);
        column.Set(row, static_cast<int32_t>(bits));
        break;
      case ReadOp::kUint32:
        at = ReadVarint(at, bits);
        column.Set<int64_t>(row, static_cast<uint32_t>(bits));
        break;
      case ReadOp::kInt64:
        at = ReadVarint(at, bits);
        column.Set(row, bits);
        break;
      case ReadOp::kSint32:
        at = ReadVarint(at, bits);
        column.Set(row, static_cast<int32_t>(UnZigZag(static_cast<uint32_t>(bits))));
        break;
      case ReadOp::kSint64:
        at = ReadVarint(at, bits);
        column.Set(row, UnZigZag(bits));
        break;
      case ReadOp::kRaw32:
        column.Set(row, Load<uint32_t>(at));
        return at + sizeof(uint32_t);
      case ReadOp::kFixed32:
        column.Set<int64_t>(row, Load<uint32_t>(at));
        return at + sizeof(uint32_t);
      case ReadOp::kRaw64:
        column.Set(row, Load<uint64_t>(at));
        return at + sizeof(uint64_t);
      case ReadOp::kBool:
        if (column.IsValid(row)) return Revise();
        at = ReadVarint(at, bits);
        column.SetBoolean(row, bits != 0);
        break;
      case ReadOp::kEnum:
        if (column.IsValid(row)) return Revise();
        at = ReadVarint(at, bits);
        if (!Enum(*step.field, static_cast<int32_t>(bits), column, row)) return nullptr;
        break;
      case ReadOp::kString:
      case ReadOp::kBytes:
        if (column.IsValid(row)) return Revise();
        at = ReadSized(at, end, bytes);
        if (at == nullptr) break;
        if (step.op == ReadOp::kString && !IsPaddedUtf8(bytes)) [[unlikely]] {
          flaw_.NotUtf8(*step.field);
          return nullptr;
        }
        column.SetPaddedBytes(row, bytes);
        return at;
      case ReadOp::kStruct:
        if (column.IsValid(row)) return Revise();
        at = ReadSized(at, end, bytes);
        if (at == nullptr) break;
        column.SetValid(row);
        return Message(*step.plan, bytes, column, row, depth + 1) ? at : nullptr;
      case ReadOp::kGroup:
      case ReadOp::kTimestamp:
      case ReadOp::kWrapper:
      case ReadOp::kJson:
        return Nested(step, at, end, column, row, depth);
      default:
        std::unreachable();
    }
    return at != nullptr ? at : Malformed();
  }

  [[gnu::noinline]] const char* StoreApart(const Step& step, const char* at, const char* end,
                                           ColumnWriter& column, int64_t row, int depth) {
    return Store(step, at, end, column, row, depth);
  }

  bool Enum(const Field& field, int32_t number, ColumnWriter& column, int64_t row) {
    if (const std::string* name = field.enumeration->NameOf(number)) [[likely]] {
      column.SetPaddedBytes(row, *name);
      return Spend(std::ssize(*name));
    }
    if (field.enumeration->closed) return Revise() != nullptr;
    std::array<char, 16> digits{};
    column.SetBytes(row, {digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr});
    return Spend(digits.size());
  }

  [[gnu::noinline]] const char* Nested(const Step& step, const char* at, const char* end,
                                       ColumnWriter& column, int64_t row, int depth) {
    if (column.IsValid(row)) return Revise();
    std::string_view body;
    if (step.field->kind == Kind::kGroup) [[unlikely]] {
      const uint32_t tag = MakeTag(step.field->number, Wire::kStartGroup);
      at = ReadAnyValue(tag, at, end, depth, body, flaw_);
      if (at == nullptr) return nullptr;
    } else if (at = ReadSized(at, end, body); at == nullptr) {
      return Malformed();
    }
    bool good = false;
    if (step.op == ReadOp::kGroup) {
      column.SetValid(row);
      good = Message(*step.plan, body, column, row, depth + 1);
    } else if (step.op == ReadOp::kTimestamp) {
      good = Timestamp(*step.field, body, column, row, depth + 1);
    } else if (step.op == ReadOp::kWrapper) {
      good = Wrapper(*step.plan, body, column, row, depth + 1);
    } else {
      good = Json(*step.field, body, column, row, depth + 1);
    }
    return good ? at : nullptr;
  }

  bool Timestamp(const Field& field, std::string_view body, ColumnWriter& column, int64_t row,
                 int depth) {
    uint64_t seconds = 0;
    uint64_t nanos = 0;
    const char* at = body.data();
    const char* const end = at + body.size();
    while (at != nullptr && at < end) {
      uint64_t tag = 0;
      at = ReadVarint(at, tag);
      if (at == nullptr) break;
      if (tag == MakeTag(1, Wire::kVarint)) {
        at = ReadVarint(at, seconds);
      } else if (tag == MakeTag(2, Wire::kVarint)) {
        at = ReadVarint(at, nanos);
      } else if (at = Skip(tag, at, end, depth); at == nullptr) {
        return false;
      }
    }
    if (at != end) return flaw_.Malformed();
    const auto fraction = static_cast<uint32_t>(nanos);
    const __int128 micros = __int128{static_cast<int64_t>(seconds)} * 1'000'000 + fraction / 1000;
    if (fraction >= kNanosPerSecond || micros != static_cast<int64_t>(micros)) [[unlikely]] {
      return normalised_ ? flaw_.BadTimestamp(field) : Revise() != nullptr;
    }
    column.Set(row, static_cast<int64_t>(micros));
    return true;
  }

  [[gnu::noinline]] bool Wrapper(const Plan& plan, std::string_view body, ColumnWriter& column,
                                 int64_t row, int depth) {
    const char* at = body.data();
    const char* const end = at + body.size();
    while (at < end) {
      uint64_t tag = 0;
      at = ReadVarint(at, tag);
      if (at == nullptr) break;
      const Step& step = plan.Find(tag);
      at = step.mode == Mode::kUnknown ? Skip(tag, at, end, depth)
                                       : StoreApart(step, at, end, column, row, depth);
      if (at == nullptr) return false;
    }
    if (at != end) return flaw_.Malformed();
    return column.IsValid(row) || Complete(plan.steps[1], column, row, depth);
  }

  [[gnu::noinline]] bool Json(const Field& field, std::string_view body, ColumnWriter& column,
                              int64_t row, int depth) {
    // libprotobuf bounds neither its memory nor the nesting of Any.
    const auto normal = json_normalizer_.Run(*field.message, body, depth, flaw_);
    if (!normal || !Spend(json_normalizer_.object_bytes())) return false;
    const auto json = types_.ToJson(*field.message, *normal);
    spent_bytes_ -= json_normalizer_.object_bytes();
    if (!json.ok()) {
      if (!normalised_) return Revise() != nullptr;
      return flaw_.Set(Reason::kMismatch, field, "has no JSON form: " + json.status().message());
    }
    if (!Spend(std::ssize(*json))) return false;
    column.SetBytes(row, *json);
    return true;
  }

  bool Spend(int64_t bytes) {
    spent_bytes_ += bytes;
    return spent_bytes_ <= max_spent_bytes_ ||
           flaw_.Set(Reason::kTooLarge, "its lists would take more than 256 MiB as columns");
  }

  [[gnu::noinline]] const char* Skip(uint64_t tag, const char* at, const char* end, int depth) {
    std::string_view ignored;
    return ReadAnyValue(tag, at, end, depth, ignored, flaw_);
  }

  [[gnu::cold]] const char* Revise() {
    revise_ = true;
    return nullptr;
  }

  [[gnu::cold]] const char* Malformed() {
    flaw_.Malformed();
    return nullptr;
  }

  const Types& types_;
  int64_t spent_bytes_ = 0;
  int64_t max_spent_bytes_ = 0;
  bool normalised_ = false;
  bool revise_ = false;
  std::vector<size_t> key_hashes_;
  Flaw flaw_;
  Normalizer normalizer_{Spelling::kAny};
  Normalizer json_normalizer_{Spelling::kAny, &types_};
};

class Reader final : public BodyReader {
 public:
  Reader(TypesPtr types, const arrow::FieldVector& columns)
      : types_(std::move(types)), plan_(Compile(types_->root(), columns)) {}

  arrow::Status Read(std::span<const std::string_view> bodies, ColumnWriter& columns,
                     Faults& faults) const override {
    WireCursor cursor(*types_);
    int64_t row = 0;
    for (size_t index = 0; index < bodies.size(); ++index) {
      if (index == kBodiesToExtrapolate) Extrapolate(bodies, columns);
      if (!cursor.Record(*plan_, bodies[index], columns, row)) [[unlikely]] {
        faults.Add(index, cursor.flaw().reason, cursor.flaw().detail);
        continue;
      }
      ++row;
      if (cursor.spent_bytes() > kMaxDecodedBytes) [[unlikely]] {
        return arrow::Status::CapacityError("the records' lists are too large for one batch");
      }
    }
    ShowDefaults(*plan_, columns);
    return arrow::Status::OK();
  }

 private:
  static void Extrapolate(std::span<const std::string_view> bodies, ColumnWriter& columns) {
    size_t read = 1;
    size_t all = 1;
    for (const auto body : bodies.first(kBodiesToExtrapolate)) read += body.size();
    for (const auto body : bodies) all += body.size();
    // Defaults take room but no input, so bytes alone could promise far too much.
    columns.Extrapolate(1.1 * std::min(static_cast<double>(all) / static_cast<double>(read),
                                       static_cast<double>(bodies.size()) / kBodiesToExtrapolate));
  }

  TypesPtr types_;
  std::shared_ptr<const Plan> plan_;
};

}  // namespace

std::shared_ptr<const BodyReader> CompileReader(TypesPtr types, const arrow::FieldVector& columns) {
  return std::make_shared<Reader>(std::move(types), columns);
}

}  // namespace tailrace::protobuf
