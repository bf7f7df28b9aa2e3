#pragma once

#include <string>

#include <arrow/filesystem/type_fwd.h>
#include <arrow/status.h>

namespace tailrace {

/// The machine's own files, as `Storage` uses them.
class Disk {
 public:
  virtual ~Disk() = default;

  virtual arrow::fs::FileSystem& files() = 0;
  /// Makes a file's bytes, or a folder's names, survive a power cut.
  virtual arrow::Status Sync(const std::string& path) = 0;
};

}  // namespace tailrace
