#pragma once

#include <memory>
#include <string>

#include <arrow/type_fwd.h>

#include "duck/syntax.h"

namespace tailrace::sql {

/// A view's query, admitted by `CheckStateless`.
struct ViewQuery {
  /// What the user wrote; empty if `tree` is not that.
  std::string sql;
  duck::Tree tree;
};

/// A source or view that a query reads.
struct Relation {
  std::string name;
  /// Metadata columns included.
  std::shared_ptr<arrow::Schema> schema;
};

}  // namespace tailrace::sql
