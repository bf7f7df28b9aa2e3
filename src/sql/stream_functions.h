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

/// Makes a FROM item read `stream`, under the aliases that it has.
void ReadInstead(duck::Tree& table, const Stream& stream);

/// Makes it read the call's rows, each with the bounds of a window that holds it.
arrow::Status AddBounds(Planner& planner, const WindowCall& call, duck::Tree& table);

/// Replaces a FROM item for which `duck::IsStreamFunction` holds.
arrow::Status LowerStreamFunction(Planner& planner, duck::Tree& table);

/// Refuses to keep state over `input` if its rows replace one another.
arrow::Status CheckAppendOnly(const Planner& planner, const Stream& input, const duck::Tree& place,
                              std::string_view what);

}  // namespace tailrace::sql
