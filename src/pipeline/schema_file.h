#pragma once

#include <string>

#include <arrow/result.h>

#include "tailrace/registry/schema_text.h"

namespace tailrace {

/// With the files that a `.proto` file imports, which are looked for from its folder and then from
/// each folder above. A failure is a configuration fault.
arrow::Result<SchemaText> ReadSchemaFile(const std::string& path, SchemaFormat format);

}  // namespace tailrace
