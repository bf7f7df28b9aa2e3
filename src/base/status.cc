#include "tailrace/base/status.h"

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <utility>

namespace tailrace {
namespace {

constexpr std::string_view kDetailType = "tailrace::Failure";

class FailureDetail : public arrow::StatusDetail {
 public:
  explicit FailureDetail(Failure failure) : failure_(failure) {}

  const char* type_id() const override { return kDetailType.begin(); }

  std::string ToString() const override {
    constexpr const char* kNames[] = {"other", "retryable", "stale", "fenced", "configuration"};
    return kNames[std::to_underlying(failure_)];
  }

  Failure failure() const { return failure_; }

 private:
  Failure failure_;
};

arrow::Status Make(arrow::StatusCode code, Failure failure, std::string message) {
  return {code, std::move(message), std::make_shared<FailureDetail>(failure)};
}

}  // namespace

arrow::Status Retryable(std::string message) {
  return Make(arrow::StatusCode::IOError, Failure::kRetryable, std::move(message));
}

arrow::Status Stale(std::string message) {
  return Make(arrow::StatusCode::IOError, Failure::kStale, std::move(message));
}

arrow::Status Fenced(std::string message) {
  return Make(arrow::StatusCode::IOError, Failure::kFenced, std::move(message));
}

arrow::Status ConfigFault(std::string message) {
  return Make(arrow::StatusCode::Invalid, Failure::kConfig, std::move(message));
}

Failure FailureOf(const arrow::Status& status) {
  const auto& detail = status.detail();
  if (!detail || detail->type_id() != kDetailType) return Failure::kOther;
  return static_cast<const FailureDetail&>(*detail).failure();
}

arrow::Status At(std::string_view place, const arrow::Status& status) {
  return status.ok() ? status : status.WithMessage(place, ": ", status.message());
}

void internal::CheckFailed(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "tailrace: internal error at %s:%d: %s. Nothing more was committed.\n", file,
               line, condition);
  std::abort();
}

}  // namespace tailrace
