#pragma once

#include <string>
#include <vector>

#include <arrow/status.h>

#include "tailrace/lake/lake.h"

namespace tailrace::cli {

struct LakeArguments {
  /// `show`, `compact` and so on.
  std::string action;
  std::vector<std::string> operands;
  LakeOptions lake;
};

arrow::Status ManageLake(const LakeArguments& arguments, bool json);

}  // namespace tailrace::cli
