#include "tailrace/ops/filter.h"

#include <string>
#include <utility>
#include <vector>

#include <arrow/array/array_primitive.h>
#include <arrow/record_batch.h>

#include "duck/row_local.h"
#include "duck/scalar.h"
#include "ops/bound_formula.h"
#include "ops/take.h"
#include "ops/transform.h"
#include "record/types.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

using Batch = std::shared_ptr<arrow::RecordBatch>;

arrow::Status CheckBoolean(const arrow::DataType& type) {
  if (type.id() == arrow::Type::BOOL) return arrow::Status::OK();
  return ConfigFault("a filter's predicate must be boolean, not " + SqlTypeName(type));
}

std::vector<int32_t> TrueRows(const arrow::BooleanArray& mask) {
  std::vector<int32_t> rows(mask.length());
  const bool no_nulls = mask.null_count() == 0;
  size_t kept = 0;
  // Without a branch, which would be mispredicted for every other row.
  for (int32_t row = 0; row < mask.length(); ++row) {
    rows[kept] = row;
    kept += static_cast<size_t>(mask.Value(row)) & (no_nulls || mask.IsValid(row));
  }
  rows.resize(kept);
  return rows;
}

// As a WHERE clause, so that `a AND b` does not evaluate b where a is false.
arrow::Result<Transform> PlanWhere(const std::string& sql,
                                   const std::shared_ptr<arrow::Schema>& input) {
  ARROW_RETURN_NOT_OK(duck::CheckScalar(sql));
  ARROW_ASSIGN_OR_RAISE(const auto query, duck::Where(sql, input));
  return Transform{input,
                   [query](const Batch& batch) -> arrow::Result<Batch> {
                     ARROW_ASSIGN_OR_RAISE(auto kept, query->Run(*batch));
                     return KeepRows(batch, std::move(kept.rows));
                   },
                   CopiesOfAll(*input)};
}

arrow::Result<Transform> PlanMask(const Formula& predicate,
                                  const std::shared_ptr<arrow::Schema>& input) {
  ARROW_ASSIGN_OR_RAISE(const BoundFormula bound, Bind(predicate, input));
  if (bound.type) ARROW_RETURN_NOT_OK(CheckBoolean(*bound.type));
  return Transform{input,
                   [bound](const Batch& batch) -> arrow::Result<Batch> {
                     ARROW_ASSIGN_OR_RAISE(const auto mask, bound.evaluate(*batch));
                     ARROW_RETURN_NOT_OK(CheckBoolean(*mask->type()));
                     return KeepRows(batch, TrueRows(arrow::BooleanArray(mask->data())));
                   },
                   CopiesOfAll(*input)};
}

}  // namespace

std::shared_ptr<Operator> Filter(Formula predicate) {
  return MakeTransformOperator([predicate = std::move(predicate)](const auto& input) {
    const auto* sql = std::get_if<std::string>(&predicate.definition());
    return sql ? PlanWhere(*sql, input) : PlanMask(predicate, input);
  });
}

}  // namespace tailrace
