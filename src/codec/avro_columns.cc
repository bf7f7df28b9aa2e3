// Schemas to columns, and columns to schemas.

#include <algorithm>
#include <ranges>
#include <set>

#include <arrow/extension/json.h>
#include <arrow/extension/uuid.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "codec/array_layout.h"
#include "codec/avro_schema.h"
#include "codec/connect_rows.h"
#include "codec/json_writer.h"
#include "record/types.h"
#include "tailrace/base/status.h"
#include "tailrace/codec/avro.h"

namespace tailrace {
namespace avro {
namespace {

using FieldPtr = std::shared_ptr<arrow::Field>;
using TypePtr = std::shared_ptr<arrow::DataType>;
using arrow::TimeUnit;

constexpr std::string_view kLogicalTag = "krabka.avro.logical";
constexpr std::string_view kEnumTag = "krabka.avro.enum";
constexpr std::string_view kSymbolsTag = "krabka.avro.enum.symbols";
constexpr std::string_view kFixedTag = "krabka.avro.fixed";
constexpr std::string_view kFixedSizeTag = "krabka.avro.fixed.size";
constexpr std::string_view kUnionTag = "krabka.avro.union";

/// A null takes a fixed-size column's whole width, so a larger `fixed` is plain binary.
constexpr int kMaxFixedColumnBytes = 1024;

class ColumnMaker {
 public:
  arrow::Result<FieldPtr> Make(const Type& type, const std::string& name, const std::string& path,
                               int depth) {
    if (depth > kAvroMaxSchemaDepth) {
      return ConfigFault(fmt::format("it nests more than {} deep", kAvroMaxSchemaDepth));
    }
    if (type.kind == Kind::kUnion && !type.is_wide_union()) {
      const auto null = type.FindBranch("null");
      const Type& only = null == 0 ? *type.members.back() : *type.members.front();
      ARROW_ASSIGN_OR_RAISE(const FieldPtr field, Make(only, name, path, depth));
      return field->WithNullable(null.has_value());
    }
    if (depth > 0 && ++fields_ > kAvroMaxSchemaFields) {
      return ConfigFault(fmt::format("it has more than {} fields", kAvroMaxSchemaFields));
    }
    const auto column = [&](TypePtr of) { return arrow::field(name, std::move(of), false); };
    arrow::FieldVector children;
    switch (type.kind) {
      case Kind::kRecord:
        if (!open_.insert(&type).second) {
          return WithTag(*column(arrow::extension::json()), kJsonTextTag, "true");
        }
        for (const Field& field : type.fields) {
          ARROW_ASSIGN_OR_RAISE(children.emplace_back(),
                                Make(*field.type, field.name, PathTo(path, field.name), depth + 1));
        }
        open_.erase(&type);
        return Tagged(column(arrow::struct_(children)), type);
      case Kind::kUnion:
        for (const Type* branch : type.members) {
          if (branch->kind == Kind::kNull) continue;
          ARROW_ASSIGN_OR_RAISE(const FieldPtr child, Make(*branch, branch->name, path, depth + 1));
          children.push_back(child->WithNullable(true));
        }
        return WithTag(*column(arrow::struct_(children)), kUnionTag, "true")
            ->WithNullable(type.FindBranch("null").has_value());
      case Kind::kArray: {
        ARROW_ASSIGN_OR_RAISE(const FieldPtr item, Make(*type.members[0], "item", path, depth + 1));
        return column(arrow::list(item));
      }
      case Kind::kMap: {
        ARROW_ASSIGN_OR_RAISE(const auto value, Make(*type.members[0], "value", path, depth + 1));
        return column(arrow::map(arrow::utf8(), value));
      }
      default:
        if (type.precision > arrow::Decimal256Type::kMaxPrecision) {
          return ConfigFault(fmt::format("field {}: a decimal of {} digits is past Arrow's 76",
                                         Quoted(path.empty() ? name : path), type.precision));
        }
        return Tagged(column(ScalarColumnType(type))->WithNullable(type.kind == Kind::kNull), type);
    }
  }

 private:
  static FieldPtr Tagged(FieldPtr field, const Type& type) {
    if (type.kind == Kind::kEnum) {
      field = WithTag(*field, kEnumTag, type.name);
      field = WithTag(*field, kSymbolsTag, fmt::to_string(fmt::join(type.symbols, ",")));
    }
    if (type.kind == Kind::kFixed) {
      field = WithTag(*field, kFixedTag, type.name);
      field = WithTag(*field, kFixedSizeTag, std::to_string(type.size));
    }
    if (!type.connect_name.empty()) field = WithTag(*field, kConnectNameTag, type.connect_name);
    const bool hidden = type.logical == "uuid" || type.logical == "timestamp-nanos";
    return hidden ? WithTag(*field, kLogicalTag, type.logical) : field;
  }

  std::set<const Type*> open_;
  int fields_ = 0;
};

bool IsNameLetter(char letter) {
  return letter == '_' || (letter >= '0' && letter <= '9') ||
         ((letter | 0x20) >= 'a' && (letter | 0x20) <= 'z');
}

/// Itself, if it is a valid name.
std::string ValidName(std::string name) {
  std::ranges::replace_if(name, std::not_fn(IsNameLetter), '_');
  return name.empty() || name[0] <= '9' ? "_" + name : name;
}

std::string ValidFullName(std::string_view name) {
  std::string full;
  for (const auto part : std::views::split(name, '.')) {
    full = PathTo(full, ValidName({part.begin(), part.end()}));
  }
  return full.empty() ? "_" : full;
}

std::string Logical(std::string_view base, std::string_view logical) {
  return fmt::format(R"({{"type":"{}","logicalType":"{}"}})", base, logical);
}

/// The members of a decimal's schema, apart from its type.
std::string DecimalMembers(const arrow::DataType& type) {
  const auto& decimal = static_cast<const arrow::DecimalType&>(type);
  const int scale = std::max(decimal.scale(), 0);
  return fmt::format(R"("logicalType":"decimal","precision":{},"scale":{})",
                     std::max(decimal.precision() + scale - decimal.scale(), scale), scale);
}

/// Empty if Avro has no such type.
std::string ScalarText(const arrow::Field& field) {
  const arrow::DataType& type = StorageType(*field.type());
  const std::string logical = TagOf(field, kLogicalTag);
  if (IsUuid(*field.type()) || (logical == "uuid" && type.id() == arrow::Type::STRING)) {
    return Logical("string", "uuid");
  }
  if (arrow::is_decimal(type.id()) || type.id() == arrow::Type::UINT64) {
    const bool is_integer = type.id() == arrow::Type::UINT64;
    return fmt::format(R"({{"type":"bytes",{}}})", is_integer
                                                       ? DecimalMembers(*arrow::decimal128(20, 0))
                                                       : DecimalMembers(type));
  }
  if (arrow::is_integer(type.id())) {
    return type.byte_width() < 4 || type.id() == arrow::Type::INT32 ? R"("int")" : R"("long")";
  }
  switch (type.id()) {
    case arrow::Type::NA:
      return R"("null")";
    case arrow::Type::BOOL:
      return R"("boolean")";
    case arrow::Type::HALF_FLOAT:
    case arrow::Type::FLOAT:
      return R"("float")";
    case arrow::Type::DOUBLE:
      return R"("double")";
    case arrow::Type::STRING:
      return R"("string")";
    case arrow::Type::BINARY:
      return R"("bytes")";
    case arrow::Type::DATE32:
    case arrow::Type::DATE64:
      return Logical("int", "date");
    case arrow::Type::TIME32:
      return Logical("int", "time-millis");
    case arrow::Type::TIME64:
      return Logical("long", "time-micros");
    case arrow::Type::TIMESTAMP: {
      constexpr std::string_view kUnits[] = {"millis", "millis", "micros", "nanos"};
      const auto& time = static_cast<const arrow::TimestampType&>(type);
      const bool local = time.timezone().empty() &&
                         (time.unit() != TimeUnit::NANO || logical != "timestamp-nanos");
      return Logical("long",
                     fmt::format("{}timestamp-{}", local ? "local-" : "", kUnits[time.unit()]));
    }
    default:
      return "";
  }
}

/// A nested type is named after its place, so that adding a column renames nothing.
class SchemaMaker {
 public:
  arrow::Result<std::string> Record(const arrow::FieldVector& fields, const std::string& name,
                                    const std::string& path) {
    if (!defined_.insert(name).second) return fmt::format(R"("{}")", name);
    std::vector<std::string> texts;
    for (const FieldPtr& field : fields) {
      const std::string place = PathTo(path, field->name());
      if (ValidName(field->name()) != field->name()) {
        return ConfigFault(
            fmt::format("column {} cannot be an Avro field, whose name has only ASCII letters, "
                        "digits and _, and starts with no digit. Rename it, as with AS {}",
                        Quoted(place), ValidName(field->name())));
      }
      ARROW_ASSIGN_OR_RAISE(const std::string type,
                            Slot(*field, PathTo(name, field->name() + "_type"), place));
      texts.push_back(fmt::format(R"({{"name":"{}","type":{}{}}})", field->name(), type,
                                  field->nullable() ? R"(,"default":null)" : ""));
    }
    return Named("record", name, fmt::format(R"("fields":[{}])", fmt::join(texts, ",")));
  }

 private:
  /// A name without a namespace would otherwise take that of the record around it.
  static std::string Named(std::string_view kind, const std::string& name,
                           const std::string& rest) {
    return fmt::format(R"({{"type":"{}","name":"{}",{}{}}})", kind, name,
                       name.contains('.') ? "" : R"("namespace":"",)", rest);
  }

  /// The field's type, with null if it may be.
  arrow::Result<std::string> Slot(const arrow::Field& field, const std::string& name,
                                  const std::string& path) {
    std::vector<std::string> branches;
    if (field.nullable() && field.type()->id() != arrow::Type::NA) {
      branches.emplace_back(R"("null")");
    }
    if (IsUnion(field)) {
      for (const FieldPtr& child : field.type()->fields()) {
        ARROW_ASSIGN_OR_RAISE(branches.emplace_back(), Branch(*child, name, path));
      }
    } else {
      ARROW_ASSIGN_OR_RAISE(branches.emplace_back(), Value(field, name, path));
    }
    return branches.size() == 1 ? branches[0] : fmt::format("[{}]", fmt::join(branches, ","));
  }

  static bool IsUnion(const arrow::Field& field) {
    return field.type()->id() == arrow::Type::STRUCT && field.type()->num_fields() > 1 &&
           TagOf(field, kUnionTag) == "true";
  }

  /// A branch must keep its name, by which its values are found. Elsewhere an enum is text, since
  /// its column may come to hold symbols that its tag lacks.
  arrow::Result<std::string> Branch(const arrow::Field& field, const std::string& name,
                                    const std::string& path) {
    const std::string own = ValidFullName(field.name());
    const std::string size = TagOf(field, kFixedSizeTag);
    if (TagOf(field, kEnumTag).empty() && size.empty()) {
      const bool is_record = field.type()->id() == arrow::Type::STRUCT;
      return Value(field, is_record ? own : name + "_" + own, path);
    }
    if (!defined_.insert(own).second) return fmt::format(R"("{}")", own);
    if (!size.empty()) {
      std::string members = R"("size":)" + size;
      if (IsUuid(*field.type())) members += R"(,"logicalType":"uuid")";
      if (arrow::is_decimal(field.type()->id())) members += "," + DecimalMembers(*field.type());
      return Named("fixed", own, members);
    }
    std::string symbols;
    for (const auto symbol : std::views::split(TagOf(field, kSymbolsTag), ',')) {
      if (!symbols.empty()) symbols += ',';
      AppendJsonString(std::string_view(symbol), symbols);
    }
    return Named("enum", own, fmt::format(R"("symbols":[{}])", symbols));
  }

  arrow::Result<std::string> Value(const arrow::Field& field, const std::string& name,
                                   const std::string& path) {
    const arrow::DataType& type = *field.type();
    if (type.id() == arrow::Type::STRUCT) return Record(type.fields(), name, path);
    if (type.id() == arrow::Type::FIXED_SIZE_BINARY) {
      if (!defined_.insert(name).second) return fmt::format(R"("{}")", name);
      return Named("fixed", name, fmt::format(R"("size":{})", type.byte_width()));
    }
    if (type.id() == arrow::Type::MAP &&
        type.field(0)->type()->field(0)->type()->id() == arrow::Type::STRING) {
      ARROW_ASSIGN_OR_RAISE(const auto values, Slot(*type.field(0)->type()->field(1), name, path));
      return fmt::format(R"({{"type":"map","values":{}}})", values);
    }
    if (type.id() == arrow::Type::MAP || arrow::is_list(type.id())) {
      ARROW_ASSIGN_OR_RAISE(const auto items, Slot(*type.field(0), name, path));
      return fmt::format(R"({{"type":"array","items":{}}})", items);
    }
    if (std::string text = ScalarText(field); !text.empty()) return text;
    return ConfigFault(fmt::format("column {} is {}, which Avro cannot hold. Cast it to varchar",
                                   Quoted(path), SqlTypeName(type)));
  }

  std::set<std::string> defined_;
};

}  // namespace

TypePtr ScalarColumnType(const Type& type) {
  const std::string& logical = type.logical;
  if (type.is_decimal()) {
    return type.precision <= arrow::Decimal128Type::kMaxPrecision
               ? arrow::decimal128(type.precision, type.scale)
               : arrow::decimal256(type.precision, type.scale);
  }
  if (logical == "date") return arrow::date32();
  if (logical == "time-millis") return arrow::time32(TimeUnit::MILLI);
  if (logical == "time-micros") return arrow::time64(TimeUnit::MICRO);
  // With a zone, a table would keep only microseconds.
  if (logical.ends_with("nanos")) return arrow::timestamp(TimeUnit::NANO);
  if (logical.contains("timestamp")) {
    return arrow::timestamp(logical.ends_with("millis") ? TimeUnit::MILLI : TimeUnit::MICRO,
                            logical.starts_with("local") ? "" : "UTC");
  }
  switch (type.kind) {
    case Kind::kBoolean:
      return arrow::boolean();
    case Kind::kInt:
      return arrow::int32();
    case Kind::kLong:
      return arrow::int64();
    case Kind::kFloat:
      return arrow::float32();
    case Kind::kDouble:
      return arrow::float64();
    case Kind::kBytes:
      return arrow::binary();
    case Kind::kString:
    case Kind::kEnum:
      return arrow::utf8();
    case Kind::kFixed:
      if (logical == "uuid") return arrow::extension::uuid();
      if (type.size == 0 || type.size > kMaxFixedColumnBytes) return arrow::binary();
      return arrow::fixed_size_binary(type.size);
    default:
      return arrow::null();
  }
}

arrow::Result<arrow::FieldVector> ColumnsOf(const Type& root) {
  ARROW_ASSIGN_OR_RAISE(const FieldPtr value, ColumnMaker().Make(root, "value", "", 0));
  return root.kind == Kind::kRecord ? value->type()->fields() : arrow::FieldVector{value};
}

}  // namespace avro

arrow::Result<std::string> DeriveAvroSchema(const arrow::Schema& rows, std::string_view name) {
  ARROW_ASSIGN_OR_RAISE(std::string text,
                        avro::SchemaMaker().Record(rows.fields(), avro::ValidFullName(name), ""));
  // Such as two columns of one name.
  ARROW_ASSIGN_OR_RAISE(const auto schema, avro::Parse({text}));
  ARROW_RETURN_NOT_OK(avro::MakeWriter(schema, rows, Spelling::kAny));
  return text;
}

}  // namespace tailrace
