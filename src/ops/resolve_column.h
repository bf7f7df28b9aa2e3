#pragma once

#include <algorithm>
#include <string>

#include <arrow/result.h>
#include <arrow/type.h>

#include "base/text.h"
#include "tailrace/base/status.h"

namespace tailrace {

/// The index of the column called `name`, in that letter case or else in any.
inline arrow::Result<int> ResolveColumn(const arrow::Schema& schema, const std::string& name) {
  const std::vector<std::string> names = schema.field_names();
  auto found = std::ranges::find(names, name);
  if (found == names.end()) found = std::ranges::find(names, Lower(name), Lower);
  if (found != names.end()) return static_cast<int>(found - names.begin());
  return ConfigFault("the input has no column " + Quoted(name) + "." + DidYouMean(name, names));
}

}  // namespace tailrace
