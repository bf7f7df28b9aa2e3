#pragma once

#include <memory>
#include <string>
#include <string_view>

#include <arrow/result.h>

#include "tailrace/codec/codec.h"

namespace tailrace {

// Equal values give equal bytes, by the rules in docs/registry.md. For Avro and Protobuf keys, see
// `MakeSchemaEncoder`.

/// Writes each row as one JSON object.
std::shared_ptr<Encoder> MakeJsonKeyEncoder();

/// As `MakeTextEncoder`, but with one spelling for each number and each JSON value.
std::shared_ptr<Encoder> MakeTextKeyEncoder();

/// Respells one JSON value. Invalid if it is malformed, or an object has two members of one name.
arrow::Result<std::string> CanonicalJson(std::string_view json);

}  // namespace tailrace
