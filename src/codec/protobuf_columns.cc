// Schema translation, both ways.

#include "codec/protobuf_columns.h"

#include <map>
#include <set>

#include <absl/strings/escaping.h>
#include <arrow/extension/json.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>
#include <fmt/format.h>
#include <google/protobuf/compiler/parser.h>
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include "base/text.h"
#include "codec/json_writer.h"
#include "codec/left_out.h"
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

/// By a message's full name, the highest number that it reserves.
using Reserved = std::map<std::string, uint32_t>;

void AddReserved(const google::protobuf::DescriptorProto& message, const std::string& scope,
                 Reserved& reserved) {
  const std::string name = (scope.empty() ? "" : scope + ".") + message.name();
  for (const auto& range : message.reserved_range()) {
    // No number lies above a range that runs `to max`.
    if (range.end() > google::protobuf::FieldDescriptor::kMaxNumber) continue;
    reserved[name] = std::max<uint32_t>(reserved[name], range.end() - 1);
  }
  for (const auto& nested : message.nested_type()) AddReserved(nested, name, reserved);
}

/// `text` has passed `ParseTypes`.
Reserved ReservedIn(const std::string& text) {
  namespace pb = google::protobuf;
  struct Quiet final : pb::io::ErrorCollector {
    void RecordError(int, pb::io::ColumnNumber, absl::string_view) override {}
  } errors;
  pb::FileDescriptorProto file;
  if (std::string bytes; absl::Base64Unescape(text, &bytes)) {
    if (!file.ParsePartialFromString(bytes)) return {};
  } else if (text.contains("reserved")) {
    pb::io::ArrayInputStream input(text.data(), static_cast<int>(text.size()));
    pb::io::Tokenizer tokens(&input, &errors);
    pb::compiler::Parser().Parse(&tokens, &file);
  }
  Reserved reserved;
  for (const auto& message : file.message_type()) AddReserved(message, file.package(), reserved);
  return reserved;
}

/// The message that held a field's values, or its map's values. May be null.
const MessageType* MessageOf(const Field& field) {
  return field.is_map ? field.message->fields[1].message : field.message;
}

class TextMaker {
 public:
  explicit TextMaker(Reserved reserved = {}) : reserved_(std::move(reserved)) {}

  /// Nested messages follow the fields, so that the first message is `name`. Fields go by number,
  /// so that the columns' order makes no new version. `earlier` may be null.
  arrow::Result<std::string> Message(std::string_view name, const arrow::FieldVector& columns,
                                     const MessageType* earlier, const std::string& indent) {
    Scope scope{.indent = indent + "  "};
    for (const auto& column : columns) scope.names.insert(column->name());
    std::string fields;
    uint32_t next = 1;
    // Only `reserved` tells later versions of a number whose column has gone.
    const auto reserve_below = [&](uint32_t number) {
      if (next + 1 == number) fields += fmt::format("{}reserved {};\n", scope.indent, next);
      if (next + 1 < number) {
        fields += fmt::format("{}reserved {} to {};\n", scope.indent, next, number - 1);
      }
      next = number + 1;
    };
    for (const auto& [number, slot] : Number(columns, earlier)) {
      reserve_below(number);
      const arrow::Field& column = *slot.column;
      scope.earlier = slot.earlier;
      const auto declared = Declaration(column, scope);
      ARROW_RETURN_NOT_OK(At("column " + Quoted(column.name()), declared.status()));
      fields += fmt::format("{}{} {} = {};\n", scope.indent, *declared, column.name(), number);
    }
    reserve_below(LastNumber(earlier) + 1);
    return fmt::format("{0}message {1} {{\n{2}{3}{0}}}\n", indent, name, fields, scope.messages);
  }

  std::set<std::string> imports;

 private:
  struct Scope {
    std::string indent;
    std::string messages;
    std::set<std::string> names;
    /// What the column being declared was before, if that was a message.
    const MessageType* earlier = nullptr;
  };

  struct Slot {
    const arrow::Field* column;
    const MessageType* earlier;
  };

  uint32_t LastNumber(const MessageType* message) const {
    if (message == nullptr) return 0;
    const auto reserved = reserved_.find(message->name);
    return std::max(reserved == reserved_.end() ? 0 : reserved->second,
                    message->by_number.empty() ? 0 : message->by_number.back()->number);
  }

  std::map<uint32_t, Slot> Number(const arrow::FieldVector& columns,
                                  const MessageType* earlier) const {
    std::vector<const Field*> known(columns.size());
    if (earlier != nullptr) {
      for (const Field& field : earlier->fields) {
        const auto index = ColumnForField(field.name, columns);
        if (!index) continue;
        if (!known[*index] || columns[*index]->name() == field.name) known[*index] = &field;
      }
    }
    std::map<uint32_t, Slot> slots;
    uint32_t last = LastNumber(earlier);
    for (size_t index = 0; index < columns.size(); ++index) {
      const Field* field = known[index];
      slots[field ? field->number : ++last] = {columns[index].get(),
                                               field ? MessageOf(*field) : nullptr};
    }
    return slots;
  }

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
      ARROW_ASSIGN_OR_RAISE(const auto text, Message(name, columns, scope.earlier, scope.indent));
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

  Reserved reserved_;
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

namespace {

arrow::Result<std::string> Derive(const arrow::Schema& rows, std::string_view name,
                                  const protobuf::MessageType* earlier,
                                  protobuf::Reserved reserved) {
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
  protobuf::TextMaker maker(std::move(reserved));
  ARROW_ASSIGN_OR_RAISE(const auto message, maker.Message(name, rows.fields(), earlier, ""));
  for (const auto& path : maker.imports) text += fmt::format("import \"{}\";\n", path);
  text += (maker.imports.empty() ? "" : "\n") + message;
  // Protobuf has further rules, such as that `a_b` and `aB` clash.
  ARROW_RETURN_NOT_OK(At("the columns make no message, so rename or simplify one",
                         protobuf::ParseTypes({text}, {}).status()));
  return text;
}

}  // namespace

arrow::Result<std::string> DeriveProtobufSchema(const arrow::Schema& rows, std::string_view name) {
  return Derive(rows, name, nullptr, {});
}

arrow::Result<std::string> DeriveNextProtobufSchema(const arrow::Schema& rows,
                                                    std::string_view name,
                                                    const SchemaText& earlier) {
  auto types = protobuf::ParseTypes(earlier, {std::string(name)});
  // A message under a new name takes the place of the first.
  if (!types.ok()) types = protobuf::ParseTypes(earlier, {});
  ARROW_RETURN_NOT_OK(At("its latest version", types.status()));
  return Derive(rows, name, &(*types)->root(), protobuf::ReservedIn(earlier.text));
}

}  // namespace tailrace
