#include "record/types.h"

#include <algorithm>
#include <charconv>
#include <set>
#include <vector>

#include <arrow/compute/initialize.h>
#include <arrow/extension/json.h>
#include <arrow/extension/uuid.h>
#include <arrow/type.h>
#include <arrow/util/key_value_metadata.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

using TypePtr = std::shared_ptr<arrow::DataType>;

struct SimpleType {
  TypePtr type;
  std::vector<std::string> names;  // The first is the one we print.
};

const std::vector<SimpleType>& SimpleTypes() {
  using arrow::TimeUnit;
  static const std::vector<SimpleType> types = {
      {arrow::boolean(), {"boolean", "bool", "logical"}},
      {arrow::int8(), {"tinyint", "int1"}},
      {arrow::int16(), {"smallint", "int2", "int16", "short"}},
      {arrow::int32(), {"integer", "int", "int4", "int32", "signed"}},
      {arrow::int64(), {"bigint", "int8", "int64", "long"}},
      {arrow::uint8(), {"utinyint", "uint8"}},
      {arrow::uint16(), {"usmallint", "uint16"}},
      {arrow::uint32(), {"uinteger", "uint32"}},
      {arrow::uint64(), {"ubigint", "uint64"}},
      {arrow::float32(), {"float", "float4", "real"}},
      {arrow::float64(), {"double", "float8", "double precision"}},
      {arrow::utf8(), {"varchar", "text", "string", "char", "bpchar", "character varying"}},
      {arrow::binary(), {"blob", "bytea", "binary", "varbinary"}},
      {arrow::extension::json(), {"json"}},
      {arrow::extension::uuid(), {"uuid"}},
      {arrow::date32(), {"date"}},
      {arrow::time64(TimeUnit::MICRO), {"time", "time without time zone"}},
      {arrow::timestamp(TimeUnit::MICRO),
       {"timestamp", "datetime", "timestamp_us", "timestamp without time zone"}},
      {arrow::timestamp(TimeUnit::MICRO, "UTC"), {"timestamptz", "timestamp with time zone"}},
      {arrow::timestamp(TimeUnit::SECOND), {"timestamp_s"}},
      {arrow::timestamp(TimeUnit::MILLI), {"timestamp_ms"}},
      {arrow::timestamp(TimeUnit::NANO), {"timestamp_ns"}}};
  return types;
}

bool IsExtension(const arrow::DataType& type, std::string_view name) {
  return type.id() == arrow::Type::EXTENSION &&
         static_cast<const arrow::ExtensionType&>(type).extension_name() == name;
}

bool IsWordByte(char letter) {
  const auto byte = static_cast<unsigned char>(letter);
  return std::isalnum(byte) != 0 || letter == '_' || letter == '$' || byte >= 0x80;
}

class ColumnParser {
 public:
  explicit ColumnParser(std::string_view text) : rest_(text) {}

  arrow::Result<std::shared_ptr<arrow::Field>> Column() {
    ARROW_ASSIGN_OR_RAISE(auto field, Field(0));
    if (Take("not null")) {
      field = field->WithNullable(false);
    } else {
      Take("null");
    }
    SkipSpace();
    if (!rest_.empty()) return Expected("the end, or \"not null\"");
    return field;
  }

 private:
  static constexpr int kMaxDepth = 32;

  void SkipSpace() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  std::string_view Word() {
    SkipSpace();
    const std::string_view word(rest_.begin(), std::ranges::find_if_not(rest_, IsWordByte));
    rest_.remove_prefix(word.size());
    return word;
  }

  bool Take(char sign) {
    SkipSpace();
    if (!rest_.starts_with(sign)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  /// Takes these space-separated keywords, or nothing.
  bool Take(std::string_view words) {
    const std::string_view before = rest_;
    while (!words.empty()) {
      const std::string_view word = words.substr(0, words.find(' '));
      if (Lower(Word()) != word) {
        rest_ = before;
        return false;
      }
      words.remove_prefix(std::min(word.size() + 1, words.size()));
    }
    return true;
  }

  arrow::Status Expected(std::string_view what) {
    SkipSpace();
    return ConfigFault(fmt::format(
        "expected {} {}. Write a column as in \"id bigint not null\", with a name that holds "
        "spaces or signs in double quotes",
        what, rest_.empty() ? "at the end" : "at " + Quoted(rest_)));
  }

  arrow::Status Expect(char sign) {
    return Take(sign) ? arrow::Status::OK() : Expected(Quoted({&sign, 1}));
  }

  arrow::Result<int> Number() {
    const std::string_view word = Word();
    int number = 0;
    const auto [end, error] = std::from_chars(word.begin(), word.end(), number);
    if (error != std::errc() || end != word.end()) return Expected("a number");
    return number;
  }

  arrow::Result<std::string> Name() {
    std::string name;
    if (!Take('"')) {
      name = Word();
    } else {
      for (bool doubled = true; doubled;) {
        const size_t quote = rest_.find('"');
        if (quote == std::string_view::npos) return Expected("a closing quote for the name");
        doubled = rest_.substr(quote).starts_with("\"\"");
        name += rest_.substr(0, doubled ? quote + 1 : quote);
        rest_.remove_prefix(quote + (doubled ? 2 : 1));
      }
    }
    if (name.empty()) return Expected("a name");
    return name;
  }

  arrow::Result<std::shared_ptr<arrow::Field>> Field(int depth) {
    ARROW_ASSIGN_OR_RAISE(std::string name, Name());
    ARROW_ASSIGN_OR_RAISE(TypePtr type, Type(depth));
    return arrow::field(std::move(name), std::move(type));
  }

  arrow::Result<TypePtr> Type(int depth) {
    const auto too_deep = [] {
      return ConfigFault(fmt::format("the type nests more than {} deep. Use json", kMaxDepth));
    };
    if (depth > kMaxDepth) return too_deep();
    ARROW_ASSIGN_OR_RAISE(TypePtr type, Take("struct")                       ? Struct(depth + 1)
                                        : Take("map")                        ? Map(depth + 1)
                                        : Take("decimal") || Take("numeric") ? Decimal()
                                                                             : Simple());
    while (Take('[')) {
      if (++depth > kMaxDepth) return too_deep();
      ARROW_RETURN_NOT_OK(Expect(']'));
      type = arrow::list(std::move(type));
    }
    return type;
  }

  arrow::Result<TypePtr> Struct(int depth) {
    ARROW_RETURN_NOT_OK(Expect('('));
    arrow::FieldVector fields;
    std::set<std::string> names;
    do {
      ARROW_ASSIGN_OR_RAISE(fields.emplace_back(), Field(depth));
      if (!names.insert(Lower(fields.back()->name())).second) {
        return ConfigFault(fmt::format("the struct has two fields named {}. Remove one",
                                       Quoted(fields.back()->name())));
      }
    } while (Take(','));
    ARROW_RETURN_NOT_OK(Expect(')'));
    return arrow::struct_(fields);
  }

  arrow::Result<TypePtr> Map(int depth) {
    ARROW_RETURN_NOT_OK(Expect('('));
    ARROW_ASSIGN_OR_RAISE(TypePtr key, Type(depth));
    ARROW_RETURN_NOT_OK(Expect(','));
    ARROW_ASSIGN_OR_RAISE(TypePtr value, Type(depth));
    ARROW_RETURN_NOT_OK(Expect(')'));
    return arrow::map(std::move(key), std::move(value));
  }

  arrow::Result<TypePtr> Decimal() {
    if (!Take('(')) return arrow::decimal128(18, 3);
    ARROW_ASSIGN_OR_RAISE(const int precision, Number());
    ARROW_ASSIGN_OR_RAISE(const int scale, Take(',') ? Number() : 0);
    ARROW_RETURN_NOT_OK(Expect(')'));
    if (precision < 1 || precision > 38 || scale > precision) {
      return ConfigFault("a decimal has 1 to 38 digits, and no more than those after the point");
    }
    return arrow::decimal128(precision, scale);
  }

  arrow::Result<TypePtr> Simple() {
    const std::string_view start = rest_;
    std::string_view shortest_rest = start;
    TypePtr type;
    std::vector<std::string> known = {"struct", "map", "decimal"};
    for (const SimpleType& simple : SimpleTypes()) {
      known.push_back(simple.names[0]);
      for (const std::string& name : simple.names) {
        if (Take(name) && rest_.size() < shortest_rest.size()) {
          shortest_rest = rest_;
          type = simple.type;
        }
        rest_ = start;
      }
    }
    if (!type) {
      const std::string_view word = Word();
      if (word.empty()) return Expected("a type");
      return ConfigFault(fmt::format("{} is not a type that a column can have.{} The types are {}",
                                     Quoted(word), DidYouMean(word, known),
                                     fmt::join(known, ", ")));
    }
    rest_ = shortest_rest;
    if (type->id() == arrow::Type::STRING && Take('(')) {  // DuckDB ignores the length too.
      ARROW_RETURN_NOT_OK(Number());
      ARROW_RETURN_NOT_OK(Expect(')'));
    }
    return type;
  }

  std::string_view rest_;
};

}  // namespace

bool IsJson(const arrow::DataType& type) { return IsExtension(type, "arrow.json"); }
bool IsUuid(const arrow::DataType& type) { return IsExtension(type, "arrow.uuid"); }

std::string SqlName(const std::string& name) {
  if (!name.empty() && std::ranges::all_of(name, IsWordByte)) return name;
  std::string quoted = "\"";
  for (const char letter : name) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

std::string SqlTypeName(const arrow::DataType& type) {
  switch (type.id()) {
    case arrow::Type::DECIMAL128: {
      const auto& decimal = static_cast<const arrow::Decimal128Type&>(type);
      return fmt::format("decimal({},{})", decimal.precision(), decimal.scale());
    }
    case arrow::Type::LIST:
      return SqlTypeName(*type.field(0)->type()) + "[]";
    case arrow::Type::MAP: {
      const auto& map = static_cast<const arrow::MapType&>(type);
      return fmt::format("map({}, {})", SqlTypeName(*map.key_type()),
                         SqlTypeName(*map.item_type()));
    }
    case arrow::Type::STRUCT: {
      std::vector<std::string> fields;
      for (const auto& field : type.fields()) {
        fields.push_back(SqlName(field->name()) + " " + SqlTypeName(*field->type()));
      }
      return fmt::format("struct({})", fmt::join(fields, ", "));
    }
    default:
      for (const SimpleType& simple : SimpleTypes()) {
        if (simple.type->Equals(type)) return simple.names[0];
      }
      return type.ToString();
  }
}

arrow::Result<std::shared_ptr<arrow::Field>> ParseColumn(std::string_view declaration) {
  auto field = IsUtf8(declaration) ? ColumnParser(declaration).Column()
                                   : ConfigFault("it is not UTF-8. Write it in UTF-8");
  ARROW_RETURN_NOT_OK(At("column " + Quoted(declaration), field.status()));
  return field;
}

std::string TagOf(const arrow::Field& field, std::string_view tag) {
  const int index = field.metadata() ? field.metadata()->FindKey(tag) : -1;
  return index < 0 ? "" : field.metadata()->value(index);
}

std::shared_ptr<arrow::Field> WithTag(const arrow::Field& field, std::string_view tag,
                                      std::string_view value) {
  auto tags = std::make_shared<arrow::KeyValueMetadata>();
  if (field.metadata()) {
    for (const auto& [key, old_value] : field.metadata()->sorted_pairs()) {
      if (key != tag) tags->Append(key, old_value);
    }
  }
  if (!value.empty()) tags->Append(std::string(tag), std::string(value));
  return tags->size() > 0 ? field.WithMetadata(tags) : field.RemoveMetadata();
}

void EnsureKernels() {
  static const arrow::Status registered = arrow::compute::Initialize();
  TAILRACE_CHECK(registered.ok());
}

}  // namespace tailrace
