#pragma once

#include <memory>

#include "codec/wire_schema.h"
#include "tailrace/base/status.h"

namespace tailrace {

inline arrow::Status AsConfigFault(const arrow::Status& status) {
  return status.ok() ? status : ConfigFault(status.message());
}

/// For Avro and Protobuf. A failure is a configuration fault.
inline arrow::Result<std::shared_ptr<const WireSchema>> ParseSchema(SchemaFormat format,
                                                                    const SchemaText& schema,
                                                                    const MessageChoice& message) {
  auto parsed = format == SchemaFormat::kAvro ? ParseAvroSchema(schema)
                                              : ParseProtobufSchema(schema, message);
  ARROW_RETURN_NOT_OK(AsConfigFault(parsed.status()));
  return parsed;
}

}  // namespace tailrace
