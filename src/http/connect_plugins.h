#pragma once

#include <string>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "codec/connect/settings.h"

// What `/connector-plugins` says, from which consoles build their forms.

namespace tailrace::http {

nlohmann::ordered_json PluginList(bool connectors_only, const std::string& version);

nlohmann::ordered_json KeyDefinitions();

/// The reply to a validate call. A value that may be a secret is hidden.
nlohmann::ordered_json Validation(const connect::Properties& config,
                                  const std::vector<connect::Remark>& faults);

}  // namespace tailrace::http
