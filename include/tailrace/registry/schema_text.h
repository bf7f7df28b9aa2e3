#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tailrace {

enum class SchemaFormat : uint8_t { kAvro, kProtobuf, kJson };

/// A schema that another one refers to.
struct SchemaImport {
  std::string name;  ///< The Avro full name, the import path or the `$ref`.
  std::string text;
};

/// A schema with everything that it needs to be parsed.
struct SchemaText {
  /// For Protobuf, `.proto` text or a `FileDescriptorProto` in base64.
  std::string text;
  /// Direct and indirect, each once, and each after those that it refers to.
  std::vector<SchemaImport> imports;
};

}  // namespace tailrace
