// Schema translation, both ways.

#include <set>

#include <arrow/extension/json.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>
#include <fmt/format.h>

#include "base/text.h"
#include "codec/json_writer.h"
#include "codec/protobuf_types.h"
#include "record/types.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace protobuf {
namespace {

using arrow::Type;
using FieldPtr = std::shared_ptr<arrow::Field>;
using TypePtr = std::shared_ptr<arrow::DataType>;

/// A message is written out at each use, so a small schema can have very many columns.
constexpr int kMaxColumns = 20'000;
constexpr size_t kMaxColumnDepth = 64;

TypePtr ScalarType(Kind kind) {
  using enum Kind;
  if (kind == kDouble) return arrow::float64();
  if (kind == kFloat) return arrow::float32();
  if (kind == kBool) return arrow::boolean();
  if (kind == kString || kind == kEnum) return arrow::utf8();
  if (kind == kBytes) return arrow::binary();
  if (kind == kInt32 || kind == kSint32 || kind == kSfixed32) return arrow::int32();
  return kind == kUint64 || kind == kFixed64 ? arrow::uint64() : arrow::int64();
}

class ColumnMaker {
 public:
  arrow::Result<arrow::FieldVector> Columns(const MessageType& message) {
    path_.push_back(&message);
    arrow::FieldVector columns;
    for (const Field& field : message.fields) {
      if (++count_ > kMaxColumns || path_.size() > kMaxColumnDepth) {
        return ConfigFault(fmt::format(
            "message {} makes more than {} nested columns, or nests them more than {} deep. Read "
            "it with a schema that has only the fields you need",
            Quoted(path_[0]->name), kMaxColumns, kMaxColumnDepth));
      }
      ARROW_ASSIGN_OR_RAISE(FieldPtr column, Column(field));
      if (field.oneof >= 0) {
        column = WithTag(*column, "krabka.proto.oneof", message.oneofs[field.oneof]);
      }
      columns.push_back(std::move(column));
    }
    path_.pop_back();
    return columns;
  }

 private:
  arrow::Result<FieldPtr> Column(const Field& field) {
    ARROW_ASSIGN_OR_RAISE(const FieldPtr value, Value(field));
    if (!field.repeated) return value->WithNullable(field.has_presence);
    if (!field.is_map) return arrow::field(field.name, arrow::list(value->WithName("item")), false);
    const arrow::DataType& entry = *value->type();
    return arrow::field(
        field.name,
        std::make_shared<arrow::MapType>(entry.field(0), entry.field(1)->WithNullable(true)),
        false);
  }

  arrow::Result<FieldPtr> Value(const Field& field) {
    const auto of_type = [&](TypePtr type) {
      return arrow::field(field.name, std::move(type), false);
    };
    if (field.enumeration != nullptr) {
      return WithTag(*of_type(arrow::utf8()), "krabka.proto.enum", field.enumeration->name);
    }
    if (field.message == nullptr) return of_type(ScalarType(field.kind));
    const MessageType& message = *field.message;
    if (message.special == Special::kTimestamp) {
      return of_type(arrow::timestamp(arrow::TimeUnit::MICRO, "UTC"));
    }
    if (message.special == Special::kWrapper) {
      return WithTag(*of_type(ScalarType(message.fields[0].kind)), "krabka.proto.wrapper",
                     message.name);
    }
    if (message.special == Special::kDynamic || std::ranges::contains(path_, &message)) {
      return WithTag(*WithTag(*of_type(arrow::extension::json()), kJsonTextTag, "true"),
                     "krabka.proto.message", message.name);
    }
    ARROW_ASSIGN_OR_RAISE(const auto columns, Columns(message));
    return of_type(arrow::struct_(columns));
  }

  std::vector<const MessageType*> path_;
  int count_ = 0;
};

bool IsIdentifier(std::string_view name) {
  constexpr std::string_view kLetters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
  return !name.empty() && (name[0] < '0' || name[0] > '9') &&
         name.find_first_not_of(kLetters) == std::string_view::npos;
}

bool IsRepeated(const arrow::DataType& type) {
  return arrow::is_list(type.id()) || type.id() == Type::MAP;
}

class TextMaker {
 public:
  /// Nested messages follow the fields, so that the first message is `name`.
  arrow::Result<std::string> Message(std::string_view name, const arrow::FieldVector& columns,
                                     const std::string& indent) {
    Scope scope{.indent = indent + "  "};
    for (const auto& column : columns) scope.names.insert(column->name());
    std::string fields;
    int number = 0;
    for (const auto& column : columns) {
      const auto declared = Declaration(*column, scope);
      ARROW_RETURN_NOT_OK(At("column " + Quoted(column->name()), declared.status()));
      fields += fmt::format("{}{} {} = {};\n", scope.indent, *declared, column->name(), ++number);
    }
    return fmt::format("{0}message {1} {{\n{2}{3}{0}}}\n", indent, name, fields, scope.messages);
  }

  std::set<std::string> imports;

 private:
  struct Scope {
    std::string indent;
    std::string messages;
    std::set<std::string> names;
  };

  arrow::Result<std::string> Declaration(const arrow::Field& column, Scope& scope) {
    if (!IsIdentifier(column.name())) {
      return ConfigFault(
          "a Protobuf name has only letters, digits and _, and no digit first. Rename it");
    }
    const arrow::DataType& type = *column.type();
    if (type.id() == Type::MAP) {
      const auto& map = static_cast<const arrow::MapType&>(type);
      ARROW_ASSIGN_OR_RAISE(const auto key, TypeName(column.name(), map.key_type(), scope));
      if (!arrow::is_integer(map.key_type()->id()) && key != "bool" && key != "string") {
        return ConfigFault("a Protobuf map has integers, booleans or text for keys. Cast them");
      }
      ARROW_ASSIGN_OR_RAISE(const auto value, TypeName(column.name(), map.item_type(), scope));
      return fmt::format("map<{}, {}>", key, value);
    }
    const bool is_list = IsRepeated(type);
    ARROW_ASSIGN_OR_RAISE(
        const auto name,
        TypeName(column.name(), is_list ? type.field(0)->type() : column.type(), scope));
    if (is_list) return "repeated " + name;
    const bool is_message = type.id() == Type::STRUCT || name.contains('.');
    return column.nullable() && !is_message ? "optional " + name : name;
  }

  arrow::Result<std::string> TypeName(const std::string& column, const TypePtr& type,
                                      Scope& scope) {
    const Type::type id = type->id();
    if (id == Type::STRUCT || IsRepeated(*type)) {
      std::string name = column + "Type";
      if (name[0] >= 'a' && name[0] <= 'z') name[0] -= 'a' - 'A';
      while (!scope.names.insert(name).second) name += '_';
      const auto columns =
          id == Type::STRUCT ? type->fields() : arrow::FieldVector{arrow::field("items", type)};
      ARROW_ASSIGN_OR_RAISE(const auto text, Message(name, columns, scope.indent));
      scope.messages += text;
      return name;
    }
    if (id == Type::TIMESTAMP || id == Type::DURATION) {
      const std::string name = id == Type::TIMESTAMP ? "Timestamp" : "Duration";
      imports.insert("google/protobuf/" + Lower(name) + ".proto");
      return "google.protobuf." + name;
    }
    if (arrow::is_integer(id)) {
      return fmt::format("{}int{}", arrow::is_signed_integer(id) ? "" : "u",
                         std::max(32, type->bit_width()));
    }
    if (id == Type::BOOL) return "bool";
    if (id == Type::FLOAT) return "float";
    if (id == Type::DOUBLE) return "double";
    if (id == Type::BINARY || id == Type::FIXED_SIZE_BINARY) return "bytes";
    if (id == Type::STRING || id == Type::NA || IsJson(*type) || GoesAsText(*type)) return "string";
    return ConfigFault(
        fmt::format("Protobuf cannot hold the type {}. Cast it", SqlTypeName(*type)));
  }
};

}  // namespace

bool GoesAsText(const arrow::DataType& type) {
  const Type::type id = type.id();
  return arrow::is_decimal(id) || arrow::is_date(id) || arrow::is_time(id) ||
         arrow::is_interval(id) || id == Type::TIMESTAMP || IsUuid(type);
}

arrow::Result<arrow::FieldVector> ColumnsOf(const MessageType& message) {
  return ColumnMaker().Columns(message);
}

}  // namespace protobuf

arrow::Result<std::string> DeriveProtobufSchema(const arrow::Schema& rows, std::string_view name) {
  std::string text = "syntax = \"proto3\";\n\n";
  for (std::string_view rest = name;; rest.remove_prefix(rest.find('.') + 1)) {
    if (!protobuf::IsIdentifier(rest.substr(0, rest.find('.')))) {
      return ConfigFault(Quoted(name) + " is not a Protobuf name. Set message to one");
    }
    if (!rest.contains('.')) break;
  }
  if (const size_t dot = name.rfind('.'); dot != std::string_view::npos) {
    text += fmt::format("package {};\n\n", name.substr(0, dot));
    name.remove_prefix(dot + 1);
  }
  protobuf::TextMaker maker;
  ARROW_ASSIGN_OR_RAISE(const auto message, maker.Message(name, rows.fields(), ""));
  for (const auto& path : maker.imports) text += fmt::format("import \"{}\";\n", path);
  text += (maker.imports.empty() ? "" : "\n") + message;
  // Protobuf has further rules, such as that `a_b` and `aB` clash.
  ARROW_RETURN_NOT_OK(At("the columns make no message, so rename or simplify one",
                         protobuf::ParseTypes({text}, {}).status()));
  return text;
}

}  // namespace tailrace
