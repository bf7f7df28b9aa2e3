#pragma once

#include <cstdint>
#include <initializer_list>
#include <source_location>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/result.h>

namespace tailrace::fuzz {

using Strings = std::vector<std::string>;

/// The fuzzer's bytes: a few that make choices, then parts with a separator between them.
class Input {
 public:
  static constexpr size_t kChoices = 6;
  static constexpr std::string_view kSeparator = "\n--\n";

  explicit Input(std::string_view bytes);

  /// The next choice, from 0 to `count` - 1.
  int Choose(size_t count);
  /// Takes the next part, which is empty if none is left.
  std::string Take();
  /// Takes all the parts that are left.
  Strings TakeRest();

 private:
  std::string_view choices_;
  Strings parts_;
};

/// The bytes of an input. Choices that are left out are 0.
std::string Seed(std::initializer_list<int> choices, const Strings& parts);

struct Target {
  std::string_view name;
  /// Throws if the code under test is wrong about the input.
  void (*run)(Input input);
  Strings (*seeds)();
};

extern const Target kJsonTarget, kSchemaTarget, kArrowTarget, kConnectTarget, kStoredTarget,
    kConfigTarget;

std::span<const Target* const> Targets();

/// Throws unless `holds`.
void Require(bool holds, std::string_view promise,
             std::source_location place = std::source_location::current());

/// Throws on a failure.
inline void Must(const arrow::Status& status,
                 std::source_location place = std::source_location::current()) {
  if (!status.ok()) Require(false, "no failure, such as " + status.ToString(), place);
}

template <typename T>
T Must(arrow::Result<T> result, std::source_location place = std::source_location::current()) {
  Must(result.status(), place);
  return *std::move(result);
}

/// Whether a thing was made. If not, the failure must be a configuration fault.
bool Accepted(const arrow::Status& status,
              std::source_location place = std::source_location::current());

}  // namespace tailrace::fuzz
