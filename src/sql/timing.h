#pragma once

// What a query's columns and conditions say about its rows' event times.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "sql/planner.h"

namespace tailrace::sql {

/// The parts of a condition that AND joins, with each BETWEEN as two. None for a null tree.
std::vector<duck::Tree> Conjuncts(const duck::Tree& condition);
/// The reverse.
duck::Tree AllOf(const std::vector<duck::Tree>& conditions);

/// `left - right` is below, at or above zero, as far as each is allowed.
struct Comparison {
  bool below, equal, above;
};
/// Nothing unless `condition` is one of `<`, `<=`, `=`, `>=` and `>`.
std::optional<Comparison> ComparisonOf(const duck::Tree& condition);

/// A column that follows the event time.
struct TimeColumn {
  /// How far it may be behind. It is never ahead.
  int64_t lag_us = 0;
  /// Of a number that is added to it; 0 for a timestamp.
  double unit_us = 0;
  /// Whether it is a timestamp that equals the event time in every row.
  bool exact = false;
};
std::optional<TimeColumn> TimeColumnOf(const Planner& planner, const Stream& stream,
                                       const std::string& column);

/// How long after the left row's event time the right row's can be.
struct TimeLimits {
  std::optional<int64_t> least_us;
  std::optional<int64_t> most_us;

  /// Narrows the limits if `condition` compares a time of each side, give or take constants.
  /// Returns whether they then say all that it does. Its columns have unqualified names.
  arrow::Result<bool> Learn(const Planner& planner, const duck::Tree& condition, const Stream& left,
                            const Stream& right);
};

inline bool IsTumbling(const Window& window) { return window.kind == Window::Kind::kTumble; }

/// Whether the window that `column` bounds had closed when its rows were emitted. They then have
/// the time just before its end.
bool IsClosed(const Planner& planner, const Stream& stream, const std::string& column);

/// What later parts of a query need to know of a stateful node's output, by column.
struct OutputTiming {
  std::map<std::string, WindowBound> bounds;
  std::map<std::string, TimeColumn> times;
  /// All its input is of closed windows, so it has nothing to wait for.
  bool closed = false;
  /// It emits a window's rows when that closes, whatever its input.
  bool closes = false;
  /// What else the node's state depends on.
  std::string fingerprint;
};
StatefulOperator WithTiming(StatefulOperator op, OutputTiming timing);

}  // namespace tailrace::sql
