#pragma once

#include <memory>
#include <optional>

#include <arrow/type_fwd.h>

#include "tailrace/ops/window.h"

namespace tailrace {

/// Says that a column is the start or end of a window in which the row's event time lies. Grouping
/// or joining by such a column can therefore end when the watermark reaches that window's end.
struct WindowBound {
  Window window;
  bool is_end = false;

  bool operator==(const WindowBound&) const = default;
};

/// The node that makes such a column tags its field. Null removes the tag.
std::shared_ptr<arrow::Field> WithWindowBound(const arrow::Field& field,
                                              const std::optional<WindowBound>& bound);
std::optional<WindowBound> WindowBoundOf(const arrow::Field& field);

/// `window_start` and `window_end`, tagged.
arrow::FieldVector WindowFields(const Window& window);

}  // namespace tailrace
