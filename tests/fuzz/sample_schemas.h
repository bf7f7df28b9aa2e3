#pragma once

#include <cstdint>
#include <string>

#include "fuzz/targets.h"
#include "tailrace/registry/schema_text.h"

namespace tailrace::fuzz {

/// Small Avro or Protobuf schemas, which between them have every kind of type.
const Strings& SampleSchemas(SchemaFormat format);

/// A good record of one of those.
std::string SampleBody(SchemaFormat format, const std::string& schema);

std::string Framed(SchemaFormat format, int32_t id, const std::string& body);

}  // namespace tailrace::fuzz
