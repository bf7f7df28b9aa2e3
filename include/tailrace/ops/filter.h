#pragma once

#include <memory>

#include "tailrace/ops/formula.h"
#include "tailrace/ops/operator.h"

namespace tailrace {

/// Keeps, in order, the rows for which `predicate` is true; false and null drop a row. Forwards one
/// batch for each that it is given, even an empty one.
///
///     topology.AddOperator("large", Filter("amount > 100 AND country = 'NZ'"), orders);
std::shared_ptr<Operator> Filter(Formula predicate);

}  // namespace tailrace
