#pragma once

#include <algorithm>
#include <memory>
#include <string>

#include <arrow/extension/json.h>
#include <arrow/type.h>

#include "tailrace/record/metadata.h"

namespace tailrace {

/// `fields`, ending in `_rescued` if they have that column or it is `needed`.
inline arrow::FieldVector WithRescuedLast(arrow::FieldVector fields, bool needed) {
  const auto rescued = std::ranges::find(fields, kRescuedColumn, &arrow::Field::name);
  if (rescued != fields.end()) {
    std::rotate(rescued, rescued + 1, fields.end());
  } else if (needed) {
    fields.push_back(arrow::field(std::string(kRescuedColumn), arrow::extension::json()));
  }
  return fields;
}

}  // namespace tailrace
