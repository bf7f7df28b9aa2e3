#include "duck/evaluate.h"

#include <arrow/compute/cast.h>
#include <arrow/record_batch.h>

#include "duck/scalar.h"
#include "record/types.h"

namespace tailrace::duck {
namespace {

std::string Enclose(std::string_view text, char quote) {
  std::string quoted(1, quote);
  for (const char character : text) {
    if (character == quote) quoted += quote;
    quoted += character;
  }
  return quoted + quote;
}

}  // namespace

std::string QuoteName(std::string_view name) { return Enclose(name, '"'); }

std::string QuoteText(std::string_view text) {
  // A statement is a C string, so it cannot hold a NUL.
  if (!text.contains('\0')) return Enclose(text, '\'');
  std::string sql = "(";
  for (const char character : Enclose(text, '\'')) {
    sql += character == '\0' ? "' || chr(0) || '" : std::string(1, character);
  }
  return sql + ")";
}

arrow::Result<std::shared_ptr<arrow::Array>> Evaluate(
    std::string_view expression, const std::shared_ptr<arrow::RecordBatch>& input,
    const std::shared_ptr<arrow::DataType>& type) {
  ARROW_ASSIGN_OR_RAISE(const Scalar scalar,
                        Scalar::Make(expression, input->schema(), SqlTypeName(*type)));
  ARROW_ASSIGN_OR_RAISE(const auto values, scalar.Evaluate(*input));
  return arrow::compute::Cast(*values, type);
}

}  // namespace tailrace::duck
