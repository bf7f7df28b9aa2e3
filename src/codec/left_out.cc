// Walks a schema's own types, as its writer does. Its columns would not do: they hide a type inside
// itself as JSON.

#include "codec/left_out.h"

#include <algorithm>

#include <arrow/type.h>
#include <arrow/type_traits.h>

#include "base/text.h"
#include "codec/avro_schema.h"
#include "codec/protobuf_types.h"

namespace tailrace {
namespace {

using arrow::Type;
using TypePtr = std::shared_ptr<arrow::DataType>;

bool HasItems(const arrow::DataType& type) {
  return arrow::is_list(type.id()) || type.id() == Type::MAP;
}

/// Whether a union's branch can hold a nested column. The writer takes the first that can.
bool Holds(const avro::Type& branch, const TypePtr& column) {
  const auto schema = std::make_shared<avro::Schema>();
  schema->root = &branch;
  if (schema->is_record() && column->id() != Type::STRUCT) return false;
  const arrow::Schema rows(schema->is_record() ? column->fields()
                                               : arrow::FieldVector{arrow::field("", column)});
  return avro::MakeWriter(schema, rows, Spelling::kAny).ok();
}

class Finder {
 public:
  template <typename Field>
  void Members(const std::vector<Field>& fields, const arrow::FieldVector& columns,
               const std::string& path) {
    std::vector<const Field*> takers(columns.size());
    for (const Field& field : fields) {
      if (const auto index = ColumnForField(field.name, columns)) takers[*index] = &field;
    }
    for (size_t index = 0; index < columns.size(); ++index) {
      const std::string place = avro::PathTo(path, columns[index]->name());
      if (takers[index] == nullptr) {
        paths.push_back(place);
      } else {
        Member(*takers[index], columns[index]->type(), place);
      }
    }
  }

  std::vector<std::string> paths;

 private:
  void Member(const avro::Field& field, const TypePtr& column, const std::string& path) {
    Value(*field.type, column, path);
  }

  void Value(const avro::Type& type, const TypePtr& column, const std::string& path) {
    if (column->num_fields() == 0) return;
    if (type.kind == avro::Kind::kUnion) {
      Union(type, column, path);
    } else if (type.kind == avro::Kind::kRecord) {
      Members(type.fields, column->fields(), path);
    } else if (type.kind == avro::Kind::kArray) {
      Value(*type.members[0], column->field(0)->type(), path);
    } else if (type.kind == avro::Kind::kMap) {
      Value(*type.members[0], column->field(0)->type()->field(1)->type(), path);
    }
  }

  void Union(const avro::Type& type, const TypePtr& column, const std::string& path) {
    const auto is_branch = [&](const auto& member) {
      return type.FindBranch(member->name()).has_value();
    };
    if (type.is_wide_union() && column->id() == Type::STRUCT &&
        std::ranges::all_of(column->fields(), is_branch)) {
      for (const auto& member : column->fields()) {
        Value(*type.members[*type.FindBranch(member->name())], member->type(),
              avro::PathTo(path, member->name()));
      }
      return;
    }
    const auto taker = std::ranges::find_if(type.members, [&](const avro::Type* branch) {
      return branch->kind != avro::Kind::kNull && (!type.is_wide_union() || Holds(*branch, column));
    });
    if (taker != type.members.end()) Value(**taker, column, path);
  }

  void Member(const protobuf::Field& field, const TypePtr& column, const std::string& path) {
    if (field.message == nullptr || column->num_fields() == 0) return;
    const auto& fields = field.message->fields;
    const TypePtr& value = field.repeated ? column->field(0)->type() : column;
    if (field.is_map) {
      Member(fields[1], value->field(1)->type(), path);
    } else if (value->id() == Type::STRUCT) {
      Members(fields, value->fields(), path);
    } else if (HasItems(*value)) {
      Member(fields[0], value, path);
    }
  }
};

}  // namespace

std::optional<int> ColumnForField(const std::string& field, const arrow::FieldVector& columns) {
  auto found = std::ranges::find(columns, field, &arrow::Field::name);
  if (found == columns.end()) {
    found = std::ranges::find(columns, Lower(field),
                              [](const auto& column) { return Lower(column->name()); });
  }
  if (found == columns.end()) return std::nullopt;
  return static_cast<int>(found - columns.begin());
}

arrow::Result<std::vector<std::string>> LeftOut(SchemaFormat format, const SchemaText& schema,
                                                const MessageChoice& message,
                                                const arrow::Schema& rows) {
  Finder finder;
  if (format == SchemaFormat::kProtobuf) {
    ARROW_ASSIGN_OR_RAISE(const auto types, protobuf::ParseTypes(schema, message));
    finder.Members(types->root().fields, rows.fields(), "");
    return finder.paths;
  }
  ARROW_ASSIGN_OR_RAISE(const auto parsed, avro::Parse(schema));
  // What is not a record takes the only column, whatever its name.
  const std::vector<avro::Field> whole = {
      {.name = rows.num_fields() == 1 ? rows.field(0)->name() : "value", .type = parsed->root}};
  finder.Members(parsed->is_record() ? parsed->root->fields : whole, rows.fields(), "");
  return finder.paths;
}

}  // namespace tailrace
