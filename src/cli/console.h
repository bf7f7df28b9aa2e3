#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <arrow/status.h>

#include "base/count.h"

namespace tailrace::cli {

/// Writes results to standard output. A reader that has gone, as in `| head`, is no failure.
arrow::Status Print(std::string_view text);
bool ReaderHasGone();

/// Prints valid JSON as one line. Characters that could steer a terminal become `\u` escapes.
arrow::Status PrintJson(std::string_view json);
void AppendJsonLine(std::string_view json, std::string& out);

/// `text` as a JSON string, made printable first if it is not UTF-8.
std::string JsonString(std::string_view text);

}  // namespace tailrace::cli
