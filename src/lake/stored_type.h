#pragma once

#include <string_view>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "lake/column.h"

namespace tailrace::lake {

/// A table's columns at the top level. The catalog databases cannot hold many more.
inline constexpr size_t kMaxColumns = 1500;
inline constexpr int kMaxNesting = 32;

/// The type in which a table keeps a field, or null for one that only ever holds null. A failure is
/// a configuration fault that says what is wrong with its name or type.
arrow::Result<TypePtr> StoredType(const arrow::Field& field);

/// Whether `field` says where another was absent, and so is no column itself.
bool MarksAbsence(const arrow::Field& field);

/// A configuration fault, naming the column, unless a table can hold rows of `schema`.
arrow::Status CheckFields(const arrow::Schema& schema);

/// A configuration fault unless a table or column can have this name.
arrow::Status CheckName(std::string_view name);

}  // namespace tailrace::lake
