#pragma once

#include <string>
#include <vector>

#include <arrow/status.h>

namespace tailrace::cli {

struct OptionHelp {
  /// With their dashes. None for an operand.
  std::vector<std::string> flags;
  std::string help;
  /// What the help calls its value, such as FILE. Empty if it takes none.
  std::string kind;
};

struct VerbHelp {
  std::string name;
  std::string help;
  std::vector<OptionHelp> options;
};

/// Prints a script that makes `shell` complete `verbs`.
arrow::Status PrintCompletions(const std::string& shell, const std::vector<VerbHelp>& verbs);

}  // namespace tailrace::cli
