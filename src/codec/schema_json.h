#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "tailrace/base/status.h"
#include "tailrace/codec/json_decoder.h"

namespace tailrace {

/// Throws on bad JSON, and on nesting past the limit, since copying a value recurses.
inline nlohmann::ordered_json ParseSchemaJson(std::string_view text) {
  return nlohmann::ordered_json::parse(text, [](int depth, auto&&...) {
    if (depth <= kJsonMaxDepth) return true;
    throw std::length_error("it nests more than " + std::to_string(kJsonMaxDepth) + " deep");
  });
}

/// Calls `read`, and turns its failure, or what it throws, into a configuration fault of `what`.
template <typename Read>
auto ReadingSchema(const std::string& what, Read read) -> decltype(read()) {
  auto result = Catching(read);
  if (result.ok()) return result;
  return ConfigFault(what + ": " + Printable(result.status().message()));
}

}  // namespace tailrace
