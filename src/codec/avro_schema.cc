#include "codec/avro_schema.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "codec/avro_output.h"
#include "codec/connect_rows.h"
#include "codec/json_number.h"
#include "codec/json_tokens.h"
#include "tailrace/base/status.h"
#include "tailrace/codec/avro.h"

namespace tailrace::avro {
namespace {

// Copying or printing one of these recurses without a limit, so neither is done.
using SchemaJson = nlohmann::json;

/// In the order of `Kind`.
constexpr std::array<std::string_view, 13> kKindNames = {
    "null",   "boolean", "int",  "long",  "float", "double", "bytes",
    "string", "record",  "enum", "fixed", "array", "map"};

constexpr std::pair<std::string_view, Kind> kLogicalTypes[] = {
    {"date", Kind::kInt},
    {"time-millis", Kind::kInt},
    {"time-micros", Kind::kLong},
    {"timestamp-millis", Kind::kLong},
    {"timestamp-micros", Kind::kLong},
    {"timestamp-nanos", Kind::kLong},
    {"local-timestamp-millis", Kind::kLong},
    {"local-timestamp-micros", Kind::kLong},
    {"local-timestamp-nanos", Kind::kLong},
    {"uuid", Kind::kString},
};

std::optional<Kind> KindNamed(std::string_view name) {
  const auto* found = std::ranges::find(kKindNames, name == "error" ? "record" : name);
  if (found == kKindNames.end()) return std::nullopt;
  return static_cast<Kind>(found - kKindNames.begin());
}

const SchemaJson* MemberIn(const SchemaJson& object, std::string_view key) {
  const auto found = object.find(key);
  return found == object.end() ? nullptr : &*found;
}

const std::string* TextOf(const SchemaJson* value) {
  return value != nullptr ? value->get_ptr<const std::string*>() : nullptr;
}

template <typename Integer>
std::optional<Integer> IntegerOf(const SchemaJson* value) {
  if (value == nullptr || !value->is_number_integer()) return std::nullopt;
  const bool fits = value->is_number_unsigned() ? std::in_range<Integer>(value->get<uint64_t>())
                                                : std::in_range<Integer>(value->get<int64_t>());
  return fits ? std::optional(value->get<Integer>()) : std::nullopt;
}

std::vector<std::string> AliasesOf(const SchemaJson& object) {
  std::vector<std::string> aliases;
  if (const SchemaJson* list = MemberIn(object, "aliases")) {
    for (const SchemaJson& alias : *list) {
      if (const std::string* text = TextOf(&alias)) aliases.push_back(*text);
    }
  }
  return aliases;
}

/// The integers in `text` that pass 64 bits, by the double that `SchemaJson` makes of each.
std::map<double, std::set<std::string>> HugeIntegersOf(std::string_view text) {
  std::map<double, std::set<std::string>> integers;
  JsonTokens tokens;
  for (auto at = tokens.Find(text, nullptr); at != nullptr && at != tokens.end(); ++at) {
    const std::string_view token = tokens.Text(at, at + 1);
    JsonNumber number;
    if (std::ssize(token) > JsonNumber::kExactDigits && ScanAnyNumber(token, number) &&
        number.integer) {
      const SchemaJson parsed = SchemaJson::parse(token, nullptr, /*allow_exceptions=*/false);
      if (parsed.is_number_float()) integers[parsed.get<double>()].emplace(token);
    }
  }
  return integers;
}

bool HoldsInteger(Kind kind, std::string_view digits) {
  JsonNumber number;
  return ScanAnyNumber(digits, number) &&
         (kind == Kind::kFloat ? ToReal<float>(number).has_value()
                               : ToReal<double>(number).has_value());
}

/// Turns JSON values into the binary encoding.
class DefaultEncoder {
 public:
  using Defaults = std::map<const Field*, const SchemaJson*>;

  /// With `defaults`, values are spelt as a schema's defaults are: unions have no wrapper.
  DefaultEncoder(const Defaults* defaults, Spelling spelling, ByteBuffer& out)
      : defaults_(defaults), spelling_(spelling), out_(out) {}

  bool PutDocument(const Type& type, std::string_view text) {
    const SchemaJson value = SchemaJson::parse(text, nullptr, /*allow_exceptions=*/false);
    if (value.is_discarded()) return false;
    huge_integers_ = HugeIntegersOf(text);
    return Put(type, value, 0);
  }

  bool Put(const Type& type, const SchemaJson& value, int depth) {
    // Defaults may refer to each other, and unions are tried branch by branch.
    if (defaults_ != nullptr && --steps_left_ < 0) return false;
    switch (type.kind) {
      case Kind::kNull:
        return value.is_null();
      case Kind::kBoolean:
        if (value.is_boolean()) out_.Push(value.get<bool>());
        return value.is_boolean();
      case Kind::kInt:
        return PutIndex(IntegerOf<int32_t>(&value));
      case Kind::kLong:
        return PutIndex(IntegerOf<int64_t>(&value));
      case Kind::kFloat:
      case Kind::kDouble:
        return PutFraction(type, value);
      case Kind::kString:
        if (value.is_string()) PutText(type, *TextOf(&value));
        return value.is_string();
      case Kind::kBytes:
      case Kind::kFixed:
        return value.is_string() && PutCodePoints(type, *TextOf(&value));
      case Kind::kEnum:
        return value.is_string() && PutIndex(type.FindSymbol(*TextOf(&value)));
      case Kind::kUnion:
        return PutUnion(type, value, depth);
      case Kind::kRecord:
        return depth < kAvroMaxDepth && value.is_object() && PutRecord(type, value, depth + 1);
      default:
        return depth < kAvroMaxDepth && PutItems(type, value, depth + 1);
    }
  }

 private:
  bool PutIndex(std::optional<int64_t> value) {
    if (value) PutLong(*value, out_);
    return value.has_value();
  }

  void PutText(const Type& type, const std::string& text) {
    const bool folds = spelling_ == Spelling::kCanonical && type.logical == "uuid";
    PutBytes(folds ? Lower(text) : text, out_);
  }

  bool RoundsInteger(Kind kind, const SchemaJson& number) const {
    if (number.is_number_unsigned()) {
      return !HoldsInteger(kind, std::to_string(number.get<uint64_t>()));
    }
    if (number.is_number_integer()) {
      return !HoldsInteger(kind, std::to_string(number.get<int64_t>()));
    }
    const auto huge = huge_integers_.find(number.get<double>());
    const auto is_held = [&](const std::string& digits) { return HoldsInteger(kind, digits); };
    return huge != huge_integers_.end() && !std::ranges::all_of(huge->second, is_held);
  }

  bool PutFraction(const Type& type, const SchemaJson& value) {
    const std::string_view text = value.is_string() ? *TextOf(&value) : std::string_view();
    double number = NAN;
    if (value.is_number()) {
      if (defaults_ == nullptr && RoundsInteger(type.kind, value)) return false;
      number = value.get<double>();
    } else if (text == "Infinity" || text == "-Infinity") {
      number = text.starts_with('-') ? -INFINITY : INFINITY;
    } else if (text != "NaN") {
      return false;
    }
    if (type.kind == Kind::kDouble) {
      PutFloat(number, spelling_, out_);
      return true;
    }
    const auto narrow = static_cast<float>(number);
    PutFloat(narrow, spelling_, out_);
    return std::isfinite(narrow) == std::isfinite(number);
  }

  /// Each code point, 0 to 255, stands for a byte. `text` is valid UTF-8.
  bool PutCodePoints(const Type& type, std::string_view text) {
    std::string bytes;
    for (size_t at = 0; at < text.size(); ++at) {
      const auto lead = static_cast<uint8_t>(text[at]);
      if (lead > 0xc3) return false;
      bytes += static_cast<char>(lead < 0x80 ? lead : lead << 6 | (text[++at] & 0x3f));
    }
    if (type.kind == Kind::kFixed) {
      out_.Append(bytes);
      return std::ssize(bytes) == type.size;
    }
    if (type.is_decimal() && bytes.empty()) bytes += '\0';
    PutBytes(type.is_decimal() ? ShortestInteger(bytes) : bytes, out_);
    return true;
  }

  bool PutUnion(const Type& type, const SchemaJson& value, int depth) {
    if (value.is_null()) return PutIndex(type.FindBranch("null"));
    if (defaults_ == nullptr) {
      if (!value.is_object() || value.size() != 1) return false;
      const auto branch = type.FindBranch(value.begin().key());
      return PutIndex(branch) && Put(*type.members[*branch], value.front(), depth);
    }
    const int64_t start = out_.size();
    for (int branch = 0; branch < std::ssize(type.members); ++branch) {
      PutLong(branch, out_);
      if (Put(*type.members[branch], value, depth)) return true;
      out_.Resize(start);
    }
    return false;
  }

  bool PutRecord(const Type& type, const SchemaJson& value, int depth) {
    for (const Field& field : type.fields) {
      const SchemaJson* member = MemberIn(value, field.name);
      if (member == nullptr && defaults_ != nullptr && defaults_->contains(&field)) {
        member = defaults_->at(&field);
      }
      if (member == nullptr || !Put(*field.type, *member, depth)) return false;
    }
    return defaults_ != nullptr || value.size() == type.fields.size();
  }

  /// An object's members come in the order of their keys' bytes, which is the canonical one.
  bool PutItems(const Type& type, const SchemaJson& value, int depth) {
    if (type.kind == Kind::kMap ? !value.is_object() : !value.is_array()) return false;
    if (!value.empty()) PutLong(static_cast<int64_t>(value.size()), out_);
    for (auto item = value.begin(); item != value.end(); ++item) {
      if (type.kind == Kind::kMap) PutBytes(item.key(), out_);
      if (!Put(*type.members[0], *item, depth)) return false;
    }
    PutLong(0, out_);
    return true;
  }

  const Defaults* defaults_;
  Spelling spelling_;
  ByteBuffer& out_;
  std::map<double, std::set<std::string>> huge_integers_;
  int64_t steps_left_ = 100'000;
};

/// An unknown or invalid logical type is ignored, as Avro asks.
void ReadLogicalType(const SchemaJson& json, Type& type) {
  const std::string* logical = TextOf(MemberIn(json, "logicalType"));
  if (logical == nullptr) return;
  if (std::ranges::contains(kLogicalTypes, std::pair(std::string_view(*logical), type.kind)) ||
      (*logical == "uuid" && type.size == 16)) {
    type.logical = *logical;
  }
  if (*logical != "decimal" || (type.kind != Kind::kBytes && type.kind != Kind::kFixed)) return;
  const int precision = IntegerOf<int>(MemberIn(json, "precision")).value_or(0);
  const SchemaJson* given_scale = MemberIn(json, "scale");
  const int scale = given_scale != nullptr ? IntegerOf<int>(given_scale).value_or(-1) : 0;
  if (precision < 1 || scale < 0 || scale > precision) return;
  if (type.kind == Kind::kFixed && precision > (8.0 * type.size - 1) * std::log10(2.0)) return;
  type.logical = *logical;
  type.precision = precision;
  type.scale = scale;
}

/// Kafka Connect's converters name a type, and for Debezium's they give no logical type beside it.
void ReadConnectName(const SchemaJson& json, Type& type) {
  constexpr std::pair<std::string_view, std::string_view> kLogicalNames[] = {
      {"org.apache.kafka.connect.data.Date", "date"},
      {"org.apache.kafka.connect.data.Time", "time-millis"},
      {"org.apache.kafka.connect.data.Timestamp", "timestamp-millis"},
      {"io.debezium.time.Date", "date"},
      {"io.debezium.time.Time", "time-millis"},
      {"io.debezium.time.MicroTime", "time-micros"},
      {"io.debezium.time.Timestamp", "local-timestamp-millis"},
      {"io.debezium.time.MicroTimestamp", "local-timestamp-micros"},
      {"io.debezium.time.NanoTimestamp", "local-timestamp-nanos"}};
  const std::string* name = TextOf(MemberIn(json, "connect.name"));
  if (name == nullptr) return;
  for (const auto& [known, logical] : kLogicalNames) {
    if (*name == known && type.logical.empty() &&
        std::ranges::contains(kLogicalTypes, std::pair(logical, type.kind))) {
      type.logical = logical;
    }
  }
  if (*name == kZonedTimestampName || *name == kNanoTimeName || *name == kVariableDecimalName) {
    type.connect_name = *name;
  }
  if (*name != "org.apache.kafka.connect.data.Decimal" || type.kind != Kind::kBytes) return;
  // Without a precision it claims 64 digits, which no table has. A value past 38 is a bad record.
  constexpr int kTableDigits = 38;
  const auto parameter = [&](const char* key, int fallback) {
    const SchemaJson* parameters = MemberIn(json, "connect.parameters");
    const std::string* text = parameters ? TextOf(MemberIn(*parameters, key)) : nullptr;
    if (text) std::from_chars(text->data(), text->data() + text->size(), fallback);
    return fallback;
  };
  const int scale = parameter("scale", type.is_decimal() ? type.scale : -1);
  const int precision = parameter("connect.decimal.precision", type.precision);
  if (scale < 0 || scale > kTableDigits) return;
  type.logical = "decimal";
  type.scale = scale;
  type.precision =
      precision >= std::max(scale, 1) && precision <= kTableDigits ? precision : kTableDigits;
}

class Parser {
 public:
  explicit Parser(Schema& schema) : schema_(schema) {}

  /// Named types stay known to later texts.
  arrow::Result<const Type*> ParseText(const std::string& text) {
    SchemaJson& json = documents_.emplace_back();
    try {
      json = SchemaJson::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
    } catch (const SchemaJson::exception& error) {
      const std::string_view what = error.what();
      return ConfigFault("it is not JSON: " + Printable(what.substr(what.find(' ') + 1, 200)));
    }
    defined_here_.clear();
    const size_t first = schema_.types.size();
    ARROW_ASSIGN_OR_RAISE(const Type* root, ParseType(json, {}));
    // Only now is every type that a default may hold complete.
    for (size_t index = first; index < schema_.types.size(); ++index) {
      for (Field& field : schema_.types[index].fields) EncodeDefault(field);
    }
    return root;
  }

 private:
  struct Place {
    std::string space;
    std::string path;
    int depth = 0;

    arrow::Status Fault(const std::string& what) const {
      return ConfigFault(path.empty() ? what : fmt::format("field {}: {}", Quoted(path), what));
    }
  };

  void EncodeDefault(Field& field) {
    const auto json = defaults_.find(&field);
    if (json == defaults_.end()) return;
    ByteBuffer bytes;
    bytes.Room(0);
    if (DefaultEncoder(&defaults_, Spelling::kAny, bytes).Put(*field.type, *json->second, 0)) {
      field.default_value.emplace(bytes.as<char>(), bytes.size());
    }
  }

  Type& Add(Kind kind, std::string_view name) {
    return schema_.types.emplace_back(
        Type{.kind = kind, .name = std::string(name), .weightless = kind == Kind::kNull});
  }

  arrow::Result<const Type*> ParseType(const SchemaJson& json, Place place) {
    // A field may spend two levels, on a union and its branch.
    if (++place.depth > 2 * kAvroMaxSchemaDepth + 2) {
      return ConfigFault(fmt::format("it nests more than {} deep", kAvroMaxSchemaDepth));
    }
    if (json.is_array()) return ParseUnion(json, place);
    const SchemaJson* inner = json.is_object() ? MemberIn(json, "type") : &json;
    if (inner != nullptr && inner->is_structured()) return ParseType(*inner, place);
    const std::string* name = TextOf(inner);
    if (name == nullptr) {
      return place.Fault("a type must be a name, a list, or an object with \"type\"");
    }
    const auto kind = KindNamed(*name);
    if (!kind || (*kind > Kind::kString && !json.is_object())) return Find(*name, place);
    Type& type = Add(*kind, *name);
    if (type.is_named()) {
      ARROW_RETURN_NOT_OK(ParseNamed(json, place, type));
    } else if (*kind == Kind::kArray || *kind == Kind::kMap) {
      const char* key = *kind == Kind::kArray ? "items" : "values";
      const SchemaJson* member = MemberIn(json, key);
      if (member == nullptr) return place.Fault(fmt::format("the {} lacks \"{}\"", *name, key));
      ARROW_ASSIGN_OR_RAISE(type.members.emplace_back(), ParseType(*member, place));
    }
    ReadLogicalType(json, type);
    ReadConnectName(json, type);
    return &type;
  }

  arrow::Result<const Type*> Find(const std::string& name, const Place& place) const {
    auto found = named_.find(name.contains('.') ? name : PathTo(place.space, name));
    if (found == named_.end()) found = named_.find(name.substr(name.starts_with('.') ? 1 : 0));
    if (found != named_.end()) return found->second;
    std::vector<std::string> known(kKindNames.begin(), kKindNames.begin() + 8);
    for (const auto& entry : named_) known.push_back(entry.first);
    return place.Fault(fmt::format("the type {} is not defined before it, or by a reference.{}",
                                   Quoted(name), DidYouMean(name, known)));
  }

  arrow::Result<const Type*> ParseUnion(const SchemaJson& json, const Place& place) {
    Type& type = Add(Kind::kUnion, "union");
    std::set<std::string_view> names;
    for (const SchemaJson& member : json) {
      ARROW_ASSIGN_OR_RAISE(const Type* branch, ParseType(member, place));
      if (branch->kind == Kind::kUnion) return place.Fault("a union cannot hold a union");
      if (!names.insert(branch->name).second) {
        return place.Fault(fmt::format("the union holds {} twice", Quoted(branch->name)));
      }
      type.members.push_back(branch);
    }
    if (names.empty()) return place.Fault("the union has no branch");
    return &type;
  }

  arrow::Status ParseNamed(const SchemaJson& json, Place place, Type& type) {
    const std::string* name = TextOf(MemberIn(json, "name"));
    if (name == nullptr || name->empty()) {
      return place.Fault(fmt::format("the {} lacks \"name\"", type.name));
    }
    if (const size_t dot = name->rfind('.'); dot != std::string::npos) {
      place.space = name->substr(0, dot);
    } else if (const std::string* space = TextOf(MemberIn(json, "namespace"))) {
      place.space = *space;
    }
    type.name = PathTo(place.space, name->substr(name->rfind('.') + 1));
    if (KindNamed(type.name).value_or(Kind::kUnion) <= Kind::kString ||
        !defined_here_.insert(type.name).second) {
      return place.Fault(fmt::format("the type {} is defined twice", Quoted(type.name)));
    }
    named_[type.name] = &type;
    type.aliases = AliasesOf(json);
    if (type.kind == Kind::kRecord) return ParseFields(json, place, type);
    if (type.kind == Kind::kEnum) return ParseSymbols(json, place, type);
    type.size = IntegerOf<int>(MemberIn(json, "size")).value_or(-1);
    type.weightless = type.size == 0;
    if (type.size >= 0) return arrow::Status::OK();
    return place.Fault(fmt::format("fixed {} needs a \"size\" of 0 or more", Quoted(type.name)));
  }

  static arrow::Status ParseSymbols(const SchemaJson& json, const Place& place, Type& type) {
    const SchemaJson* symbols = MemberIn(json, "symbols");
    std::set<std::string_view> seen;
    const auto add = [&](const SchemaJson& symbol) {
      return symbol.is_string() && seen.insert(*TextOf(&symbol)).second;
    };
    if (symbols == nullptr || !symbols->is_array() ||
        !std::all_of(symbols->begin(), symbols->end(), add)) {
      return place.Fault(
          fmt::format("enum {} needs \"symbols\", a list of distinct names", Quoted(type.name)));
    }
    for (const SchemaJson& symbol : *symbols) type.symbols.push_back(*TextOf(&symbol));
    if (const std::string* symbol = TextOf(MemberIn(json, "default"))) {
      type.default_symbol = type.FindSymbol(*symbol);
    }
    return arrow::Status::OK();
  }

  arrow::Status ParseFields(const SchemaJson& json, const Place& place, Type& type) {
    const SchemaJson* fields = MemberIn(json, "fields");
    if (fields == nullptr || !fields->is_array()) {
      return place.Fault(fmt::format("record {} needs a list of \"fields\"", Quoted(type.name)));
    }
    std::set<std::string_view> names;
    type.fields.reserve(fields->size());  // `defaults_` points at them.
    for (const SchemaJson& entry : *fields) {
      const std::string* name = TextOf(MemberIn(entry, "name"));
      const SchemaJson* field_type = MemberIn(entry, "type");
      if (name == nullptr || field_type == nullptr) {
        return place.Fault(
            fmt::format("a field of record {} lacks \"name\" or \"type\"", Quoted(type.name)));
      }
      const Place inner{place.space, PathTo(place.path, *name), place.depth};
      if (!names.insert(*name).second) return inner.Fault("the record has two of that name");
      Field& field = type.fields.emplace_back(Field{*name, AliasesOf(entry)});
      ARROW_ASSIGN_OR_RAISE(field.type, ParseType(*field_type, inner));
      if (const SchemaJson* value = MemberIn(entry, "default")) defaults_[&field] = value;
    }
    type.weightless =
        std::ranges::all_of(type.fields, [](const Field& field) { return field.type->weightless; });
    return arrow::Status::OK();
  }

  Schema& schema_;
  std::map<std::string, const Type*> named_;
  std::set<std::string> defined_here_;
  /// What `defaults_` points into.
  std::deque<SchemaJson> documents_;
  DefaultEncoder::Defaults defaults_;
};

}  // namespace

std::optional<int> Type::FindSymbol(std::string_view symbol) const {
  const auto found = std::ranges::find(symbols, symbol);
  if (found == symbols.end()) return std::nullopt;
  return found - symbols.begin();
}

std::optional<int> Type::FindBranch(std::string_view branch) const {
  const auto found = std::ranges::find(members, branch, &Type::name);
  if (found == members.end()) return std::nullopt;
  return found - members.begin();
}

bool Type::is_wide_union() const {
  return kind == Kind::kUnion && members.size() > (FindBranch("null") ? 2 : 1);
}

std::string Type::Describe() const {
  if (is_decimal()) return fmt::format("decimal({},{}) in {}", precision, scale, Printable(name));
  if (!logical.empty()) return logical;
  if (kind == Kind::kFixed) return fmt::format("fixed({}) {}", size, Printable(name));
  if (is_named()) return fmt::format("{} {}", kKindNames[static_cast<int>(kind)], Printable(name));
  if (kind != Kind::kUnion) return name;
  std::string text;
  for (const Type* branch : members) text += (text.empty() ? "" : " or ") + branch->Describe();
  return text;
}

arrow::Result<SchemaPtr> Parse(const SchemaText& text) {
  auto schema = std::make_shared<Schema>();
  Parser parser(*schema);
  for (const SchemaImport& import : text.imports) {
    ARROW_RETURN_NOT_OK(
        At("the Avro schema " + Quoted(import.name), parser.ParseText(import.text).status()));
  }
  const auto root = parser.ParseText(text.text);
  auto columns = root.ok() ? ColumnsOf(**root) : root.status();
  ARROW_RETURN_NOT_OK(At("the Avro schema", columns.status()));
  schema->root = *root;
  schema->columns = *std::move(columns);
  return schema;
}

bool JsonToBinary(const Type& type, std::string_view text, Spelling spelling, ByteBuffer& out) {
  return DefaultEncoder(nullptr, spelling, out).PutDocument(type, text);
}

}  // namespace tailrace::avro
