#include "fuzz/targets.h"

#include <ranges>
#include <stdexcept>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "tailrace/base/status.h"

namespace tailrace::fuzz {

Input::Input(std::string_view bytes) : choices_(bytes.substr(0, kChoices)) {
  for (const auto part : std::views::split(bytes.substr(choices_.size()), kSeparator)) {
    parts_.emplace_back(std::string_view(part));
  }
}

int Input::Choose(size_t count) {
  if (choices_.empty()) return 0;
  const auto byte = static_cast<uint8_t>(choices_.front());
  choices_.remove_prefix(1);
  return static_cast<int>(byte % count);
}

std::string Input::Take() {
  if (parts_.empty()) return "";
  std::string part = std::move(parts_.front());
  parts_.erase(parts_.begin());
  return part;
}

Strings Input::TakeRest() { return std::exchange(parts_, {}); }

std::string Seed(std::initializer_list<int> choices, const Strings& parts) {
  std::string bytes(choices.begin(), choices.end());
  bytes.resize(Input::kChoices);
  return fmt::format("{}{}", bytes, fmt::join(parts, Input::kSeparator));
}

std::span<const Target* const> Targets() {
  static const Target* const targets[] = {&kJsonTarget,    &kSchemaTarget, &kArrowTarget,
                                          &kConnectTarget, &kStoredTarget, &kConfigTarget};
  return targets;
}

void Require(bool holds, std::string_view promise, std::source_location place) {
  if (holds) return;
  throw std::logic_error(fmt::format("{}:{}: wanted {}", place.file_name(), place.line(), promise));
}

bool Accepted(const arrow::Status& status, std::source_location place) {
  if (FailureOf(status) != Failure::kConfig) Must(status, place);
  return status.ok();
}

}  // namespace tailrace::fuzz
