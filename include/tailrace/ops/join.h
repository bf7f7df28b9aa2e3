#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tailrace/ops/formula.h"
#include "tailrace/ops/lookup_table.h"
#include "tailrace/ops/operator.h"
#include "tailrace/ops/window.h"

namespace tailrace {

enum class JoinKind : uint8_t {
  kInner,
  kLeft,  ///< A left row that matches nothing is given once, with nulls on the right.
};

/// Two values that must be equal. Each is a column's name, or else a SQL expression on its side.
/// Unlike types compare as in DuckDB, and a null equals nothing.
struct JoinKey {
  std::string left;
  std::string right;
};

/// The output has the left payload, the right payload, and the left row's metadata.
struct JoinOptions {
  JoinKind kind = JoinKind::kInner;
  std::vector<JoinKey> on;
  /// What else a pair must meet, in terms of the output's payload columns.
  std::optional<Formula> condition;
  /// Put before each column's name. Two columns of one name are a configuration fault.
  std::string left_prefix = "left_";
  std::string right_prefix = "right_";
  /// If not empty, the right side gives only these columns, each under the name that it maps to.
  std::map<std::string, std::string> right_names;
};

/// How long after the left row's event time the right row's may be. Both ends are included, and
/// either may be negative.
struct TimeBound {
  static TimeBound Within(std::chrono::microseconds distance) { return {-distance, distance}; }

  std::chrono::microseconds least{0};
  std::chrono::microseconds most{0};
};

/// Joins each row to the rows that `table` has at that moment. The stream is the left side, and
/// keeps its order. It needs no state or repartition. For two streams, see topology/join.h.
///
///     topology.AddOperator("named", LookupJoin(countries, {.on = {{"country", "code"}}}), orders);
std::shared_ptr<Operator> LookupJoin(std::shared_ptr<LookupTable> table, JoinOptions options);

}  // namespace tailrace
