#pragma once

#include <string>

#include <nlohmann/json.hpp>

namespace tailrace::cli {

using Json = nlohmann::ordered_json;

/// On one line. A name that is not UTF-8 does not stop the report.
inline std::string Dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace tailrace::cli
