#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "lake/catalog.h"
#include "lake/schema_plan.h"
#include "lake/table.h"

namespace tailrace::lake {

/// A column of a larger table does not widen to `double`, since that rewrites the table.
inline constexpr int64_t kMaxRewriteBytes = int64_t{1} << 30;

/// Vets the table that was found, or its absence, before anything is changed.
using TableCheck = std::function<arrow::Status(Transaction&, const std::optional<Table>&)>;

struct Evolved {
  /// Unset if there is no table and nothing to make one of.
  std::optional<Table> table;
  FileOptions options;
};

/// Creates or alters the table `name` as `PlanSchema` says, in a transaction of its own. Unless
/// `partition_by` is empty, a new table gets that partitioning, and an old one must have it.
arrow::Result<Evolved> Evolve(Catalog& catalog, const std::string& name,
                              const arrow::Schema& proposed, const TableCheck& check,
                              FixedTypes& fixed, const std::vector<std::string>& partition_by = {},
                              int64_t max_rewrite_bytes = kMaxRewriteBytes);

/// The configuration fault that `Evolve` would find in `partition_by`, if the table exists.
arrow::Status CheckPartitionedAs(Lake& lake, const std::string& name,
                                 const std::vector<std::string>& partition_by);

}  // namespace tailrace::lake
