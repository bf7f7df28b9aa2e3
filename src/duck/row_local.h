#pragma once

// Whether SQL gives the same result for a row whatever rows come with it. Each check admits only
// what it knows, and needs no schema. A failure is a configuration fault that names the construct.

#include <string_view>

#include <arrow/result.h>

#include "duck/syntax.h"

namespace tailrace::duck {

/// `text` is one expression that gives one value for each row.
arrow::Status CheckScalar(std::string_view text);

/// Whether `expression` itself calls an aggregate function, without OVER.
arrow::Result<bool> IsAggregate(const Tree& expression);

/// `expressions`, which are evaluated on a stream's rows, may give several values for each.
arrow::Status CheckRowLocal(const Tree& expressions, UserText user);

/// `table`, in a FROM clause, reads only constants and the current row. It may aggregate those.
arrow::Status CheckStreamless(const Tree& table, UserText user);

/// Refuses `construct`, found at `tree`, because it needs other records than the current one.
arrow::Status CannotStream(const Tree& tree, std::string_view construct, UserText user);

}  // namespace tailrace::duck
