#pragma once

// What a query's columns and conditions say about its rows' event times.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type.h>

#include "sql/planner.h"

namespace tailrace::sql {

/// Nothing unless `constant` can be cast to an INTERVAL. One with months is a fault.
arrow::Result<std::optional<arrow::MonthDayNanoIntervalType::MonthDayNanos>> IntervalOf(
    const Planner& planner, const duck::Tree& constant);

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
