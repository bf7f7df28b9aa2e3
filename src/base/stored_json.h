#pragma once

#include <string_view>

#include <nlohmann/json.hpp>

namespace tailrace {

/// Parses JSON that Tailrace has stored, whose numbers are all whole. Any other number becomes
/// text, so that reading it as an integer throws, where it would be rounded or overflow.
inline nlohmann::json ParseStoredJson(std::string_view text) {
  return nlohmann::json::parse(text, [](int /*depth*/, auto /*event*/, nlohmann::json& value) {
    if (value.is_number_float()) value = value.dump();
    return true;
  });
}

}  // namespace tailrace
