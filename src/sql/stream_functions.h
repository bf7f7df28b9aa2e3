#pragma once

#include <arrow/result.h>

#include "sql/planner.h"

namespace tailrace::sql {

/// A call of `tumble`, `hop` or `session`.
struct WindowCall {
  Stream input;
  Window window;
};

/// Whether a FROM item is such a call.
bool IsWindowCall(const duck::Tree& table);

/// Plans the call's input, but adds nothing for the window itself.
arrow::Result<WindowCall> ReadWindowCall(Planner& planner, const duck::Tree& table);

/// Replaces a FROM item for which `duck::IsStreamFunction` holds.
arrow::Status LowerStreamFunction(Planner& planner, duck::Tree& table);

/// Refuses to keep state over `input` if its rows replace one another.
arrow::Status CheckAppendOnly(const Planner& planner, const Stream& input, const duck::Tree& place,
                              std::string_view what);

}  // namespace tailrace::sql
