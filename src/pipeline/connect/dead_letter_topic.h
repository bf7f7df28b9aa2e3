#pragma once

#include <functional>
#include <memory>

#include <arrow/result.h>

#include "tailrace/pipeline/spec.h"
#include "tailrace/record/rejects.h"

namespace tailrace::connect {

/// For `LakeCommitterOptions::send_rejects`: writes to the connector's dead-letter topic, making it
/// on first need, and waits for the brokers. Null if the connector has no such topic.
arrow::Result<std::function<arrow::Status(const Rejects&)>> MakeDeadLetterSender(
    const std::shared_ptr<const Connector>& connector);

}  // namespace tailrace::connect
