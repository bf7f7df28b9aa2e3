#pragma once

#include <memory>
#include <string>

#include <arrow/filesystem/type_fwd.h>
#include <arrow/io/type_fwd.h>
#include <arrow/result.h>

namespace tailrace::lake {

/// Where a lake's files are. Paths are absolute. Thread-safe; copies are cheap.
class Storage {
 public:
  Storage();

  /// Makes a folder and its parents, durably.
  arrow::Status CreateFolder(const std::string& path) const;
  /// Starts a new file, making its folder if need be.
  arrow::Result<std::shared_ptr<arrow::io::OutputStream>> Create(const std::string& path) const;
  /// Makes a closed file and its name survive a power cut.
  arrow::Status MakeDurable(const std::string& path) const;

  arrow::Result<std::shared_ptr<arrow::io::RandomAccessFile>> Open(const std::string& path) const;
  arrow::Result<bool> Exists(const std::string& path) const;
  /// Does what it can: a file that no commit names is harmless.
  void Remove(const std::string& path) const;

 private:
  std::shared_ptr<arrow::fs::FileSystem> files_;
};

}  // namespace tailrace::lake
