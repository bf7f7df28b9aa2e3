#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include <arrow/result.h>

#include "tailrace/codec/codec.h"
#include "tailrace/pipeline/spec.h"

namespace tailrace {

/// A failure is a configuration fault.
arrow::Result<std::shared_ptr<Decoder>> DecoderFor(const SourceSpec& source,
                                                   bool infer_nested = false);

std::shared_ptr<Encoder> EncoderFor(Format format, Compression compression);

/// Decodes `records` where no sink owns the schema: `schema` grows as they need. Calls `take` for
/// each piece, in order; there are several only if the records inflate to very much.
arrow::Status DecodeGrowing(
    const Decoder& decoder, const Records& records, std::shared_ptr<arrow::Schema>& schema,
    const std::function<arrow::Status(const Records&, const Decoded&)>& take);

}  // namespace tailrace
