#include "tailrace/ops/columns.h"

#include <algorithm>

#include <arrow/array/array_base.h>
#include <arrow/record_batch.h>
#include <fmt/format.h>

#include "base/text.h"
#include "ops/bound_formula.h"
#include "ops/transform.h"
#include "tailrace/base/status.h"
#include "tailrace/record/metadata.h"

namespace tailrace {
namespace {

using Batch = std::shared_ptr<arrow::RecordBatch>;
using SchemaPtr = std::shared_ptr<arrow::Schema>;

// An output column: one of the input's, or else computed.
struct Slot {
  std::string name;
  int input_index = -1;
  BoundFormula formula;
};

arrow::Result<Slot> PlanSlot(const Column& column, const SchemaPtr& input) {
  if (!column.formula) {
    const std::vector<int> found = input->GetAllFieldIndices(column.name);
    if (!found.empty()) return Slot{column.name, std::ranges::min(found)};
    return ConfigFault(fmt::format("the input has no column {}.{}", Quoted(column.name),
                                   DidYouMean(column.name, input->field_names())));
  }
  if (IsMetadataColumn(Lower(column.name))) {
    return ConfigFault(fmt::format(
        "{} is a metadata column, which cannot be computed. For a field of that name in the "
        "output, call the column {}.",
        Quoted(column.name), Quoted(PayloadColumn(column.name))));
  }
  auto formula = Bind(*column.formula, input, column.type);
  ARROW_RETURN_NOT_OK(At("column " + Quoted(column.name), formula.status()));
  return Slot{column.name, -1, std::move(*formula)};
}

void AddInputColumns(const arrow::Schema& input, bool metadata, std::vector<Slot>& slots) {
  for (int index = 0; index < input.num_fields(); ++index) {
    const std::string& name = input.field(index)->name();
    if (IsMetadataColumn(name) == metadata) slots.push_back({name, index});
  }
}

// Null if the type of a slot is unknown. `columns`, where given, supply the types.
SchemaPtr SchemaOf(const std::vector<Slot>& slots, const arrow::Schema& input,
                   const arrow::ArrayDataVector& columns = {}) {
  arrow::FieldVector fields;
  for (const Slot& slot : slots) {
    const auto& type = columns.empty() ? slot.formula.type : columns[fields.size()]->type;
    if (slot.input_index < 0 && !type) return nullptr;
    fields.push_back(slot.input_index < 0 ? arrow::field(slot.name, type)
                                          : input.field(slot.input_index));
  }
  return arrow::schema(std::move(fields), input.metadata());
}

Transform Project(std::vector<Slot> slots, const arrow::Schema& input) {
  AddInputColumns(input, /*metadata=*/true, slots);
  const SchemaPtr output = SchemaOf(slots, input);
  std::map<std::string, std::string> copies;
  for (const Slot& slot : slots) {
    if (slot.input_index >= 0) copies[slot.name] = slot.name;
  }
  return {output,
          [output, slots = std::move(slots)](const Batch& batch) -> arrow::Result<Batch> {
            arrow::ArrayDataVector columns;
            columns.reserve(slots.size());
            for (const Slot& slot : slots) {
              if (slot.input_index >= 0) {
                columns.push_back(batch->column_data(slot.input_index));
                continue;
              }
              const auto values = slot.formula.evaluate(*batch);
              if (!values.ok()) return At("column " + Quoted(slot.name), values.status());
              columns.push_back((*values)->data());
            }
            auto schema = output ? output : SchemaOf(slots, *batch->schema(), columns);
            return arrow::RecordBatch::Make(std::move(schema), batch->num_rows(),
                                            std::move(columns));
          },
          std::move(copies)};
}

arrow::Result<Transform> PlanSelect(const std::vector<Column>& columns, const SchemaPtr& input) {
  std::vector<Slot> slots;
  for (const Column& column : columns) {
    ARROW_ASSIGN_OR_RAISE(Slot slot, PlanSlot(column, input));
    if (IsMetadataColumn(slot.name)) continue;
    const auto earlier = std::ranges::find(slots, slot.name, &Slot::name);
    if (earlier == slots.end()) {
      slots.push_back(std::move(slot));
    } else if (earlier->input_index < 0 || slot.input_index < 0) {
      return ConfigFault("two different columns are called " + Quoted(slot.name));
    }
  }
  return Project(std::move(slots), *input);
}

arrow::Result<Transform> PlanWithColumns(const std::vector<Column>& columns,
                                         const SchemaPtr& input) {
  std::vector<Slot> slots;
  AddInputColumns(*input, /*metadata=*/false, slots);
  for (const Column& column : columns) {
    if (!column.formula) return ConfigFault("column " + Quoted(column.name) + " has no formula");
    ARROW_ASSIGN_OR_RAISE(Slot slot, PlanSlot(column, input));
    const auto replaced = std::ranges::find(slots, slot.name, &Slot::name);
    (replaced == slots.end() ? slots.emplace_back() : *replaced) = std::move(slot);
  }
  return Project(std::move(slots), *input);
}

}  // namespace

std::shared_ptr<Operator> Select(std::vector<Column> columns) {
  return MakeTransformOperator(std::bind_front(PlanSelect, std::move(columns)));
}

std::shared_ptr<Operator> WithColumns(std::vector<Column> columns) {
  return MakeTransformOperator(std::bind_front(PlanWithColumns, std::move(columns)));
}

}  // namespace tailrace
