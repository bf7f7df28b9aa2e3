#pragma once

#include <cstdint>
#include <exception>
#include <string>
#include <string_view>

#include <arrow/result.h>
#include <arrow/status.h>

namespace tailrace {

/// What a caller should do about a failed operation. Nobody parses messages.
enum class Failure : uint8_t {
  kOther,      ///< Stop. (Also what a successful status reports.)
  kRetryable,  ///< An outage: the same call may succeed later.
  kStale,      ///< Uncommitted work is void, or may have committed: go back to the last commit.
  kFenced,     ///< Another process owns the work: rejoin the group, then go back.
  kConfig,     ///< A fault in the arguments, the pipeline or a query. The binary exits 2.
};

arrow::Status Retryable(std::string message);
arrow::Status Stale(std::string message);
arrow::Status Fenced(std::string message);
arrow::Status ConfigFault(std::string message);

Failure FailureOf(const arrow::Status& status);

/// Puts "`place`: " before a failure's message, keeping its kind. Success passes through.
arrow::Status At(std::string_view place, const arrow::Status& status);

/// Calls `call`, which returns a Status or Result, and turns what it throws into a failure.
template <typename Call>
auto Catching(Call&& call) -> decltype(call()) {
  try {
    return call();
  } catch (const std::exception& error) {
    return arrow::Status::UnknownError(error.what());
  } catch (...) {
    return arrow::Status::UnknownError("an exception of unknown type was thrown");
  }
}

namespace internal {
[[noreturn]] void CheckFailed(const char* condition, const char* file, int line);
}

}  // namespace tailrace

/// Aborts on a broken invariant, in release builds too. Input must never trip one.
#define TAILRACE_CHECK(condition) \
  ((condition) ? void() : ::tailrace::internal::CheckFailed(#condition, __FILE__, __LINE__))
