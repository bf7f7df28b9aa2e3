#include "duck/scalar.h"

#include <string>

#include <arrow/record_batch.h>
#include <fmt/format.h>

#include "duck/evaluate.h"
#include "tailrace/base/status.h"

namespace tailrace::duck {
namespace {

std::string FromInput(const arrow::Schema& input) {
  // First, so that no field can take its name.
  std::vector<InputColumn> columns = {{kRowField, std::string(kRowColumn)}};
  columns.append_range(AllColumns(input));
  // Under the same reserved name, so that the row cannot be read as a struct.
  return fmt::format("FROM ({}) {}", SelectInput(0, columns), QuoteName(kRowColumn));
}

}  // namespace

arrow::Result<Scalar> Scalar::Make(std::string_view expression,
                                   const std::shared_ptr<arrow::Schema>& input,
                                   std::string_view cast_to) {
  const std::string start = FromInput(*input) + (cast_to.empty() ? " SELECT (" : " SELECT CAST((");
  // The line break ends a trailing comment.
  const std::string sql =
      fmt::format("{}{}\n){}, {}", start, expression,
                  cast_to.empty() ? "" : fmt::format(" AS {})", cast_to), QuoteName(kRowColumn));
  ARROW_ASSIGN_OR_RAISE(const auto columns, Describe(sql, {input}, {expression, start.size()}));
  if (columns.size() != 2) return ConfigFault("the expression must give exactly one column");
  Scalar scalar;
  scalar.type_ = columns[0].type;
  ARROW_ASSIGN_OR_RAISE(scalar.query_, Query::Make(sql, {input}, columns, {0}));
  return scalar;
}

arrow::Result<std::shared_ptr<arrow::Array>> Scalar::Evaluate(
    const arrow::RecordBatch& batch) const {
  ARROW_ASSIGN_OR_RAISE(const Query::Output output, query_->Run(batch));
  if (std::ssize(output.rows) != batch.num_rows()) {
    return ConfigFault("the expression must give exactly one value for each row");
  }
  return output.columns[0];
}

arrow::Result<std::shared_ptr<Query>> Where(std::string_view condition,
                                            const std::shared_ptr<arrow::Schema>& input) {
  const std::string start =
      fmt::format("SELECT {} {} WHERE (", QuoteName(kRowColumn), FromInput(*input));
  const std::string sql = fmt::format("{}{}\n)", start, condition);
  ARROW_ASSIGN_OR_RAISE(const auto columns, Describe(sql, {input}, {condition, start.size()}));
  return Query::Make(sql, {input}, columns, {});
}

}  // namespace tailrace::duck
