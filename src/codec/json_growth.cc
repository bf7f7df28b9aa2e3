#include "codec/json_growth.h"

#include <algorithm>
#include <set>

#include <arrow/extension/json.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>

#include "base/text.h"
#include "base/time_text.h"
#include "record/types.h"

namespace tailrace {
namespace {

using FieldPtr = std::shared_ptr<arrow::Field>;
using TypePtr = std::shared_ptr<arrow::DataType>;

constexpr std::string_view kGuessTag = "tailrace.guess";
constexpr std::string_view kExactTag = "tailrace.exact";

FieldPtr GuessOf(std::string name, TypePtr type) {
  return WithTag(*arrow::field(std::move(name), std::move(type)), kGuessTag, "true");
}

JsonNumber NumberOf(JsonValue value) {
  JsonNumber number{};
  ScanAnyNumber(value.text, number);
  return number;
}

TypePtr TypeFor(const JsonNumber& number) {
  if (!number.integer) return arrow::float64();
  const auto whole = Scale(number, 0);
  const bool fits = whole && whole->value == static_cast<int64_t>(whole->value);
  return fits ? arrow::int64() : arrow::decimal128(38, 0);
}

TypePtr TypeFor(JsonValue value, bool nested) {
  switch (value.kind) {
    case JsonValue::Kind::kText: {
      const auto time = ParseTimestamp(value.text);
      return time ? arrow::timestamp(arrow::TimeUnit::MICRO, time->zoned ? "UTC" : "")
                  : arrow::utf8();
    }
    case JsonValue::Kind::kNumber:
      return TypeFor(NumberOf(value));
    case JsonValue::Kind::kBoolean:
      return arrow::boolean();
    case JsonValue::Kind::kObject:
      return nested ? arrow::struct_({}) : arrow::extension::json();
    default:
      return nested ? arrow::list(GuessOf("item", arrow::null())) : arrow::extension::json();
  }
}

TypePtr GrownType(const arrow::Field& field, JsonValue value, bool is_item, bool nested) {
  const arrow::DataType& type = *field.type();
  if (arrow::is_integer(type.id()) && value.kind == JsonValue::Kind::kNumber) {
    const JsonNumber number = NumberOf(value);
    if (number.integer) {
      return type.id() == arrow::Type::UINT64 ? arrow::decimal128(38, 0) : TypeFor(number);
    }
    if (TagOf(field, kExactTag).empty()) return arrow::float64();
  }
  if (!IsGuess(field)) return nullptr;
  if (type.id() == arrow::Type::NA) return TypeFor(value, nested);
  const bool scalar = value.kind < JsonValue::Kind::kObject;
  if (type.id() == arrow::Type::TIMESTAMP && scalar) return arrow::utf8();
  // A record whose own array is mixed would otherwise never get a column.
  return is_item ? arrow::extension::json() : nullptr;
}

FieldPtr WithChildFields(const arrow::Field& field, arrow::FieldVector children) {
  return field.WithType(field.type()->id() == arrow::Type::LIST ? arrow::list(children[0])
                                                                : arrow::struct_(children));
}

bool Grows(const arrow::DataType& type) {
  return type.id() == arrow::Type::STRUCT || type.id() == arrow::Type::LIST;
}

void Apply(std::span<const int> path, const FieldPtr& changed, arrow::FieldVector& fields) {
  const int index = path[0];
  if (index < 0) {
    const auto lower_name = [](const FieldPtr& field) { return Lower(field->name()); };
    if (!std::ranges::contains(fields, lower_name(changed), lower_name)) fields.push_back(changed);
  } else if (path.size() == 1) {
    fields[index] = changed;
  } else if (Grows(*fields[index]->type())) {  // An earlier change may have made it JSON.
    arrow::FieldVector children = fields[index]->type()->fields();
    Apply(path.subspan(1), changed, children);
    fields[index] = WithChildFields(*fields[index], std::move(children));
  }
}

}  // namespace

bool CanNameColumn(std::string_view name) {
  constexpr size_t kMaxNameBytes = 255;
  return !name.empty() && name.size() <= kMaxNameBytes && !name.contains('\0') &&
         !Lower(name).starts_with("_ducklake_internal_");
}

int CountColumns(const arrow::FieldVector& fields) {
  int count = 0;
  for (const FieldPtr& field : fields) {
    const bool is_list = field->type()->id() == arrow::Type::LIST;
    count += CountColumns(field->type()->fields()) + (is_list ? 0 : 1);
  }
  return count;
}

bool IsGuess(const arrow::Field& field) { return !TagOf(field, kGuessTag).empty(); }

FieldPtr Guess(std::string name, JsonValue value, bool nested) {
  return GuessOf(std::move(name), TypeFor(value, nested));
}

FieldPtr WidenFor(const arrow::Field& field, JsonValue value, bool is_item, bool nested) {
  const TypePtr wider = GrownType(field, value, is_item, nested);
  return wider && !wider->Equals(field.type()) ? field.WithType(wider) : nullptr;
}

FieldPtr GuardExactness(const arrow::Field& field, const JsonNumber& number) {
  if (!arrow::is_integer(field.type()->id())) return nullptr;
  const auto whole = Scale(number, 0);
  if (!whole || static_cast<Int128>(static_cast<double>(whole->value)) == whole->value ||
      !TagOf(field, kExactTag).empty()) {
    return nullptr;
  }
  return WithTag(field, kExactTag, "true");
}

void ApplyChanges(std::span<const ColumnChange> changes, arrow::FieldVector& fields) {
  std::set<std::vector<int>> replaced;
  for (const ColumnChange& change : changes) {
    if (change.path.back() < 0 || replaced.insert(change.path).second) {
      Apply(change.path, change.field, fields);
    }
  }
}

arrow::FieldVector SettleGuesses(arrow::FieldVector fields) {
  for (FieldPtr& field : fields) {
    if (Grows(*field->type())) {
      const arrow::FieldVector& children = field->type()->fields();
      const bool empty = children.empty() || children[0]->type()->id() == arrow::Type::NA;
      field = empty && IsGuess(*field) ? field->WithType(arrow::extension::json())
                                       : WithChildFields(*field, SettleGuesses(children));
    }
    field = WithTag(*WithTag(*field, kGuessTag, ""), kExactTag, "");
  }
  return fields;
}

}  // namespace tailrace
