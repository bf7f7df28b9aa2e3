#pragma once

#include <memory>
#include <string_view>

#include "tailrace/codec/codec.h"

namespace tailrace {

/// The only column of a format whose values have no fields.
inline constexpr std::string_view kValueColumn = "value";

/// Gives each value as a varchar. One that is not UTF-8 is a bad record.
std::shared_ptr<Decoder> MakeTextDecoder();

/// Gives each value as a blob.
std::shared_ptr<Decoder> MakeBytesDecoder();

/// Writes one column of any scalar type as plain text: strings and blobs as they are, anything else
/// as in JSON but without quotes. A null is a tombstone.
std::shared_ptr<Encoder> MakeTextEncoder();

/// Writes one blob, varchar or json column as it is. A null is a tombstone.
std::shared_ptr<Encoder> MakeBytesEncoder();

}  // namespace tailrace
