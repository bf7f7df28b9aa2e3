#pragma once

#include <array>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include <arrow/result.h>

#include "tailrace/registry/registry.h"

namespace tailrace::registry {

/// `schemaType`, in the order of `SchemaFormat`.
inline constexpr std::array<std::string_view, 3> kSchemaTypes = {"AVRO", "PROTOBUF", "JSON"};

/// The registry's REST API, without a cache. Each call waits for its answer.
struct Client {
  enum class Version : uint8_t { kFirst, kLatest };
  enum class IfNew : uint8_t { kLeave, kRegister };

  arrow::Result<Registry::Found> ById(const SchemaId& id) const;
  arrow::Result<Registry::Entry> BySubject(const std::string& subject, Version version) const;
  arrow::Result<Registry::Entry> ByText(const std::string& subject, SchemaFormat format,
                                        const SchemaText& schema, IfNew if_new) const;

  RegistryOptions options;
  /// Cuts short the requests in flight.
  std::stop_token stop;
};

}  // namespace tailrace::registry
