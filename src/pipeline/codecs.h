#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include <arrow/result.h>

#include "tailrace/codec/codec.h"
#include "tailrace/pipeline/spec.h"

namespace tailrace {

/// Nothing for a format that never has a schema.
std::optional<SchemaFormat> SchemaFormatOf(Format format);
/// Whether records cannot be read without one.
inline bool NeedsSchema(Format format) {
  return format == Format::kAvro || format == Format::kProtobuf;
}
/// Whether the sink writes its values by a schema. JSON has one only if the sink asks.
bool HasSchema(const SinkSpec& sink);

// `registry` may be null. Each failure is a configuration fault.

arrow::Result<std::shared_ptr<Decoder>> DecoderFor(const SourceSpec& source,
                                                   std::shared_ptr<Registry> registry = nullptr,
                                                   bool infer_nested = false);

arrow::Result<std::shared_ptr<Encoder>> EncoderFor(const SinkSpec& sink,
                                                   std::shared_ptr<Registry> registry = nullptr);

/// Null for a sink without `key`.
arrow::Result<std::shared_ptr<Encoder>> KeyEncoderFor(const SinkSpec& sink,
                                                      std::shared_ptr<Registry> registry);

/// A source that reads what `sink` writes.
SourceSpec ReaderOf(const SinkSpec& sink, const Registry* registry);

/// Decodes `records` where no sink owns the schema: `schema` grows as they need. Calls `take` for
/// each piece, in order; there are several only if the records inflate to very much.
arrow::Status DecodeGrowing(
    const Decoder& decoder, const Records& records, std::shared_ptr<arrow::Schema>& schema,
    const std::function<arrow::Status(const Records&, const Decoded&)>& take);

}  // namespace tailrace
