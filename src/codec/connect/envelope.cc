#include "codec/connect/envelope.h"

#include <algorithm>
#include <charconv>
#include <vector>

#include <arrow/util/base64.h>
#include <fmt/format.h>

#include "codec/connect/json_cells.h"
#include "codec/scalar_text.h"
#include "codec/schema_json.h"

namespace tailrace::connect {
namespace {

using Kind = Cell::Kind;
using Type = Cell::Type;
using Json = nlohmann::ordered_json;

constexpr std::string_view kNoEnvelope =
    "it is not a JSON object of exactly \"schema\" and \"payload\". For plain JSON, set the "
    "converter's schemas.enable to false";

int Parameter(const Json& schema, const char* name) {
  const std::string text = schema.value("parameters", Json::object()).value(name, "");
  int number = -1;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

}  // namespace

/// A schema of Kafka Connect. Debezium's logical types stay what they are written as.
struct EnvelopeReader::Declared {
  enum class Shape : uint8_t { kScalar, kStruct, kArray, kMap };

  /// Throws if it is not valid.
  explicit Declared(const Json& schema)
      : name(schema.value("field", "")), optional(schema.value("optional", false)) {
    static const std::map<std::string, Type> types = {
        {"boolean", Type::kBoolean},
        {"int8", Type::kInt8},
        {"int16", Type::kInt16},
        {"int32", Type::kInt32},
        {"int64", Type::kInt64},
        {"float", Type::kFloat32},
        {"double", Type::kFloat64},
        {"string", Type::kString},
        {"bytes", Type::kBytes},
        {"org.apache.kafka.connect.data.Decimal", Type::kDecimal},
        {"org.apache.kafka.connect.data.Date", Type::kDate},
        {"org.apache.kafka.connect.data.Time", Type::kTime},
        {"org.apache.kafka.connect.data.Timestamp", Type::kTimestamp}};
    const auto type = schema.at("type").get<std::string>();
    const std::string logical = schema.value("name", Json()).is_string() ? schema["name"] : "";
    if (const Json given = schema.value("default", Json()); !given.is_null()) usual = given.dump();
    if (logical.contains('.') && types.contains(logical)) {
      null.type = types.at(logical);
    } else if (types.contains(type)) {
      null.type = types.at(type);
    } else if (type == "struct") {
      shape = Shape::kStruct;
      for (const Json& field : schema.at("fields")) children.emplace_back(field);
      for (const Declared& field : children) nulls.emplace_back(field.name, field.null);
      null = Cell::Struct(nulls, Kind::kNull);
    } else if (type == "array") {
      shape = Shape::kArray;
      children.emplace_back(schema.at("items"));
    } else if (type == "map") {
      shape = Shape::kMap;
      for (const char* part : {"keys", "values"}) children.emplace_back(schema.at(part));
    } else {
      throw std::invalid_argument(Quoted(type) + " is not a type of Kafka Connect");
    }
    if (null.type == Type::kDecimal) ReadDigits(schema);
  }

  void ReadDigits(const Json& schema) {
    const int scale = Parameter(schema, "scale");
    const int digits = Parameter(schema, "connect.decimal.precision");
    if (scale < 0 || scale > kMaxDecimalDigits) {
      throw std::invalid_argument("a Decimal needs a scale from 0 to 38");
    }
    null.scale = scale;
    null.precision =
        digits >= std::max(scale, 1) ? std::min(digits, kMaxDecimalDigits) : kMaxDecimalDigits;
  }

  // `nulls` points into the children, whose addresses a move keeps.
  Declared(Declared&&) = default;

  std::string name;
  bool optional;
  Shape shape = Shape::kScalar;
  /// The default, as JSON text.
  std::string usual;
  /// Has the type.
  Cell null = Cell::Null(Type::kJson);
  std::vector<Declared> children;
  std::vector<Member> nulls;
};

/// Gives the cells of one payload their declared types. Each step returns false after a fault.
class EnvelopeReader::Typing {
 public:
  Typing(Sheet& sheet, int row, bool nulls_take_defaults)
      : sheet_(sheet), arena_(sheet.arena), row_(row), nulls_take_defaults_(nulls_take_defaults) {}

  bool Apply(const Declared& declared, Cell& cell) {
    if (!cell.has_value() && nulls_take_defaults_ && !declared.usual.empty()) {
      cell = ParseJson(arena_.Copy(declared.usual), arena_).value_or(cell);
    }
    if (!cell.has_value()) {
      cell = declared.null;
      return declared.optional || Fail(declared, Reason::kMissingValue, "has no value");
    }
    switch (declared.shape) {
      case Declared::Shape::kStruct:
        return cell.kind == Kind::kObject ? Struct(declared, cell) : Mismatch(declared, cell);
      case Declared::Shape::kArray:
        return cell.kind == Kind::kJson ? Array(declared, cell) : Mismatch(declared, cell);
      case Declared::Shape::kMap:
        return cell.kind >= Kind::kJson ? Map(declared, cell) : Mismatch(declared, cell);
      default:
        return Scalar(declared.null, cell) || Mismatch(declared, cell);
    }
  }

 private:
  bool Fail(const Declared& declared, Reason reason, std::string_view what) {
    return sheet_.Fail(
        row_, reason,
        fmt::format("{} {}, which its schema does not allow",
                    declared.name.empty() ? "a value" : "field " + Quoted(declared.name), what));
  }

  bool Mismatch(const Declared& declared, const Cell& cell) {
    return Fail(declared, Reason::kMismatch, fmt::format("holds {}", KindName(cell)));
  }

  bool Struct(const Declared& declared, Cell& cell) {
    const std::span<Member> fields = arena_.NewMembers(declared.children.size());
    size_t next = 0;
    for (const Member& given : MembersOf(cell, arena_)) {
      if (next >= fields.size() || declared.children[next].name != given.name) {
        next = std::ranges::find(declared.children, given.name, &Declared::name) -
               declared.children.begin();
      }
      if (next == fields.size()) {
        constexpr size_t kMaxNames = 1000;
        ++sheet_.ignored_fields[std::string(sheet_.ignored_fields.size() < kMaxNames ? given.name
                                                                                     : "")];
      } else if (std::exchange(fields[next++].cell, given.cell).present()) {
        return Fail(declared.children[next - 1], Reason::kDuplicateField, "appears twice");
      }
    }
    for (size_t index = 0; index < fields.size(); ++index) {
      fields[index].name = declared.children[index].name;
      if (!Apply(declared.children[index], fields[index].cell)) return false;
    }
    cell = Cell::Struct(fields);
    return true;
  }

  std::span<Member> PartsOf(const Cell& cell) {
    const std::span<const Member> given = MembersOf(cell, arena_);
    const std::span<Member> parts = arena_.NewMembers(given.size());
    std::ranges::copy(given, parts.begin());
    return parts;
  }

  bool Array(const Declared& declared, Cell& cell) {
    const std::span<Member> items = PartsOf(cell);
    for (Member& item : items) {
      if (!Apply(declared.children[0], item.cell)) return false;
    }
    arena_.draft().Push('[');
    for (const Member& item : items) {
      if (&item != items.data()) arena_.draft().Push(',');
      WriteJson(item.cell, arena_.draft());
    }
    arena_.draft().Push(']');
    cell = Cell::Of(Kind::kJson, Type::kJson, arena_.Keep());
    return true;
  }

  bool Map(const Declared& declared, Cell& cell) {
    const std::span<Member> entries = PartsOf(cell);
    for (Member& entry : entries) {
      if (cell.kind == Kind::kJson && !Unpair(declared, entry)) return false;
      if (!Apply(declared.children[1], entry.cell)) return false;
    }
    WriteJson(Cell::Struct(entries), arena_.draft());
    cell = Cell::Of(Kind::kObject, Type::kJson, arena_.Keep());
    return true;
  }

  /// A map whose keys are not text is an array of pairs.
  bool Unpair(const Declared& map, Member& entry) {
    const std::span<Member> pair = PartsOf(entry.cell);
    if (entry.cell.kind != Kind::kJson || pair.size() != 2) {
      return Fail(map, Reason::kMismatch, "has an entry that is not a key and a value");
    }
    Cell& key = pair[0].cell;
    if (!Apply(map.children[0], key)) return false;
    if (key.kind != Kind::kText) {
      WriteJson(key, arena_.draft());
      const std::string_view text = arena_.Keep();
      key = Cell::Text(text[0] == '"' ? JsonTokens::Inside(text) : text);
    }
    entry = {key.text(), pair[1].cell};
    return true;
  }

  bool Scalar(const Cell& model, Cell& cell) {
    const Type type = model.type;
    if (type == Type::kBoolean || type == Type::kString) return cell.type == type;
    if (type == Type::kFloat32) return Real<float>(type, cell);
    if (type == Type::kFloat64) return Real<double>(type, cell);
    if (type == Type::kBytes || type == Type::kDecimal) return Binary(model, cell);
    if (cell.kind != Kind::kInteger) return false;
    int64_t value = cell.integer;
    if (type == Type::kTime && (value < 0 || value >= kMicrosPerDay / 1000)) return false;
    if (type >= Type::kTime && __builtin_mul_overflow(value, 1000, &value)) return false;
    if (!InRange(value, type == Type::kDate ? Type::kInt32 : type)) return false;
    cell = Cell::Of(type == Type::kDate        ? Kind::kDate
                    : type == Type::kTime      ? Kind::kTime
                    : type == Type::kTimestamp ? Kind::kTimestamp
                                               : Kind::kInteger,
                    type, value);
    return true;
  }

  template <typename Float>
  bool Real(Type type, Cell& cell) {
    if (cell.kind == Kind::kBoolean || cell.kind > Kind::kText) return false;
    if (cell.kind == Kind::kInteger) {
      cell = Cell::Real(static_cast<Float>(cell.integer), type);
      return true;
    }
    const std::string_view text = cell.text();
    const bool is_named = text == "NaN" || text == "Infinity" || text == "-Infinity";
    Float value = 0;
    if ((cell.kind == Kind::kText && !is_named) ||
        std::from_chars(text.begin(), text.end(), value).ec != std::errc()) {
      return false;
    }
    cell = Cell::Real(value, type);
    return true;
  }

  bool Binary(const Cell& model, Cell& cell) {
    Cell typed = model;
    if (model.type == Type::kDecimal && cell.is_number()) {
      WriteJson(cell, arena_.draft());
    } else {
      if (cell.kind != Kind::kText) return false;
      const auto bytes = arrow::util::base64_decode(cell.text());
      if (!bytes.ok()) return false;
      if (model.type == Type::kBytes) {
        arena_.draft().Append(*bytes);
      } else if (!DraftDecimal(*bytes, model.scale)) {
        return false;
      }
    }
    const std::string_view text = arena_.Keep();
    typed.kind = model.type == Type::kBytes ? Kind::kBytes : Kind::kNumber;
    typed.data = text.data();
    typed.size = text.size();
    cell = typed;
    return true;
  }

  /// From big-endian two's complement.
  bool DraftDecimal(std::string_view bytes, int scale) {
    std::array<uint8_t, 32> little{};
    if (bytes.empty() || bytes.size() > little.size()) return false;
    little.fill(static_cast<uint8_t>(bytes[0]) >= 0x80 ? 0xff : 0);
    std::ranges::reverse_copy(bytes, little.begin());
    std::array<char, 2 * kScalarTextBytes> text{};
    arena_.draft().Append(
        {text.data(), WriteDecimal(little.data(), little.size(), scale, text.data())});
    return true;
  }

  Sheet& sheet_;
  Arena& arena_;
  int row_;
  bool nulls_take_defaults_;
};

EnvelopeReader::EnvelopeReader(bool nulls_take_defaults)
    : nulls_take_defaults_(nulls_take_defaults) {}
EnvelopeReader::~EnvelopeReader() = default;

void EnvelopeReader::Trim() {
  constexpr size_t kMaxSchemas = 200;
  if (schemas_.size() > kMaxSchemas) schemas_.clear();
}

const EnvelopeReader::Parsed& EnvelopeReader::Parse(std::string_view schema) {
  if (const auto known = schemas_.find(schema); known != schemas_.end()) return known->second;
  const auto read = [&]() -> Parsed {
    if (schema == "null") return nullptr;
    return std::make_shared<const Declared>(ParseSchemaJson(schema));
  };
  return schemas_.emplace(schema, ReadingSchema("its schema", read)).first->second;
}

void EnvelopeReader::Read(Sheet& sheet, Side& side, int row, std::string_view json) {
  if (std::ssize(json) > kJsonMaxBytes) {
    sheet.Fail(row, Reason::kTooLarge, "it is larger than 32 MiB, the limit for JSON");
    return;
  }
  const auto opened = rewriter_.OpenEnvelope(json);
  auto payload = opened ? ParseJson(opened->payload, sheet.arena) : std::nullopt;
  if (!payload) {
    sheet.Fail(row, Reason::kMalformed,
               opened ? "its payload is not valid JSON, or nests more than 128 deep" : kNoEnvelope);
    return;
  }
  const Parsed& declared = Parse(opened->schema);
  if (!declared.ok()) {
    sheet.Fail(row, Reason::kMalformed, declared.status().message());
  } else if (!*declared || Typing(sheet, row, nulls_take_defaults_).Apply(**declared, *payload)) {
    side.whole[row] = *payload;
    side.declared[row] = *declared != nullptr;
  }
}

}  // namespace tailrace::connect
