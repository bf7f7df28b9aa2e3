#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codec/wire_schema.h"

namespace tailrace {

/// The column that a writer gives to a field: of exactly its name, or else in another letter case.
std::optional<int> ColumnForField(const std::string& field, const arrow::FieldVector& columns);

/// The paths, such as `home.zip`, of the columns and struct members that an Avro or Protobuf schema
/// has no field for. The schema must have given a writer for `rows`.
arrow::Result<std::vector<std::string>> LeftOut(SchemaFormat format, const SchemaText& schema,
                                                const MessageChoice& message,
                                                const arrow::Schema& rows);

}  // namespace tailrace
