#pragma once

#include <cstdint>

#include <arrow/status.h>

#include "cli/file.h"

namespace tailrace::cli {

struct RejectsArguments {
  bool replay = false;
  int64_t samples = 3;
};

arrow::Status ManageRejects(const FileArguments& file, const RejectsArguments& arguments,
                            bool json);

}  // namespace tailrace::cli
