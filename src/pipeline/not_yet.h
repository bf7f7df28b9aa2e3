#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <arrow/status.h>

namespace tailrace {

/// Where a name that users type belongs.
enum class Scope : uint8_t {
  kVerb,
  kFlag,  ///< After its verb: "run --drain".
  kTopKey,
  kKafkaKey,
  kLakeKey,
  kStateKey,
  kSourceKey,
  kViewKey,
  kSinkKey,
  kTableSinkKey,
  kEnvelope,
  kLocationPrefix,
};

/// A configuration fault if `name` is reserved for a feature that does not exist yet.
arrow::Status RefuseIfNotYet(Scope scope, std::string_view name);

/// Every name that `RefuseIfNotYet` refuses.
std::vector<std::string> NotYetNames(Scope scope);

}  // namespace tailrace
