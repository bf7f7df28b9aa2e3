#include "lake/schema_plan.h"

#include <arrow/type.h>
#include <arrow/type_traits.h>

#include "codec/conform.h"
#include "lake/stored_type.h"
#include "record/types.h"

namespace tailrace::lake {
namespace {

const TypePtr& WidestInteger() {
  static const TypePtr type = arrow::decimal128(38, 0);
  return type;
}

bool IsWhole(const arrow::DataType& type) {
  return arrow::is_integer(type.id()) ||
         (type.id() == arrow::Type::DECIMAL128 &&
          static_cast<const arrow::Decimal128Type&>(type).scale() == 0);
}

/// A type that holds both, perhaps `have` itself, or null if DuckDB could not safely change to one.
TypePtr Promote(const TypePtr& have, const TypePtr& need) {
  if (have->Equals(need)) return have;
  const bool integer = arrow::is_integer(have->id());
  if (integer && arrow::is_integer(need->id())) return Widen(arrow::field("", have), need)->type();
  if (integer || have->Equals(WidestInteger())) {
    if (IsWhole(*need)) return WidestInteger();
    if (arrow::is_floating(need->id())) return arrow::float64();
  }
  if (!arrow::is_floating(have->id())) return nullptr;
  if (arrow::is_floating(need->id())) return arrow::float64();
  return IsWhole(*need) ? have : nullptr;
}

class SchemaPlanner {
 public:
  SchemaPlanner(FixedTypes& fixed, std::vector<int64_t>& rewritten)
      : fixed_(fixed), rewritten_(rewritten) {}

  /// Makes the column of `need`'s name fit it, or adds it.
  void Include(Columns& columns, Column need) {
    if (const Column* found = FindColumn(columns, need.name)) {
      Fit(columns[found - columns.data()], need);
    } else {
      columns.push_back(std::move(need));
    }
  }

 private:
  void Fit(Column& have, const Column& need) {
    if (have.id == 0 || fixed_.contains(have.id)) return;
    if (!have.is_leaf() && have.type == need.type) {
      for (size_t index = 0; index < need.children.size(); ++index) {
        if (have.type == "struct") {
          Include(have.children, need.children[index]);
        } else {
          Fit(have.children[index], need.children[index]);
        }
      }
      return;
    }
    const TypePtr type = ArrowType(have);
    const TypePtr wider = Promote(type, ArrowType(need));
    if (!wider) {
      fixed_[have.id] = "the table's column is " + TypeText(have) +
                        ", which cannot widen to that. Cast the value, or write to a new table";
    } else if (!wider->Equals(type)) {
      have.type = NewColumn("", *wider).type;
      if (wider->id() == arrow::Type::DOUBLE) rewritten_.push_back(have.id);
    }
  }

  FixedTypes& fixed_;
  std::vector<int64_t>& rewritten_;
};

}  // namespace

SchemaPlan PlanSchema(const Columns& columns, const arrow::Schema& proposed, FixedTypes& fixed) {
  SchemaPlan plan{columns};
  SchemaPlanner planner(fixed, plan.rewritten);
  for (const auto& field : proposed.fields()) {
    const TypePtr type = StoredType(*field).ValueOr(nullptr);
    if (!type || MarksAbsence(*field)) continue;
    if (plan.columns.size() >= kMaxColumns && !FindColumn(plan.columns, field->name())) continue;
    Column need = NewColumn(field->name(), *type);
    // The rows that a table already has are null in a new column.
    need.nullable = field->nullable() || !columns.empty();
    planner.Include(plan.columns, std::move(need));
  }
  return plan;
}

}  // namespace tailrace::lake
