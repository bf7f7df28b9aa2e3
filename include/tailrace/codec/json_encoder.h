#pragma once

#include <memory>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/codec/codec.h"

namespace tailrace {

/// Writes each row as one JSON object, with explicit nulls, by the rules in docs/formats.md.
std::shared_ptr<Encoder> MakeJsonEncoder();

/// Each value as the JSON encoder writes it, in an array of `arrow::extension::json()`. Nulls stay
/// null. Fails as Invalid if any value has no JSON form, such as a JSON column's malformed text.
arrow::Result<std::shared_ptr<arrow::Array>> ToJsonText(const arrow::Array& values);

}  // namespace tailrace
