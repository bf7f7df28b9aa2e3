#include "ops/bound_formula.h"

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <arrow/array/util.h>
#include <arrow/compute/cast.h>
#include <arrow/compute/exec.h>
#include <arrow/record_batch.h>
#include <fmt/format.h>

#include "duck/row_local.h"
#include "duck/scalar.h"
#include "ops/plan_cache.h"
#include "record/types.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

namespace cp = arrow::compute;

using SchemaPtr = std::shared_ptr<arrow::Schema>;
using TypePtr = std::shared_ptr<arrow::DataType>;
using Evaluated = arrow::Result<std::shared_ptr<arrow::Array>>;

arrow::Result<BoundFormula> BindDefinition(const std::string& sql, const SchemaPtr& input) {
  ARROW_RETURN_NOT_OK(duck::CheckScalar(sql));
  ARROW_ASSIGN_OR_RAISE(const auto scalar, duck::Scalar::Make(sql, input));
  return BoundFormula{scalar.type(),
                      [scalar](const arrow::RecordBatch& batch) { return scalar.Evaluate(batch); }};
}

arrow::Result<BoundFormula> BindDefinition(const cp::Expression& expression,
                                           const SchemaPtr& input) {
  ARROW_ASSIGN_OR_RAISE(const cp::Expression bound, expression.Bind(*input));
  if (!bound.IsScalarExpression()) {
    return ConfigFault(expression.ToString() + " does not compute each row on its own");
  }
  std::vector<int> fields;
  for (const arrow::FieldRef& reference : cp::FieldsInExpression(bound)) {
    ARROW_ASSIGN_OR_RAISE(const arrow::FieldPath path, reference.FindOne(*input));
    fields.push_back(path[0]);
  }
  const auto evaluate = [bound, fields](const arrow::RecordBatch& batch) -> Evaluated {
    cp::ExecBatch arguments;
    arguments.length = batch.num_rows();
    arguments.values.resize(batch.num_columns());
    for (const int field : fields) arguments.values[field] = batch.column_data(field);
    ARROW_ASSIGN_OR_RAISE(const arrow::Datum values, cp::ExecuteScalarExpression(bound, arguments));
    if (values.is_scalar()) return arrow::MakeArrayFromScalar(*values.scalar(), batch.num_rows());
    return values.make_array();
  };
  return BoundFormula{bound.type()->GetSharedPtr(), evaluate};
}

arrow::Result<BoundFormula> BindDefinition(const Formula::Callback& callback, const SchemaPtr&) {
  if (!callback) return ConfigFault("the callback is empty");
  const auto evaluate = [callback](const arrow::RecordBatch& batch) -> Evaluated {
    ARROW_ASSIGN_OR_RAISE(auto values, Catching([&] { return callback(batch); }));
    if (!values || values->length() != batch.num_rows()) {
      return ConfigFault(fmt::format("a callback returned {} values for {} rows",
                                     values ? values->length() : 0, batch.num_rows()));
    }
    return values;
  };
  return BoundFormula{nullptr, evaluate};
}

SchemaPtr OneColumn(const TypePtr& type) { return arrow::schema({arrow::field("value", type)}); }

// The casts that Arrow lacks or gets wrong, as expressions over `value`.
std::optional<std::string_view> CastInSql(const arrow::DataType& from, const arrow::DataType& to) {
  // It has no text for nested values or for bytes that are not UTF-8, and misreads a UUID's.
  if (to.id() == arrow::Type::STRING && !arrow::is_string(from.storage_id())) {
    return arrow::is_binary(from.id()) ? "coalesce(try(decode(value)), value::VARCHAR)"
                                       : "value::VARCHAR";
  }
  // It would call any text JSON.
  if (IsJson(to) && !IsJson(from)) return "value::JSON";
  // It would turn a large number into infinity.
  if (to.id() == arrow::Type::FLOAT && from.id() == arrow::Type::DOUBLE) return "value::FLOAT";
  return std::nullopt;
}

// Plans the cast of the one column of `input`.
arrow::Result<Formula::Callback> PlanCast(const SchemaPtr& input, const TypePtr& to) {
  const TypePtr& from = input->field(0)->type();
  if (const auto sql = CastInSql(*from, *to)) {
    ARROW_ASSIGN_OR_RAISE(const auto cast, duck::Scalar::Make(*sql, input));
    return [cast](const arrow::RecordBatch& batch) { return cast.Evaluate(batch); };
  }
  if (!from->Equals(*to) && !cp::CanCast(*from, *to)) {
    return ConfigFault(
        fmt::format("{} cannot be cast to {}", SqlTypeName(*from), SqlTypeName(*to)));
  }
  return [to](const arrow::RecordBatch& batch) { return cp::Cast(*batch.column(0), to); };
}

arrow::Result<BoundFormula> WithCast(const TypePtr& type, BoundFormula formula) {
  const auto casts = std::make_shared<PlanCache<Formula::Callback>>(
      [type](const SchemaPtr& input) { return PlanCast(input, type); });
  if (formula.type) ARROW_RETURN_NOT_OK(casts->For(OneColumn(formula.type)));
  const auto evaluate =
      [casts, inner = std::move(formula.evaluate)](const arrow::RecordBatch& batch) -> Evaluated {
    ARROW_ASSIGN_OR_RAISE(const auto values, inner(batch));
    const SchemaPtr schema = OneColumn(values->type());
    ARROW_ASSIGN_OR_RAISE(const auto cast, casts->For(schema));
    return (*cast)(*arrow::RecordBatch::Make(schema, values->length(), {values}));
  };
  return BoundFormula{type, evaluate};
}

}  // namespace

arrow::Result<BoundFormula> Bind(const Formula& formula, const SchemaPtr& input,
                                 const TypePtr& type) {
  EnsureKernels();
  ARROW_ASSIGN_OR_RAISE(
      BoundFormula bound,
      std::visit([&](const auto& definition) { return BindDefinition(definition, input); },
                 formula.definition()));
  if (!type || (bound.type && bound.type->Equals(*type))) return bound;
  return WithCast(type, std::move(bound));
}

}  // namespace tailrace
