#pragma once

#include <stop_token>
#include <string>
#include <string_view>

#include <arrow/result.h>

#include "tailrace/registry/registry.h"

namespace tailrace::registry {

inline constexpr const char* kContentType = "application/vnd.schemaregistry.v1+json";

struct Reply {
  int status = 0;
  std::string body;
};

/// GETs `path`, or POSTs `body` to it if there is one, and tries again after a fault that may pass.
/// No reply is an outage, and one that is too large a configuration fault. `options` must have been
/// checked.
arrow::Result<Reply> Request(const RegistryOptions& options, const std::string& path,
                             const std::string& body, const std::stop_token& stop);

std::string PercentEncoded(std::string_view text);

/// The value of a property, or "".
std::string PropertyOf(const RegistryOptions& options, const std::string& name);

}  // namespace tailrace::registry
