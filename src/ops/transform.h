#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "ops/plan_cache.h"
#include "tailrace/ops/operator.h"

namespace tailrace {

/// A step without state, planned for one input schema.
struct Transform {
  /// Null if only running can tell.
  std::shared_ptr<arrow::Schema> output;
  /// Thread-safe.
  std::function<arrow::Result<std::shared_ptr<arrow::RecordBatch>>(
      const std::shared_ptr<arrow::RecordBatch>&)>
      apply;
  /// As `Operator::CopiedFrom` gives it, by output column.
  std::map<std::string, std::string> copied_from;
};

/// The `copied_from` of a step that leaves its columns as they are.
std::map<std::string, std::string> CopiesOfAll(const arrow::Schema& schema);

/// A concurrent operator that plans once for each input schema, for all partitions together. A
/// failure to plan is a configuration fault.
std::shared_ptr<Operator> MakeTransformOperator(PlanCache<Transform>::Planner planner);

}  // namespace tailrace
