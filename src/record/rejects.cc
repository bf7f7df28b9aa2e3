#include "tailrace/record/rejects.h"

namespace tailrace {

std::string_view ReasonName(Reason reason) {
  switch (reason) {
    case Reason::kMalformed:
      return "malformed";
    case Reason::kNotAnObject:
      return "not_an_object";
    case Reason::kDuplicateField:
      return "duplicate_field";
    case Reason::kMismatch:
      return "mismatch";
    case Reason::kMissingValue:
      return "missing_value";
    case Reason::kUnknownField:
      return "unknown_field";
    case Reason::kTooLarge:
      return "too_large";
    case Reason::kTooDeep:
      return "too_deep";
    case Reason::kTooManyColumns:
      return "too_many_columns";
    case Reason::kBadTime:
      return "bad_time";
    case Reason::kLate:
      return "late";
    case Reason::kOperatorFailed:
      return "operator_failed";
    case Reason::kUnencodable:
      return "unencodable";
  }
  return "unknown";
}

void Faults::Add(int64_t index, Reason reason, std::string_view detail) {
  auto known = detail_ids_.find(detail);
  if (known == detail_ids_.end()) {
    known = detail_ids_.emplace(detail, static_cast<uint32_t>(details_.size())).first;
    details_.emplace_back(detail);
  }
  faults_.push_back({index, reason, known->second});
}

}  // namespace tailrace
