#include "codec/wire_schema.h"
#include "tailrace/base/status.h"

// A format's own definitions take the place of these refusals.

namespace tailrace {

[[gnu::weak]] arrow::Result<std::shared_ptr<const WireSchema>> ParseAvroSchema(const SchemaText&) {
  return ConfigFault("Avro is not supported yet");
}
[[gnu::weak]] arrow::Result<std::string> DeriveAvroSchema(const arrow::Schema&, std::string_view) {
  return ConfigFault("Avro is not supported yet");
}
[[gnu::weak]] arrow::Result<std::shared_ptr<const WireSchema>> ParseProtobufSchema(
    const SchemaText&, const MessageChoice&) {
  return ConfigFault("Protobuf is not supported yet");
}
[[gnu::weak]] arrow::Result<std::vector<std::string>> ProtobufImports(std::string_view) {
  return ConfigFault("Protobuf is not supported yet");
}
[[gnu::weak]] arrow::Result<std::string> DeriveProtobufSchema(const arrow::Schema&,
                                                              std::string_view) {
  return ConfigFault("Protobuf is not supported yet");
}

}  // namespace tailrace
