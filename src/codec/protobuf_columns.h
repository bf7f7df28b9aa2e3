#pragma once

#include <string>
#include <string_view>

#include "codec/wire_schema.h"

namespace tailrace {

/// As `DeriveProtobufSchema`, for the version after `earlier`. At every depth a name keeps its
/// number, and a new name gets one that no field has had.
arrow::Result<std::string> DeriveNextProtobufSchema(const arrow::Schema& rows,
                                                    std::string_view name,
                                                    const SchemaText& earlier);

}  // namespace tailrace
