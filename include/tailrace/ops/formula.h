#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <variant>

#include <arrow/compute/expression.h>
#include <arrow/result.h>
#include <arrow/type_fwd.h>

namespace tailrace {

/// A way to compute one value for each row of a batch. It sees the metadata columns too.
///
///     Formula sql = "qty * price";
///     Formula kernels = cp::call("multiply_checked", {cp::field_ref("qty"), cp::literal(2)});
///     Formula code = [](const arrow::RecordBatch& batch) { return batch.column(0); };
class Formula {
 public:
  /// Returns an array as long as the batch. Several threads may call it at once, and it may be
  /// called again on parts of a batch on which it failed or threw.
  using Callback =
      std::function<arrow::Result<std::shared_ptr<arrow::Array>>(const arrow::RecordBatch&)>;
  using Definition = std::variant<std::string, arrow::compute::Expression, Callback>;

  /// One scalar expression in DuckDB's dialect, with DuckDB's results.
  Formula(std::string sql) : definition_(std::move(sql)) {}
  Formula(const char* sql) : Formula(std::string(sql)) {}
  /// Arrow's kernels, with Arrow's results: they differ from SQL's on `7 / 2`, rounding and NaN.
  Formula(arrow::compute::Expression expression) : definition_(std::move(expression)) {}
  template <std::invocable<const arrow::RecordBatch&> Function>
  Formula(Function callback) : definition_(Callback(std::move(callback))) {}

  const Definition& definition() const { return definition_; }

 private:
  Definition definition_;
};

}  // namespace tailrace
