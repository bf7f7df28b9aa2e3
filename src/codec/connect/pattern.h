#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <arrow/result.h>

namespace tailrace::connect {

/// A regular expression for whole names, which never backtracks. Immutable.
class Pattern {
 public:
  /// A longer name matches nothing.
  static constexpr size_t kMaxNameBytes = 255;

  /// Fails unless `text` means here what it means in Java.
  static arrow::Result<Pattern> Make(const std::string& text);

  /// Matches nothing.
  Pattern() = default;

  int groups() const;
  /// The name, then what each group took of it.
  std::optional<std::vector<std::string>> Match(const std::string& name) const;

 private:
  struct Compiled;

  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace tailrace::connect
