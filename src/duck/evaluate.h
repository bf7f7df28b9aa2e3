#pragma once

#include <memory>
#include <string>
#include <string_view>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

namespace tailrace::duck {

/// A name, or a string, as SQL that can mean nothing else.
std::string QuoteName(std::string_view name);
std::string QuoteText(std::string_view text);

/// Evaluates one scalar SQL expression on each row of `input`, which may have no columns, and casts
/// the result to `type`. For occasional use: each call prepares a statement. Thread-safe.
arrow::Result<std::shared_ptr<arrow::Array>> Evaluate(
    std::string_view expression, const std::shared_ptr<arrow::RecordBatch>& input,
    const std::shared_ptr<arrow::DataType>& type);

}  // namespace tailrace::duck
