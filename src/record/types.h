#pragma once

#include <memory>
#include <string>
#include <string_view>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

namespace tailrace {

bool IsJson(const arrow::DataType& type);
bool IsUuid(const arrow::DataType& type);

/// A name as `ParseColumn` reads it: in double quotes unless it is one word.
std::string SqlName(const std::string& name);

/// A type as DuckDB spells it, in lower case: `bigint`, `struct(a varchar[])`. Arrow's own name for
/// one that DuckDB lacks.
std::string SqlTypeName(const arrow::DataType& type);

/// Parses a declaration as in DuckDB: `id bigint not null`, `"my tags" map(varchar, int[])`.
/// A failure is a configuration fault.
arrow::Result<std::shared_ptr<arrow::Field>> ParseColumn(std::string_view declaration);

/// The value of a field's tag, or "".
std::string TagOf(const arrow::Field& field, std::string_view tag);
/// An empty value removes the tag.
std::shared_ptr<arrow::Field> WithTag(const arrow::Field& field, std::string_view tag,
                                      std::string_view value);

/// Registers Arrow's compute kernels. Call it before the first use of one; repeats are free.
void EnsureKernels();

}  // namespace tailrace
