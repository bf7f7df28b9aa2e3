#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include <arrow/status.h>

#include "tailrace/record/rejects.h"

namespace tailrace {

/// The record that stopped some work, for a caller that wants more than the message.
struct BadRecord final : arrow::StatusDetail {
  BadRecord(const Records& input, const Faults::Fault& fault)
      : origin(input.origin()), offset(input[fault.index].offset), reason(fault.reason) {}

  const char* type_id() const override { return "tailrace::BadRecord"; }
  std::string ToString() const override { return std::string(ReasonName(reason)); }

  TopicPartition origin;
  int64_t offset;
  Reason reason;
};

inline arrow::Status StoppedBy(const Records& input, const Faults::Fault& fault,
                               std::string message) {
  return {arrow::StatusCode::Invalid, std::move(message),
          std::make_shared<BadRecord>(input, fault)};
}

}  // namespace tailrace
