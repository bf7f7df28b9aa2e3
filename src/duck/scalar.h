#pragma once

#include <memory>
#include <string_view>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "duck/query.h"

namespace tailrace::duck {

/// One SQL expression, prepared for batches of one schema. Thread-safe. It is not vetted: pass a
/// user's text through `CheckScalar` first.
class Scalar {
 public:
  /// `cast_to` is a SQL type, or empty. A failure is a configuration fault.
  static arrow::Result<Scalar> Make(std::string_view expression,
                                    const std::shared_ptr<arrow::Schema>& input,
                                    std::string_view cast_to = {});

  const std::shared_ptr<arrow::DataType>& type() const { return type_.type; }
  bool is_hugeint() const { return type_.hugeint; }

  /// One value for each row.
  arrow::Result<std::shared_ptr<arrow::Array>> Evaluate(const arrow::RecordBatch& batch) const;

 private:
  std::shared_ptr<Query> query_;
  ResultType type_;
};

/// A query for the rows that `WHERE condition` keeps. A failure is a configuration fault.
arrow::Result<std::shared_ptr<Query>> Where(std::string_view condition,
                                            const std::shared_ptr<arrow::Schema>& input);

}  // namespace tailrace::duck
