#pragma once

// The parts of a plan's fingerprint. Commits store it, so it may not follow a library's spelling.

#include <string>
#include <string_view>

#include <arrow/type_fwd.h>

namespace tailrace {

/// A type in the format strings of Arrow's C data interface, which its specification fixes.
std::string TypeMark(const arrow::DataType& type);

/// `text` without the double quotes around plain words, except in SQL strings. DuckDB prints them
/// around its keywords, of which each release has more.
std::string WithoutKeywordQuotes(std::string_view text);

}  // namespace tailrace
