#pragma once

#include <map>
#include <string>

#include <arrow/result.h>

#include "tailrace/kafka/client_options.h"

namespace tailrace::kafka {

/// All of a topic's settings, or none if we may not ask. An outage is a retryable failure.
arrow::Result<std::map<std::string, std::string>> ReadTopicSettings(const ClientOptions& options,
                                                                    const std::string& topic);

}  // namespace tailrace::kafka
