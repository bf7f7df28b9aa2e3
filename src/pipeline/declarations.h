#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <arrow/type.h>

#include "record/types.h"

namespace tailrace {

/// As in `columns`: `id bigint not null`.
inline std::string Declaration(std::string_view name, const arrow::DataType& type,
                               bool nullable = true) {
  return SqlName(std::string(name)) + " " + SqlTypeName(type) + (nullable ? "" : " not null");
}

/// One for each field, under the name that `rename` gives it, if that is set.
inline std::vector<std::string> Declarations(
    const arrow::Schema& schema, std::string_view (*rename)(std::string_view) = nullptr) {
  std::vector<std::string> all;
  for (const auto& field : schema.fields()) {
    const std::string_view name = field->name();
    all.push_back(Declaration(rename ? rename(name) : name, *field->type(), field->nullable()));
  }
  return all;
}

}  // namespace tailrace
